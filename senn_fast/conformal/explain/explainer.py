"""Finds why labels are in their sets or not: their evidence, their witnesses and their scores."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._ball import per_concept
from senn_fast._core.devices import Values, to_numpy
from senn_fast._heads.stack import softmax
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Schema
from senn_fast._search.labels import radii_of
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import radius_search
from senn_fast._search.witnesses import KeptRows, Witnesses
from senn_fast.conformal.calibrators.thresholds import RowThresholds
from senn_fast.conformal.explain.evidence import evidence
from senn_fast.conformal.explain.text import (
    PrintedChange,
    Reason,
    RowExplanation,
    WhyNot,
    name_of,
    shown,
)
from senn_fast.conformal.scorer import LabelScorer

_DECIMALS, _ALL_DECIMALS = np.arange(2, 9), 12
_COLUMNS = {"label": "Int64", "name": object, "score": float, "evidence": object, "changes": object}


@dataclass
class LabelExplainer:
    """Explains some rows' label sets. Batches are on the host.

    Attributes:
        typical: the row that evidence is measured against.
        scores: ``(N, M)``, if they are known. A dialogue's depend on its earlier steps.
    """

    schema: Schema
    scorer: LabelScorer
    thresholds: RowThresholds
    typical: np.ndarray
    kept: KeptRows
    sets: Values
    scores: Values | None

    @property
    def head(self) -> PreparedHead:
        return self.scorer.prepared

    @cached_property
    def witnesses(self) -> Witnesses | None:
        if (search := self.scorer.rule._witness_search) is None:
            return None
        return Witnesses(self.head, search, self.kept, self.sets, self.thresholds.at)

    def is_unbounded(self, row: int) -> np.ndarray:
        """Mark the labels that are in a row's set because their radius is infinite."""
        return (self._thresholds_of(row) == math.inf) & bool(self.witnesses)

    def _thresholds_of(self, row: int) -> np.ndarray:
        return np.broadcast_to(self.thresholds.at(slice(row, row + 1))[0], self.sets.shape[1])

    def evidence(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return ``(P, C)``, for pairs of one of a batch's rows and a label."""
        return evidence(self.scorer.plain_head, self.typical, batch, rows, labels)

    def accounts(self, batch: Batch) -> list[RowExplanation]:
        """Return each row's explanation, with no concept set."""
        logits = self.head.logits(batch)
        order = np.argsort(-logits, axis=1, kind="stable")
        rows, ranks = np.take_along_axis(to_numpy(self.sets[batch.rows]), order, 1).nonzero()
        labels, accounts = order[rows, ranks], list(map(self._without_reasons, batch.values))
        table = np.full((len(rows), batch.values.shape[1]), np.nan)
        with contextlib.suppress(ValueError):  # some heads refuse rows that are unlike their data
            table = self.evidence(batch, rows, labels)
        for row, label, own in zip(rows.tolist(), labels.tolist(), table, strict=True):
            account, place = accounts[row], batch.rows.start + row
            is_predicted, changed = bool(logits[row, label] == logits[row].max()), None
            if is_predicted:
                text = "tied with it" if account.reasons else "predicted"
            elif self.is_unbounded(place)[label]:
                text = "its calibrated radius is inf"
            elif self.witnesses is None:
                text = f"probability {softmax(logits[row, None])[0, label]:.2g}"
            else:
                witness = self.witnesses.find(place, label)
                printed = self._printed(batch.at(slice(row, row + 1)), label, witness)
                changed, text = printed.after, account.describe(printed)
            name = name_of(label, "label", self.schema.label_names)
            account.reasons.append(Reason(label, name, is_predicted, text, changed, own))
        return accounts

    def _printed(self, row: Batch, label: int, witness: np.ndarray) -> PrintedChange:
        """Round a witness away from its row, to the fewest decimals at which it still wins."""
        head, squashed = self.scorer.plain_head, self.scorer.takes_sigmoid
        before, after = shown(row.values[0], squashed), shown(witness, squashed)
        (changed,) = (before != after).nonzero()
        scales, direction = 10.0 ** _DECIMALS[:, None], np.sign(after - before)[changed]
        rounded = direction * np.ceil(direction * after[changed] * scales) / scales
        with np.errstate(divide="ignore", invalid="ignore"):
            applied = np.log(rounded / (1 - rounded)) if squashed else rounded
        _, low, high = per_concept(head.ball, len(before), np.dtype(np.float64))[:, changed]
        low, high = np.minimum(low, witness[changed]), np.maximum(high, witness[changed])
        is_allowed = (np.isfinite(applied) & (applied >= low) & (applied <= high)).all(axis=1)
        trials = row.at(np.zeros(is_allowed.sum(), int))
        trials.values[:, changed] = applied[is_allowed]
        if len(trials.values):
            logits = head.for_all_labels(head.distinct_logits(head.region(trials)), trials)
            for place in np.flatnonzero(is_allowed)[logits[:, label] >= logits.max(axis=1)][:1]:
                after[changed] = rounded[place]
                return PrintedChange(after, int(_DECIMALS[place]))
        return PrintedChange(after, _ALL_DECIMALS)

    def _without_reasons(self, values: np.ndarray) -> RowExplanation:
        squashed, names = self.scorer.takes_sigmoid, self.schema.concept_names
        in_set = np.zeros(len(values), bool)
        return RowExplanation(shown(values, squashed), squashed, in_set, None, names, [])

    def why_not(self, row: int, label: int) -> WhyNot:
        batch, labels = self.kept.read(slice(row, row + 1)), np.array([label])
        radius, changed = self._cheapest_change(batch, label)
        (score,) = self._scores_of(batch, np.array([0]), labels).tolist()
        account = self._without_reasons(batch.values[0])
        if changed is None:
            text = "no change was found that gives it"
        elif radius == 0:
            text = "predicted"
        else:
            text = f"only {account.describe(self._printed(batch, label, changed))}"
        return WhyNot(
            None if changed is None else self.kept.activations.like_a_row(changed),
            radius,
            radius if math.isnan(score) else score,
            float(self._thresholds_of(row)[label]),
            f"{name_of(label, 'label', self.schema.label_names)}: {text}",
            self._other_cause(batch, label, radius),
        )

    def _other_cause(self, batch: Batch, label: int, radius: float) -> str:
        """Say what keeps a label out of a set, if the row as it stands does not."""
        threshold, search = (
            self._thresholds_of(batch.rows.start)[label],
            self.scorer.rule._radius_search,
        )
        if self.scores is not None and self.scorer.scores(batch, np.array([label]))[0] <= threshold:
            return ", since it left the set at an earlier question"
        if search and search.patience and radius <= threshold:
            return f", since the search ends after patience={search.patience} likelier labels miss"
        return ""

    def _cheapest_change(self, batch: Batch, label: int) -> tuple[float, np.ndarray | None]:
        """Search to the end: by the rule's own search if it has one that finds radii."""
        head = self.head
        if own := self.scorer.rule._radius_search:
            search = replace(own, patience=None)
        else:
            search = radius_search("auto", head.given, head.ball, head.backend)()
        (radius,) = radii_of(head, search, batch, np.array([label])).tolist()
        if radius == math.inf:
            return radius, None
        none = np.broadcast_to(False, self.sets.shape)
        witnesses = Witnesses(head, search, self.kept, none, lambda _: np.array([[math.inf]]))
        return radius, witnesses.find(batch.rows.start, label)

    def _scores_of(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the scores of pairs, or NaN if the rule's sets come from none."""
        if self.scores is not None:
            return to_numpy(self.scores[batch.rows])[rows, labels]
        if not (self.scorer.rule._scores_every_label and len(rows)):
            return np.full(len(rows), np.nan)
        if self.scorer.rule._search is None:
            return self.scorer.scores(batch, None)[rows, labels]
        pairs = batch.at(rows)
        return self.scorer.scores(pairs, labels)

    def frame(self) -> Any:
        """Return ``PredictionSets.to_frame``."""
        import pandas as pd

        lines: list[tuple[Any, ...]] = []

        def add(batch: Batch) -> None:
            self.kept.check(batch := batch.on_host())
            accounts = self.accounts(batch)
            pairs = [(row, x.label) for row, own in enumerate(accounts) for x in own.reasons]
            scores = iter(self._scores_of(batch, *np.array(pairs, int).reshape(-1, 2).T.copy()))
            for row, own in enumerate(accounts, batch.rows.start):
                for reason in own.reasons:
                    changes = "" if reason.changed is None else reason.text.removeprefix("if ")
                    words = own.leading(reason.evidence), changes
                    lines.append((row, reason.label, reason.name, next(scores), *words))
                if not own.reasons:
                    lines.append((row, None, None, None, "", ""))

        rows = self.kept.activations
        self.scorer.run(add, rows, "to_frame", threaded=False)
        frame = pd.DataFrame(lines, columns=["id", *_COLUMNS]).astype({"id": int, **_COLUMNS})
        if rows.kind.library == "pandas":
            frame["id"] = rows.kind.place.to_flat_index()[frame["id"]]
        return frame.infer_objects()
