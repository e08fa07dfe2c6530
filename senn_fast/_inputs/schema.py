"""What a calibration expects of rows, and the one place where rows are checked against that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.arrays import Array, flattened, unless_positions
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._inputs import tasks
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.categorical import WordTable, word_table
from senn_fast._inputs.groups_and_weights import NO_STRATA, GroupsAndWeights
from senn_fast._inputs.label_numbers import LabelNumbers, label_numbers, numbers_in
from senn_fast._inputs.memberships import GroupColumns, selected
from senn_fast._inputs.targets import Concepts, label_indices

_EARLIER = "those at calibrate"


class Truth(NamedTuple):
    """What a user knows of some rows, as it was passed."""

    concepts: Array | None = None
    labels: Array | None = None
    concept_mask: Array | None = None

    @property
    def targets(self) -> set[str]:
        """Return which of ``"concepts"`` and ``"labels"`` are known, or raise if neither is."""
        if self.concepts is None and self.labels is None:
            raise ValueError("pass concepts=, labels= or both")
        if self.concepts is None and self.concept_mask is not None:
            raise ValueError("concept_mask marks which of concepts are known; pass concepts= too")
        return {name for name in ("concepts", "labels") if getattr(self, name) is not None}


class Rows(NamedTuple):
    """Checked rows. The values of activations and tables are checked as batches are read."""

    activations: Activations
    strata: GroupsAndWeights = NO_STRATA
    concepts: Concepts | None = None
    labels: Values | None = None

    def knows(self, target: str) -> bool:
        return getattr(self, target) is not None

    def true_concepts(self) -> Concepts:
        assert self.concepts is not None
        return self.concepts

    def labels_of(self, batch: Batch) -> Values:
        assert self.labels is not None
        return self.labels[batch.rows]


class ContextForm(NamedTuple):
    """One row of a side input."""

    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Schema:
    """The names, shapes and kinds of a calibration's inputs.

    Attributes:
        columns, context_columns: the headers of its data frames, if it had any.
        unit_share: that of its first rows, which tells logits from probabilities.
        is_double: whether its activations were float64, if that is known.
        takes_sigmoid: whether its head, its ball or a rule takes that of the activations.
        concept_table: what reads true concepts; ``None`` if it has no use for them.
        n_labels: 0 if labels are not calibrated.
        classes: a classifier's own names for its labels.
        label_numbers: what numbers in ``labels=`` stand for, once labels have shown it.
        context: the side inputs, by the target whose scores read them.
        group_columns: those of ``groups``, if it was a matrix.
        concept_groups: for each concept, its column in a table of words, if it was given one.
    """

    n_concepts: int
    columns: Names
    concept_names: Names
    label_names: Names
    context_columns: tuple[Names, ...]
    unit_share: float | None
    is_double: bool | None
    label_numbers: LabelNumbers
    takes_sigmoid: bool
    concept_table: type[Concepts] | None
    n_labels: int
    classes: tuple[Any, ...] | None
    context: dict[str, tuple[ContextForm, ...]]
    has_groups: bool
    has_weights: bool
    group_columns: GroupColumns | None = None
    task: str = tasks.CLASSIFICATION

    @property
    def has_label_table(self) -> bool:
        """Whether a row's labels are ``n_labels`` values, and not one index."""
        return self.task in tasks.WITH_LABEL_TABLES

    concept_groups: Names = None

    @cached_property
    def expected_columns(self) -> Names:
        """The names by which a table's columns are chosen."""
        return unless_positions(self.columns) or self.concept_names

    @property
    def context_forms(self) -> tuple[ContextForm, ...]:
        return next(iter(self.context.values()), ())

    def names_of(self, target: str) -> Names:
        return self.concept_names if target == "concepts" else self.label_names

    def width_of(self, target: str) -> int:
        return self.n_concepts if target == "concepts" else self.n_labels

    def read(
        self,
        activations: Array,
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
        truth: Truth | None = None,
        *,
        reports_groups: bool = False,
        may_be_empty: bool = False,
    ) -> Rows:
        """Return checked rows. ``activations`` and ``groups`` may have been read already.

        Args:
            truth: with it, only the targets that it knows need their context.
            reports_groups: whether rows may have groups though the calibration's had none.
            may_be_empty: whether there may be no rows though their truth is asked for.
        """
        if not isinstance(activations, Activations):
            activations = Activations(activations, context, self.expected_columns)
        self.check_activations(activations)
        targets = self.context if truth is None else truth.targets
        for target, forms in self.context.items():
            if target in targets and (forms or activations.context.shapes):
                _check_same_shapes(activations.context.shapes, forms)
        strata = NO_STRATA
        if self.has_groups or self.has_weights or groups is not None or weights is not None:
            strata = self._strata(activations, groups, weights, reports_groups)
        if truth is None:
            return Rows(activations, strata)
        if not may_be_empty:
            check_has_rows(activations)
        return self.with_truth(Rows(activations, strata), truth)

    def check_activations(self, rows: Activations) -> None:
        if rows.n_concepts != self.n_concepts:
            check_columns(rows.columns, self.columns, "activations", _EARLIER, same_input=True)
            raise ValueError(
                f"activations has {rows.n_concepts} concepts, but the predictor was calibrated "
                f"on {self.n_concepts}"
            )
        if header := rows.header:
            check_columns(header, self.columns, "activations", _EARLIER, same_input=True)
            if not unless_positions(self.columns):
                check_columns(header, self.concept_names, "activations", "concept_names")
        for index, names in enumerate(self.context_columns[: len(rows.context.headers)]):
            check_columns(rows.context.headers[index], names, f"context[{index}]", _EARLIER)
        if self.unit_share is not None:
            rows.check_scale(self.unit_share)
        elif self.takes_sigmoid:
            rows.check_not_probabilities()

    def _strata(
        self, rows: Activations, groups: Array | None, weights: Array | None, reports_groups: bool
    ) -> GroupsAndWeights:
        strata = groups
        if not isinstance(strata, GroupsAndWeights):
            strata = GroupsAndWeights.of(rows, selected(groups, self.group_columns), weights)
        self.check_strata(strata.has_groups, strata.weights is not None, reports_groups)
        if self.group_columns:
            if strata.memberships is None:
                raise ValueError(
                    f"the calibration's groups overlap, so pass groups= as its "
                    f"{len(self.group_columns)} columns of 0 and 1"
                )
            return strata._replace(memberships=strata.memberships.matched_to(self.group_columns))
        if self.has_groups and strata.memberships is not None:
            raise ValueError("the calibration had one group for each row, so pass no matrix")
        return strata

    def check_strata(self, has_groups: bool, has_weights: bool, reports_groups: bool) -> None:
        """Raise unless new rows have groups and weights just where the calibration's had them."""
        if reports_groups and not self.has_groups:
            has_groups = False
        for name, has, had in (
            ("groups", has_groups, self.has_groups),
            ("weights", has_weights, self.has_weights),
        ):
            if had and not has:
                raise ValueError(f"the calibration rows had {name}, so pass {name}= for these too")
            if has and not had:
                raise ValueError(f"the calibration rows had no {name}; pass {name}= to calibrate")

    def one_stratum(self, group: Any, weight: float | None) -> GroupsAndWeights:
        """Return the group and the weight of the rows that a server is to get."""
        if self.group_columns:
            raise ValueError(
                "where groups overlap, each row's thresholds take a quantile regression, so there "
                "are none to list or export. Use predict, or calibrate with one group for each row"
            )
        for name, value, had in (
            ("group", group, self.has_groups),
            ("weight", weight, self.has_weights),
        ):
            if had and (value is None or np.ndim(value)):
                raise ValueError(f"thresholds depend on a row's {name}, so pass one as {name}=")
            if value is not None and not had:
                raise ValueError(f"the calibration rows had no {name}s; leave out {name}=")
        groups, weights = (None if x is None else [x] for x in (group, weight))
        return GroupsAndWeights.of(Activations(np.zeros((1, 1))), groups, weights)

    def check_takes(self, targets: set[str]) -> None:
        """Raise unless it has a use for the truth of these targets."""
        for target, is_taken in ("concepts", self.concept_table), ("labels", self.n_labels):
            if target in targets and not is_taken:
                raise ValueError(f"{target} were not calibrated; pass {target}= to calibrate")

    def as_words(self, concepts: Array) -> WordTable | None:
        """Return true concepts or answers as a table of words, if they are one."""
        return word_table(concepts, (self.concept_names, self.columns))

    def with_truth(self, rows: Rows, truth: Truth) -> Rows:
        self.check_takes(truth.targets)
        activations = rows.activations
        if truth.concepts is not None and self.concept_table:
            concepts, mask = truth.concepts, truth.concept_mask
            if words := self.as_words(concepts):
                check_same_rows(activations.kind, concepts, "concepts")
                concepts, mask = words.as_truth(mask)
            table = self.concept_table(concepts, activations, self.concept_names, mask)
            rows = rows._replace(concepts=table)
        if truth.labels is not None and self.has_label_table:
            form = self.task, self.n_labels, self.label_names
            rows = rows._replace(labels=tasks.label_table(truth.labels, activations, *form))
        elif truth.labels is not None:
            classes = self.with_label_numbers(truth.labels).label_numbers or self.classes
            indices = label_indices(
                truth.labels, activations, self.n_labels, self.label_names, classes
            )
            rows = rows._replace(labels=indices)
        return rows

    def by_index(self, by_label: Mapping[Any, float], argument: str) -> dict[int, float]:
        """Return an option whose keys are names, or labels as ``labels=`` gives them, by index."""
        found = {self._index_of(label, argument): value for label, value in by_label.items()}
        if len(found) < len(by_label):
            raise ValueError(f"{argument} names one label twice: {list(by_label)!r:.200}")
        return dict(sorted(found.items()))

    def _index_of(self, label: Any, argument: str) -> int:
        names = self.label_names or ()
        is_number = isinstance(label, str) and label not in names and label.lstrip("-").isdecimal()
        truth = Truth(labels=[int(label) if is_number else label])
        of_classes = replace(self, task=tasks.CLASSIFICATION)
        try:
            rows = of_classes.with_truth(Rows(Activations(np.zeros((1, 1)))), truth)
        except (TypeError, ValueError):
            known = f"{list(names)!r:.200}" if names else f"0 to {self.n_labels - 1}"
            raise ValueError(
                f"{argument} has {label!r}, which is not just one of the labels: {known}"
            ) from None
        return int(to_numpy(rows.labels)[0])

    def label_at(self, index: int) -> str | int:
        """Return a label's name, or its index if it has no name of its own."""
        names = self.label_names
        return names[index] if names and names.count(names[index]) == 1 else index

    def with_label_numbers(self, labels: Array | None, *, are_first: bool = False) -> Self:
        """Return it with ``label_numbers`` settled by these labels, unless they are settled.

        Give it all the labels of a call, or their distinct values, and never a batch at a time.
        Only the first that it sees can show that they count from 1.
        """
        if labels is None or not self.n_labels or self.label_numbers or self.has_label_table:
            return self
        tasks.check_are_classes(labels, self.task, bool(self.label_names))
        has_classes = self.classes not in (None, tuple(range(self.n_labels)))
        if has_classes or not (are_first or numbers_in(self.label_names)):
            return self
        values, names = to_numpy(flattened(labels, "labels")), self.label_names
        numbers = label_numbers(values, self.n_labels, names)
        if numbers and not names:
            names = tuple(map(str, numbers))
        return replace(self, label_numbers=numbers, label_names=names)

    def may_count_from_1(self, labels: Array | None) -> bool:
        """Whether labels, all or the distinct ones, are read as indices though none is 0."""
        if labels is None or not self.n_labels or self.label_numbers or self.classes:
            return False
        if self.has_label_table:
            return False
        values = to_numpy(flattened(labels, "labels"))
        return values.dtype.kind in "iuf" and bool(values.size and values.all())


def check_has_rows(activations: Activations) -> None:
    if not activations.n_rows:
        raise ValueError("activations has no rows; pass at least one")


def _check_same_shapes(shapes: list[tuple[int, ...]], forms: tuple[ContextForm, ...]) -> None:
    if shapes != (expected := [form.shape for form in forms]):
        raise ValueError(
            f"context has {len(shapes)} arrays with rows of shapes {shapes}, but at calibrate it "
            f"had {len(expected)}: {expected}"
        )
