"""The two label rules of Qian et al. (2024). They carry no guarantee."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options
from senn_fast._core.devices import Values
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast._search.labels import labels_within
from senn_fast._search.pgd import Pgd
from senn_fast._search.prototype import prototype_scores
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.rules.base import LabelRule, Rule
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.weighted_l1 import WeightedL1


@dataclass(frozen=True, kw_only=True)
class _PgdRule(LabelRule):
    """Builds its sets by ``pgd_search``, at the threshold of another score than that search's."""

    _guaranteed = _scores_every_label = False
    steps: int
    step_size: float
    margin: float = 0.0

    def __post_init__(self) -> None:
        checked = Pgd(self.steps, self.step_size, self.margin)
        vars(self).update(steps=checked.steps, step_size=checked.step_size, margin=checked.margin)

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        Pgd.check(head, ball)
        return self._with_search(Pgd)

    def _with_search(self, search: type[Search]) -> Self:
        assert issubclass(search, Pgd)
        return self._replaced(_search=search(self.steps, self.step_size, self.margin))

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        search = self._search or Pgd(self.steps, self.step_size, self.margin)
        return labels_within(batch._head, search, batch._rows, thresholds)


@dataclass(frozen=True, kw_only=True)
class Transfer(_PgdRule):
    """``"transfer"``: Algorithm 1 of Qian et al. (2024). It carries no guarantee.

    The set is what ``pgd_search`` finds within the threshold of the ``"weighted_l1"`` concept
    score, so it is calibrated on concepts, not labels. Its ball is by default in probability
    space, like that score.

    Args:
        steps, step_size, margin: as in ``pgd_search``. The step size decides the coverage.
    """

    _name, _calibrated_on, _table = "transfer", "concepts", Concepts
    _default_ball = Ball("probability")
    steps: int = 20
    step_size: float = 1e-4
    _concept_score = WeightedL1()

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        raise TypeError("the transfer rule scores concepts, not labels")

    def _check_rows(self, rows: Rows) -> None:
        WeightedL1()._check_rows(rows)

    def _beside(self, concept_rule: Rule) -> Self:
        if concept_rule._table is not Concepts:
            raise ValueError("label_rule='transfer' needs concepts of 0 and 1, not intervals")
        own = concept_rule if isinstance(concept_rule, WeightedL1) else WeightedL1()
        return self._replaced(_concept_score=own)

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        return self._concept_score._binned(batch, rows)


@dataclass(frozen=True, kw_only=True)
class Prototype(_PgdRule):
    """``"prototype"``: ``pgd_search`` at the threshold of ``prototype_score``. No guarantee.

    Args:
        max_loss: as in ``prototype_score``.
        steps, step_size: for both the score and the search.
        margin: as in ``pgd_search``.
    """

    _name = "prototype"
    steps: int = 100
    step_size: float = 0.1
    max_loss: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "max_loss", options.non_negative(self.max_loss, "max_loss"))

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        if labels is None:
            raise TypeError("the prototype rule scores only the true label")
        settings = self.max_loss, self.steps, self.step_size
        return prototype_scores(batch._head, batch._rows, labels, *settings)
