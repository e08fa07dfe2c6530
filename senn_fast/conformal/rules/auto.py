"""The default label rule, which stands for whichever of two rules suits the head."""

from dataclasses import dataclass

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.devices import Values
from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import softmax
from senn_fast._kernels.table import Backend
from senn_fast.conformal.rules.base import LabelRule
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.custom import is_custom
from senn_fast.conformal.rules.radius import Radius
from senn_fast.conformal.rules.softmax import NonEmptyLAC

_MANY_CONCEPTS, _MANY_LABELS, _MOST_LABELS = 32, 10, 0.9


@dataclass(frozen=True)
class Auto(LabelRule):
    """``"auto"``: ``"radius"`` where that gives the smaller sets, and else ``"nonempty_lac"``.

    It picks the radius for a head with gradients that takes the sigmoid of 32 concepts or more and
    has 10 labels or more, unless it is linear and needs several concepts to make a label likely;
    and for any ``ball`` but the default. It reads no rows, so calibrations of one head can always
    be merged. A calibration keeps the rule that was picked.
    """

    _name, _leader_scores_0 = "auto", True
    _choices = Radius, NonEmptyLAC

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> LabelRule:
        return self if is_custom(self) else _picked(head, ball, backend)

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        return self._picked_for(batch)._scores(batch, labels)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self._picked_for(batch)._within(batch, thresholds)

    def _picked_for(self, batch: ScoreBatch) -> LabelRule:
        """A rule that a user's own score calls has not been resolved."""
        head = batch._head
        return _picked(head.given, head.ball, head.backend)


def _picked(head: BaseHead, ball: Ball, backend: Backend) -> LabelRule:
    if ball != Ball() or _hides_margins_in_a_sigmoid(head):
        return Radius()._resolved(head, ball, backend)
    return NonEmptyLAC()


def _hides_margins_in_a_sigmoid(head: BaseHead) -> bool:
    """The logits of such a head do not show how near a saturated concept is to turning.

    The radius does. Anywhere else it is a noisy gap between logits, and the softmax does better.
    """
    saturates = head.link == "sigmoid" or bool(head.saturates)
    is_large = head.n_concepts >= _MANY_CONCEPTS and head.n_labels >= _MANY_LABELS
    return saturates and head.has_gradient and is_large and not _reads_patterns(head)


def _reads_patterns(head: BaseHead) -> bool:
    """Whether it is linear, and needs several concepts to make its labels likely.

    A row of such a model has many concepts on, as a bird has many attributes, so its logits are
    informative even where the model is unsure.
    """
    if not (isinstance(head, MlpHead) and head.is_affine):
        return False
    (weight,), (bias,) = head.layers
    by_one_concept = softmax(weight.T + bias).max(axis=0)
    return bool((by_one_concept > 0.5).mean() < _MOST_LABELS)
