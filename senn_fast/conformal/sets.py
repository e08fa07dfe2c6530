"""The sets that ``predict`` returns, and the explanations behind them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._core import tables
from senn_fast._core.arrays import Array
from senn_fast._core.categories import group_codes
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.text import printable_name
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows, Schema, Truth
from senn_fast._inputs.targets import position
from senn_fast._search.base import pairs_of
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal.calibrators.thresholds import RowThresholds
from senn_fast.conformal.explain.explainer import LabelExplainer
from senn_fast.conformal.explain.moves import States
from senn_fast.conformal.explain.outputs import BY_TASK
from senn_fast.conformal.explain.text import (
    LABELS_EXPLAINED,
    Reason,
    RowExplanation,
    WhyNot,
    listed,
    name_of,
    shown,
)
from senn_fast.conformal.levels import Levels
from senn_fast.conformal.scorer import LabelScorer, Scorer
from senn_fast.conformal.summary import RowSummary

_ROWS_SHOWN, _MEMBERS_SHOWN = 10, 12


class PredictionSets:
    """What ``ConformalPredictor.predict`` returns; users do not construct it.

    Each array is ``None`` unless the calibration's rules give it.

    Attributes:
        labels: bool ``(N, M)``.
        concepts: bool ``(N, C)``.
        present: bool ``(N, C)``: under ``"three_way"``, those of ``concepts`` that are not unsure.
        intervals: float64 ``(N, C, 2)``: under ``"interval"``, each concept's lower and upper end.
            For a data frame it is a NumPy array.
        label_intervals: float64 ``(N, M, 2)``, likewise for the outputs of ``task="regression"``.
        guaranteed: whether the sets have a coverage guarantee, as all do but those of the label
            rules ``"transfer"``, ``"prototype"`` and ``"naive"``.
    """

    labels: Array
    concepts: Array
    present: Array
    intervals: Array
    label_intervals: Array

    def __init__(
        self,
        schema: Schema,
        scorers: Mapping[str, Scorer],
        thresholds: Mapping[str, RowThresholds],
        summary: RowSummary,
        kept: KeptRows,
        outputs: Mapping[str, Values],
        scores: Values | None = None,
        levels: Levels | None = None,
    ) -> None:
        """A dialogue has its own ``scores`` of the labels, and its own ``levels``."""
        self._schema, self._scorers, self._thresholds = schema, scorers, thresholds
        self._summary, self._kept, self._outputs = summary, kept, outputs
        self._scores, self._levels = scores, levels
        self.guaranteed: bool = "labels" not in scorers or scorers["labels"].rule._guaranteed

    def __getattr__(self, name: str) -> Array:
        """Return a rule's output as the kind of array that the activations are."""
        if name.startswith("_") or not (name in self._outputs or name in self.__annotations__):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        values, kind = self._outputs.get(name), self._kept.kind
        if values is not None and (values.ndim < 3 or kind.library != "pandas"):
            names = self._schema.names_of(self._target_of(name)) if kind.place is not None else None
            values = kind.rows(values, names)
        vars(self)[name] = values
        return values

    def _target_of(self, output: str) -> str:
        owners = (x for x, scorer in self._scorers.items() if output in dict(scorer.rule._outputs))
        return next(owners)

    def __len__(self) -> int:
        return len(next(iter(self._outputs.values())))

    @property
    def backend(self) -> str | None:
        """The name of the backend that built the label sets; ``None`` without them."""
        return self._label_scorer().prepared.backend.name if self._schema.n_labels else None

    def _label_scorer(self) -> LabelScorer:
        self._schema.check_takes({"labels"})
        scorer = self._scorers["labels"]
        assert isinstance(scorer, LabelScorer)
        return scorer

    @cached_property
    def _unchecked_explainer(self) -> LabelExplainer:
        assert self._summary.mean_row is not None
        scorer = self._label_scorer()
        return BY_TASK.get(scorer.rule._task, LabelExplainer)(
            schema=self._schema,
            scorer=scorer,
            thresholds=self._thresholds["labels"],
            typical=self._summary.mean_row.values,
            states=self._states(),
            kept=self._kept,
            sets=self._outputs[scorer.rule._outputs[0].name],
            scores=self._scores,
        )

    def _states(self) -> States | None:
        scorer, levels, groups = self._label_scorer(), self._levels, None
        of_sigmoid = scorer.head.link == "sigmoid" or bool(scorer.head.saturates)
        if levels is None and self._summary.level_sums:
            levels = self._summary.level_sums.levels(of_sigmoid)
        if "concepts" in self._scorers:
            groups = self._scorers["concepts"].rule._alternatives(self._schema.n_concepts)
        if groups is None and self._schema.concept_groups:
            groups = group_codes(self._schema.concept_groups, self._schema.n_concepts)
        return None if levels is None else States(levels, of_sigmoid, groups)

    def _explainer(self) -> LabelExplainer:
        """Raise unless labels were calibrated, and the head is still the calibrated one."""
        scorer = self._label_scorer()
        scorer.with_head(scorer.plain_head).check()
        return self._unchecked_explainer

    @property
    def radius(self) -> float | Array | None:
        """The radius that the label sets were searched within; ``None`` without a search.

        It is ``(N, M)`` if it differs between labels or rows.
        """
        if not self._schema.n_labels or self._label_scorer().rule._witness_search is None:
            return None
        if (single := self._thresholds["labels"].single) is not None:
            return single
        shape = len(self), self._schema.n_labels
        radii = self._thresholds["labels"].at(slice(None)) + np.zeros(shape, np.float32)
        return self._kept.kind.rows(radii, self._schema.label_names)

    def _pair(self, row: int | str, label: int | str) -> tuple[int, int]:
        index = position(label, self._schema.n_labels, "label", self._schema.label_names)
        return self._kept.activations.position(row), index

    def witness(self, row: int | str, label: int | str) -> Array:
        """Return the ``(C,)`` changed activations for which the head chooses a label of the set.

        It is the cheapest change that a search finds: the rule's own, or one that runs now.
        Concepts that the change leaves alone keep their exact values. The result is float32 or
        float64, since half precision cannot hold so fine a change.
        """
        explainer, (row, index) = self._explainer(), self._pair(row, label)
        return self._kept.activations.like_a_row(explainer.witness(row, index))

    def counterfactual(
        self, row: int | str, label: float | str, *, output: int | str | None = None
    ) -> Array | None:
        """Return ``(C,)`` activations for which the head chooses a label, in the set or not.

        Each concept that differs from the row's is at its level for absent or for present, which
        the calibration stores, and none of those changes can be left out. The head's own choice
        needs no change. It returns ``None`` if it finds none.

        For ``task="multilabel"`` it takes the label out of the set, or brings it in. For
        ``"regression"``, ``label`` is a value that it takes the output past; ``output`` names one
        of several.
        """
        explainer, row = self._explainer(), self._kept.activations.position(row)
        if explainer.states is None:
            raise ValueError(
                "this calibration was saved without the levels of absent and present concepts, "
                "which a counterfactual needs. Calibrate again, or use witness"
            )
        changed = explainer.counterfactual(self._kept.read(slice(row, row + 1)), label, output)
        return None if changed is None else self._kept.activations.like_a_row(changed)

    def evidence(self, row: int | str, label: int | str) -> Array:
        """Return float64 ``(C,)``: what each concept contributes to a label, in the set or not.

        They sum to the label's logit less the mean of all labels', less the same for the mean
        calibration row, given this row's context. For a linear head they are exact. Otherwise they
        are integrated gradients or, without gradients, sampled Shapley values. For several labels
        at once, and in regression, no mean of all labels' is taken off.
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
        """Return the changes that give a label outside the set, and how far out it is."""
        explainer, (row, index) = self._explainer(), self._pair(row, label)
        if "labels" in self._outputs and self._outputs["labels"][row, index]:
            raise ValueError(f"label {label!r} is in the set of row {row}; explain({row}) says why")
        return explainer.why_not(row, index)

    def explain(self, row: int | str) -> str:
        """Say why each label is in a row's set: the change that it needs, and its evidence.

        As in ``"fish: predicted from fins and no fur. seal: if fur were present; suggested by
        signs of whiskers"``. Where a label has no counterfactual, it shows the witness. Without
        label sets, it lists the concept set.

        In every method, ``row`` is a position or, as a string, an id in a frame's index.
        """
        row = self._kept.activations.position(row)
        if not self._schema.n_labels:
            return printable_name(self._concepts_in_words(row))
        explainer, batch = self._explainer(), self._kept.read(slice(row, row + 1))
        members = explainer.members(batch)
        reasons = explainer.reasons(batch, members.likeliest(LABELS_EXPLAINED))
        return explainer.sentences(batch, members, reasons)[0]

    def _explain_all(self) -> tuple[list[str], list[np.ndarray]]:
        """Return each row's ``explain``, and a table of the changes of all the sets' labels.

        Its columns are the row, the label, the concept, and the activation before and after.
        """
        texts: list[str] = []
        parts = [(np.empty(0, np.int64),) * 3 + (np.empty(0),) * 2]

        def add(batch: Batch) -> None:
            self._kept.check(batch := batch.on_host())
            reasons = explainer.reasons(batch, members := explainer.members(batch))
            texts.extend(explainer.sentences(batch, members, reasons))
            before = batch.values[members.rows]
            pairs, concepts = cells = pairs_of(reasons.changed != before)
            rows, labels = batch.rows.start + members.rows[pairs], members.labels[pairs]
            parts.append((rows, labels, concepts, before[cells], reasons.changed[cells]))

        if self._schema.n_labels:
            explainer = self._explainer()
            explainer.scorer.run(add, self._kept.activations, "explain", threaded=False)
        else:
            texts.extend(map(self.explain, range(len(self))))
        return texts, [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _concepts_in_words(self, row: int) -> str:
        if "intervals" not in self._outputs:
            return self._account(row).concept_set()
        names, ends = self._schema.concept_names, self._outputs["intervals"][row].tolist()
        return ". ".join(
            f"{name_of(j, 'concept', names)}: {low:.3g} to {high:.3g}"
            for j, (low, high) in enumerate(ends)
        )

    def to_frame(self) -> Any:
        """Return a pandas frame with a line for each row and label of its set, likeliest first.

        Its columns are the row's ``id``, the ``label`` with its ``name`` and ``score``, and in the
        words of ``explain`` its ``evidence`` and ``changes``. A row whose set is empty has one
        line, with no label.
        """
        return self._explainer().frame()

    def _account(self, row: int | str, n_labels: int = 0) -> RowExplanation:
        """Return a row's concepts, and the reasons of so many of its likeliest labels."""
        row = self._kept.activations.position(row)
        schema, batch = self._schema, self._kept.read(slice(row, row + 1))
        squashed = bool(schema.n_labels) and self._label_scorer().takes_sigmoid
        values, none = shown(batch.values[0], squashed), np.zeros(schema.n_concepts, bool)
        account = RowExplanation(values, squashed, none, None, schema.concept_names)
        if schema.n_labels:
            explainer = self._explainer()
            members = explainer.members(batch)
            own = explainer.reasons(batch, members.likeliest(n_labels))
            names, changed = explainer.label_names[own.members.labels], shown(own.changed, squashed)
            columns = names, own.verdicts, changed, own.evidence, own.named
            reasons = list(map(Reason, *columns))
            account = account._replace(reasons=reasons, n_labels=len(members.labels))
        if "concepts" in self._outputs:
            account = account._replace(in_set=to_numpy(self._outputs["concepts"][row]))
        if "present" in self._outputs:
            account = account._replace(present=to_numpy(self._outputs["present"][row]))
        return account

    def contains(self, concepts: Array) -> Array:
        """Return bool ``(N,)``: whether each row's concept set holds these concepts.

        For ``"weighted_l1"`` that is whether the whole vector scores within the threshold, and for
        ``"interval"`` whether every value is in its interval. For the other rules, it is whether
        every given concept is in ``self.concepts``.
        """
        if "concepts" not in self._scorers:
            raise ValueError("concepts were not calibrated; pass concepts= to calibrate")
        rows, scorer = self._kept.activations, self._scorers["concepts"]
        truth = self._schema.with_truth(Rows(rows), Truth(concepts)).true_concepts()
        result = rows.new(None, bool)

        def test(batch: Batch) -> None:
            self._kept.check(batch)
            thresholds = self._thresholds["concepts"].at(batch.rows)
            result[batch.rows] = scorer.rule._contains(
                scorer.batch(batch), thresholds, truth.matrix(batch)
            )

        scorer.check()
        scorer.run(test, rows, "contains")
        return rows.kind.rows(result)

    def _sets(self) -> dict[str, Values]:
        return {name: self._outputs[name] for name in self._scorers if name in self._outputs}

    def __repr__(self) -> str:
        parts = [f"{len(self)} rows"]
        if len(self):
            parts += [f"{x.sum() / len(x):.2f} {name} a row" for name, x in self._sets().items()]
        return f"PredictionSets({', '.join(parts)}, guaranteed={self.guaranteed})"

    def _repr_html_(self) -> str:
        rows, kind = range(min(len(self), _ROWS_SHOWN)), self._kept.kind
        ids = kind.place[: len(rows)] if kind.library == "pandas" else rows
        columns = [["row", *map(str, ids)]]
        for name, sets in self._sets().items():
            noun, names = name.removesuffix("s"), self._schema.names_of(name)
            cells = (listed(to_numpy(sets[row]), noun, names, _MEMBERS_SHOWN) for row in rows)
            columns.append([f"{noun} set", *cells])
        if (intervals := self._outputs.get("label_intervals")) is not None:
            for output, ends in enumerate(to_numpy(intervals[: len(rows)]).swapaxes(0, 1)):
                title = name_of(output, "output", self._schema.label_names)
                columns.append([title, *(f"{low:.3g} to {high:.3g}" for low, high in ends)])
        return tables.as_html(list(zip(*columns, strict=True)), repr(self))
