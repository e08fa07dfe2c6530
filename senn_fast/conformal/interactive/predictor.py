"""The public face of dialogues: checks what users pass, and hands on the work."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.columns import check_columns, entry_names
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.tasks import WITH_LABEL_TABLES
from senn_fast.conformal import faces, storage
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.interactive import interview
from senn_fast.conformal.interactive.answers import RecordedAnswers, replayed_truth
from senn_fast.conformal.interactive.calibration import InteractiveCalibration
from senn_fast.conformal.interactive.dialogue import Dialogue
from senn_fast.conformal.interactive.interviewer import STOPS
from senn_fast.conformal.interactive.policies import POLICIES, CustomPolicy
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.simulation import Replay, Simulation
from senn_fast.conformal.interactive.storage import SavedDialogue, from_file, parts
from senn_fast.conformal.rules.base import LabelScore
from senn_fast.conformal.settings import Settings

_PER_CONCEPT = "concept_groups", "cost", "present", "absent"


class InteractivePredictor:
    """Asks an expert about concepts, for label sets that miss at most ``alpha`` of the time.

    The guarantee holds for new rows that are exchangeable with the calibration rows, together
    with their answers: the expert must err, and fail to tell, as the one at calibration did.

    Args:
        head: as in ``ConformalPredictor``.
        alpha: the miscoverage.
        task: as in ``ConformalPredictor``. For ``"multilabel"`` and ``"regression"``, every row is
            asked all ``max_questions``.
        confidence, alpha_by_label, class_conditional: as in ``ConformalPredictor``. All labels take
            the highest threshold that any needs, so the others are covered more often.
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
            of its dearest concept. By default, the columns of a table of words in ``concepts``.
        present, absent: the activation that each answer is set to, one number or ``(C,)``. By
            default they are learnt from some of the calibration rows.
        label_rule: ``"logit_gap"``, ``"radius"``, or a ``LabelScore`` whose lowest score in each
            row is 0.
        random_state: an integer, a NumPy generator or ``None``. It picks the rows to learn from,
            and drives ``"random"`` and ``batch.uniform``.
        ball, concept_names, label_names, backend: as in ``ConformalPredictor``.

    ``alpha``, ``confidence`` and ``backend`` are read at every call, and the other arguments by
    ``calibrate``.
    """

    def __init__(
        self,
        head: Any,
        alpha: float = 0.1,
        *,
        task: str = "classification",
        confidence: float | None = None,
        alpha_by_label: Mapping[Any, float] | None = None,
        class_conditional: bool | str | Sequence[Any] = False,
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
        self.confidence = None if confidence is None else options.confidence(confidence)
        self.task = task
        self.alpha_by_label, self.class_conditional = alpha_by_label, class_conditional
        self.policy, self.stop, self.cost, self.concept_groups = policy, stop, cost, concept_groups
        self.present, self.absent, self.label_rule, self.ball = present, absent, label_rule, ball
        self.concept_names, self.label_names = concept_names, label_names
        self.random_state, self.backend = random_state, backend
        self._calibration: InteractiveCalibration | None = None
        self.class_conditional = self._settings().class_conditional

    def _settings(self) -> Settings:
        if self.head is None:
            raise TypeError("an InteractivePredictor needs a head")
        options.count(self.max_questions, "max_questions", least=0)
        options.choice(self.stop, "stop", STOPS)
        if not callable(self.policy):
            options.choice(self.policy, "policy, unless it is a function,", ["auto", *POLICIES])
        by_label = self.class_conditional, self.alpha_by_label
        asks_all = self.task in WITH_LABEL_TABLES
        rule = "auto" if asks_all and self.label_rule == "logit_gap" else self.label_rule
        settings = Settings.checked(self, rule, "recall", *by_label, self.task)
        if asks_all and self.stop == "any":
            raise ValueError(
                f"for task={self.task!r}, the guarantee is for the last question alone, so leave "
                "out stop='any'. For shorter dialogues, lower max_questions"
            )
        if not (asks_all or settings.label_rule._leader_scores_0):
            raise ValueError(
                "a dialogue needs a label_rule whose leading label scores 0: 'logit_gap', 'radius' "
                f"or such a LabelScore of your own; got {self.label_rule!r}"
            )
        return replace(settings, answers=RecordedAnswers)

    def calibrate(
        self,
        activations: Array,
        *,
        concepts: Array | Dialogue,
        labels: Array,
        context: Array | None = None,
        logits: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Replay the dialogues of held-out rows, calibrate on them, and return ``self``.

        Unless ``present``, ``absent`` and ``policy`` are all given, a random fifth of the rows, and
        at most 2,000, is set aside to learn them from.

        Args:
            concepts: what the expert would answer, errors included: ``(N, C)`` of 1, 0 and NaN for
                "cannot tell", or ``(N,)`` with the one concept that is present. Where there is
                no 0, -1 is absent. Or a table of words, or what ``interview`` returned, once it
                is done.
            activations, labels, context, logits, groups: as in ``ConformalPredictor.calibrate``.
        """
        held = concepts if isinstance(concepts, Dialogue) else None
        truth = replayed_truth(concepts if held is None else held.answers, labels)
        level = self._level()
        base, rows = self._settings().open(activations, context, groups, None, truth, logits)
        if held is not None:
            base = self._settings().with_concept_groups(base, held._schema.concept_groups)
        unfitted = self._unfitted(base)
        if held is None:
            interview.check_not_from_dialogues(rows, unfitted.questions)
        else:
            unfitted = interview.asking_as(held, unfitted, rows)
        calibration = unfitted.fit(rows, level, self.backend)
        calibration.base.warn_of_poor_sets(level, self.backend, rows, is_first=False)
        self._calibration = calibration
        return self

    def _unfitted(self, base: Calibration) -> InteractiveCalibration:
        schema = base.schema
        for name in _PER_CONCEPT:
            given = entry_names(getattr(self, name))
            check_columns(given, schema.concept_names, name, "the concepts' names")
        groups = schema.concept_groups if self.concept_groups is None else self.concept_groups
        questions = Questions.checked(
            schema.n_concepts, int(self.max_questions), groups, self.cost, self.present, self.absent
        )
        policy = CustomPolicy(self.policy) if callable(self.policy) else self.policy
        return InteractiveCalibration(base, questions, policy, self.stop)

    def interview(self, activations: Array, *, context: Array | None = None) -> Dialogue:
        """Return dialogues that ask about held-out rows just what ``calibrate`` reads.

        Each row gets ``max_questions`` questions, and its set stays full. Once all are answered,
        pass the result to ``calibrate`` as ``concepts``, and no row is set aside.

        The questions depend on ``present``, ``absent`` and ``policy``. Any that is not given is
        taken from this predictor's calibration, which must have been made on other rows.
        """
        calibration, rows = self._for_interview(activations, context)
        return Dialogue(calibration, rows, self._level(), self.backend)

    def _for_interview(
        self, activations: Array, context: Array | None
    ) -> tuple[InteractiveCalibration, Rows]:
        settings = self._settings()
        first = Activations(activations, context, settings.expected_columns)
        base = settings.unfitted(first, {"labels"}, False, False)
        if self._calibration:
            base = settings.with_concept_groups(base, self._calibration.base.schema.concept_groups)
        calibration = interview.settled(self._unfitted(base), self._calibration, self.backend)
        return calibration, calibration.base.schema.read(first)

    def start(
        self,
        activations: Array,
        *,
        alpha: float | None = None,
        context: Array | None = None,
        groups: Array | None = None,
    ) -> Dialogue:
        """Return the dialogues of new rows, each at its first question."""
        rows = self._calibrated().schema.read(activations, context, groups)
        return Dialogue(self._dialogues(), rows, self._level(alpha), self.backend)

    def resume(self, path: str | os.PathLike[str], activations: Array | None = None) -> Dialogue:
        """Return the dialogue that ``Dialogue.save`` wrote, which this calibration started.

        Args:
            activations: those that it started from, for results of their kind, on their device
                and with their index. Without them, results are NumPy arrays. An interview needs
                them, and a predictor like the one that started it.
        """
        saved = SavedDialogue.read(path)
        if (seed := saved.settings.get("interview_seed")) is None:
            calibration = self._dialogues()
        elif activations is None:
            raise ValueError(f"{path} is an interview; pass the activations that it started from")
        else:
            calibration = self._for_interview(activations, saved.context or None)[0].with_seed(seed)
        rows, level, progress = saved.opened_by(calibration, activations)
        return Dialogue(calibration, rows, level, self.backend, progress)

    def simulate(
        self,
        activations: Array,
        *,
        concepts: Array,
        labels: Array,
        alpha: float | None = None,
        context: Array | None = None,
        groups: Array | None = None,
    ) -> Simulation:
        """Return the figures of dialogues with recorded answers, on rows that it has not seen.

        The arguments are those of ``calibrate``. With ``groups`` it gives the figures of each
        group too, whether the calibration had groups or not.
        """
        base, truth = self._calibrated(), replayed_truth(concepts, labels)
        rows = base.schema.read(activations, context, groups, None, truth, reports_groups=True)
        base.check_labels_count_from_0(rows, labels, self.backend)
        replay = Replay(base.at(self._level(alpha), self.backend), self._dialogues().asking)
        return replay.evaluation(replay.count(rows))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as a safetensors file. If that fails, an old file stays whole."""
        storage.save(path, storage.DIALOGUES, *parts(self._dialogues(), self._level()))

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
            policy: needed if it is a function, which is not stored. It is checked on made-up rows.
            head, label_rule, backend: as in ``ConformalPredictor.load``.
        """
        saved = storage.SavedFile.read(path, [storage.DIALOGUES])
        return cls._from_calibration(*from_file(saved, head, label_rule, policy), head, backend)

    @classmethod
    def _from_calibration(
        cls, calibration: InteractiveCalibration, level: Level, head: Any, backend: str
    ) -> Self:
        questions, interviewer = calibration.questions, calibration.interviewer(backend)
        predictor = cls(
            max_questions=questions.max_questions,
            policy=getattr(calibration.policy, "function", calibration.policy_name),
            stop=calibration.stop,
            cost=questions.cost.copy(),
            concept_groups=questions.groups.copy(),
            present=np.array(questions.present),
            absent=np.array(questions.absent),
            label_rule=interviewer.scorer.rule._public,
            **faces.risk_arguments_of(calibration.base, level),
            **faces.arguments_of(calibration.base, head, backend),
        )
        predictor._calibration = calibration
        return predictor

    def _dialogues(self) -> InteractiveCalibration:
        return faces.calibrated(self._calibration)

    def _calibrated(self) -> Calibration:
        return self._dialogues().base

    def _level(self, alpha: float | None = None) -> Level:
        return faces.level_of(self, alpha)

    def _described(self) -> dict[str, str]:
        own = self._calibration
        ranges = faces.coverage_ranges(own.base, self._level()) if own else {}
        return {
            **faces.described_risk(self),
            "max_questions": str(own.questions.max_questions if own else self.max_questions),
            "policy": repr(own.policy_name if own else self.policy),
            "stop": repr(own.stop if own else self.stop),
            "label_rule": repr(own.base.label_scorer().rule._public if own else self.label_rule),
            **{title: f"{low:.3f} or more" for title, (low, _) in ranges.items()},
        }

    def __repr__(self) -> str:
        return faces.as_call(self, self._described(), self._calibration)

    def _repr_html_(self) -> str:
        own = self._calibration
        return faces.as_table(self, self._described(), own.base if own else None)
