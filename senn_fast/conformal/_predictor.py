"""The public face of calibration: checks what users pass, and hands on the work."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from senn_fast import _backends
from senn_fast._ball import Ball, as_ball
from senn_fast._devices import to_numpy
from senn_fast._heads import as_stack, capture, check_callable, is_fused
from senn_fast._inputs import options
from senn_fast._inputs.activations import Activations, Batch, check_column_order
from senn_fast._inputs.arrays import Array
from senn_fast._inputs.targets import Concepts, Names, as_names, indices
from senn_fast._ops.engine import Engine
from senn_fast.conformal import _metrics, _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._concept_rules import CONCEPT_RULES, ConceptRule, WeightedL1
from senn_fast.conformal._label_calibration import LabelCalibration, label_scores, passes
from senn_fast.conformal._label_rules import APS, LABEL_RULES, LabelRule, Transfer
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
        concept_rule: ``"recall"``, ``"joint"``, ``"per_concept"``, ``"weighted_l1"``, or an
            object from ``senn_fast.rules``.
        label_rule: ``"radius"``, ``"lac"``, ``"aps"``, ``"transfer"``, ``"prototype"``,
            ``"naive"``, or an object from ``senn_fast.rules``.
        ball: the changes that a search may make.
        concept_names: by default, the columns of a data frame of activations.
        label_names: with names, concepts and labels may be given as strings.
        random_state: an integer or a NumPy generator, for ``"aps"``.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``. What ``"auto"`` picks
            may improve from release to release; a calibration keeps the backend that made it.

    ``alpha`` and ``backend`` are read at every call, and the other arguments by ``calibrate``.
    """

    def __init__(
        self,
        head: Any = None,
        alpha: float = 0.1,
        *,
        concept_rule: str | ConceptRule = "recall",
        label_rule: str | LabelRule = "radius",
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
        self.ball = None if ball is None else as_ball(ball)
        self.concept_names = as_names(concept_names, "concept_names")
        self.label_names = as_names(label_names, "label_names")
        self.random_state = options.random_state(random_state)
        self.backend = options.choice(backend, "backend", _backends.NAMES)
        self._calibration: Calibration | None = None

    def calibrate(
        self, activations: Array, *, concepts: Array | None = None, labels: Array | None = None
    ) -> Self:
        """Calibrate on held-out rows, in place of any earlier calibration, and return ``self``.

        Args:
            activations: ``(N, C)``, as the head takes them.
            concepts: ``(N,)`` with one concept per row, or ``(N, C)`` of 0 and 1.
            labels: ``(N,)``. Either truth may be left out, and then so are its sets.
        """
        rows = Activations(activations)
        _check_truth_given(rows, concepts, labels)
        alpha = options.miscoverage(self.alpha)
        names = _sized_names(self.concept_names, rows.n_concepts, "concept") or rows.columns
        check_column_order(rows.columns, names, "activations", "concept_names")
        truth = None if concepts is None else Concepts(concepts, rows, names)
        rule = _as_rule(self.concept_rule, "concept_rule", CONCEPT_RULES)
        concept_half = ConceptCalibration.fit(rule, rows, truth) if truth else None
        label_half = self._calibrate_labels(rows, labels, truth, concept_half)
        label_names = as_names(self.label_names, "label_names")
        calibration = Calibration(
            rows.n_concepts, rows.columns, names, label_names, concept_half, label_half
        )
        calibration.warn_if_probabilities(rows)
        calibration.thresholds(alpha)  # warns now if there are too few rows
        self._calibration = calibration
        return self

    def _calibrate_labels(
        self,
        rows: Activations,
        labels: Array | None,
        concepts: Concepts | None,
        concept_half: ConceptCalibration | None,
    ) -> LabelCalibration | None:
        rule = _as_rule(self.label_rule, "label_rule", LABEL_RULES)
        transfers = isinstance(rule, Transfer)
        if labels is None and not (transfers and self.head is not None):
            return None
        if self.head is None:
            raise ValueError("label sets need the head: ConformalPredictor(head, ...)")
        sample = rows.sample()
        ball = self.ball or Ball("probability" if transfers else "activation")
        engine = Engine(capture(self.head, sample), ball, self.backend, rows.dtype, rows.device)
        rule, n_labels = rule._settled(engine), engine.head.n_labels
        names = _sized_names(self.label_names, n_labels, "label")
        seed = _draw_seed(self.random_state) if isinstance(rule, APS) else 0
        truth = None if labels is None else indices(labels, "label", rows.n_rows, n_labels, names)
        if truth is not None and not transfers:
            scores = label_scores(rule, engine, rows, truth, seed)
        elif concepts is None or concept_half is None:
            raise ValueError("label_rule='transfer' is calibrated on concepts; pass concepts=")
        elif isinstance(concept_half.rule, WeightedL1):
            scores = concept_half.scores
        else:
            scores = ConceptCalibration.fit(WeightedL1(), rows, concepts).scores
        return LabelCalibration.of(rule, scores, engine, seed, sample)

    def predict(self, activations: Array, *, alpha: float | None = None) -> PredictionSets:
        """Return the sets of new rows. Another ``alpha`` needs no new calibration."""
        calibration = self._calibrated()
        engine = calibration.labels.engine(self.backend) if calibration.labels else None
        return PredictionSets(
            calibration, engine, calibration.accept(activations), self._alpha(alpha)
        )

    def evaluate(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        alpha: float | None = None,
    ) -> _metrics.Evaluation:
        """Return the coverage and size of the sets, on rows that the calibration has not seen."""
        calibration = self._calibrated()
        rows = calibration.accept(activations)
        _check_truth_given(rows, concepts, labels)
        engine = true_concepts = true_labels = None
        if concepts is not None:
            calibration.concept_half()
            true_concepts = Concepts(concepts, rows, calibration.concept_names)
        if labels is not None:
            engine = calibration.label_half().engine(self.backend)
            true_labels = calibration.label_indices(labels, rows)
        alpha = self._alpha(alpha)
        return _metrics.evaluate(calibration, engine, rows, alpha, true_concepts, true_labels)

    def p_values(self, activations: Array, labels: Array | None = None) -> Array:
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
        engine, rows = half.engine(self.backend), calibration.accept(activations)
        wanted = None if labels is None else calibration.label_indices(labels, rows)
        result = np.empty((rows.n_rows, engine.head.n_labels) if wanted is None else rows.n_rows)

        def rank(batch: Batch) -> None:
            own = None if wanted is None else wanted[batch.rows]
            scores = half.rule._scores(engine, batch, own, half.seed)
            result[batch.rows] = half.scores.p_values(to_numpy(scores))

        engine.run(rank, rows, passes(half.rule, engine, all_labels=wanted is None), "p_values")
        return rows.kind.rows(result, calibration.label_names)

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

    def __repr__(self) -> str:
        parts = [f"alpha={self.alpha}", f"concept_rule={self.concept_rule!r}"]
        half = self._calibration and self._calibration.labels
        if self.head is not None:
            fused = is_fused(half.head if half else as_stack(self.head))
            backend = half.backend if half and self.backend == "auto" else self.backend
            parts += [f"label_rule={half.rule if half else self.label_rule!r}"]
            parts += [f"head={'fused' if fused else 'autograd'}", f"backend={backend!r}"]
        state = "calibrated" if self._calibration else "not calibrated"
        return f"{type(self).__name__}({', '.join(parts)}, {state})"


def _as_rule(rule: Any, name: str, rules: Mapping[str, type[_Rule]]) -> _Rule:
    if type(rule) in rules.values():
        return rule
    return rules[options.choice(rule, name, rules)]()


def _sized_names(given: Any, size: int, noun: str) -> Names:
    names = as_names(given, f"{noun}_names")
    if names is not None and len(names) != size:
        raise ValueError(f"{noun}_names has {len(names)} names, but there are {size} {noun}s")
    return names


def _check_truth_given(rows: Activations, concepts: Array | None, labels: Array | None) -> None:
    if concepts is None and labels is None:
        raise ValueError("pass concepts=, labels= or both")
    if not rows.n_rows:
        raise ValueError("activations has no rows; pass at least one")


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, int):
        return random_state % 2**64
    return int.from_bytes((random_state or np.random.default_rng()).bytes(8), "little")
