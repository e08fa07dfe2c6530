"""Concept sets and label sets: the public face of a calibration."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, overload

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._heads import describe
from senn_fast._inputs.schema import Truth
from senn_fast.conformal import faces, merging, storage
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.metrics import Evaluation
from senn_fast.conformal.rules.base import ConceptScore, LabelScore
from senn_fast.conformal.sets import PredictionSets
from senn_fast.conformal.settings import Settings


class ConformalPredictor:
    """Concept sets and label sets that miss the truth at most ``alpha`` of the time.

    The guarantee holds for new rows that are exchangeable with the calibration rows, which the
    model must not have been trained on. Each kind of set keeps it; the two together keep
    ``1 - 2 * alpha``.

    Args:
        head: maps activations to logits: a torch module, a function on tensors or on NumPy arrays,
            a scikit-learn classifier, or a ``Head``. Concept sets need none.
        alpha: the miscoverage.
        task: ``"classification"``; ``"ordinal"``, for sets that are one run of grades;
            ``"multilabel"``; or ``"regression"``, which gives ``label_intervals``.
        confidence: with it, the coverage is at least ``1 - alpha`` in this share of calibrations,
            and not only on average over them.
        alpha_by_label: as in ``{"melanoma": 0.02}``. Each of these labels is missed at most so
            often, and the others together at most ``alpha`` of the time.
        concept_rule: ``"recall"``, ``"joint"``, ``"per_concept"``, ``"exclusive"``,
            ``"weighted_l1"``, ``"three_way"``, ``"interval"``, or a ``ConceptScore``, as those of
            ``senn_fast.rules`` are.
        label_rule: ``"radius"``, ``"nonempty_lac"``, ``"lac"``, ``"aps"``, ``"raps"``, ``"saps"``,
            ``"logit_gap"``, ``"transfer"``, ``"prototype"``, ``"naive"``, or a ``LabelScore``.
            ``"auto"`` picks one of the first two, by the head and the ball.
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

    ``alpha``, ``confidence`` and ``backend`` are read at every call, and the other arguments by
    ``calibrate``.
    """

    def __init__(
        self,
        head: Any = None,
        alpha: float = 0.1,
        *,
        task: str = "classification",
        confidence: float | None = None,
        alpha_by_label: Mapping[Any, float] | None = None,
        concept_rule: str | ConceptScore = "recall",
        label_rule: str | LabelScore = "auto",
        class_conditional: bool | str | Sequence[Any] = False,
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        backend: str = "auto",
    ) -> None:
        self.head, self.alpha = head, options.miscoverage(alpha)
        self.confidence = None if confidence is None else options.confidence(confidence)
        self.task, self.alpha_by_label = task, alpha_by_label
        self.concept_rule, self.label_rule = concept_rule, label_rule
        self.class_conditional, self.ball = class_conditional, ball
        self.concept_names, self.label_names = concept_names, label_names
        self.random_state, self.backend = random_state, backend
        self._calibration: Calibration | None = None
        checked = self._settings()
        self.concept_rule = checked.concept_rule._public
        self.label_rule = checked.label_rule._public
        self.class_conditional = checked.class_conditional
        self.concept_names, self.label_names = checked.concept_names, checked.label_names

    def _settings(self) -> Settings:
        rules = self.label_rule, self.concept_rule
        by_label = self.class_conditional, self.alpha_by_label
        return Settings.checked(self, *rules, *by_label, self.task)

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
                For ``"interval"``, ``(N, C)`` real values. For activations named as
                ``streaks=regular``, a frame with a column of words such as ``streaks``.
            labels: ``(N,)`` indices or names. Numbers that cannot be indices are names, or count
                from 1. For ``"multilabel"`` and ``"regression"``, ``(N, M)`` with NaN where they
                are unknown. Either truth may be left out, and then so are its sets.
            context: a tuple of side inputs with a row for each row, which searches hold fixed. The
                head is called as ``head(activations, *context)``.
            logits: the model's own logits or probabilities. It is an error if the head does not
                reproduce them.
            concept_mask: ``(N, C)``, true where ``concepts`` is known. The guarantee covers those.
            groups: ``(N,)`` names or numbers or, for up to 500 that overlap, a bool column for
                each. The guarantee then holds within each group.
            weights: ``(N,)``, for covariate shift: how much likelier each row's input is among
                new rows than among calibration rows, up to a constant factor.

        New rows need ``context``, ``groups`` and ``weights`` if these had them.
        """
        truth = Truth(concepts, labels, concept_mask)
        unfitted, rows = self._settings().open(activations, context, groups, weights, truth, logits)
        calibration = unfitted.fit(rows, self.backend)
        calibration.check_is_valid()
        calibration.warn_of_poor_sets(self._level(), self.backend, rows)
        self._calibration = calibration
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
            known = {"concepts": concepts, "labels": labels, "concept_mask": concept_mask}
            extras = {"context": context, "logits": logits, "groups": groups, "weights": weights}
            return self.calibrate(activations, **known, **extras)
        before, truth = self._calibration, Truth(concepts, labels, concept_mask)
        before = replace(before, schema=before.schema.with_label_numbers(labels))
        rows = self._settings().read(before, activations, context, groups, weights, truth, logits)
        added = before.fit(rows, self.backend)
        calibration = before.merged([added])
        calibration.check_is_valid()
        calibration.warn_of_poor_sets(self._level(), self.backend, rows, is_first=False)
        self._calibration = calibration
        return self

    def merge(self, *others: "ConformalPredictor") -> Self:
        """Add the rows of other calibrations, which have this one's head and settings."""
        for other in others:
            if not isinstance(other, ConformalPredictor):
                raise TypeError(f"merge takes calibrated predictors, got {type(other).__name__}")
            merging.check_alike(self._calibrated(), other._calibrated())
        calibration = self._calibrated().merged([other._calibrated() for other in others])
        calibration.check_is_valid()
        self._calibration = calibration
        return self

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
        calibration = self._calibrated()
        if not isinstance(alpha, list | tuple) and getattr(alpha, "ndim", 0) == 0:
            frozen = calibration.at(self._level(alpha), self.backend)
            return frozen.predict(calibration.schema.read(activations, context, groups, weights))
        levels = [self._level(one) for one in alpha]  # type: ignore[union-attr]
        if not levels:
            raise ValueError("alpha is an empty list; pass at least one level")
        rows = calibration.schema.read(activations, context, groups, weights)
        first = calibration.at(levels[0], self.backend).predict(rows)
        others = (calibration.at(x, self.backend).predict(rows, first._kept) for x in levels[1:])
        return [first, *others]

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
    ) -> Evaluation:
        """Return the coverage and size of the sets, on rows that the calibration has not seen.

        With ``groups`` it gives them for each group too, whether the calibration had groups or not.
        ``weights`` set the rows' thresholds; in the figures, each row counts once.
        """
        truth, level = Truth(concepts, labels, concept_mask), self._level(alpha)
        given = activations, context, groups, weights, truth
        return self._calibrated().evaluate(level, self.backend, *given)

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

        The label set at any ``alpha`` is ``p_values > alpha``, where a label of ``alpha_by_label``
        has its own. With a ``confidence`` they are larger, so that this still holds.
        """
        calibration = self._calibrated()
        calibration.schema.check_takes({"labels"})
        rows = calibration.schema.read(activations, context, groups, weights)
        if labels is not None:
            rows = calibration.schema.with_truth(rows, Truth(labels=labels))
        table = calibration.p_values(rows, self._level(), self.backend)
        kind, names = rows.activations.kind, calibration.schema.label_names
        return kind.rows(table if labels is None else table[:, 0], names)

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
        return self._calibrated().thresholds(self._level(alpha), group, weight)

    def as_module(
        self, alpha: float | None = None, *, group: Any = None, weight: float | None = None
    ) -> Any:
        """Return an ``nn.Module`` for ``torch.export``, ``torch.compile`` and ONNX.

        Called as ``module(activations, *context)``, it returns the bool label sets or concept sets,
        or ``(concepts, labels)`` if both are calibrated. A row with NaN or infinity gets full sets.
        The arguments are those of ``thresholds``.
        """
        return self._calibrated().at(self._level(alpha), self.backend).as_module(group, weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as a safetensors file. If that fails, an old file stays whole."""
        storage.save(path, storage.SETS, *storage.parts(self._calibrated(), self._level()))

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
            head: needed if the head was not stored, as only fused heads, layered ones and a
                ``PerRowHead`` are. It is checked on made-up rows.
            label_rule, concept_rule: likewise, for a score of your own.
            backend: by default the one that calibrated. Any other gives a warning.
        """
        saved = storage.SavedFile.read(path, [storage.SETS])
        return cls._from_calibration(
            *saved.calibration(head, label_rule, concept_rule), head, backend
        )

    @classmethod
    def _from_calibration(
        cls, calibration: Calibration, level: Level, head: Any, backend: str
    ) -> Self:
        arguments = faces.arguments_of(calibration, head, backend)
        for name, (scorer, _) in calibration.targets.items():
            arguments[f"{name.removesuffix('s')}_rule"] = scorer.rule._public
        arguments |= faces.risk_arguments_of(calibration, level)
        predictor = cls.__new__(cls)  # a subclass's constructor may take other arguments
        ConformalPredictor.__init__(predictor, **arguments)
        predictor._calibration = calibration
        return predictor

    def _calibrated(self) -> Calibration:
        return faces.calibrated(self._calibration)

    def _level(self, alpha: Any = None) -> Level:
        return faces.level_of(self, alpha)

    def _described(self) -> dict[str, str]:
        settings = faces.described_risk(self) | {"concept_rule": repr(self.concept_rule)}
        if self.head is None:
            return settings
        rule, head, backend = self.label_rule, None, self.backend
        if self._calibration and self._calibration.schema.n_labels:
            scorer = self._calibration.label_scorer()
            rule, head = scorer.rule._public, scorer.head.description
            backend = scorer.backend if backend == "auto" else backend
        settings["label_rule"] = repr(rule)
        settings |= {"head": head or describe(self.head), "backend": repr(backend)}
        if self._calibration:
            ranges = faces.coverage_ranges(self._calibration, self._level())
            settings |= {title: f"{low:.3f} to {high:.3f}" for title, (low, high) in ranges.items()}
        return settings

    def __repr__(self) -> str:
        return faces.as_call(self, self._described(), self._calibration)

    def _repr_html_(self) -> str:
        return faces.as_table(self, self._described(), self._calibration)
