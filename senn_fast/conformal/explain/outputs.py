"""Explanations of heads whose outputs do not compete: several labels at once, and regression."""

import math
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.tasks import MULTILABEL, REGRESSION
from senn_fast.conformal.explain.changes import NO_CHANGE
from senn_fast.conformal.explain.evidence import evidence
from senn_fast.conformal.explain.explainer import LabelExplainer, Members, Reasons
from senn_fast.conformal.explain.goals import OutputPasses
from senn_fast.conformal.explain.text import WhyNot
from senn_fast.conformal.explain.words import evidence_phrases, leading_concepts


class _OutputExplainer(LabelExplainer):
    """Its labels are the head's outputs, which are the last of its logits."""

    @property
    def _first_column(self) -> int:
        return self.scorer.head.n_labels - self.schema.n_labels

    def _logits(self, batch: Batch) -> np.ndarray:
        return self.scorer.prepared.logits(batch)[:, self._first_column :]

    def _evidence(
        self, baseline: np.ndarray, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        columns = self._first_column + labels
        return evidence(self.scorer.plain_head, baseline, batch, rows, columns, is_centred=False)

    def _crossing(
        self, batch: Batch, rows: np.ndarray, labels: np.ndarray, values: np.ndarray
    ) -> OutputPasses:
        """Return the goal that takes each pair's output to the other side of a value."""
        signs = np.where(self._logits(batch)[rows, labels] < values, 1, -1)
        return OutputPasses(self._first_column + labels, values, signs)

    def witness(self, row: int, label: int) -> np.ndarray:
        raise ValueError(
            "a witness makes one label beat the others, which has no meaning for "
            f"task={self.scorer.rule._task!r}. Use counterfactual"
        )


class MultiLabelExplainer(_OutputExplainer):
    """A counterfactual takes a label out of the set, or brings it in."""

    def _thresholds_of(self, rows: slice) -> np.ndarray:
        shape = rows.stop - rows.start, self.schema.n_labels
        by_column = self.scorer.rule._by_column(self.thresholds.at(rows), shape[1])
        return np.broadcast_to(by_column["labels"], shape)

    def _switching(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> OutputPasses:
        """A label that is in every set is switched at a logit of 0."""
        edges = -self._thresholds_of(batch.rows)[rows, labels]
        return self._crossing(batch, rows, labels, np.where(np.isfinite(edges), edges, 0))

    def counterfactual(self, batch: Batch, label: Any, output: Any) -> np.ndarray | None:
        rows, labels = np.array([0]), np.array([self._only_label(label, output)])
        return self.changes.counterfactual(batch, self._switching(batch, rows, labels))

    def reasons(self, batch: Batch, members: Members) -> Reasons:
        rows, labels = members.rows, members.labels
        changed, verdicts = batch.values[rows], np.full(len(rows), "in every set", object)
        pairs = np.flatnonzero(self._thresholds_of(batch.rows)[rows, labels] < math.inf)
        goal = self._switching(batch, rows[pairs], labels[pairs])
        changed[pairs], is_found = self.changes.counterfactuals(batch, rows[pairs], goal)
        verdicts[pairs], found = "in the set", pairs[is_found]
        phrases = self.changes.state_phrases(batch.values[rows[found]], changed[found])
        verdicts[found] = [f"but not {phrase}" for phrase in phrases]
        return Reasons(members, *self._support(batch, members), changed, verdicts)

    def why_not(self, row: int, label: int) -> WhyNot:
        batch = self.kept.read(slice(row, row + 1))
        verdict, changed = NO_CHANGE, self.counterfactual(batch, label, None)
        if changed is not None:
            verdict = f"only {self.changes.state_phrases(batch.values, changed[None])[0]}"
        return WhyNot(
            witness=None,
            counterfactual=None if changed is None else self.kept.activations.like_a_row(changed),
            radius=math.inf,
            score=-float(self._logits(batch)[0, label]),
            threshold=float(self._thresholds_of(batch.rows)[0, label]),
            _opening=f"{self.label_names[label]}: {verdict}",
            _closing="",
            _needs_numbers=changed is None,
        )

    def _scores_of(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -self._logits(batch)[rows, labels]


class RegressionExplainer(_OutputExplainer):
    """Every output is a member. ``sets`` are the ``(N, M, 2)`` intervals."""

    _noun = "output"

    def members(self, batch: Batch) -> Members:
        rows, labels = np.indices((len(batch.values), self.schema.n_labels)).reshape(2, -1)
        return Members(rows, labels, labels, np.zeros(len(rows), bool))

    def counterfactual(self, batch: Batch, label: Any, output: Any) -> np.ndarray | None:
        value = options.number(label, "the value that the output should reach")
        if not math.isfinite(value):
            raise ValueError(f"the value that the output should reach must be finite, got {value}")
        if output is None and self.schema.n_labels > 1:
            raise ValueError(f"the head has {self.schema.n_labels} outputs; name one by output=")
        index = self.index_of(0 if output is None else output)
        if self._logits(batch)[0, index] == value:
            return batch.values[0].copy()
        goal = self._crossing(batch, np.array([0]), np.array([index]), np.array([value]))
        return self.changes.counterfactual(batch, goal)

    def reasons(self, batch: Batch, members: Members) -> Reasons:
        rows, labels = members.rows, members.labels
        table = self._evidence_or_nan(self.typical, batch, rows, labels)
        largest = abs(table).max(axis=1, keepdims=True)
        up, down = leading_concepts(table, largest), leading_concepts(-table, largest)
        raising, lowering = (self._in_words(batch, rows, x) for x in (up, down))
        support = list(map(_both_ways, raising, lowering))
        ends = to_numpy(self.sets[batch.rows])[rows, labels].tolist()
        verdicts = np.array([f"{low:.3g} to {high:.3g}" for low, high in ends], object)
        named = np.hstack([up, down])
        return Reasons(members, table, named, support, batch.values[rows], verdicts)

    def _in_words(self, batch: Batch, rows: np.ndarray, named: np.ndarray) -> list[str]:
        values, names = batch.values[rows[:, None], named], self.schema.concept_names
        return evidence_phrases(named, values, self.typical[named], self.states, names)

    @staticmethod
    def _clause(name: str, verdict: str, support: str) -> str:
        return f"{name}: {verdict}; {support}" if support else f"{name}: {verdict}"

    def why_not(self, row: int, label: int) -> WhyNot:
        raise ValueError(
            "task='regression' has no labels outside a set. counterfactual(row, value) gives the "
            "changes that take an output to a value"
        )

    def _scores_of(self, batch: Batch, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.full(len(rows), np.nan)


def _both_ways(raising: str, lowering: str) -> str:
    parts = {"raised by": raising, "lowered by": lowering}
    return "; ".join(f"{verb} {concepts}" for verb, concepts in parts.items() if concepts)


BY_TASK: dict[str, type[LabelExplainer]] = {
    MULTILABEL: MultiLabelExplainer,
    REGRESSION: RegressionExplainer,
}
