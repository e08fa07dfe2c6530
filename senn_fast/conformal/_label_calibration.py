"""The calibration of label sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.quantile import rank, too_few_rows
from senn_fast._core.warn import warn
from senn_fast._heads.agreement import are_same_logits
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.targets import Names
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast._search.labels import passes_for_sets
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import kernel_request
from senn_fast.conformal._probe import generic_rows, made_up_rows
from senn_fast.conformal._target import TargetCalibration
from senn_fast.conformal.calibrators._base import Calibrator
from senn_fast.conformal.calibrators._pools import ClassConditional, pooling
from senn_fast.conformal.calibrators._sorted_scores import BinnedScores, SortedScores
from senn_fast.conformal.scores._base import LabelRule, LabelScore, overrides
from senn_fast.conformal.scores._batch import ScoreBatch
from senn_fast.conformal.scores._custom import CustomLabelRule, CustomScore, is_custom


@dataclass(eq=False)
class LabelCalibration(TargetCalibration):
    """A label rule, its scores, and everything that fixed them.

    Attributes:
        class_conditional: unless ``False``, each label has a bin of scores, and a threshold.
        backend, dtype: what computed the scores.
        seed: the source of the rule's randomness.
        probe, probe_logits: made-up rows and the head's answers, by which a head is recognised
            later.
    """

    noun = "label"
    rule: LabelRule
    class_conditional: ClassConditional
    head: BaseHead
    ball: Ball
    backend: str
    dtype: np.dtype
    seed: int
    probe: Batch
    probe_logits: np.ndarray

    def __post_init__(self) -> None:
        self.custom = self.rule.score if isinstance(self.rule, CustomLabelRule) else None
        self._prepared: dict[str, PreparedHead] = {}

    @classmethod
    def unfitted(
        cls,
        kind: type[Calibrator],
        rule: LabelRule,
        class_conditional: ClassConditional,
        head: BaseHead,
        ball: Ball,
        backend: str,
        seed: int,
        rows: Activations,
    ) -> "LabelCalibration":
        """Return one that has its settings, and no scores yet."""
        chosen = _kernels.resolve(backend, kernel_request(head, rows.device, rule._method))
        rule = rule._resolve_auto(head, ball, chosen)
        takes_any_rows = not (head.is_opaque or isinstance(rule, CustomLabelRule))
        probe = (generic_rows if takes_any_rows else made_up_rows)(rows.sample())
        prepared = _prepare(rule, head, ball, chosen, rows.dtype)
        logits = prepared.logits(probe)
        if isinstance(rule, CustomLabelRule):
            rule = CustomLabelRule(
                rule.score.probed(probe, lambda x: ScoreBatch(x, prepared, seed))
            )
        settings = head, ball, chosen.name, prepared.dtype, seed
        calibrator = kind(pooling(rule, class_conditional, seed))
        return cls(calibrator, rule, class_conditional, *settings, probe, logits)

    def with_calibrator(self, calibrator: Calibrator) -> Self:
        other = super().with_calibrator(calibrator)
        other._prepared = self._prepared  # which takes longer than a few rows do
        return other

    @property
    def applies_sigmoid(self) -> bool:
        return self.head.link == "sigmoid" or self.ball.space == "probability"

    @property
    def public_rule(self) -> LabelScore:
        return self.custom.rule if self.custom else self.rule  # type: ignore[return-value]

    @property
    def witness_search(self) -> Search | None:
        """The search that decides the sets, if one does."""
        return None if self.custom and overrides(self.custom.rule, "scores") else self.rule._search

    def passes(self, head: PreparedHead, n_labels: int | None = None) -> int:
        """Return the most passes through the head for so many labels' scores, or for a set."""
        if (search := self.rule._search) is None:
            return 1
        return passes_for_sets(head, search) if n_labels is None else search.passes * n_labels

    def fit(
        self,
        rows: Activations,
        labels: Values,
        given: GroupsAndWeights,
        backend: str,
        on_batch: Callable[[Batch], None] = lambda _: None,
    ) -> Self:
        """Return the calibration that the same settings give on these rows alone.

        ``on_batch`` is called with each batch while it is in the cache.
        """
        head, parts, empty = (
            self.prepared(backend),
            dict[int, Calibrator](),
            self.empty_calibrator(),
        )

        def score(batch: Batch) -> None:
            own = labels[batch.rows]
            binned = BinnedScores.one_per_row(to_numpy(self.scores(head, batch, own)))
            if self.class_conditional:
                binned = binned._replace(bins=to_numpy(own), n_bins=self.head.n_labels)
            parts[batch.rows.start] = empty.update(binned, given, batch.rows)
            on_batch(batch)

        passes = self.passes(head, 1)
        head.for_each_batch(score, rows, passes, "calibrate labels", threaded=not self.custom)
        return self._with_batches(parts)

    def check_allows(self, given: GroupsAndWeights) -> None:
        is_plain = given.codes is None and given.weights is None
        if not self.rule._guaranteed and (self.class_conditional or not is_plain):
            raise ValueError(
                f"label_rule={self.rule._name!r} is not conformal, so it takes no groups, weights "
                "or class_conditional; use 'radius', 'lac' or 'aps'"
            )

    def backend_for(self, backend: str) -> str:
        """Return the backend that a name stands for here: for ``"auto"``, its own if at hand."""
        request = kernel_request(self.head, None)
        if backend == "auto":
            return _kernels.resolve_again(self.backend, request).name
        return _kernels.resolve(backend, request).name

    def backend_warning(self, backend: str) -> str:
        search, kernels = self.rule._search, Backend(backend)
        is_in_torch = search and kernels.is_compiled and not kernels.has(search.name)
        return (
            f"this calibration was made on the {self.backend!r} backend and now runs on "
            f"{backend!r}, which rounds differently, so a few sets may differ. Calibrate again to "
            "keep the guarantee exact"
            + (", and for speed: its search has no kernel there" if is_in_torch else "")
        )

    def prepared(self, backend: str) -> PreparedHead:
        """Return the calibrated head on a backend, if it and the rule are still what they were."""
        if (head := self._prepared.get(backend)) is None:
            if (chosen := self.backend_for(backend)) != self.backend:
                warn(self.backend_warning(chosen))
            kernels = Backend(chosen)
            head = _prepare(self.rule, self.head, self.ball, kernels, self.dtype)
            self._prepared |= {backend: head, chosen: head}
        if self.head.is_opaque:  # a function may read weights that we do not hold
            self.check_same_head(head)
        if self.custom:
            self.check_same_score(self, head)
        return head

    def check_same_score(self, other: "LabelCalibration", head: PreparedHead) -> None:
        if self.custom and other.custom:
            probe = ScoreBatch(self.probe, head, self.seed)
            other.custom.check_same(probe, self.custom.probe_scores)

    def check_same_head(self, head: PreparedHead) -> None:
        logits, expected = head.logits(self.probe), self.probe_logits
        if not are_same_logits(logits, expected):
            raise ValueError(
                "the head is not the one that was calibrated: its logits on the trial rows "
                "differ. Restore its weights, or calibrate again"
            )

    def scores(self, head: PreparedHead, batch: Batch, labels: Values | None) -> Values:
        return self.rule._scores(ScoreBatch(batch, head, self.seed), labels)

    def sets(self, head: PreparedHead, batch: Batch, thresholds: np.ndarray) -> Values:
        return self.rule._within(ScoreBatch(batch, head, self.seed), thresholds)

    def p_values(
        self,
        head: PreparedHead,
        batch: Batch,
        labels: Values | None,
        given: GroupsAndWeights,
    ) -> np.ndarray:
        """Return ``(rows, M)``, or ``(rows, 1)`` for the given labels."""
        scores = to_numpy(self.scores(head, batch, labels)).reshape(len(batch.values), -1)
        bins = np.arange(scores.shape[1]) if labels is None else to_numpy(labels)[:, None]
        bins = np.broadcast_to(bins * bool(self.class_conditional), scores.shape)
        return self.calibrator.p_values(scores, bins, given, batch.rows)

    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str:
        n_rows = len(scores.values)
        if self.class_conditional and (rare := scores.rare_bins(alpha, "labels", names)):
            return rare
        if rank(n_rows, alpha) > n_rows:
            return f"label sets are full: {too_few_rows(n_rows, alpha)}"
        cause = "no change was found that gives the true label. Raise alpha, or widen the ball"
        return (
            f"{'some labels are in every set' if self.class_conditional else 'label sets are full'}"
            f": in {scores.n_infinite()} of {n_rows} calibration rows "
            f"{cause if self.witness_search else 'the true label scores inf. Raise alpha'}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": {}}  # the process that unpickles may lack a backend


def as_label_rule(score: LabelScore) -> LabelRule:
    if isinstance(score, LabelRule) and not is_custom(score):
        return score
    return CustomLabelRule(CustomScore(score, LabelCalibration.noun))


def _prepare(
    rule: LabelRule, head: BaseHead, ball: Ball, backend: Backend, dtype: np.dtype
) -> PreparedHead:
    tiled = rule._search is None or rule._search.is_repeatable
    return PreparedHead(head, ball, backend, dtype, tiled=tiled)
