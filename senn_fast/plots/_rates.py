"""Any evaluation as rates, each with its interval and the level that it should keep."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from senn_fast.conformal.interactive.simulation import Simulation
from senn_fast.conformal.metrics import Evaluation, Metrics
from senn_fast.conformal.rules.gate import GateEvaluation

Result: TypeAlias = Evaluation | Simulation | GateEvaluation


class Rate(NamedTuple):
    """The coverage of some rows or, for a gate, their errors.

    Attributes:
        level: what the share should stay above, or for a gate below; ``None`` if nothing.
        figures: the part of the result that it is taken from.
    """

    name: str | int
    n_rows: int
    share: float
    interval: tuple[float, float]
    level: float | None
    figures: Any
    is_error: bool = False

    @property
    def room(self) -> float:
        """How far the better end of its interval is inside its level, or else inside 100%."""
        if self.is_error:
            return (1 if self.level is None else self.level) - self.interval[0]
        return self.interval[1] - (self.level or 0)

    @property
    def falls_short(self) -> bool:
        """Whether all of its interval is on the wrong side of its level."""
        return self.room < 0


def figures_of(result: Evaluation | Simulation, target: str) -> Metrics | Simulation | None:
    if isinstance(result, Simulation):
        return result if target == "labels" else None
    return getattr(result, target)


def of_all_rows(result: Result, target: str, name: str | int = "all rows") -> Rate | None:
    """Return ``None`` if there is nothing to count, as where a gate accepts no row."""
    if isinstance(result, GateEvaluation):
        if result.error is None:
            return None
        level = result.max_error
        return Rate(name, result.n_rows, result.error, result.interval, level, result, True)
    if (figures := figures_of(result, target)) is None:
        return None
    # Where classes have levels of their own, all rows together keep only the lowest.
    alphas = (figures.alpha_by_class.get(label, result.alpha) for label in figures.by_class)
    level = 1 - max(alphas, default=result.alpha)
    return Rate(name, result.n_rows, figures.coverage, figures.interval, level, figures)


def of_classes(result: Result, target: str) -> Iterator[Rate]:
    if isinstance(result, GateEvaluation):
        for name, x in result.by_class.items():
            yield Rate(name, x.n_rows, x.miss_rate, x.interval, result.max_miss.get(name), x, True)
    elif figures := figures_of(result, target):
        for name, own in figures.by_class.items():
            level = 1 - figures.alpha_by_class.get(name, result.alpha)
            yield Rate(name, own.n_rows, own.coverage, own.interval, level, own)


def of_groups(result: Result, target: str) -> Iterator[Rate]:
    for name, part in (result.groups or {}).items():
        if rate := of_all_rows(part, target, name):
            yield rate


def class_noun(result: Result, target: str) -> str:
    if target == "concepts":
        return "concept"
    figures = None if isinstance(result, GateEvaluation) else figures_of(result, target)
    return "output" if figures and figures.gives_intervals else "label"


def name_in_words(name: str | int, noun: str) -> str:
    return name if isinstance(name, str) else f"{noun} {name}"
