"""The public face of dialogues: checks what users pass, and hands on the work."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options, tables
from senn_fast._core.arrays import Array
from senn_fast._core.columns import check_columns, entry_names
from senn_fast._core.devices import Values
from senn_fast._heads import check_head
from senn_fast._inputs.activations import Activations
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._logits_check import check_logits, check_not_counted_from_1
from senn_fast.conformal._predictor import ConformalPredictor, _draw_seed
from senn_fast.conformal.interactive import _simulation, _storage
from senn_fast.conformal.interactive._answers import RecordedAnswers
from senn_fast.conformal.interactive._calibration import InteractiveCalibration
from senn_fast.conformal.interactive._dialogue import Dialogue
from senn_fast.conformal.interactive._interviewer import STOPS
from senn_fast.conformal.interactive._policies import POLICIES, CustomPolicy
from senn_fast.conformal.interactive._questions import Questions
from senn_fast.conformal.scores._base import LabelScore
from senn_fast.conformal.scores._custom import is_custom
from senn_fast.conformal.scores._logit_gap import LogitGap
from senn_fast.conformal.scores._radius import Radius

_PER_CONCEPT = "concept_groups", "cost", "present", "absent"


class InteractivePredictor:
    """Asks an expert about concepts, for label sets that miss at most ``alpha`` of the time.

    The guarantee holds for new rows that are exchangeable with the calibration rows, together
    with their answers: the expert must err, and fail to tell, as the one at calibration did.

    Args:
        head: as in ``ConformalPredictor``.
        alpha: the miscoverage.
        max_questions: the most that a row is asked.
        policy: which concept to ask about next. ``"uncertain"`` takes the activation nearest 0,
            and ``"random"`` any. ``"margin"`` and ``"expected_change"`` take the concept whose
            answer moves the margin between the two leading labels most, in standard deviation and
            in mean size. ``"auto"`` takes the one of these, but for ``"random"``, that costs least
            on some of the calibration rows. A function is given a score's ``batch``, which also
            has ``asked``, and returns ``(N, C)`` priorities.
        stop: a dialogue ends when at most one label is left, or no question. With ``"single"``
            the guarantee is for that final set. With ``"any"`` a label that has left the set stays
            out, and the guarantee holds wherever a person chooses to stop.
        cost: ``(C,)``, the price of asking about each concept; ``inf`` is never asked.
        concept_groups: ``(C,)`` names or numbers. One question settles a whole group, at the price
            of its dearest concept.
        present, absent: the activation that each answer is set to, one number or ``(C,)``. By
            default they are learnt from some of the calibration rows.
        label_rule: ``"logit_gap"``, ``"radius"``, or a ``LabelScore`` whose lowest score in each
            row is 0.
        random_state: an integer, a NumPy generator or ``None``. It picks the rows to learn from,
            and drives ``"random"`` and ``batch.uniform``.
        ball, concept_names, label_names, backend: as in ``ConformalPredictor``.

    ``alpha`` and ``backend`` are read at every call, and the other arguments by ``calibrate``.
    """

    def __init__(
        self,
        head: Any,
        alpha: float = 0.1,
        *,
        max_questions: int = 10,
        policy: str | Callable[[Any], Array] = "auto",
        stop: str = "single",
        cost: Array | None = None,
        concept_groups: Array | None = None,
        present: float | Array | None = None,
        absent: float | Array | None = None,
        label_rule: str | LabelScore = "logit_gap",
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        backend: str = "auto",
    ) -> None:
        self.head, self.alpha, self.max_questions = head, options.miscoverage(alpha), max_questions
        self.policy, self.stop, self.cost, self.concept_groups = policy, stop, cost, concept_groups
        self.present, self.absent, self.label_rule, self.ball = present, absent, label_rule, ball
        self.concept_names, self.label_names = concept_names, label_names
        self.random_state, self.backend = random_state, backend
        self._calibration: InteractiveCalibration | None = None
        self._checked_settings(random_state)

    def _checked_settings(self, random_state: Any) -> ConformalPredictor:
        """Raise if a setting is bad, and return a predictor with those that the two share."""
        check_head(self.head)
        options.count(self.max_questions, "max_questions", least=0)
        options.choice(self.stop, "stop", STOPS)
        if not callable(self.policy):
            options.choice(self.policy, "policy, unless it is a function,", ["auto", *POLICIES])
        plain = ConformalPredictor(
            self.head,
            label_rule=self.label_rule,
            ball=self.ball,
            concept_names=self.concept_names,
            label_names=self.label_names,
            random_state=random_state,
            backend=self.backend,
        )
        if not (isinstance(rule := plain.label_rule, LogitGap | Radius) or is_custom(rule)):
            raise ValueError(
                "a dialogue needs a label_rule whose leading label scores 0: 'logit_gap', 'radius' "
                f"or such a LabelScore of your own; got {self.label_rule!r}"
            )
        return plain

    def calibrate(
        self,
        activations: Array,
        *,
        concepts: Array,
        labels: Array,
        context: Array | None = None,
        logits: Array | None = None,
    ) -> Self:
        """Replay the dialogues of held-out rows, calibrate on them, and return ``self``.

        Unless ``present``, ``absent`` and ``policy`` are all given, a random fifth of the rows, and
        at most 2,000, is set aside to learn them from.

        Args:
            concepts: what the expert would answer, errors included: ``(N, C)`` of 1, 0 and NaN for
                "cannot tell", or ``(N,)`` with the one concept that is present. Where there is
                no 0, -1 is absent.
            activations, labels, context, logits: as in ``ConformalPredictor.calibrate``.
        """
        rows = _some_rows(activations, context)
        seed = _draw_seed(options.random_state(self.random_state))
        base = self._checked_settings(seed)._unfitted(rows, has_concepts=False, has_labels=True)
        target = replace(base.label_target(), seed=seed)
        base = replace(base, labels=target).reading(labels, is_first=True)
        if logits is None:
            base.check_not_probabilities(rows)
        else:
            check_logits(target.prepared(self.backend), rows, logits, base.label_names)
        settings = [getattr(self, name) for name in _PER_CONCEPT]
        for name, given in zip(_PER_CONCEPT, settings, strict=True):
            check_columns(entry_names(given), base.concept_names, name, "the concepts' names")
        questions = Questions.checked(rows.n_concepts, int(self.max_questions), *settings)
        policy = CustomPolicy(self.policy) if callable(self.policy) else self.policy
        unfitted, alpha = InteractiveCalibration(base, questions, policy, self.stop), self._alpha()
        fitted = unfitted.fit(rows, *_truth(base, rows, concepts, labels), alpha, self.backend)
        fitted.thresholds(alpha, rows)  # warns now of too few rows
        if not (base.label_numbers or target.head.classes):
            check_not_counted_from_1(target.prepared(self.backend), rows, labels)
        self._calibration = fitted
        return self

    def start(
        self, activations: Array, *, alpha: float | None = None, context: Array | None = None
    ) -> Dialogue:
        """Return the dialogues of new rows, each at its first question."""
        calibration = self._calibrated()
        rows = calibration.base.check_input(calibration.base.rows(activations, context))
        return Dialogue(calibration, rows, self._alpha(alpha), self.backend)

    def resume(self, path: str | os.PathLike[str], activations: Array | None = None) -> Dialogue:
        """Return the dialogue that ``Dialogue.save`` wrote, which this calibration started.

        Args:
            activations: those that it started from, for results of their kind, on their device
                and with their index. Without them, results are NumPy arrays.
        """
        calibration = self._calibrated()
        rows, alpha, progress = _storage.load_dialogue(path, calibration, activations)
        return Dialogue(calibration, rows, alpha, self.backend, progress)

    def simulate(
        self,
        activations: Array,
        *,
        concepts: Array,
        labels: Array,
        alpha: float | None = None,
        context: Array | None = None,
    ) -> _simulation.Simulation:
        """Return the figures of dialogues with recorded answers, on rows that it has not seen.

        The arguments are those of ``calibrate``.
        """
        calibration, alpha = self._calibrated(), self._alpha(alpha)
        rows = calibration.base.check_input(_some_rows(activations, context))
        truth = _truth(calibration.base, rows, concepts, labels)
        _, threshold = calibration.thresholds(alpha, rows)
        interviewer = calibration.interviewer(self.backend, rows.device)
        counts = _simulation.count(interviewer, rows, *truth, threshold)
        return counts.summary(alpha, calibration.policy_name, calibration.stop)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as a safetensors file. If that fails, an old file stays whole."""
        _storage.save(path, self._calibrated(), self._alpha())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        label_rule: LabelScore | None = None,
        policy: Callable[[Any], Array] | None = None,
        backend: str = "auto",
    ) -> Self:
        """Read a calibration that ``save`` wrote. Its settings are those that it learnt.

        Args:
            policy: needed if it is a function, which is not stored. It is checked on stored rows.
            head, label_rule, backend: as in ``ConformalPredictor.load``.
        """
        calibration, alpha = _storage.load(path, head, label_rule, policy)
        target, questions = calibration.interviewer(backend).target, calibration.questions
        predictor = cls(
            target.head.public() if head is None else head,
            alpha,
            max_questions=questions.max_questions,
            policy=policy or calibration.policy_name,
            stop=calibration.stop,
            cost=questions.cost.copy(),
            concept_groups=questions.groups.copy(),
            present=np.array(questions.present),
            absent=np.array(questions.absent),
            label_rule=target.public_rule,
            ball=target.ball,
            concept_names=calibration.base.concept_names,
            label_names=calibration.base.label_names,
            random_state=target.seed,
            backend=backend,
        )
        predictor._calibration = calibration
        return predictor

    def _calibrated(self) -> InteractiveCalibration:
        if self._calibration is None:
            raise ValueError("this predictor is not calibrated; call calibrate first")
        return self._calibration

    def _alpha(self, alpha: float | None = None) -> float:
        return options.miscoverage(self.alpha if alpha is None else alpha)

    def _settings(self) -> dict[str, str]:
        own = self._calibration
        return {
            "alpha": str(self.alpha),
            "max_questions": str(own.questions.max_questions if own else self.max_questions),
            "policy": repr(own.policy_name if own else self.policy),
            "stop": repr(own.stop if own else self.stop),
            "label_rule": repr(own.base.label_target().public_rule if own else self.label_rule),
        }

    def __repr__(self) -> str:
        parts = [f"{name}={value}" for name, value in self._settings().items()]
        state = "calibrated" if self._calibration else "not calibrated"
        return f"{type(self).__name__}({', '.join(parts)}, {state})"

    def _repr_html_(self) -> str:
        own = self._calibration
        facts = own.base.facts() if own else {"state": "not calibrated"}
        lines = [("setting", "value"), *self._settings().items(), *facts.items()]
        return tables.as_html(lines, type(self).__name__)


def _some_rows(activations: Array, context: Array | None) -> Activations:
    rows = Activations(activations, context)
    if not rows.n_rows:
        raise ValueError("activations has no rows; pass at least one")
    return rows


def _truth(
    base: Calibration, rows: Activations, concepts: Array, labels: Array
) -> tuple[RecordedAnswers, Values]:
    if concepts is None or labels is None:
        raise ValueError("dialogues are replayed on both concepts= and labels=; pass both")
    answers = RecordedAnswers(concepts, rows, base.concept_names)
    return answers, base.reading(labels).label_indices(labels, rows)
