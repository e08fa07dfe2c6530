"""The sets that ``predict`` returns, and the explanations behind them."""

from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._core import tables
from senn_fast._core.arrays import Array
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.text import printable_name
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.targets import position
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal._calibration import BothThresholds, Calibration
from senn_fast.conformal._explain import RowExplanation, WhyNot, listed, name_of, shown
from senn_fast.conformal._explainer import LabelExplainer
from senn_fast.conformal.scores._interval import Interval

_ROWS_SHOWN, _MEMBERS_SHOWN = 10, 12


class PredictionSets:
    """What ``ConformalPredictor.predict`` returns; users do not construct it.

    Attributes:
        labels: bool ``(N, M)``, or ``None`` if labels were not calibrated.
        guaranteed: whether the sets have a coverage guarantee, as all do but those of the label
            rules ``"transfer"``, ``"prototype"`` and ``"naive"``.
        backend: the name of the backend that built the label sets; ``None`` without them.
    """

    def __init__(
        self,
        calibration: Calibration,
        head: PreparedHead | None,
        thresholds: BothThresholds,
        kept: KeptRows,
        concepts: Values,
        labels: Values,
        scores: Values | None = None,
    ) -> None:
        self._calibration, self._head, self._kept = calibration, head, kept
        self._of_concepts, self._of_labels = thresholds
        self._concepts, self._labels, self._scores = concepts, labels, scores
        target = calibration.labels
        self.labels: Array = target and kept.kind.rows(labels, calibration.label_names)
        self.guaranteed: bool = target is None or target.rule._guaranteed
        self.backend: str | None = head.backend.name if head else None

    @cached_property
    def concepts(self) -> Array:
        """Bool ``(N, C)``, or ``None`` if concepts were not calibrated, or are intervals."""
        if not self._concepts.shape[1]:
            return None
        return self._kept.kind.rows(self._concepts, self._calibration.concept_names)

    @cached_property
    def intervals(self) -> Array:
        """Float64 ``(N, C, 2)``: under ``"interval"``, each concept's lower and upper end.

        For a data frame it is a NumPy array. It is ``None`` under any other rule.
        """
        target, rows = self._calibration.concepts, self._kept.activations
        if not (target and isinstance(rule := target.rule, Interval)):
            return None
        result = rows.new(2 * rows.n_concepts, np.float64).reshape(-1, rows.n_concepts, 2)

        def build(batch: Batch) -> None:
            self._kept.check(batch)
            assert self._of_concepts is not None
            result[batch.rows] = rule._intervals(batch.values, self._of_concepts.at(batch.rows))

        rows.for_each_batch(build, "intervals")
        return result if rows.kind.library == "pandas" else rows.kind.rows(result)

    @cached_property
    def present(self) -> Array:
        """Bool ``(N, C)``: under ``"three_way"``, those of ``concepts`` that are not unsure.

        It is ``None`` under any other rule.
        """
        target, rows = self._calibration.concepts, self._kept.activations
        if not (target and target.is_three_way):
            return None
        result = rows.new(rows.n_concepts, bool)

        def build(batch: Batch) -> None:
            self._kept.check(batch)
            result[batch.rows] = self._present_in(batch)

        target.check_custom(rows)
        rows.for_each_batch(build, "present", threaded=not target.custom)
        return rows.kind.rows(result, self._calibration.concept_names)

    def _present_in(self, batch: Batch) -> Values | None:
        assert self._of_concepts is not None
        return self._calibration.concept_target().present(batch, self._of_concepts.at(batch.rows))

    @cached_property
    def _unchecked_explainer(self) -> LabelExplainer:
        assert self._head is not None
        assert self._of_labels is not None
        tables = self._labels, self._scores
        return LabelExplainer(self._calibration, self._head, self._of_labels, self._kept, *tables)

    def _explainer(self) -> LabelExplainer:
        """Raise unless labels were calibrated, and the head is still the calibrated one."""
        self._calibration.label_target().prepared(self.backend or "auto")
        return self._unchecked_explainer

    @property
    def radius(self) -> float | Array | None:
        """The radius that the label sets were searched within; ``None`` without a search.

        It is ``(N, M)`` if it differs between labels or rows.
        """
        if self._of_labels is None or self._calibration.label_target().witness_search is None:
            return None
        if self._of_labels.single is not None:
            return self._of_labels.single
        radii = self._of_labels.at(slice(None)) + np.zeros(self._labels.shape, np.float32)
        return self._kept.activations.kind.rows(radii, self._calibration.label_names)

    def __len__(self) -> int:
        return len(self._labels)

    def _pair(self, row: int | str, label: int | str) -> tuple[int, int]:
        index = position(label, self._labels.shape[1], "label", self._calibration.label_names)
        return self._kept.activations.position(row), index

    def witness(self, row: int | str, label: int | str) -> Array:
        """Return the ``(C,)`` changed activations for which the head chooses a label of the set.

        Concepts that the change leaves alone keep their exact values. The result is float32 or
        float64, since half precision cannot hold so fine a change.
        """
        if (witnesses := (explainer := self._explainer()).witnesses) is None:
            raise ValueError("this label rule searches for no change; use label_rule='radius'")
        row, index = self._pair(row, label)
        if explainer.is_unbounded(row)[index]:
            raise ValueError("the calibrated radius is inf, so sets are full and have no witnesses")
        if not self._labels[row, index]:
            raise ValueError(
                f"label {label!r} is not in the set of row {row}, so it has no witness"
            )
        return self._kept.activations.like_a_row(witnesses.find(row, index))

    def evidence(self, row: int | str, label: int | str) -> Array:
        """Return float64 ``(C,)``: what each concept contributes to a label, in the set or not.

        They sum to the label's logit less the mean of all labels', less the same for the mean
        calibration row, given this row's context. For a linear head they are exact. Otherwise they
        are integrated gradients or, without gradients, sampled Shapley values.
        """
        explainer, (row, index) = self._explainer(), self._pair(row, label)
        batch = self._kept.read(slice(row, row + 1))
        (values,) = explainer.evidence(batch, np.array([0]), np.array([index]))
        if not np.isfinite(values).all():
            raise ValueError(
                f"the head's logits are NaN or infinite between row {row} and the mean "
                "calibration row, so it has no evidence"
            )
        return self._kept.activations.like_a_row(values)

    def why_not(self, row: int | str, label: int | str) -> WhyNot:
        """Return the cheapest change that gives a label outside the set, and how far out it is."""
        explainer, (row, index) = self._explainer(), self._pair(row, label)
        if self._labels[row, index]:
            raise ValueError(f"label {label!r} is in the set of row {row}; explain({row}) says why")
        return explainer.why_not(row, index)

    def explain(self, row: int | str) -> str:
        """Say why each label is in a row's set: its leading evidence, then the change it needs.

        As in ``"fish: predicted; evidence fins 0.90 (+2.1). seal: if fur 0.21 -> 0.58"``. Values
        are probabilities where the head or the ball is known to take the sigmoid, and activations
        otherwise. Without label sets, it lists the concept set.

        In every method, ``row`` is a position or, as a string, an id in a frame's index.
        """
        return printable_name(self._explained(self._kept.activations.position(row)))

    def _explained(self, row: int) -> str:
        if self._calibration.labels is None and self.intervals is not None:
            names, ends = self._calibration.concept_names, enumerate(self.intervals[row].tolist())
            return ". ".join(
                f"{name_of(j, 'concept', names)}: {x:.3g} to {y:.3g}" for j, (x, y) in ends
            )
        if self._calibration.labels is None:
            return self._account(row).concept_set()
        if self._explainer().is_unbounded(row).all():
            return "every label: the calibrated radius is inf"
        batch = self._kept.read(slice(row, row + 1))
        return self._unchecked_explainer.accounts(batch)[0].label_set()

    def to_frame(self) -> Any:
        """Return a pandas frame with a line for each row and label of its set, likeliest first.

        Its columns are the row's ``id``, the ``label`` with its ``name`` and ``score``, and in the
        words of ``explain`` its ``evidence`` and ``changes``. A row whose set is empty has one
        line, with no label.
        """
        return self._explainer().frame()

    def _account(self, row: int | str) -> RowExplanation:
        row = self._kept.activations.position(row)
        calibration, batch = self._calibration, self._kept.read(slice(row, row + 1))
        if calibration.labels:
            (account,) = self._explainer().accounts(batch)
        else:
            values, none = shown(batch.values[0], False), np.zeros(calibration.n_concepts, bool)
            account = RowExplanation(values, False, none, None, calibration.concept_names, [])
        if self.concepts is None:
            return account
        present, in_set = self._present_in(batch), to_numpy(self._concepts[row])
        return account._replace(in_set=in_set, present=None if present is None else present[0])

    def contains(self, concepts: Array) -> Array:
        """Return bool ``(N,)``: whether each row's concept set holds these concepts.

        For ``"weighted_l1"`` that is whether the whole vector scores within the threshold, and for
        ``"interval"`` whether every value is in its interval. For the other rules, it is whether
        every given concept is in ``self.concepts``.
        """
        target, rows = self._calibration.concept_target(), self._kept.activations
        truth = target.truth(concepts, rows, self._calibration.concept_names)
        result = rows.new(None, bool)

        def test(batch: Batch) -> None:
            self._kept.check(batch)
            assert self._of_concepts is not None
            given, thresholds = truth.matrix(batch), self._of_concepts.at(batch.rows)
            result[batch.rows] = target.contains(batch, given, thresholds)

        target.check_custom(rows)
        rows.for_each_batch(test, "contains", threaded=not target.custom)
        return rows.kind.rows(result)

    def __repr__(self) -> str:
        targets = ("concepts", self._concepts), ("labels", self._labels)
        sizes = [f", {s.sum() / len(s):.2f} {noun} a row" for noun, s in targets if all(s.shape)]
        return f"PredictionSets({len(self)} rows{''.join(sizes)}, guaranteed={self.guaranteed})"

    def _repr_html_(self) -> str:
        calibration, rows = self._calibration, range(min(len(self), _ROWS_SHOWN))
        kind = self._kept.kind
        columns = [
            ["row", *map(str, kind.place[: len(rows)] if kind.library == "pandas" else rows)]
        ]
        for noun, names, sets in (
            ("concept", calibration.concept_names, self._concepts),
            ("label", calibration.label_names, self._labels),
        ):
            if sets.shape[1]:
                cells = (listed(to_numpy(sets[row]), noun, names, _MEMBERS_SHOWN) for row in rows)
                columns.append([f"{noun} set", *cells])
        return tables.as_html(list(zip(*columns, strict=True)), repr(self))
