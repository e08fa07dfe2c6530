"""What ``senn-fast bench`` times: public calls on seeded data."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import senn_fast as sf
from senn_fast._core.arrays import Array

_N_CONCEPTS, _N_LABELS, _N_HIDDEN = 100, 20, 64


class Workload(NamedTuple):
    """A call to time, ``run(*inputs, backend=...)``, whose result all backends must agree on.

    Attributes:
        kernels: ``"score"``, ``"search"`` or ``"lasso"``.
        reference_rows: if set, rows are independent, and the slow reference gets only so many.
    """

    name: str
    kernels: str
    run: Callable[..., Array]
    inputs: tuple[np.ndarray, ...]
    reference_rows: int | None = None


def workloads() -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    concepts = rng.integers(_N_CONCEPTS, size=200_000)
    rows = rng.standard_normal((len(concepts), _N_CONCEPTS), np.float32) - 4
    rows[np.arange(len(rows)), concepts] += rng.uniform(2, 12, len(rows))
    labels = concepts % _N_LABELS
    yield Workload("topk_score", "score", partial(sf.topk_score, k=5), (rows, concepts), 50_000)

    few = rows[:4000], labels[:4000]
    for name, head in _heads(rng):
        radius = sf.conformal_quantile(sf.label_radius(head, *few), 0.1)
        yield Workload(
            f"label_search, {name}", "search", partial(_found, head, radius), few[:1], 64
        )
    yield Workload(f"label_radius, {name}", "search", partial(sf.label_radius, head), few, 128)
    yield Workload("APS sets", "search", partial(_aps_sets, head), (rows[:50_000], labels[:50_000]))

    x = rng.standard_normal((1000, 50)) + 0.5 * rng.standard_normal((1000, 1))
    y = x[:, :16] @ (-1.0) ** np.arange(16) + rng.logistic(size=len(x))
    yield Workload("lasso_path", "lasso", partial(_coefs, sf.lasso_path), (x, y))
    yield Workload("logistic_path", "lasso", partial(_coefs, sf.logistic_path), (x, y > 0))
    yield Workload("KnockoffSelector", "lasso", _signals_found, (x, y))


def _heads(rng: np.random.Generator) -> Iterator[tuple[str, sf.Head]]:
    """Yield a head of each fused kind. Each unit sums five inputs and a little of the rest."""

    def layer(n_outputs: int, n_inputs: int) -> np.ndarray:
        own = np.arange(n_outputs)[:, None] % _N_LABELS == np.arange(n_inputs) % _N_LABELS
        return own + 0.05 * rng.standard_normal(own.shape)

    for link in None, "sigmoid":
        prefix, bias = ("sigmoid-", -0.3) if link else ("", 18.0)
        yield f"{prefix}linear", sf.Head([layer(_N_LABELS, _N_CONCEPTS)], [None], link=link)
        weights = layer(_N_HIDDEN, _N_CONCEPTS), layer(_N_LABELS, _N_HIDDEN)
        yield f"{prefix}MLP", sf.Head(weights, [np.full(_N_HIDDEN, bias), None], link=link)


def _found(head: sf.Head, radius: float, rows: Array, *, backend: str) -> Array:
    return sf.label_search(head, rows, radius, backend=backend).found


def _aps_sets(head: sf.Head, rows: Array, labels: Array, *, backend: str) -> Array:
    predictor = sf.ConformalPredictor(head, label_rule="aps", random_state=0, backend=backend)
    return predictor.calibrate(rows, labels=labels).predict(rows).labels


def _coefs(path: Callable, x: Array, y: Array, *, backend: str) -> Array:
    return path(x, y, alphas=30, tol=1e-6, backend=backend).coefs


def _signals_found(x: Array, y: Array, *, backend: str) -> Array:
    selector = sf.KnockoffSelector(statistic="lasso", n_copies=1, random_state=0, backend=backend)
    return selector.fit(x, y).get_support()[:16]
