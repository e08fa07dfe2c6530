"""How well sets did on rows whose truth is known."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from senn_fast._core import tables
from senn_fast._core.columns import Names

Tallies: TypeAlias = dict[str, np.ndarray]
"""Sums over rows, by name."""

Alphas: TypeAlias = dict[int | str, float]
"""The miss rate that each of some classes may have, by its name unless another has that too."""


class ByClass(NamedTuple):
    """What some rows add to some classes: the few cells of such a table that are not 0."""

    rows: np.ndarray
    classes: np.ndarray
    amounts: np.ndarray
    n_classes: int


RowTallies: TypeAlias = dict[str, Any]
"""What each row adds to them: an array with a line for each row, or a ``ByClass``."""


class Truths(NamedTuple):
    """Each true label or concept of some rows, and whether its row's set holds it."""

    rows: np.ndarray
    classes: np.ndarray
    is_in: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, sets: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> "Truths":
        return cls(rows, classes, sets[rows, classes], sets.shape)

    @property
    def n_true(self) -> np.ndarray:
        return np.bincount(self.rows, minlength=self.shape[0])

    @property
    def n_held(self) -> np.ndarray:
        return np.bincount(self.rows[self.is_in], minlength=self.shape[0])

    def by_class(self, amounts: np.ndarray) -> ByClass:
        return ByClass(self.rows, self.classes, amounts, self.shape[1])


_PARTS_OF_A_SHARE = 2.0**26
"""A row's share is rounded to so many parts, so that float64 sums them exactly, in any order."""

_LINES = (
    *("rule", "guaranteed", "coverage", "95% interval", "mean size", "mean width", "empty sets"),
    *("singleton hits", "worst class", "precision", "false discovery rate", "unsure"),
)
"""Those that a printed evaluation may have, in order."""

_WORST_SHOWN = 5
_Figures = TypeVar("_Figures")


@dataclass(frozen=True)
class ClassMetrics:
    """The figures for the rows in which one label, or one concept, is true.

    Attributes:
        coverage, interval: the share of their sets that hold it, and its 95% Clopper-Pearson
            interval.
        mean_size, size_interval: as in ``Metrics``.
    """

    n_rows: int
    coverage: float
    interval: tuple[float, float]
    mean_size: float
    size_interval: tuple[float, float] | None


@dataclass(frozen=True)
class Metrics:
    """The figures for one kind of set.

    Attributes:
        rule: the rule's name.
        guaranteed: whether it guarantees a coverage of ``1 - alpha``.
        coverage: the share that the rule gives its guarantee for.
        interval: the 95% Clopper-Pearson interval of the coverage. It is approximate for
            ``"recall"``, ``"per_concept"`` and ``"exclusive"`` where rows have several true
            concepts.
        mean_size: the mean number of members, or the mean width of an interval.
        size_interval: Student's 95% interval of that mean. It is ``None`` for a single row, and
            for widths, which the calibration fixes.
        empty_rate: the share of sets with no member.
        singleton_hit_rate: the share of sets that are exactly the truth.
        worst_class: the label or concept that is least often in the set when it is true; by name
            if it has one.
        worst_class_coverage: how often it is.
        by_class: the figures of each label or concept that is ever true, likewise by name.
        alpha_by_class: the ``alpha`` of each that has a guarantee to itself, likewise.
        gives_intervals: whether rows get intervals, and not sets.
        precision: for ``"three_way"``, the share of all ``present`` concepts that are true.
            It is ``None`` if there are none, and under any other rule.
        false_discovery_rate: likewise the mean share of a row's ``present`` concepts that are
            false, which is 0 where it has none. This is what the rule keeps below ``alpha``.
        unsure_rate: likewise the share of all concepts that are unsure.
    """

    rule: str
    guaranteed: bool
    coverage: float
    interval: tuple[float, float]
    mean_size: float
    size_interval: tuple[float, float] | None
    empty_rate: float
    singleton_hit_rate: float
    worst_class: int | str
    worst_class_coverage: float
    by_class: dict[int | str, ClassMetrics]
    alpha_by_class: Alphas
    gives_intervals: bool
    precision: float | None = None
    unsure_rate: float | None = None
    false_discovery_rate: float | None = None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What ``ConformalPredictor.evaluate`` returns. It prints as a table.

    Attributes:
        concepts, labels: each kind's figures, or ``None`` if its truth was not given: ``rule``,
            ``guaranteed``, ``coverage``, ``interval``, ``mean_size``, ``size_interval``,
            ``empty_rate``, ``singleton_hit_rate``, ``worst_class``, ``worst_class_coverage``,
            ``by_class``, ``alpha_by_class``, ``gives_intervals``, ``precision``,
            ``false_discovery_rate`` and ``unsure_rate``.
        groups: an evaluation of each group's rows, if ``groups`` was given. A group without a true
            concept has no figures for concepts.
    """

    alpha: float
    n_rows: int
    concepts: Metrics | None
    labels: Metrics | None
    groups: "dict[str | int, Evaluation] | None" = None

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(tables.as_html, self._tables()))

    def _tables(self) -> list[tables.Table]:
        kinds = {kind: own for kind in ("concepts", "labels") if (own := getattr(self, kind))}
        columns = [_cells(own) for own in kinds.values()]
        whole = [[f"{self.n_rows} rows, alpha={self.alpha}", *kinds]]
        for title in _LINES:
            if any(title in column for column in columns):
                whole.append([title, *(column.get(title, "") for column in columns)])
        parts: list[tables.Table] = [whole]
        if self.labels:
            parts.append(worst_labels(self.labels.by_class, self.labels.gives_intervals))
        if self.groups:
            lines = [["group", "rows"]]
            for kind, own in kinds.items():
                size = size_in_words(own.gives_intervals)
                lines[0] += [f"{kind[:-1]} coverage", f"{kind[:-1]} {size}"]
            for group, part in self.groups.items():
                cells = [cell for kind in kinds for cell in _group_cells(getattr(part, kind))]
                lines.append([str(group), str(part.n_rows), *cells])
            parts.append(lines)
        return parts


def worst_of(
    by_class: dict[int | str, _Figures], merit: Callable[[_Figures], float]
) -> tuple[str, list[tuple[int | str, _Figures]]]:
    """Return the few labels of least merit, under a title that says whether those are all."""
    worst = sorted(by_class.items(), key=lambda item: merit(item[1]))[:_WORST_SHOWN]
    return "label" if len(worst) == len(by_class) else "worst labels", worst


def size_in_words(gives_intervals: bool) -> str:
    return "width" if gives_intervals else "set size"


def worst_labels(by_class: dict[int | str, ClassMetrics], gives_intervals: bool) -> tables.Table:
    """Return a table of the labels that are covered least."""
    title, worst = worst_of(by_class, lambda own: own.coverage)
    lines = [(str(label), str(own.n_rows), *_group_cells(own)) for label, own in worst]
    return [(title, "rows", "coverage", size_in_words(gives_intervals)), *lines]


def _group_cells(metrics: Metrics | ClassMetrics | None) -> list[str]:
    if metrics is None:
        return ["", ""]
    return [with_interval(metrics.coverage, metrics.interval), f"{metrics.mean_size:.2f}"]


def with_interval(share: float, interval: tuple[float, float]) -> str:
    return f"{share:.3f} ({interval[0]:.3f} to {interval[1]:.3f})"


def _cells(metrics: Metrics) -> dict[str, str]:
    """Return those of ``_LINES`` that have a meaning under its rule."""
    cells = {
        "rule": metrics.rule,
        "guaranteed": "yes" if metrics.guaranteed else "no",
        "coverage": f"{metrics.coverage:.3f}",
        "95% interval": f"{metrics.interval[0]:.3f} to {metrics.interval[1]:.3f}",
        "worst class": f"{metrics.worst_class_coverage:.3f} ({metrics.worst_class})",
    }
    if metrics.gives_intervals:
        cells["mean width"] = f"{metrics.mean_size:.2f}"
    else:
        cells["mean size"] = f"{metrics.mean_size:.2f}"
        cells["empty sets"] = f"{metrics.empty_rate:.3f}"
        cells["singleton hits"] = f"{metrics.singleton_hit_rate:.3f}"
    if metrics.unsure_rate is not None:
        precision = metrics.precision
        cells["precision"] = "none listed" if precision is None else f"{precision:.3f}"
        cells["false discovery rate"] = f"{metrics.false_discovery_rate:.3f}"
        cells["unsure"] = f"{metrics.unsure_rate:.3f}"
    return cells


def shares(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Return each row's ``parts / wholes``, which is 0 of nothing."""
    return np.round(_PARTS_OF_A_SHARE * parts / np.maximum(wholes, 1)) / _PARTS_OF_A_SHARE


def sizes_of(sets: np.ndarray) -> np.ndarray:
    """Return each row's number of members. NumPy counts in narrow integers several times faster."""
    dtype = np.min_scalar_type(sets.shape[1])
    return np.einsum("ij->i", sets.view(np.uint8), dtype=dtype).astype(np.int64)


def tallies_of_sets(
    sets: np.ndarray,
    truths: Truths,
    hits: np.ndarray,
    trials: np.ndarray,
    known: np.ndarray | None = None,
) -> RowTallies:
    """Return what each row adds. ``hits`` of ``trials`` are what its rule guarantees."""
    sizes, n_true = sizes_of(sets), truths.n_true
    n_known = sizes if known is None else sizes_of(sets & known)
    return {
        "hits": hits,
        "trials": trials,
        "size": sizes,
        "squared_size": sizes**2,
        "empty": sizes == 0,
        "exact": (n_known == n_true) & (truths.n_held == n_true),
        "class_rows": truths.by_class(np.ones_like(truths.is_in)),
        "class_hits": truths.by_class(truths.is_in),
        "class_size": truths.by_class(of_truths := sizes[truths.rows]),
        "class_squared_size": truths.by_class(of_truths**2),
    }


def distinct_names(names: Names) -> Names:
    """Return the names if they can be keys, as they cannot where two classes share one."""
    return names if names and len(set(names)) == len(names) else None


def by_name(shares: Iterable[tuple[int, float]], names: Names) -> Alphas:
    """Return pairs of a class's index and its share, under the keys that ``by_class`` has."""
    names = distinct_names(names)
    return {names[index] if names else index: share for index, share in shares}


def seen_classes(totals: Tallies, names: Names, *keys: str) -> dict[int | str, list[float]]:
    """Return some totals of each class that has rows, by its name unless another has that too."""
    (seen,) = totals["class_rows"].nonzero()
    titles = distinct_names(names) or range(len(totals["class_rows"]))
    columns = zip(seen.tolist(), *(totals[key][seen].tolist() for key in keys), strict=True)
    return {titles[index]: own for index, *own in columns}


def by_class(totals: Tallies, names: Names) -> dict[int | str, ClassMetrics]:
    keys = "class_rows", "class_hits", "class_size", "class_squared_size"
    sums = seen_classes(totals, names, *(key for key in keys if key in totals))
    return {
        name: ClassMetrics(
            int(n), hits / n, clopper_pearson(hits, n - hits), size / n, student(n, size, *squares)
        )
        for name, (n, hits, size, *squares) in sums.items()
    }


def of_sets(
    totals: Tallies,
    names: Names,
    alphas: Alphas,
    rule: str,
    guaranteed: bool,
    gives_intervals: bool,
) -> Metrics | None:
    """Return the figures of some rows, unless none of them has a true member."""
    (seen,) = totals["class_rows"].nonzero()
    if not len(seen):
        return None
    hits, trials, n_rows = (float(totals[key]) for key in ("hits", "trials", "rows"))
    coverages = totals["class_hits"][seen] / totals["class_rows"][seen]
    worst = int(seen[coverages.argmin()])
    return Metrics(
        rule=rule,
        guaranteed=guaranteed,
        coverage=hits / trials,
        interval=clopper_pearson(hits, trials - hits),
        mean_size=float(totals["size"]) / n_rows,
        size_interval=student(n_rows, totals["size"], totals.get("squared_size")),
        empty_rate=float(totals["empty"]) / n_rows,
        singleton_hit_rate=float(totals["exact"]) / n_rows,
        worst_class=names[worst] if names else worst,
        worst_class_coverage=float(coverages.min()),
        by_class=by_class(totals, names),
        alpha_by_class=alphas,
        gives_intervals=gives_intervals,
    )


def student(n: Any, total: Any, squares: Any = None) -> tuple[float, float] | None:
    """Return the 95% interval of the mean of ``n`` counts, from their sum and their squares'."""
    if squares is None or n < 2:
        return None
    n, total = int(n), int(total)
    half = _t_quantile(n - 1) * math.sqrt((n * int(squares) - total**2) / (n - 1)) / n
    return max(0.0, total / n - half), total / n + half


@functools.lru_cache(4096)
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


@functools.lru_cache(4096)
def clopper_pearson(hits: float, misses: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1
    return float(low), float(high)
