"""How well sets did on rows whose truth is known."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._devices import Values, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import Concepts, Names
from senn_fast._ops.engine import Engine
from senn_fast.conformal._calibration import Calibration


@dataclass(frozen=True)
class Metrics:
    """The figures for one kind of set.

    Attributes:
        rule: the rule's name.
        guaranteed: whether it promises a coverage of ``1 - alpha``.
        coverage: the share that the rule makes its promise about.
        interval: the 95% Clopper-Pearson interval of the coverage. It is approximate for
            ``"recall"`` and ``"per_concept"`` where rows have several true concepts.
        mean_size: the mean number of members.
        empty_rate: the share of sets with none.
        singleton_hit_rate: the share of sets that are exactly the truth.
        worst_class: the label or concept that is least often in the set when it is true; by name
            if it has one.
        worst_class_coverage: how often it is.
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


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What ``ConformalPredictor.evaluate`` returns. It prints as a table.

    Attributes:
        concepts, labels: each kind's figures, or ``None`` if its truth was not given: ``rule``,
            ``guaranteed``, ``coverage``, ``interval``, ``mean_size``, ``empty_rate``,
            ``singleton_hit_rate``, ``worst_class`` and ``worst_class_coverage``.
    """

    alpha: float
    n_rows: int
    concepts: Metrics | None
    labels: Metrics | None

    def __repr__(self) -> str:
        names = "rule", "guaranteed", "coverage", "95% interval", "mean size", "empty sets"
        columns: list[tuple[str, ...]] = [
            (f"{self.n_rows} rows, alpha={self.alpha}", *names, "singleton hits", "worst class")
        ]
        for title, metrics in ("concepts", self.concepts), ("labels", self.labels):
            if metrics is not None:
                columns.append((title, *_cells(metrics)))
        padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
        return "\n".join("   ".join(line).rstrip() for line in zip(*padded, strict=True))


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


class _Tally(NamedTuple):
    """Counts over one batch."""

    hits: float
    trials: int
    members: int
    empty: int
    exact: int
    class_hits: np.ndarray
    class_rows: np.ndarray

    @classmethod
    def of(cls, sets: np.ndarray, truth: np.ndarray, hits: float, trials: int) -> "_Tally":
        counts = sets.sum(), (~sets.any(axis=1)).sum(), (sets == truth).all(axis=1).sum()
        return cls(hits, trials, *counts, (sets & truth).sum(axis=0), truth.sum(axis=0))


def evaluate(
    calibration: Calibration,
    engine: Engine | None,
    rows: Activations,
    alpha: float,
    true_concepts: Concepts | None,
    true_labels: Values | None,
) -> Evaluation:
    """Build the sets of each batch, count, and let them go."""
    concepts, labels = calibration.concepts, calibration.labels
    thresholds = calibration.thresholds(alpha)
    concept_tallies: list[_Tally] = []
    label_tallies: list[_Tally] = []

    def count(batch: Batch) -> None:
        if concepts and true_concepts:
            sets = concepts.sets(batch.values, thresholds.concepts)
            truth = true_concepts.matrix(batch)
            contains = concepts.contains(batch.values, truth, thresholds.concepts)
            sets, truth, contains = map(to_numpy, (sets, truth, contains))
            coverage = concepts.rule._coverage(sets, truth, contains)
            concept_tallies.append(_Tally.of(sets, truth, *coverage))
        if labels and engine and true_labels is not None:
            sets = to_numpy(labels.sets(engine, batch, thresholds.labels))
            truth = to_numpy(true_labels[batch.rows, None]) == np.arange(sets.shape[1])
            label_tallies.append(_Tally.of(sets, truth, sets[truth].sum(), len(sets)))

    calibration.run(count, rows, engine, "evaluate")
    of_concepts = of_labels = None
    if concepts and concept_tallies:
        rule, names = (concepts.rule._name, True), calibration.concept_names
        of_concepts = _summarise(concept_tallies, rows.n_rows, *rule, names)
    if labels and label_tallies:
        rule, names = (labels.rule._name, labels.rule._guaranteed), calibration.label_names
        of_labels = _summarise(label_tallies, rows.n_rows, *rule, names)
    return Evaluation(alpha, rows.n_rows, of_concepts, of_labels)


def _summarise(
    tallies: list[_Tally], n_rows: int, rule: str, guaranteed: bool, names: Names
) -> Metrics:
    total = _Tally._make(np.sum(counts, axis=0) for counts in zip(*tallies, strict=True))
    hits = math.fsum(tally.hits for tally in tallies)  # whatever order the batches ended in
    (seen,) = total.class_rows.nonzero()
    if not len(seen):
        raise ValueError("concepts has no true concept in any row, so there is nothing to cover")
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
