"""What users choose before they calibrate, and the calibration without scores that it gives."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball, check_ball_names
from senn_fast._core import options
from senn_fast._core.arrays import Array, column_names
from senn_fast._core.columns import Names, check_columns
from senn_fast._heads import check_head
from senn_fast._heads.base import BaseHead
from senn_fast._inputs import tasks
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.categorical import groups_of
from senn_fast._inputs.memberships import GroupColumns, columns_of
from senn_fast._inputs.scale import unit_share
from senn_fast._inputs.schema import Rows, Truth, check_has_rows
from senn_fast._inputs.targets import Concepts, as_names
from senn_fast._search.call import capture_for, prepare
from senn_fast.conformal import rules
from senn_fast.conformal.calibration import Calibration, Target, schema_of
from senn_fast.conformal.calibrators import pools
from senn_fast.conformal.calibrators.overlapping import OverlappingCalibrator
from senn_fast.conformal.calibrators.pools import ClassConditional
from senn_fast.conformal.head_checks import check_logits
from senn_fast.conformal.rules.base import LabelRule
from senn_fast.conformal.rules.concepts import ConceptRule
from senn_fast.conformal.scorer import LabelScorer, Scorer


@dataclass(frozen=True)
class Settings:
    """The checked arguments that all predictors share.

    Attributes:
        answers: what reads true concepts that calibrate no sets of their own, as a dialogue's.
    """

    head: Any
    concept_rule: ConceptRule
    label_rule: LabelRule
    class_conditional: ClassConditional
    alpha_by_label: dict[Any, float]
    ball: Ball | None
    concept_names: Names
    label_names: Names
    random_state: Any
    backend: str
    answers: type[Concepts] | None = None

    @classmethod
    def checked(
        cls,
        predictor: Any,
        label_rule: Any,
        concept_rule: Any = "recall",
        class_conditional: Any = False,
        alpha_by_label: Any = None,
        task: str = tasks.CLASSIFICATION,
    ) -> Self:
        """Return a predictor's attributes as they are now, with these rules."""
        task = options.choice(task, "task", tasks.TASKS)
        if predictor.head is not None:
            check_head(predictor.head, task)
        class_conditional = pools.as_class_conditional(class_conditional)
        _check_suits(task, class_conditional)
        alphas = options.shares_by_label(alpha_by_label, "alpha_by_label")
        return cls(
            predictor.head,
            rules.concept_rule(concept_rule),
            rules.for_task(rules.label_rule(label_rule), task, bool(class_conditional or alphas)),
            class_conditional,
            alphas,
            None if predictor.ball is None else as_ball(predictor.ball),
            as_names(predictor.concept_names, "concept_names"),
            as_names(predictor.label_names, "label_names"),
            options.random_state(predictor.random_state),
            options.choice(predictor.backend, "backend", _kernels.NAMES),
        )

    @property
    def expected_columns(self) -> Names:
        """The names by which a table's columns are chosen."""
        fitted = as_names(getattr(self.head, "feature_names_in_", None), "feature_names_in_")
        return fitted or self.concept_names

    def open(
        self,
        activations: Array,
        context: Array | None,
        groups: Array | None,
        weights: Array | None,
        truth: Truth,
        logits: Array | None = None,
    ) -> tuple[Calibration, Rows]:
        """Return a calibration that has no scores yet, and its first rows, checked."""
        first = Activations(activations, context, self.expected_columns)
        strata = groups is not None, weights is not None
        unfitted = self.unfitted(
            first, truth.targets, *strata, labels=truth.labels, checks_sigmoid=logits is None
        )
        schema = unfitted.schema.with_label_numbers(truth.labels, are_first=True)
        unfitted = self.with_alphas(replace(unfitted, schema=schema))
        if words := schema.as_words(truth.concepts):
            unfitted = self.with_concept_groups(unfitted, groups_of(words.columns))
        unfitted = self.with_group_columns(unfitted, columns_of(groups))
        return unfitted, self.read(unfitted, first, None, groups, weights, truth, logits)

    def with_alphas(self, unfitted: Calibration) -> Calibration:
        """Return it with ``alpha_by_label``, once it knows what numbers stand for in labels."""
        if not (self.alpha_by_label and unfitted.schema.n_labels):
            return unfitted
        self.label_rule._check_conformal("it takes no alpha_by_label")
        alphas = unfitted.schema.by_index(self.alpha_by_label, "alpha_by_label")
        return unfitted.anew_with(replace(unfitted.label_scorer(), alpha_by_label=alphas))

    def with_concept_groups(self, unfitted: Calibration, groups: Names) -> Calibration:
        """Return it with the groups of alternatives that a table of words gives, if any."""
        if groups and "concepts" in unfitted.targets:
            scorer = unfitted.targets["concepts"].scorer
            rule = self.concept_rule._with_default_groups(groups)
            unfitted = unfitted.anew_with(replace(scorer, rule=rule))
        return replace(unfitted, schema=replace(unfitted.schema, concept_groups=groups))

    def with_group_columns(
        self, unfitted: Calibration, columns: GroupColumns | None
    ) -> Calibration:
        """Return it for groups that overlap, if they are these columns."""
        if columns is None:
            return unfitted
        schema = unfitted.schema
        if self.answers:
            raise ValueError(
                "a dialogue cannot be calibrated within groups that overlap; pass one for each row"
            )
        if schema.has_weights:
            raise ValueError(
                "the regression on groups that overlap counts each row once; leave out weights="
            )
        if schema.n_labels and unfitted.label_scorer().is_by_label:
            raise ValueError(
                "where groups overlap, all of a row's labels share one threshold; leave out "
                "class_conditional and alpha_by_label, or pass one group for each row"
            )
        calibrators = {}
        for name, (scorer, _) in unfitted.targets.items():
            scorer.rule._check_takes_overlapping_groups()
            calibrators[name] = OverlappingCalibrator(scorer.rule, columns)
        unfitted = unfitted.with_calibrators(calibrators)
        return replace(unfitted, schema=replace(schema, group_columns=columns))

    def read(
        self,
        calibration: Calibration,
        activations: Array,
        context: Array | None,
        groups: Array | None,
        weights: Array | None,
        truth: Truth,
        logits: Array | None,
    ) -> Rows:
        """Return rows to calibrate on, once the head is known to suit their logits and labels."""
        rows = calibration.schema.read(activations, context, groups, weights, truth)
        if logits is not None:
            if "labels" in calibration.targets:
                head = calibration.label_scorer(self.backend).prepared
            else:
                head = prepare(self._head(), rows.activations, None, self.backend)
            check_logits(head, rows.activations, logits, calibration.schema.label_names)
        calibration.check_labels_count_from_0(rows, truth.labels, self.backend)
        return rows

    def unfitted(
        self,
        first: Activations,
        known: set[str],
        has_groups: bool,
        has_weights: bool,
        *,
        labels: Array | None = None,
        checks_sigmoid: bool = True,
    ) -> Calibration:
        """Bind the rules of the targets whose truth is known, for rows like the first.

        ``labels`` are all of them, or the distinct ones, which show how many grades there are.
        """
        check_has_rows(first)
        scorers: dict[str, Scorer] = {}
        columns, label_names, seed = first.columns, self.label_names, self._seed()
        if "concepts" in known and not self.answers:
            scorers["concepts"] = Scorer.without_head(self.concept_rule, seed, first.sample())
        of_labels = None
        if "labels" in known or (self.label_rule._calibrated_on in known and self.head is not None):
            if has_groups or has_weights or self.class_conditional:
                self.label_rule._check_conformal("it takes no groups, weights or class_conditional")
            rule = self.label_rule._beside(self.concept_rule)._for_labels(labels, label_names)
            head = capture_for(self._head(), first, rule._captured)
            label_names = _label_names(label_names, head, rule._n_labels(head))
            if not label_names and rule._task in tasks.WITH_LABEL_TABLES:
                label_names = _of_columns(labels, rule._n_labels(head))
            columns = columns or head.columns
            pools.check_label_groups(self.class_conditional, head.n_labels, label_names)
            bound = head, self.ball or rule._default_ball, self.backend, seed
            scorers["labels"] = of_labels = LabelScorer.of(
                rule, *bound, self.class_conditional, first
            )

        concept_names = _sized(self.concept_names, first.n_concepts, "concept") or columns
        columns = columns or first.header
        check_columns(columns, concept_names, "activations", "concept_names", may_rename=True)
        for names, source in (columns, "activations"), (concept_names, "concept_names"):
            self.concept_rule._check_names(names, source)
            if of_labels:
                check_ball_names(of_labels.ball, names, source)
        schema = schema_of(
            scorers,
            n_concepts=first.n_concepts,
            columns=columns,
            concept_names=concept_names,
            label_names=label_names,
            context_columns=tuple(first.context.headers) if any(first.context.headers) else (),
            unit_share=unit_share(first.sample().values),
            is_double=first.dtype == np.float64,
            label_numbers=None,
            has_groups=has_groups,
            has_weights=has_weights,
        )
        if checks_sigmoid and schema.takes_sigmoid:
            first.check_not_probabilities()
        targets = {name: Target(x, x.new_calibrator()) for name, x in scorers.items()}
        return Calibration(
            replace(schema, concept_table=self.answers or schema.concept_table), targets
        )

    def _head(self) -> Any:
        if self.head is None:
            raise ValueError(
                "label sets need the head, as logits= does: ConformalPredictor(head, ...)"
            )
        return self.head

    def _seed(self) -> int:
        """Draw none unless one is needed, so that equal settings give equal files."""
        is_random = self.label_rule._is_random or self.concept_rule._is_random or self.answers
        if not (is_random or self.class_conditional == pools.CLUSTERED):
            return 0
        if isinstance(self.random_state, int):
            return self.random_state % 2**64
        return int.from_bytes((self.random_state or np.random.default_rng()).bytes(8), "little")


def _check_suits(task: str, class_conditional: ClassConditional) -> None:
    if task == tasks.REGRESSION and class_conditional:
        raise ValueError(
            "task='regression' has no classes, and each output has its own threshold already. "
            "Leave out class_conditional"
        )
    if task == tasks.MULTILABEL and not isinstance(class_conditional, bool):
        raise ValueError(
            "for task='multilabel', a row may have several labels of one group or cluster, so "
            "their scores are not exchangeable. Pass class_conditional=True"
        )


def _of_columns(labels: Array | None, n_labels: int) -> Names:
    """Return the names that a frame of labels gives them, or a series."""
    name = getattr(labels, "name", None)
    names = column_names(labels) or ((name,) if name and isinstance(name, str) else None)
    return names if names and len(names) == n_labels else None


def _label_names(given: Names, head: BaseHead, n_labels: int) -> Names:
    """Return the given names, or else a classifier's classes, unless those are 0, 1, ..."""
    is_named = head.classes not in (None, tuple(range(head.n_labels)))
    own = as_names(head.classes, "classes_") if is_named else None
    names = _sized(given, n_labels, "label")
    check_columns(names, own, "label_names", "the head's classes_", may_rename=True)
    weights = "the rows of the head's weights"
    check_columns(names, head.weight_rows, "label_names", weights, may_rename=True)
    return names or own


def _sized(names: Names, size: int, noun: str) -> Names:
    if names is not None and len(names) != size:
        raise ValueError(f"{noun}_names has {len(names)} names, but there are {size} {noun}s")
    return names
