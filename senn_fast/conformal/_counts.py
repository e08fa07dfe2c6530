"""Counts of how sets did against the truth. They are exact, so they add up in any order."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast._inputs.targets import Concepts
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal._calibration import BothThresholds, Calibration
from senn_fast.conformal.scores._interval import Interval


class CoverageCounts(NamedTuple):
    """The counts for one kind of set.

    Attributes:
        false_share, unsure: for three-way sets, the sum of each row's share of false concepts
            among those listed as present, and the number of unsure ones.
        listed, listed_true: how many known concepts those list as present, and how many are.
    """

    hits: Fraction | int
    trials: int
    members: float
    empty: int
    exact: int
    class_hits: np.ndarray
    class_rows: np.ndarray
    false_share: Fraction | int = 0
    unsure: int = 0
    listed: int = 0
    listed_true: int = 0

    @classmethod
    def of(
        cls,
        sets: np.ndarray,
        truth: np.ndarray,
        coverage: tuple[Fraction | int, int],
        known: np.ndarray | None = None,
        present: np.ndarray | None = None,
    ) -> "CoverageCounts":
        exact = ((sets if known is None else sets & known) == truth).all(axis=1)
        counts = sets.sum(), (~sets.any(axis=1)).sum(), exact.sum()
        own = cls(*coverage, *counts, (sets & truth).sum(axis=0), truth.sum(axis=0))
        if present is None:
            return own
        listed = present if known is None else present & known
        false = np.bincount(listed.sum(axis=1), (listed & ~truth).sum(axis=1))
        shares = (Fraction(int(false[size]), size) for size in np.flatnonzero(false).tolist())
        return own._replace(
            false_share=sum(shares),
            unsure=int((sets & ~present).sum()),
            listed=int(listed.sum()),
            listed_true=int((listed & truth).sum()),
        )

    @classmethod
    def of_intervals(
        cls, intervals: np.ndarray, truth: np.ndarray, *, joint: bool
    ) -> "CoverageCounts":
        """An interval's size is its width, averaged over concepts. Unknown values are NaN."""
        (low, high), known = intervals.transpose(2, 0, 1), ~np.isnan(truth)
        hits = (low <= truth) & (truth <= high)
        coverage = hits.sum(), known.sum()
        if joint:
            counts = known.any(axis=1)
            coverage = (counts & (hits == known).all(axis=1)).sum(), counts.sum()
        return cls(*coverage, (high - low).mean(axis=1).sum(), 0, 0, hits.sum(0), known.sum(0))

    @classmethod
    def sum(cls, parts: Sequence["CoverageCounts"]) -> "CoverageCounts":
        return cls._make(sum(counts) for counts in zip(*parts, strict=True))


class GroupCounts(NamedTuple):
    """The counts over some rows of one group."""

    group: Group
    n_rows: int
    concepts: CoverageCounts | None
    labels: CoverageCounts | None


def count(
    calibration: Calibration,
    head: PreparedHead | None,
    rows: Activations,
    thresholds: BothThresholds,
    true_concepts: Concepts | None,
    true_labels: Values | None,
    given: GroupsAndWeights,
) -> list[GroupCounts]:
    """Build the sets of each batch, count, and let them go."""
    all_counts: list[GroupCounts] = []

    def of_concepts(batch: Batch, parts: list[slice | np.ndarray]) -> list[CoverageCounts | None]:
        if true_concepts is None or thresholds.concepts is None:
            return [None] * len(parts)
        target, own = calibration.concept_target(), thresholds.concepts.at(batch.rows)
        truth, known = true_concepts.matrix(batch), true_concepts.known(batch.rows)
        if isinstance(rule := target.rule, Interval):
            ends, values = to_numpy(rule._intervals(batch.values, own)), to_numpy(truth)
            return [
                CoverageCounts.of_intervals(ends[p], values[p], joint=rule.joint) for p in parts
            ]
        tables = target.sets(batch, own), truth, target.contains(batch, truth, own)
        sets, truth, contains = map(to_numpy, tables)
        present = to_numpy(target.present(batch, own)) if target.is_three_way else None
        return [
            CoverageCounts.of(
                sets[part],
                truth[part],
                target.rule._coverage(sets[part], truth[part], contains[part]),
                None if known is None else known[part],
                None if present is None else present[part],
            )
            for part in parts
        ]

    def of_labels(batch: Batch, parts: list[slice | np.ndarray]) -> list[CoverageCounts | None]:
        if true_labels is None or head is None or thresholds.labels is None:
            return [None] * len(parts)
        sets = to_numpy(
            calibration.label_target().sets(head, batch, thresholds.labels.at(batch.rows))
        )
        truth = to_numpy(true_labels[batch.rows, None]) == np.arange(sets.shape[1])
        hits = sets[truth]
        return [CoverageCounts.of(sets[p], truth[p], (hits[p].sum(), len(hits[p]))) for p in parts]

    def add(batch: Batch) -> None:
        groups, parts = map(list, zip(*given.split(batch.rows), strict=True))
        sizes = [len(np.arange(len(batch.values))[part]) for part in parts]
        all_counts.extend(
            map(GroupCounts, groups, sizes, of_concepts(batch, parts), of_labels(batch, parts))
        )

    calibration.for_each_batch(add, rows, head, "evaluate")
    return all_counts
