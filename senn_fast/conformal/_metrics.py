"""How well sets did on rows whose truth is known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from senn_fast._core import tables
from senn_fast._inputs.targets import Names
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._counts import CoverageCounts, GroupCounts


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
        empty_rate: the share of sets with none.
        singleton_hit_rate: the share of sets that are exactly the truth.
        worst_class: the label or concept that is least often in the set when it is true; by name
            if it has one.
        worst_class_coverage: how often it is.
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
    empty_rate: float
    singleton_hit_rate: float
    worst_class: int | str
    worst_class_coverage: float
    precision: float | None = None
    unsure_rate: float | None = None
    false_discovery_rate: float | None = None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What ``ConformalPredictor.evaluate`` returns. It prints as a table.

    Attributes:
        concepts, labels: each kind's figures, or ``None`` if its truth was not given: ``rule``,
            ``guaranteed``, ``coverage``, ``interval``, ``mean_size``, ``empty_rate``,
            ``singleton_hit_rate``, ``worst_class``, ``worst_class_coverage``, ``precision``,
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
        names = "rule", "guaranteed", "coverage", "95% interval", "mean size", "empty sets"
        columns: list[tuple[str, ...]] = [
            (f"{self.n_rows} rows, alpha={self.alpha}", *names, "singleton hits", "worst class")
        ]
        for title, metrics in ("concepts", self.concepts), ("labels", self.labels):
            if metrics is not None:
                columns.append((title, *_cells(metrics)))
        whole = list(zip(*columns, strict=True))
        if self.concepts and self.concepts.unsure_rate is not None:
            own = {
                "precision": self.concepts.precision,
                "false discovery rate": self.concepts.false_discovery_rate,
                "unsure": self.concepts.unsure_rate,
            }
            for name, figure in own.items():
                cell = "none listed" if figure is None else f"{figure:.3f}"
                whole.append((name, cell, "")[: len(columns)])
        parts: list[tables.Table] = [whole]
        if self.groups:
            kinds = [kind for kind in ("concepts", "labels") if getattr(self, kind)]
            titles = [f"{kind[:-1]} {what}" for kind in kinds for what in ("coverage", "set size")]
            lines = [["group", "rows", *titles]]
            for group, part in self.groups.items():
                cells = [cell for kind in kinds for cell in _group_cells(getattr(part, kind))]
                lines.append([str(group), str(part.n_rows), *cells])
            parts.append(lines)
        return parts


def _group_cells(metrics: Metrics | None) -> list[str]:
    if metrics is None:
        return ["", ""]
    low, high = metrics.interval
    return [f"{metrics.coverage:.3f} ({low:.3f} to {high:.3f})", f"{metrics.mean_size:.2f}"]


def _cells(metrics: Metrics) -> list[str]:
    return [
        metrics.rule,
        "yes" if metrics.guaranteed else "no",
        f"{metrics.coverage:.3f}",
        f"{metrics.interval[0]:.3f} to {metrics.interval[1]:.3f}",
        f"{metrics.mean_size:.2f}",
        f"{metrics.empty_rate:.3f}",
        f"{metrics.singleton_hit_rate:.3f}",
        f"{metrics.worst_class_coverage:.3f} ({metrics.worst_class})",
    ]


def summarise(
    calibration: Calibration, alpha: float, all_counts: Sequence[GroupCounts]
) -> Evaluation:
    """Return the figures over all the counts, and over those of each group."""
    by_group = defaultdict(list)
    for part in all_counts:
        by_group[part.group].append(part)
    groups = {
        group: _evaluation(calibration, alpha, by_group[group], None)
        for group in sorted(group for group in by_group if group is not None)
    }
    whole = _evaluation(calibration, alpha, all_counts, groups or None)
    if all_counts[0].concepts and not whole.concepts:
        raise ValueError("concepts has no true concept in any row, so there is nothing to cover")
    return whole


def _evaluation(
    calibration: Calibration,
    alpha: float,
    all_counts: Sequence[GroupCounts],
    groups: dict[str | int, Evaluation] | None,
) -> Evaluation:
    n_rows, concepts, labels = sum(part.n_rows for part in all_counts), None, None
    if own := [part.concepts for part in all_counts if part.concepts]:
        name = calibration.concept_target().rule._name
        concepts = _metrics(own, n_rows, name, True, calibration.concept_names)
        if concepts and calibration.concept_target().is_three_way:
            total = CoverageCounts.sum(own)
            concepts = replace(
                concepts,
                precision=float(total.listed_true / total.listed) if total.listed else None,
                false_discovery_rate=float(total.false_share / n_rows),
                unsure_rate=float(total.unsure / (n_rows * calibration.n_concepts)),
            )
    if own := [part.labels for part in all_counts if part.labels]:
        rule = calibration.label_target().rule
        labels = _metrics(own, n_rows, rule._name, rule._guaranteed, calibration.label_names)
    return Evaluation(alpha, n_rows, concepts, labels, groups)


def _metrics(
    all_counts: list[CoverageCounts], n_rows: int, rule: str, guaranteed: bool, names: Names
) -> Metrics | None:
    total = CoverageCounts.sum(all_counts)
    hits = float(total.hits)
    (seen,) = total.class_rows.nonzero()
    if not len(seen):
        return None
    by_class = total.class_hits[seen] / total.class_rows[seen]
    worst = int(seen[by_class.argmin()])
    return Metrics(
        rule=rule,
        guaranteed=guaranteed,
        coverage=float(hits / total.trials),
        interval=_clopper_pearson(hits, total.trials - hits),
        mean_size=float(total.members / n_rows),
        empty_rate=float(total.empty / n_rows),
        singleton_hit_rate=float(total.exact / n_rows),
        worst_class=names[worst] if names else worst,
        worst_class_coverage=float(by_class.min()),
    )


def _clopper_pearson(hits: float, misses: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1
    return float(low), float(high)
