"""A calibration of dialogues: how they are held, and the scores of the rows that it has seen."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from senn_fast._core.devices import Device, Values, device_of, to_device, to_device_of, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import Rows, Schema
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.gathering import GatheredScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.thresholds import RowThresholds, Table
from senn_fast.conformal.interactive import all_questions, learning
from senn_fast.conformal.interactive.answers import answers_of
from senn_fast.conformal.interactive.interviewer import Interviewer
from senn_fast.conformal.interactive.policies import POLICIES, CustomPolicy, PolicyInput, uncertain
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.stopping import calibration_scores
from senn_fast.conformal.scorer import LabelScorer
from senn_fast.conformal.summary import MeanRow, RowSummary, signatures_of


class Asking(NamedTuple):
    """How dialogues are held. It has no head and no scores, so a job can send it to workers."""

    questions: Questions
    policy: str | CustomPolicy
    stop: str

    @property
    def policy_name(self) -> str:
        return self.policy if isinstance(self.policy, str) else self.policy.name

    def interviewer(
        self, scorer: LabelScorer, device: Device, limits: Values | None
    ) -> Interviewer:
        """Return one, if the head, the rule and the policy are what they were."""
        scorer.check()
        head, policy = scorer.prepared, self.policy
        if device and not head.backend.is_compiled:  # tiles are put together on the host
            untiled = PreparedHead(head.given, head.ball, head.backend, head.dtype, tiled=False)
            scorer = scorer.with_head(untiled)
        function = POLICIES.get(policy, uncertain) if isinstance(policy, str) else policy
        interviewer = Interviewer(scorer, self.questions, function, self.stop)
        if isinstance(policy, CustomPolicy):
            policy.check_same(_probe(interviewer))
        return replace(interviewer, limits=limits)


def with_limits(
    thresholds: RowThresholds, rows: Activations, schema: Schema
) -> tuple[RowThresholds, Values]:
    """Return the rows' thresholds, and as ``(N,)`` on the rows' device those that stop them.

    When a dialogue stops depends on every label's threshold, so labels cannot be calibrated
    apart. All take the highest, since a row stays covered at any threshold above its score.
    """
    table, limits = cast(Table, thresholds), np.full(rows.n_rows, np.inf)
    if rows.n_rows and not schema.has_label_table:
        table = table._replace(by_group=table.by_group.max(1, keepdims=True))
        limits = np.full(rows.n_rows, table.at(slice(None))[:, 0])
    return table, to_device(limits, rows.device)


@dataclass(frozen=True)
class InteractiveCalibration:
    """What ``InteractivePredictor.calibrate`` learned.

    Attributes:
        base: the head, the label rule and the names. Its label scores are those of dialogues.
        policy: a name, which is ``"auto"`` only until it is fitted, or a user's function.
        signature: what its dialogues know it by, if its probe has been replaced since they began.
    """

    base: Calibration
    questions: Questions
    policy: str | CustomPolicy
    stop: str
    signature: str | None = None

    @property
    def policy_name(self) -> str:
        return self.asking.policy_name

    @property
    def asking(self) -> Asking:
        return Asking(self.questions, self.policy, self.stop)

    def interviewer(
        self, backend: str, device: Device = None, limits: Values | None = None
    ) -> Interviewer:
        limits = None if self.is_interview else limits
        return self.asking.interviewer(self.base.label_scorer(backend), device, limits)

    def thresholds(self, level: Level, rows: Rows) -> tuple[RowThresholds, Values]:
        """Return ``with_limits`` of the rows' thresholds."""
        table: RowThresholds = Table(np.full((1, 1), np.inf), None)
        if not self.is_interview:
            table = self.base.at(level, "auto").thresholds["labels"].of(rows.strata)
        return with_limits(table, rows.activations, self.base.schema)

    @property
    def is_interview(self) -> bool:
        """Whether it has no scores yet, so that its dialogues go on to their last question."""
        return not self.base.targets["labels"].calibrator.groups

    def with_seed(self, seed: int) -> Self:
        scorer = replace(self.base.label_scorer(), seed=seed)
        return replace(self, base=self.base.anew_with(scorer))

    def with_probed_policy(self, backend: str) -> Self:
        """Return it with what a user's policy gives the probe, by which that is recognised."""
        if not isinstance(self.policy, CustomPolicy):
            return self
        unprobed = replace(self, policy=CustomPolicy(self.policy.function))
        return replace(self, policy=self.policy.probed(_probe(unprobed.interviewer(backend))))

    def fit(self, rows: Rows, level: Level, backend: str) -> Self:
        """Learn what is not given from some of the rows, and score the others."""
        signatures = signatures_of(rows.activations, rows.activations.n_rows)
        summary = RowSummary(signatures, MeanRow.of(rows.activations))
        fitted = replace(self, base=replace(self.base, summary=summary)).with_probed_policy(backend)
        is_learning = np.zeros(rows.activations.n_rows, bool)
        if self.policy == "auto" or self.questions.present is None or self.questions.absent is None:
            seed = self.base.label_scorer().seed
            is_learning = learning.draw_learning_rows(rows.activations, seed)
            given = learning.LearningRows.read(rows.activations, answers_of(rows), is_learning)
            fitted = fitted._learn(given, rows.labels, level.alpha, backend)
        return fitted._score(rows, ~is_learning, backend)

    def _learn(
        self, given: learning.LearningRows, labels: Values, alpha: float, backend: str
    ) -> Self:
        learnt = replace(self, questions=learning.with_learnt_activations(self.questions, given))
        if self.policy != "auto":
            return learnt
        own = to_device_of(labels, given.rows)[given.rows]
        interviewer = learnt.interviewer(backend, device_of(given.rows))
        return replace(learnt, policy=learning.cheapest_policy(interviewer, given, own, alpha))

    def _score(self, rows: Rows, counts: np.ndarray, backend: str) -> Self:
        interviewer = self.interviewer(backend, rows.activations.device)
        gathered = GatheredScores(self.base.targets["labels"].calibrator, rows.strata)

        def score(batch: Batch) -> None:
            if not len(counted := np.flatnonzero(counts[batch.rows])):
                return gathered.add(None, batch.rows)
            places = to_device_of(counted, batch.values)
            state, codes = (
                interviewer.start(batch).at(places),
                answers_of(rows).codes(batch)[places],
            )
            steps, scorer = interviewer.replay(state, codes), interviewer.scorer
            if scorer.has_label_table:
                table = rows.labels_of(batch)[counted]
                binned = all_questions.calibration_scores(scorer, steps, table)
            else:
                labels = to_device_of(rows.labels_of(batch), places)[places]
                binned = BinnedScores.one_per_row(
                    to_numpy(calibration_scores(interviewer, steps, labels))
                )
                if scorer.is_by_label:
                    binned = binned.with_bins(to_numpy(labels), scorer.head.n_labels)
            return gathered.add(binned.with_rows(counted[binned.rows]), batch.rows)

        interviewer.run(score, rows.activations, "calibrate dialogues")
        return replace(self, base=self.base.with_calibrators({"labels": gathered.result()}))


def _probe(interviewer: Interviewer) -> PolicyInput:
    return interviewer.policy_input(interviewer.start(interviewer.scorer.probe))
