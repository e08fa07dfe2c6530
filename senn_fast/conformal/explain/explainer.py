"""Finds why labels are in their sets or not: their evidence, their changes and their scores."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Schema
from senn_fast._inputs.targets import position
from senn_fast._search.base import pairs_of
from senn_fast._search.labels import radii_of
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal.calibrators.thresholds import RowThresholds
from senn_fast.conformal.explain.changes import NO_CHANGE, ChangeFinder
from senn_fast.conformal.explain.evidence import evidence
from senn_fast.conformal.explain.goals import LabelWins
from senn_fast.conformal.explain.moves import States
from senn_fast.conformal.explain.text import (
    LABELS_EXPLAINED,
    PREDICTED,
    WhyNot,
    label_clause,
    label_set,
    name_of,
)
from senn_fast.conformal.explain.words import evidence_phrases, leading_concepts
from senn_fast.conformal.rules.logit_gap import largest_logits
from senn_fast.conformal.scorer import LabelScorer


class Members(NamedTuple):
    """Pairs of a batch's row and a label of its set, by row and then likeliest first.

    Attributes:
        ranks: each label's place in its set, from 0.
        is_leading: whether its logit is the row's largest.
    """

    rows: np.ndarray
    labels: np.ndarray
    ranks: np.ndarray
    is_leading: np.ndarray

    def likeliest(self, n_labels: int) -> Self:
        return type(self)(*(column[self.ranks < n_labels] for column in self))


class Reasons(NamedTuple):
    """Why each of some members is in its set.

    Attributes:
        evidence: ``(P, C)``; NaN if the head has no answer on the way from the typical row.
        named: the ``leading_concepts``, which ``support`` has in words.
        changed: ``(P, C)`` activations that give the label; the row's own, if it has no change.
        verdicts: that it is predicted, or else the change in words, or why there is none.
    """

    members: Members
    evidence: np.ndarray
    named: np.ndarray
    support: list[str]
    changed: np.ndarray
    verdicts: np.ndarray


@dataclass
class LabelExplainer:
    """Explains some rows' label sets. Batches are on the host.

    Attributes:
        typical: the row that evidence is measured against.
        states: ``None`` if the calibration has no levels.
        scores: a dialogue's ``(N, M)``, which may depend on its earlier steps; NaN if not known.
    """

    schema: Schema
    scorer: LabelScorer
    thresholds: RowThresholds
    typical: np.ndarray
    states: States | None
    kept: KeptRows
    sets: Values
    scores: Values | None

    _noun = "label"
    _clause = staticmethod(label_clause)

    @cached_property
    def changes(self) -> ChangeFinder:
        names = self.schema.concept_names
        return ChangeFinder(self.scorer, self.states, names, self.thresholds, self.kept, self.sets)

    @cached_property
    def label_names(self) -> np.ndarray:
        labels, names = range(self.schema.n_labels), self.schema.label_names
        return np.array([name_of(label, self._noun, names) for label in labels], object)

    def is_unbounded(self, rows: slice) -> np.ndarray:
        """Mark the labels that are in some rows' sets because their radius is infinite."""
        if self.scorer.rule._witness_search is None:
            return np.zeros((rows.stop - rows.start, self.schema.n_labels), bool)
        return self._thresholds_of(rows) == math.inf

    def _thresholds_of(self, rows: slice) -> np.ndarray:
        shape = rows.stop - rows.start, self.schema.n_labels
        return np.broadcast_to(self.thresholds.at(rows), shape)

    def evidence(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return ``(P, C)``, for pairs of one of a batch's rows and a label."""
        return self._evidence(self.typical, batch, rows, labels)

    def _evidence(
        self, baseline: np.ndarray, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        return evidence(self.scorer.plain_head, baseline, batch, rows, labels)

    def _logits(self, batch: Batch) -> np.ndarray:
        return self.scorer.prepared.logits(batch)

    def index_of(self, label: Any) -> int:
        return position(label, self.schema.n_labels, self._noun, self.schema.label_names)

    def witness(self, row: int, label: int) -> np.ndarray:
        if self.is_unbounded(slice(row, row + 1))[0, label]:
            raise ValueError("the calibrated radius is inf, so sets are full and have no witnesses")
        if not self.sets[row, label]:
            name = self.schema.label_names[label] if self.schema.label_names else label
            raise ValueError(f"label {name!r} is not in the set of row {row}, so it has no witness")
        return self.changes.witnesses.find(row, label)

    def counterfactual(self, batch: Batch, label: Any, output: Any) -> np.ndarray | None:
        """Return that of a batch of one row, given the arguments of the public method."""
        index = self._only_label(label, output)
        if self._is_leading(batch, index):
            return batch.values[0].copy()
        return self.changes.counterfactual(batch, LabelWins(np.array([index])))

    def _only_label(self, label: Any, output: Any) -> int:
        if output is not None:
            raise ValueError("output= is for task='regression'; leave it out")
        return self.index_of(label)

    def _is_leading(self, batch: Batch, label: int) -> bool:
        """Whether the head chooses a label, or has it tied with its choice, in a batch of one."""
        (logits,) = self._logits(batch)
        return bool(logits[label] == logits.max())

    def members(self, batch: Batch) -> Members:
        logits = self._logits(batch)
        rows, labels = pairs_of(to_numpy(self.sets[batch.rows]))
        labels = labels[np.lexsort((-logits[rows, labels], rows))]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return Members(rows, labels, ranks, logits[rows, labels] == largest_logits(logits)[rows])

    def reasons(self, batch: Batch, members: Members) -> Reasons:
        rows, labels, ranks, is_leading = members
        changed, verdicts = batch.values[rows], np.empty(len(rows), object)
        is_unbounded = self.is_unbounded(batch.rows)[rows, labels]
        verdicts[is_unbounded] = "its calibrated radius is inf"
        verdicts[is_leading] = "tied with it"
        verdicts[is_leading & (ranks == 0)] = PREDICTED
        if len(others := np.flatnonzero(~is_leading & ~is_unbounded)):
            found = self.changes.described(batch, rows[others], labels[others])
            changed[others], verdicts[others] = found
        return Reasons(members, *self._support(batch, members), changed, verdicts)

    def _support(self, batch: Batch, members: Members) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Return the evidence, the concepts that lead it, and those in words.

        Nothing speaks for the head's choice in a row that is like the typical one. There it is
        compared with a row that is unsure of every concept.
        """
        rows, labels = members.rows, members.labels
        table = self._evidence_or_nan(self.typical, batch, rows, labels)
        named = leading_concepts(table)
        baselines = self.typical[named]
        lacking = np.flatnonzero(members.is_leading & (named[:, 0] < 0))
        if self.states is not None and len(lacking):
            halfway = self.states.halfway
            other = self._evidence_or_nan(halfway, batch, rows[lacking], labels[lacking])
            named[lacking] = leading_concepts(other)
            baselines[lacking] = halfway[named[lacking]]
        values, names = batch.values[rows[:, None], named], self.schema.concept_names
        return table, named, evidence_phrases(named, values, baselines, self.states, names)

    def _evidence_or_nan(
        self, baseline: np.ndarray, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        with contextlib.suppress(ValueError):  # some heads refuse rows that are unlike their data
            return self._evidence(baseline, batch, rows, labels)
        return np.full((len(rows), batch.values.shape[1]), np.nan)

    def sentences(self, batch: Batch, members: Members, reasons: Reasons) -> list[str]:
        """Return each row's ``explain``, given the reasons of at least its likeliest labels."""
        clauses: list[list[str]] = [[] for _ in batch.values]
        others: list[list[str]] = [[] for _ in batch.values]
        rows, labels, ranks, _ = reasons.members
        words = self.label_names[labels], reasons.verdicts, reasons.support
        for row, rank, *own in zip(rows.tolist(), ranks.tolist(), *words, strict=True):
            if rank < LABELS_EXPLAINED:
                clauses[row].append(self._clause(*own))
        is_other = members.ranks >= LABELS_EXPLAINED
        names = self.label_names[members.labels[is_other]]
        for row, name in zip(members.rows[is_other].tolist(), names, strict=True):
            others[row].append(name)
        texts = list(map(label_set, clauses, others))
        for row in np.flatnonzero(self.is_unbounded(batch.rows).all(axis=1)).tolist():
            texts[row] = "every label: the calibrated radius is inf"
        return texts

    def why_not(self, row: int, label: int) -> WhyNot:
        batch = self.kept.read(slice(row, row + 1))
        rows, labels = np.array([0]), np.array([label])
        radius, witness = self._cheapest_change(batch, label)
        changed = self.changes.counterfactual(batch, LabelWins(labels))
        is_in_states = False
        if self._is_leading(batch, label):
            verdict = PREDICTED
        elif changed is not None:
            (phrase,) = self.changes.state_phrases(batch.values, changed[None])
            verdict, is_in_states = f"only {phrase}", True
        elif witness is not None:
            verdict = f"only {self.changes.witness_phrases(batch, labels, witness[None])[0]}"
        else:
            verdict = NO_CHANGE
        (score,) = self._scores_of(batch, rows, labels).tolist()
        threshold = float(self._thresholds_of(batch.rows)[0, label])
        cause = self._other_cause(batch, label, radius, threshold)
        like_a_row = self.kept.activations.like_a_row
        return WhyNot(
            witness=None if witness is None else like_a_row(witness),
            counterfactual=None if changed is None else like_a_row(changed),
            radius=radius,
            score=radius if math.isnan(score) else score,
            threshold=threshold,
            _opening=f"{self.label_names[label]}: {verdict}",
            _closing=cause,
            _needs_numbers=bool(cause) or not is_in_states,
        )

    def _other_cause(self, batch: Batch, label: int, radius: float, threshold: float) -> str:
        """Say what keeps a label out of a set, if the row as it stands does not."""
        search = self.scorer.rule._radius_search
        if self.scores is not None and self.scorer.scores(batch, np.array([label]))[0] <= threshold:
            return ", since it left the set at an earlier question"
        if search and search.patience and radius <= threshold:
            return f", since the search ends after patience={search.patience} likelier labels miss"
        return ""

    def _cheapest_change(self, batch: Batch, label: int) -> tuple[float, np.ndarray | None]:
        """Search to the end: by the rule's own search if it has one that finds radii."""
        if self.scorer.head.unsearchable:
            return math.inf, None
        own = self.scorer.rule._radius_search
        search = replace(own, patience=None) if own else self.changes.free_search
        (radius,) = radii_of(self.scorer.prepared, search, batch, np.array([label])).tolist()
        if radius == math.inf:
            return radius, None
        none = np.broadcast_to(False, self.sets.shape)
        witnesses = self.changes.witnesses_at_any_radius(search, none)
        return radius, witnesses.find(batch.rows.start, label)

    def _scores_of(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the scores of pairs, or NaN if the rule's sets come from none."""
        if self.scores is not None:
            known = to_numpy(self.scores[batch.rows])[rows, labels]
            if not np.isnan(known).any():
                return known
        if not (self.scorer.rule._scores_every_label and len(rows)):
            return np.full(len(rows), np.nan)
        if self.scorer.rule._search is None:
            return self.scorer.scores(batch, None)[rows, labels]
        return self.scorer.scores(batch.at(rows), labels)

    def frame(self) -> Any:
        """Return ``PredictionSets.to_frame``."""
        import pandas as pd

        parts: list[tuple[np.ndarray, ...]] = [
            (np.empty(0, np.int64),) * 2 + (np.empty(0),) + (np.empty(0, object),) * 2
        ]

        def add(batch: Batch) -> None:
            self.kept.check(batch := batch.on_host())
            parts.append(self._lines(batch))

        rows = self.kept.activations
        self.scorer.run(add, rows, "to_frame", threaded=False)
        ids, labels, scores, support, changes = map(np.concatenate, zip(*parts, strict=True))
        columns = {
            "id": rows.kind.place.to_flat_index()[ids] if rows.kind.library == "pandas" else ids,
            "label": pd.arrays.IntegerArray(labels, labels < 0),
            "name": np.array([*self.label_names, None], object)[labels],
            "score": scores,
            "evidence": support,
            "changes": changes,
        }
        return pd.DataFrame(columns).infer_objects()

    def _lines(self, batch: Batch) -> tuple[np.ndarray, ...]:
        """Return a batch's ids, labels, scores, evidence and changes. An empty set has label -1."""
        members = self.members(batch)
        reasons = self.reasons(batch, members)
        has_change = (reasons.changed != batch.values[members.rows]).any(axis=1)
        columns = (
            members.labels,
            self._scores_of(batch, members.rows, members.labels),
            np.array(reasons.support, object),
            np.where(has_change, reasons.verdicts, ""),
        )
        empty = np.flatnonzero(np.bincount(members.rows, minlength=len(batch.values)) == 0)
        places = np.searchsorted(members.rows, empty)
        fillers: tuple[Any, ...] = -1, np.nan, "", ""
        blanks = zip(columns, fillers, strict=True)
        ids = batch.rows.start + np.insert(members.rows, places, empty)
        return ids, *(np.insert(column, places, blank) for column, blank in blanks)
