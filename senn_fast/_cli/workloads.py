"""What ``senn-fast bench`` times: public calls on seeded data."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

import senn_fast as sf
from senn_fast._core.arrays import Array
from senn_fast._core.devices import to_numpy
from senn_fast._heads.layered import LayeredHead
from senn_fast._heads.per_row import PerRowLinearHead
from senn_fast._search.greedy import Greedy

_N_CONCEPTS, _N_LABELS, _N_HIDDEN = 100, 20, 64
_N_CALIBRATION = 300


class Workload(NamedTuple):
    """A call to time, ``run(*inputs, backend=...)``, whose result all backends must agree on.

    Attributes:
        kernels: ``"score"``, ``"search"`` or ``"lasso"``.
        reference_rows: if set, rows are independent, and the slow reference gets only so many.
        needs: a kernel that not every backend has. Those without it are left out.
    """

    name: str
    kernels: str
    run: Callable[..., Array]
    inputs: tuple[np.ndarray, ...]
    reference_rows: int | None = None
    needs: str | None = None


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
    yield from _label_sets(rng, head, *few)
    answers = concepts[:20_000, None] == np.arange(_N_CONCEPTS)
    yield _dialogues(head, rows[:20_000], answers, labels[:20_000])

    x = rng.standard_normal((1000, 50)) + 0.5 * rng.standard_normal((1000, 1))
    y = x[:, :16] @ (-1.0) ** np.arange(16) + rng.logistic(size=len(x))
    yield Workload("lasso_path", "lasso", partial(_coefs, sf.lasso_path), (x, y))
    yield Workload("logistic_path", "lasso", partial(_coefs, sf.logistic_path), (x, y > 0))
    yield Workload("KnockoffSelector", "lasso", _signals_found, (x, y))
    yield Workload("RandomizationSelector", "lasso", _log_p_values, (x, y))


def _label_sets(
    rng: np.random.Generator, fused: sf.Head, rows: np.ndarray, labels: np.ndarray
) -> Iterator[Workload]:
    """Yield ``predict`` for a fused head, for weights that differ by row, and for a layered one."""
    rows = rows + rng.standard_normal(rows.shape, np.float32)  # or most sets would need no search
    weights = _layer(rng, _N_LABELS, _N_CONCEPTS).T
    theta = (weights + rng.normal(0, 0.05, (len(rows), *weights.shape))).astype(np.float32)
    gelu = torch.nn.Sequential(torch.nn.Sigmoid())
    for weight, bias in zip(fused.weights, fused.biases, strict=True):
        layer = torch.nn.Linear(weight.shape[1], len(weight))
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        gelu.extend([layer, torch.nn.GELU()])
    layered = sf.Head.from_module(gelu[:-1])

    for name, head, inputs, n_reference, needs in (
        ("sigmoid-MLP", fused, (rows,), 500, Greedy.name),
        (
            "PerRowHead",
            sf.PerRowHead("sigmoid"),
            (rows, theta),
            500,
            PerRowLinearHead.prepare_kernel,
        ),
        ("layered, with a GELU", layered, (rows,), 2000, LayeredHead.prepare_kernel),
    ):
        held = (x[-_N_CALIBRATION:] for x in (labels, *inputs))
        run = _predicting(head, *held)
        yield Workload(f"label sets, {name}", "search", run, inputs, n_reference, needs)


def _predicting(head: Any, labels: Array, held: Array, *context: Array) -> Callable[..., Array]:
    """Return a call of ``predict``. The first on each backend calibrates, and is not timed."""

    @cache
    def calibrated(backend: str) -> sf.ConformalPredictor:
        predictor = sf.ConformalPredictor(head, 0.1, backend=backend, label_rule="radius")
        return predictor.calibrate(held, labels=labels, context=context)

    def run(rows: Array, *context: Array, backend: str) -> Array:
        return calibrated(backend).predict(rows, context=context).labels

    return run


def _dialogues(head: sf.Head, *inputs: np.ndarray) -> Workload:
    """Return the replay of an expert's answers, for activations, answers and labels."""

    @cache
    def calibrated(backend: str) -> sf.InteractivePredictor:
        rows, answers, labels = (x[-_N_CALIBRATION:] for x in inputs)
        asker = sf.InteractivePredictor(head, 0.05, policy="expected_change", backend=backend)
        return asker.calibrate(rows, concepts=answers, labels=labels)

    def run(rows: Array, answers: Array, labels: Array, *, backend: str) -> Array:
        result = calibrated(backend).simulate(rows, concepts=answers, labels=labels)
        return np.array([result.coverage, result.mean_questions, result.mean_size])

    return Workload("dialogues, sigmoid-MLP", "search", run, inputs)


def _layer(rng: np.random.Generator, n_outputs: int, n_inputs: int) -> np.ndarray:
    """Return weights by which each unit sums five inputs and a little of the rest."""
    own = np.arange(n_outputs)[:, None] % _N_LABELS == np.arange(n_inputs) % _N_LABELS
    return own + 0.05 * rng.standard_normal(own.shape)


def _heads(rng: np.random.Generator) -> Iterator[tuple[str, sf.Head]]:
    """Yield a head of each fused kind."""
    layer = partial(_layer, rng)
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


def _log_p_values(x: Array, y: Array, *, backend: str) -> Array:
    selector = sf.RandomizationSelector(statistic="linear", random_state=0, backend=backend)
    return np.log(to_numpy(selector.fit(x, y).pvalues_[:16]))
