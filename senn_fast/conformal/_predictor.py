"""The public face of calibration: checks what users pass, and hands on the work."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball
from senn_fast._core import options, tables
from senn_fast._core.arrays import Array
from senn_fast._heads import as_stack, capture, check_callable, is_fused
from senn_fast._inputs.activations import Activations, Batch, check_column_order
from senn_fast._inputs.population import Population
from senn_fast._inputs.targets import Concepts, Names, as_names
from senn_fast._ops.engine import Engine
from senn_fast.conformal import _merge, _metrics, _storage, _tallies
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._concept_rules import CONCEPT_RULES, ConceptRule
from senn_fast.conformal._label_calibration import LabelCalibration, passes
from senn_fast.conformal._label_rules import APS, LABEL_RULES, LabelRule, Transfer
from senn_fast.conformal._logits_check import check_logits
from senn_fast.conformal._plan import Plan
from senn_fast.conformal._sets import PredictionSets

_Rule = TypeVar("_Rule")


class ConformalPredictor:
    """Concept sets and label sets that miss the truth at most ``alpha`` of the time.

    The promise holds for new rows that are exchangeable with the calibration rows, which the
    model must not have been trained on. Each kind of set keeps it; the two together keep
    ``1 - 2 * alpha``.

    Args:
        head: maps activations to logits: a torch module, any function on tensors, or a ``Head``.
            Concept sets need none.
        alpha: the miscoverage.
        concept_rule: ``"recall"``, ``"joint"``, ``"per_concept"``, ``"exclusive"``,
            ``"weighted_l1"``, or an object from ``senn_fast.rules``.
        label_rule: ``"radius"``, ``"lac"``, ``"aps"``, ``"raps"``, ``"saps"``, ``"transfer"``,
            ``"prototype"``, ``"naive"``, or an object from ``senn_fast.rules``.
        class_conditional: whether each label has a threshold of its own, so that the promise holds
            within each class.
        ball: the changes that a search may make.
        concept_names: by default, the columns of a data frame of activations.
        label_names: with names, concepts and labels may be given as strings.
        random_state: an integer or a NumPy generator, for ``"aps"``, ``"raps"`` and ``"saps"``.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``. What ``"auto"`` picks
            may improve from release to release; a calibration keeps the backend that made it.

    ``alpha`` and ``backend`` are read at every call, and the other arguments by ``calibrate``.
    """

    _latest: tuple[tuple[float, str] | None, Plan | None] = None, None

    def __init__(
        self,
        head: Any = None,
        alpha: float = 0.1,
        *,
        concept_rule: str | ConceptRule = "recall",
        label_rule: str | LabelRule = "radius",
        class_conditional: bool = False,
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        backend: str = "auto",
    ) -> None:
        if head is not None:
            check_callable(head)
        self.head = head
        self.alpha = options.miscoverage(alpha)
        self.concept_rule = _as_rule(concept_rule, "concept_rule", CONCEPT_RULES)
        self.label_rule = _as_rule(label_rule, "label_rule", LABEL_RULES)
        self.class_conditional = options.flag(class_conditional, "class_conditional")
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
            activations: ``(N, C)``, as the head takes them.
            concepts: ``(N,)`` with one concept per row, or ``(N, C)`` of 0 and 1.
            labels: ``(N,)``. Either truth may be left out, and then so are its sets.
            context: a tuple of side inputs with a row for each row, which searches hold fixed. The
                head is called as ``head(activations, *context)``.
            logits: the model's own logits or probabilities. It is an error if the head does not
                reproduce them.
            concept_mask: ``(N, C)``, true where ``concepts`` is known. The promise is about those.
            groups: ``(N,)`` names or numbers. The promise then holds within each group.
            weights: ``(N,)``, for covariate shift: how much likelier each row's input is among
                new rows than among calibration rows, up to a constant factor.

        New rows need ``context``, ``groups`` and ``weights`` if these had them.
        """
        rows = Activations(activations, context)
        _check_truth_given(rows, concepts, labels, concept_mask)
        blank = self._blank(rows, concepts is not None, labels is not None)
        blank.warn_if_probabilities(rows)
        population = Population(rows, groups, weights)
        scored = self._score(blank, rows, concepts, labels, logits, concept_mask, population)
        return self._adopt(scored, population)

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
        """
        if self._calibration is None:
            truth = {"concepts": concepts, "labels": labels, "concept_mask": concept_mask}
            extras = {"context": context, "logits": logits, "groups": groups, "weights": weights}
            return self.calibrate(activations, **truth, **extras)
        before = self._calibration
        rows = before.accept(activations, context, for_head=True)
        _check_truth_given(rows, concepts, labels, concept_mask)
        population = before.population(rows, groups, weights)
        scored = self._score(before, rows, concepts, labels, logits, concept_mask, population)
        return self._adopt(_merge.merge([before, scored]), population)

    def merge(self, *others: "ConformalPredictor") -> Self:
        """Add the rows of other calibrations, which have this one's head and settings."""
        for other in others:
            if not isinstance(other, ConformalPredictor):
                raise TypeError(f"merge takes calibrated predictors, got {type(other).__name__}")
            _merge.check_alike(self._calibrated(), other._calibrated())
        parts = [self._calibrated(), *(other._calibrated() for other in others)]
        return self._adopt(_merge.merge(parts), None)

    def _blank(self, rows: Activations, has_concepts: bool, has_labels: bool) -> Calibration:
        """Return a calibration that has this predictor's settings, and no scores yet."""
        names = _sized_names(self.concept_names, rows.n_concepts, "concept") or rows.columns
        check_column_order(rows.columns, names, "activations", "concept_names")
        concepts = ConceptCalibration(_as_rule(self.concept_rule, "concept_rule", CONCEPT_RULES))
        rule, labels = _as_rule(self.label_rule, "label_rule", LABEL_RULES), None
        if has_labels or (isinstance(rule, Transfer) and self.head is not None):
            engine = self._engine(
                rows, "probability" if isinstance(rule, Transfer) else "activation"
            )
            _sized_names(self.label_names, engine.head.n_labels, "label")
            seed = _draw_seed(self.random_state) if isinstance(rule, APS) else 0
            by_class = options.flag(self.class_conditional, "class_conditional")
            labels = LabelCalibration.blank(
                rule._settled(engine), by_class, engine, seed, rows.sample()
            )
        label_names = as_names(self.label_names, "label_names")
        halves = concepts if has_concepts else None, labels
        return Calibration(rows.n_concepts, rows.columns, names, label_names, *halves)

    def _engine(self, rows: Activations, space: str = "activation") -> Engine:
        if self.head is None:
            raise ValueError(
                "label sets need the head, as logits= does: ConformalPredictor(head, ...)"
            )
        head = capture(self.head, rows.sample())
        return Engine(head, self.ball or Ball(space), self.backend, rows.dtype, rows.device)

    def _score(
        self,
        settings: Calibration,
        rows: Activations,
        concepts: Array | None,
        labels: Array | None,
        logits: Array | None,
        concept_mask: Array | None,
        population: Population,
    ) -> Calibration:
        if logits is not None:
            half = settings.labels
            check_logits(half.engine(self.backend) if half else self._engine(rows), rows, logits)
        names = settings.concept_names
        truth = None if concepts is None else Concepts(concepts, rows, names, concept_mask)
        return settings.on(rows, truth, labels, population, self.backend)

    def _adopt(self, calibration: Calibration, population: Population | None) -> Self:
        calibration.check_has_scores()
        _merge.check_rows_differ(calibration)
        if population:
            calibration.thresholds(self._alpha(None), population)  # warns now of too few rows
        self._calibration = calibration
        return self

    def predict(
        self,
        activations: Array,
        *,
        alpha: float | None = None,
        context: Array | None = None,
        groups: Array | None = None,
        weights: Array | None = None,
    ) -> PredictionSets:
        """Return the sets of new rows. Another ``alpha`` needs no new calibration."""
        calibration, alpha = self._calibrated(), self._alpha(alpha)
        settings, plan = self._latest
        if plan and settings == (alpha, self.backend) and plan.calibration is calibration:
            is_plain = context is None and groups is None and weights is None
            if is_plain and (sets := plan.sets_of_few(activations)) is not None:
                return sets
        engine = calibration.labels.engine(self.backend) if calibration.labels else None
        rows = calibration.accept(activations, context, for_head=True)
        population = calibration.population(rows, groups, weights)
        plan = Plan(calibration, engine, calibration.thresholds(alpha, population))
        if plan.is_reusable:
            self._latest = (alpha, self.backend), plan
        return plan.sets(rows)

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
        rows = calibration.accept(activations, context, for_head=labels is not None)
        _check_truth_given(rows, concepts, labels, concept_mask)
        engine = true_concepts = true_labels = None
        if concepts is not None:
            half = calibration.concept_half()
            true_concepts = Concepts(concepts, rows, calibration.concept_names, concept_mask)
            half.check_mask(true_concepts)
        if labels is not None:
            engine = calibration.label_half().engine(self.backend)
            true_labels = calibration.label_indices(labels, rows)
        alpha, own_groups = self._alpha(alpha), groups if calibration.strata.is_grouped else None
        thresholds = calibration.thresholds(
            alpha, calibration.population(rows, own_groups, weights)
        )
        truth = true_concepts, true_labels
        tallies = _tallies.count(
            calibration, engine, rows, thresholds, *truth, Population(rows, groups)
        )
        return _metrics.summarise(calibration, alpha, tallies)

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
        half = calibration.label_half()
        if not half.rule._guaranteed:
            raise ValueError(
                f"label_rule={half.rule._name!r} is not conformal, so it has no p-values; "
                "use 'radius', 'lac' or 'aps'"
            )
        engine = half.engine(self.backend)
        rows = calibration.accept(activations, context, for_head=True)
        population = calibration.population(rows, groups, weights)
        wanted = None if labels is None else calibration.label_indices(labels, rows)
        width = engine.head.n_labels if wanted is None else 1
        result = np.empty((rows.n_rows, width))

        def rank(batch: Batch) -> None:
            own = None if wanted is None else wanted[batch.rows]
            result[batch.rows] = half.p_values(engine, batch, own, population)

        engine.run(rank, rows, passes(half.rule, engine, width), "p_values")
        return rows.kind.rows(result if wanted is None else result[:, 0], calibration.label_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as a safetensors file. If that fails, an old file stays whole."""
        _storage.save(path, self._calibrated(), self._alpha(None))

    @classmethod
    def load(cls, path: str | os.PathLike[str], head: Any = None, *, backend: str = "auto") -> Self:
        """Read a calibration that ``save`` wrote.

        Args:
            head: needed if the head was not a plain stack of layers, and so was not stored. It is
                checked on stored rows.
            backend: by default the one that calibrated. Any other gives a warning.
        """
        calibration, alpha = _storage.load(path, head)
        settings: dict[str, Any] = {"backend": backend}
        if calibration.concepts:
            settings.update(concept_rule=calibration.concepts.rule)
        if half := calibration.labels:
            half.engine(backend)
            head = half.head if head is None else head
            settings.update(label_rule=half.rule, ball=half.ball, random_state=half.seed)
            settings.update(class_conditional=half.class_conditional)
        settings.update(
            concept_names=calibration.concept_names, label_names=calibration.label_names
        )
        predictor = cls.__new__(cls)
        ConformalPredictor.__init__(predictor, head, alpha, **settings)
        predictor._calibration = calibration
        return predictor

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_latest"}

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            raise ValueError("this predictor is not calibrated; call calibrate first")
        return self._calibration

    def _alpha(self, alpha: float | None) -> float:
        return options.miscoverage(self.alpha if alpha is None else alpha)

    def _settings(self) -> dict[str, str]:
        settings = {"alpha": str(self.alpha), "concept_rule": repr(self.concept_rule)}
        half = self._calibration.labels if self._calibration else None
        if self.head is not None:
            settings["label_rule"] = repr(half.rule if half else self.label_rule)
            if self.class_conditional:
                settings["class_conditional"] = "True"
            fused = is_fused(half.head if half else as_stack(self.head))
            settings["head"] = "fused" if fused else "autograd"
            settings["backend"] = repr(
                half.backend if half and self.backend == "auto" else self.backend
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


def _as_rule(rule: Any, name: str, rules: Mapping[str, type[_Rule]]) -> _Rule:
    if type(rule) in rules.values():
        return rule
    return rules[options.choice(rule, name, rules)]()


def _sized_names(given: Any, size: int, noun: str) -> Names:
    names = as_names(given, f"{noun}_names")
    if names is not None and len(names) != size:
        raise ValueError(f"{noun}_names has {len(names)} names, but there are {size} {noun}s")
    return names


def _check_truth_given(
    rows: Activations, concepts: Array | None, labels: Array | None, mask: Array | None
) -> None:
    if concepts is None and labels is None:
        raise ValueError("pass concepts=, labels= or both")
    if concepts is None and mask is not None:
        raise ValueError("concept_mask marks which of concepts are known; pass concepts= too")
    if not rows.n_rows:
        raise ValueError("activations has no rows; pass at least one")


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state % 2**64
    return int.from_bytes((random_state or np.random.default_rng()).bytes(8), "little")
