"""The C++ kernels of ``csrc/``, on the best instruction set that the CPU has."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from senn_fast._core.sparse import CompressedRows
from senn_fast._kernels import _native, constants  # type: ignore[attr-defined]
from senn_fast._kernels.problem import LayeredProblem, Pairs, Problem, PrunedLabels, mask_gap
from senn_fast._kernels.program import OPERATIONS

_SUPPORTED: dict[str, Any] = _native.supported_kernels()
_SCHEDULE = _native.Schedule(*constants.SCHEDULE, constants.LARGEST_DIRECTION)
_GREEDY = _native.GreedySettings(*constants.GREEDY, constants.ROUNDING)
_BOUND = _native.BoundSettings(
    constants.RIVALS,
    constants.BOUND_SLACK,
    constants.CHORD_FAR,
    constants.CHORD_NEAR,
    constants.CHORD_SLOPE,
)

_Radii: TypeAlias = float | np.ndarray
"""One for all pairs or rows, or one for each."""

INSTRUCTION_SETS = tuple(_SUPPORTED)
"""Those that this CPU runs, best first."""

_kernels = _SUPPORTED[INSTRUCTION_SETS[0]]


def in_use() -> Any:
    """Return the kernels of the instruction set in use."""
    return _kernels


def instruction_set() -> str:
    """Return the name of the instruction set in use."""
    return next(name for name, kernels in _SUPPORTED.items() if kernels is _kernels)


@contextlib.contextmanager
def forced(name: str) -> Iterator[None]:
    """Run on one of ``INSTRUCTION_SETS``, in every thread: for tests and benchmarks."""
    global _kernels
    before, _kernels = _kernels, _SUPPORTED[name]
    try:
        yield
    finally:
        _kernels = before


class NativeModel(NamedTuple):
    problem: Problem | LayeredProblem
    packed: Any


def widen_halves(values: np.ndarray) -> np.ndarray:
    return _kernels.widen_halves(values.view(np.uint16)).reshape(values.shape)


def largest_size(values: np.ndarray) -> float:
    return _kernels.largest_size(values)


def keyed_sums(bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return _kernels.keyed_sums(bits, keys)


def rounded_sums(values: np.ndarray, scale: float) -> np.ndarray:
    return _kernels.rounded_sums(values, scale)


def coarse_moments(
    values: np.ndarray, chosen: np.ndarray | None, fine_bits: int, scale: float
) -> np.ndarray:
    return _kernels.coarse_moments(values, chosen, fine_bits, scale)


def bet(*arguments: Any) -> np.ndarray:
    return _kernels.bet(*arguments)


def softmax_scores(
    rule: tuple, logits: np.ndarray, uniform: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    return _kernels.softmax_scores(_native.SoftmaxRule(*rule), logits, uniform, labels)


def softmax_sets(
    rule: tuple, logits: np.ndarray, uniform: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    return _kernels.softmax_sets(_native.SoftmaxRule(*rule), logits, uniform, thresholds)


def quantile_fit(
    bits: np.ndarray, n_columns: int, scores: np.ndarray, untied: np.ndarray, alpha: float
) -> Any:
    """Return ``None`` if rounding keeps the simplex from an optimum."""
    return _native.quantile_fit(_kernels, bits, n_columns, scores, untied, alpha)


def quantile_thresholds(fit: Any, bits: np.ndarray, dual: float) -> np.ndarray:
    """Return NaN for a row whose optimum rounding keeps the simplex from."""
    return _native.quantile_thresholds(_kernels, fit, bits, dual)


def topk_score(
    activations: np.ndarray, concepts: np.ndarray | None, k: int, tail_weight: float
) -> np.ndarray:
    index, mask = (None, concepts) if np.ndim(concepts) == 2 else (concepts, None)  # type: ignore[arg-type]
    return _kernels.topk_score(activations, index, mask, k, tail_weight)


def prepare(problem: Problem) -> NativeModel:
    head = problem.weights, problem.biases, *problem.rounding()
    return NativeModel(problem, _native.fused_model(_limits(problem), *head))


def prepare_per_row(problem: Problem) -> NativeModel:
    return NativeModel(problem, _native.per_row_model(_limits(problem), *problem.row_layers))


def prepare_layered(problem: LayeredProblem) -> NativeModel:
    program = problem.program.astype(np.float32)
    steps = [(OPERATIONS.index(operation), *fields) for operation, *fields in program.steps]
    widths = [width for _, width in program.context]
    packed = _native.layered_model(_limits(problem), widths, steps, problem.may_hide_sigmoid)
    return NativeModel(problem, packed)


def with_context(model: NativeModel, side_inputs: Sequence[np.ndarray]) -> NativeModel:
    assert isinstance(model.problem, LayeredProblem)
    arrays = tuple(
        np.ascontiguousarray(side_inputs[index], np.float32).reshape(len(side_inputs[0]), width)
        for index, width in model.problem.program.context
    )
    return NativeModel(model.problem, model.packed.with_context(arrays))


def _limits(problem: Problem | LayeredProblem) -> tuple[Any, ...]:
    ball = problem.probability, problem.low, problem.high
    return problem.sigmoid, *ball, constants.ROUNDING, mask_gap(problem.skips_masked)


def logits(model: NativeModel, activations: np.ndarray) -> np.ndarray:
    return _kernels.logits(model.packed, activations)


def sparse_logits(model: NativeModel, rows: CompressedRows) -> np.ndarray:
    return _kernels.sparse_logits(model.packed, rows.starts, rows.columns, rows.entries)


def gradient(model: NativeModel, activations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _kernels.gradient(model.packed, activations, weights)


def prune_labels(
    model: NativeModel, activations: np.ndarray, cost: np.ndarray, radius: float, is_exact: bool
) -> PrunedLabels:
    tables = _kernels.prune_labels(model.packed, activations, cost, _BOUND, radius, is_exact)
    return PrunedLabels(*tables)


def adaptive(
    model: NativeModel, pairs: Pairs, stop_radius: float, witnesses: np.ndarray | None
) -> np.ndarray:
    return _kernels.adaptive(model.packed, pairs, _SCHEDULE, stop_radius, witnesses)


def greedy(
    model: NativeModel, pairs: Pairs, within: _Radii, beyond: _Radii, witnesses: np.ndarray | None
) -> np.ndarray:
    limits = _each(within, len(pairs.rows)), _each(beyond, len(pairs.rows))
    return _kernels.greedy(model.packed, pairs, _GREEDY, _SCHEDULE, *limits, witnesses)


def greedy_sets(
    model: NativeModel, activations: np.ndarray, cost: np.ndarray, radius: _Radii, patience: int
) -> np.ndarray | None:
    """Return ``None`` if a logit is not finite."""
    settings = _GREEDY, _SCHEDULE, _BOUND, _each(radius, len(activations)), patience
    return _kernels.greedy_sets(model.packed, activations, cost, *settings)


def _each(radii: _Radii, count: int) -> np.ndarray:
    each = np.empty(count, np.float32)
    each[:] = radii
    return each


def exact(
    model: NativeModel, pairs: Pairs, min_margin: float, witnesses: np.ndarray | None
) -> np.ndarray:
    assert isinstance(model.problem, Problem)
    is_shared = model.problem.weights[0].ndim == 2
    columns = model.problem.columns if is_shared else None
    return _kernels.exact(model.packed, columns, pairs, min_margin, witnesses)


def pgd(
    model: NativeModel,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    target_margin: float,
    witnesses: np.ndarray | None,
) -> np.ndarray:
    return _kernels.pgd(model.packed, pairs, radius, steps, step_size, target_margin, witnesses)


def prototype(
    model: NativeModel, pairs: Pairs, max_loss: float, steps: int, step_size: float
) -> np.ndarray:
    return _kernels.prototype(model.packed, pairs, max_loss, steps, step_size)
