"""The public face of calibration: checks what users pass, and hands on the work."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball, check_ball_names
from senn_fast._core import options, tables
from senn_fast._core.arrays import Array
from senn_fast._core.columns import check_columns, entry_names
from senn_fast._heads import check_head, describe
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.scale import unit_share
from senn_fast._inputs.targets import Names, as_names
from senn_fast._search.call import capture_for, prepare
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal import _counts, _merge, _metrics, _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration, as_label_rule
from senn_fast.conformal._logits_check import check_logits, check_not_counted_from_1
from senn_fast.conformal._sets import PredictionSets
from senn_fast.conformal._speed import warn_if_slow
from senn_fast.conformal.calibrators import CALIBRATORS
from senn_fast.conformal.calibrators._pools import (
    CLUSTERED,
    as_class_conditional,
    check_label_groups,
)
from senn_fast.conformal.export._thresholds import thresholds_of
from senn_fast.conformal.scores import CONCEPT_RULES, LABEL_RULES
from senn_fast.conformal.scores._base import ConceptScore, LabelScore
from senn_fast.conformal.scores._custom import is_custom
from senn_fast.conformal.scores._interval import Interval
from senn_fast.conformal.scores._unsenn import Transfer


class ConformalPredictor:
    """Concept sets and label sets that miss the truth at most ``alpha`` of the time.

    The guarantee holds for new rows that are exchangeable with the calibration rows, which the
    model must not have been trained on. Each kind of set keeps it; the two together keep
    ``1 - 2 * alpha``.

    Args:
        head: maps activations to logits: a torch module, a function on tensors or on NumPy arrays,
            a scikit-learn classifier, or a ``Head``. Concept sets need none.
        alpha: the miscoverage.
        concept_rule: ``"recall"``, ``"joint"``, ``"per_concept"``, ``"exclusive"``,
            ``"weighted_l1"``, ``"three_way"``, ``"interval"``, or a ``ConceptScore``, as those of
            ``senn_fast.rules`` are.
        label_rule: ``"radius"``, ``"lac"``, ``"aps"``, ``"raps"``, ``"saps"``, ``"logit_gap"``,
            ``"transfer"``, ``"prototype"``, ``"naive"``, or a ``LabelScore``.
        class_conditional: whether each label has a threshold of its own, so that the guarantee
            holds within each class. Rare classes can share one, with the guarantee within each
            group: list each label's group, or pass ``"clustered"`` to have them found.
        ball: the changes that a search may make.
        concept_names: by default, the columns of a data frame of activations.
        label_names: with names, concepts and labels may be given as strings. By default, a
            classifier's ``classes_``.
        random_state: an integer or a NumPy generator, for ``"aps"``, ``"raps"``, ``"saps"``,
            ``"clustered"`` and a score of your own.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``. What ``"auto"`` picks
            may improve from release to release; a calibration keeps the backend that made it.

    ``alpha`` and ``backend`` are read at every call, and the other arguments by ``calibrate``.
    """

    _calibrator = "split"

    def __init__(
        self,
        head: Any = None,
        alpha: float = 0.1,
        *,
        concept_rule: str | ConceptScore = "recall",
        label_rule: str | LabelScore = "radius",
        class_conditional: bool | str | Sequence[Any] = False,
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        backend: str = "auto",
    ) -> None:
        if head is not None:
            check_head(head)
        self.head = head
        self.alpha = options.miscoverage(alpha)
        self.concept_rule = _as_rule(concept_rule, "concept_rule", ConceptScore, CONCEPT_RULES)
        self.label_rule = _as_rule(label_rule, "label_rule", LabelScore, LABEL_RULES)
        self.class_conditional = as_class_conditional(class_conditional)
        self.ball = None if ball is None else as_ball(ball)
        self.concept_names = as_names(concept_names, "concept_names")
        self.label_names = as_names(label_names, "label_names")
        self.random_state = options.random_state(random_state)
        self.backend = options.choice(backend, "backend", _kernels.NAMES)
        self._calibration: Calibration | None = None

    def calibrate(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        context: Array | None = None,
        logits: Array | None = None,
        concept_mask: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> Self:
        """Calibrate on held-out rows, in place of any earlier calibration, and return ``self``.

        Args:
            activations: ``(N, C)``, as the head takes them; dense or sparse.
            concepts: ``(N,)`` with one concept per row, or ``(N, C)`` of 0 and 1, or of -1 and 1.
                For ``"interval"``, ``(N, C)`` real values.
            labels: ``(N,)`` indices or names. Numbers that cannot be indices are names, or count
                from 1. Either truth may be left out, and then so are its sets.
            context: a tuple of side inputs with a row for each row, which searches hold fixed. The
                head is called as ``head(activations, *context)``.
            logits: the model's own logits or probabilities. It is an error if the head does not
                reproduce them.
            concept_mask: ``(N, C)``, true where ``concepts`` is known. The guarantee covers those.
            groups: ``(N,)`` names or numbers. The guarantee then holds within each group.
            weights: ``(N,)``, for covariate shift: how much likelier each row's input is among
                new rows than among calibration rows, up to a constant factor.

        New rows need ``context``, ``groups`` and ``weights`` if these had them.
        """
        rows = Activations(activations, context, self._expected_columns())
        check_truth_given(rows, concepts, labels, concept_mask)
        unfitted = self._unfitted(rows, concepts is not None, labels is not None)
        unfitted = unfitted.reading(labels, is_first=True)
        if logits is None:  # which show better whether the head's sigmoid is the model's
            unfitted.check_not_probabilities(rows)
        given = GroupsAndWeights(rows, groups, weights)
        fitted = self._adopt(
            self._fit(unfitted, rows, concepts, labels, logits, concept_mask, given)
        )
        thresholds = fitted.thresholds(self._alpha(None), given)  # warns now of too few rows
        if fitted.labels and thresholds.labels:
            warn_if_slow(fitted.labels, rows, thresholds.labels.at(slice(0, 1)))
        return self

    def update(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        context: Array | None = None,
        logits: Array | None = None,
        concept_mask: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> Self:
        """Add rows to the calibration, or start one, and return ``self``.

        The result is that of one ``calibrate``, whose arguments these are, on all the rows.
        Rows that have only concepts, or only labels, are added to that calibration alone.
        """
        if self._calibration is None:
            truth = {"concepts": concepts, "labels": labels, "concept_mask": concept_mask}
            extras = {"context": context, "logits": logits, "groups": groups, "weights": weights}
            return self.calibrate(activations, **truth, **extras)
        before = self._calibration.reading(labels)
        rows = before.rows(activations, context)
        check_truth_given(rows, concepts, labels, concept_mask)
        known = {"concepts": concepts is not None, "labels": labels is not None}
        growing = before.only(**known)
        growing.check_input(rows)
        given = before.groups_and_weights(rows, groups, weights)
        fitted = self._fit(growing, rows, concepts, labels, logits, concept_mask, given)
        merged = self._adopt(_merge.merge([before, fitted]))
        merged.only(**known).thresholds(self._alpha(None), given)
        return self

    def merge(self, *others: "ConformalPredictor") -> Self:
        """Add the rows of other calibrations, which have this one's head and settings."""
        for other in others:
            if not isinstance(other, ConformalPredictor):
                raise TypeError(f"merge takes calibrated predictors, got {type(other).__name__}")
            _merge.check_alike(self._calibrated(), other._calibrated())
        parts = [self._calibrated(), *(other._calibrated() for other in others)]
        self._adopt(_merge.merge(parts))
        return self

    def _unfitted(self, rows: Activations, has_concepts: bool, has_labels: bool) -> Calibration:
        """Return a calibration that has this predictor's settings, and no scores yet."""
        concept_rule = _as_rule(self.concept_rule, "concept_rule", ConceptScore, CONCEPT_RULES)
        rule = as_label_rule(_as_rule(self.label_rule, "label_rule", LabelScore, LABEL_RULES))
        if isinstance(rule, Transfer) and isinstance(concept_rule, Interval):
            raise ValueError("label_rule='transfer' needs concepts of 0 and 1, not intervals")
        by_class = as_class_conditional(self.class_conditional)
        is_random = rule._is_random or is_custom(concept_rule) or by_class == CLUSTERED
        seed = _draw_seed(self.random_state) if is_random else 0
        columns, label_names = rows.columns, as_names(self.label_names, "label_names")
        kind, concepts, labels = CALIBRATORS[self._calibrator], None, None
        if has_labels or (isinstance(rule, Transfer) and self.head is not None):
            head = capture_for(self._head(), rows)
            columns, label_names = columns or head.columns, _label_names(label_names, head)
            ball = self.ball or Ball("probability" if isinstance(rule, Transfer) else "activation")
            check_label_groups(by_class, head.n_labels, label_names)
            labels = LabelCalibration.unfitted(
                kind, rule, by_class, head, ball, self.backend, seed, rows
            )
        names = _sized_names(self.concept_names, rows.n_concepts, "concept") or columns
        columns = columns or rows.header
        check_columns(columns, names, "activations", "concept_names", may_rename=True)
        for expected, source in (columns, "activations"), (names, "concept_names"):
            for option in "groups", "scale":
                own = entry_names(getattr(concept_rule, option, None))
                check_columns(own, expected, f"the rule's {option}", source, may_rename=True)
            if labels:
                check_ball_names(labels.ball, expected, source)
        if has_concepts:
            concepts = ConceptCalibration.unfitted(kind, concept_rule, seed, rows.sample())
        headers = tuple(rows.context.headers) if any(rows.context.headers) else ()
        settings = rows.n_concepts, columns, names, label_names, concepts, labels
        share = unit_share(rows.sample().values)
        return Calibration(*settings, context_columns=headers, unit_share=share)

    def _head(self) -> Any:
        if self.head is None:
            raise ValueError(
                "label sets need the head, as logits= does: ConformalPredictor(head, ...)"
            )
        return self.head

    def _fit(
        self,
        settings: Calibration,
        rows: Activations,
        concepts: Array | None,
        labels: Array | None,
        logits: Array | None,
        concept_mask: Array | None,
        given: GroupsAndWeights,
    ) -> Calibration:
        if logits is not None:
            target, backend = settings.labels, self.backend
            head = (
                target.prepared(backend) if target else prepare(self._head(), rows, None, backend)
            )
            check_logits(head, rows, logits, settings.label_names)
        names = settings.concept_names
        truth = None
        if concepts is not None:
            truth = settings.concept_target().truth(concepts, rows, names, concept_mask)
        fitted = settings.fit(rows, truth, labels, given, self.backend)
        self._check_labels_fit(settings, rows, labels)
        return fitted

    def _check_labels_fit(self, settings: Calibration, rows: Activations, labels: Array) -> None:
        target = settings.labels
        if labels is not None and target and not (settings.label_numbers or target.head.classes):
            check_not_counted_from_1(target.prepared(self.backend), rows, labels)

    def _expected_columns(self) -> Names:
        """Return the names by which to choose a frame's columns, before any calibration."""
        fitted = as_names(getattr(self.head, "feature_names_in_", None), "feature_names_in_")
        return fitted or as_names(self.concept_names, "concept_names")

    def _adopt(self, calibration: Calibration) -> Calibration:
        calibration.check_has_scores()
        _merge.check_rows_differ(calibration)
        self._calibration = calibration
        return calibration

    @overload
    def predict(
        self,
        activations: Array,
        *,
        alpha: float | None = None,
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> PredictionSets: ...

    @overload
    def predict(
        self,
        activations: Array,
        *,
        alpha: Sequence[float],
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> list[PredictionSets]: ...

    def predict(
        self,
        activations: Array,
        *,
        alpha: float | Sequence[float] | None = None,
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> PredictionSets | list[PredictionSets]:
        """Return the sets of new rows. Another ``alpha`` needs no new calibration.

        A list of alphas gives a list of results, in that order.
        """
        calibration, (levels, are_several) = self._calibrated(), self._levels(alpha)
        rows = calibration.check_input(calibration.rows(activations, context))
        given = calibration.groups_and_weights(rows, groups, weights)
        head = calibration.labels.prepared(self.backend) if calibration.labels else None
        kept = KeptRows(rows)
        results: list[PredictionSets] = []
        for level in levels:
            thresholds = calibration.thresholds(level, given)
            concepts, labels = calibration.sets(rows, head, thresholds, None if results else kept)
            results.append(PredictionSets(calibration, head, thresholds, kept, concepts, labels))
        return results if are_several else results[0]

    def evaluate(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        alpha: float | None = None,
        context: Array | None = None,
        concept_mask: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> _metrics.Evaluation:
        """Return the coverage and size of the sets, on rows that the calibration has not seen.

        With ``groups`` it gives them for each group too, whether the calibration had groups or not.
        ``weights`` set the rows' thresholds; in the figures, each row counts once.
        """
        calibration = self._calibrated()
        rows = calibration.check_input(
            calibration.rows(activations, context), for_head=labels is not None
        )
        check_truth_given(rows, concepts, labels, concept_mask)
        head = true_concepts = true_labels = None
        if concepts is not None:
            target = calibration.concept_target()
            true_concepts = target.truth(concepts, rows, calibration.concept_names, concept_mask)
            target.check_mask(true_concepts)
        if labels is not None:
            head = calibration.label_target().prepared(self.backend)
            true_labels = calibration.reading(labels).label_indices(labels, rows)
            self._check_labels_fit(calibration, rows, labels)
        alpha, own_groups = (
            self._alpha(alpha),
            groups if calibration.calibrator.is_grouped else None,
        )
        thresholds = calibration.thresholds(
            alpha, calibration.groups_and_weights(rows, own_groups, weights)
        )
        truth = true_concepts, true_labels
        counts_by_group = _counts.count(
            calibration, head, rows, thresholds, *truth, GroupsAndWeights(rows, groups)
        )
        return _metrics.summarise(calibration, alpha, counts_by_group)

    def p_values(
        self,
        activations: Array,
        labels: Array | None = None,
        *,
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> Array:
        """Return float64 ``(N, M)`` conformal p-values, or ``(N,)`` for the given labels.

        The label set at any ``alpha`` is ``p_values > alpha``.
        """
        calibration = self._calibrated()
        target = calibration.label_target()
        if not target.rule._guaranteed:
            raise ValueError(
                f"label_rule={target.rule._name!r} is not conformal, so it has no p-values; "
                "use 'radius', 'lac' or 'aps'"
            )
        head = target.prepared(self.backend)
        rows = calibration.check_input(calibration.rows(activations, context))
        given = calibration.groups_and_weights(rows, groups, weights)
        wanted = None if labels is None else calibration.reading(labels).label_indices(labels, rows)
        width = head.n_labels if wanted is None else 1
        result = np.empty((rows.n_rows, width))

        def rank(batch: Batch) -> None:
            own = None if wanted is None else wanted[batch.rows]
            result[batch.rows] = target.p_values(head, batch, own, given)

        passes = target.passes(head, width)
        head.for_each_batch(rank, rows, passes, "p_values", threaded=not target.custom)
        return rows.kind.rows(result if wanted is None else result[:, 0], calibration.label_names)

    def thresholds(
        self, alpha: float | None = None, *, group: Any = None, weight: float | None = None
    ) -> dict[str, Any]:
        """Return the numbers that a server needs. A set holds what scores at most its threshold.

        Args:
            group, weight: those of the rows to be served, if the calibration's rows had any.

        Returns:
            ``alpha``, and where they are calibrated float64 ``concepts`` ``(C,)`` and ``labels``
            ``(M,)``, by name. For ``"interval"``, ``concepts`` are the half widths. ``"three_way"``
            adds ``present``, and groups or clusters of labels add ``label_groups``.
        """
        return thresholds_of(self._calibrated(), self._alpha(alpha), group, weight)

    def as_module(
        self, alpha: float | None = None, *, group: Any = None, weight: float | None = None
    ) -> Any:
        """Return an ``nn.Module`` for ``torch.export``, ``torch.compile`` and ONNX.

        Called as ``module(activations, *context)``, it returns the bool label sets or concept sets,
        or ``(concepts, labels)`` if both are calibrated. A row with NaN or infinity gets full sets.
        The arguments are those of ``thresholds``.
        """
        from senn_fast.conformal.export._module import SetsModule

        thresholds = self.thresholds(alpha, group=group, weight=weight)
        return SetsModule(self._calibrated(), thresholds, self.backend)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as a safetensors file. If that fails, an old file stays whole."""
        _storage.save(path, self._calibrated(), self._alpha(None))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        label_rule: LabelScore | None = None,
        concept_rule: ConceptScore | None = None,
        backend: str = "auto",
    ) -> Self:
        """Read a calibration that ``save`` wrote.

        Args:
            head: needed if the head was not stored, as only a plain stack of layers and a
                ``PerRowHead`` are. It is checked on made-up rows.
            label_rule, concept_rule: likewise, for a score of your own.
            backend: by default the one that calibrated. Any other gives a warning.
        """
        calibration, alpha = _storage.load(
            path, head, label_rule=label_rule, concept_rule=concept_rule
        )
        return cls._of(calibration, alpha, head, backend)

    @classmethod
    def _of(cls, calibration: Calibration, alpha: float, head: Any, backend: str) -> Self:
        """Return a predictor that has a loaded calibration, and its settings."""
        settings: dict[str, Any] = {"backend": backend}
        if calibration.concepts:
            settings.update(concept_rule=calibration.concepts.public_rule)
        if target := calibration.labels:
            target.prepared(backend)
            head = target.head.public() if head is None else head
            settings.update(
                label_rule=target.public_rule, ball=target.ball, random_state=target.seed
            )
            settings.update(class_conditional=target.class_conditional)
        settings.update(
            concept_names=calibration.concept_names, label_names=calibration.label_names
        )
        predictor = cls.__new__(cls)
        ConformalPredictor.__init__(predictor, head, alpha, **settings)
        predictor._calibration = calibration
        return predictor

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            raise ValueError("this predictor is not calibrated; call calibrate first")
        return self._calibration

    def _alpha(self, alpha: float | None) -> float:
        return options.miscoverage(self.alpha if alpha is None else alpha)

    def _levels(self, alpha: Any) -> tuple[list[float], bool]:
        """Return each miscoverage, and whether they came as a list."""
        if not isinstance(alpha, list | tuple) and getattr(alpha, "ndim", 0) == 0:
            return [self._alpha(alpha)], False
        if not len(alpha):
            raise ValueError("alpha is an empty list; pass at least one level")
        return [options.miscoverage(level) for level in alpha], True

    def _settings(self) -> dict[str, str]:
        settings = {"alpha": str(self.alpha), "concept_rule": repr(self.concept_rule)}
        target = self._calibration.labels if self._calibration else None
        if self.head is not None:
            settings["label_rule"] = repr(target.public_rule if target else self.label_rule)
            if self.class_conditional:
                settings["class_conditional"] = f"{self.class_conditional!r:.80}"
            settings["head"] = target.head.description if target else describe(self.head)
            settings["backend"] = repr(
                target.backend if target and self.backend == "auto" else self.backend
            )
        return settings

    def __repr__(self) -> str:
        parts = [f"{name}={value}" for name, value in self._settings().items()]
        state = "calibrated" if self._calibration else "not calibrated"
        return f"{type(self).__name__}({', '.join(parts)}, {state})"

    def _repr_html_(self) -> str:
        lines = [("setting", "value"), *self._settings().items()]
        facts = self._calibration.facts() if self._calibration else {"state": "not calibrated"}
        return tables.as_html([*lines, *facts.items()], type(self).__name__)


def _as_rule(rule: Any, name: str, base: type, rules: Mapping[str, type]) -> Any:
    if isinstance(rule, base):
        return rule
    if isinstance(rule, type) and issubclass(rule, base):
        raise TypeError(f"{name} must be an instance, not a class: pass {rule.__name__}()")
    if not isinstance(rule, str) or rule not in rules:
        listed = ", ".join(map(repr, rules))
        raise ValueError(f"{name} must be one of {listed}, or a {base.__name__}; got {rule!r}")
    return rules[rule]()


def _label_names(given: Names, head: BaseHead) -> Names:
    """Return the given names, or else a classifier's classes, unless those are 0, 1, ..."""
    is_named = head.classes not in (None, tuple(range(head.n_labels)))
    own = as_names(head.classes, "classes_") if is_named else None
    names = _sized_names(given, head.n_labels, "label")
    check_columns(names, own, "label_names", "the head's classes_", may_rename=True)
    weights = "the rows of the head's weights"
    check_columns(names, head.weight_rows, "label_names", weights, may_rename=True)
    return names or own


def _sized_names(given: Any, size: int, noun: str) -> Names:
    names = as_names(given, f"{noun}_names")
    if names is not None and len(names) != size:
        raise ValueError(f"{noun}_names has {len(names)} names, but there are {size} {noun}s")
    return names


def check_truth_given(
    rows: Activations,
    concepts: Array | None,
    labels: Array | None,
    mask: Array | None,
    *,
    may_be_empty: bool = False,
) -> None:
    if concepts is None and labels is None:
        raise ValueError("pass concepts=, labels= or both")
    if concepts is None and mask is not None:
        raise ValueError("concept_mask marks which of concepts are known; pass concepts= too")
    if not (rows.n_rows or may_be_empty):
        raise ValueError("activations has no rows; pass at least one")


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state % 2**64
    return int.from_bytes((random_state or np.random.default_rng()).bytes(8), "little")
