"""The synthetic labels of Xu et al. (2023), for which the true concepts are known."""

from typing import Any

import numpy as np

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind


def synthetic(
    activations: Array, *, amplitude: float, n_signals: int, random_state: Any = None
) -> tuple[Array, np.ndarray]:
    """Draw ``(N,)`` labels ``activations @ beta + noise > 0``, and return them and ``beta``.

    Args:
        activations: ``(N, C)``. They are used as they are, so standardise them first.
        amplitude: the entries of ``beta`` that are not 0 are ``+-amplitude / sqrt(N)``.
        n_signals: how many of them there are. The noise is standard normal.
        random_state: a seed or a NumPy generator.
    """
    values = tensors.finite(activations, "activations", 2).numpy(force=True)
    (n_rows, n_concepts), size = values.shape, options.non_negative(amplitude, "amplitude")
    if options.count(n_signals, "n_signals") > n_concepts:
        raise ValueError(f"n_signals is {n_signals}, but there are only {n_concepts} concepts")
    rng, beta = (
        np.random.default_rng(options.seeds(random_state, "synthetic")),
        np.zeros(n_concepts),
    )
    beta[rng.permutation(n_concepts)[:n_signals]] = rng.choice([-size, size], n_signals)
    beta /= np.sqrt(n_rows)
    labels = (rng.normal(values @ beta) > 0).astype(np.int64)
    return Kind.of(activations).rows(labels), beta
