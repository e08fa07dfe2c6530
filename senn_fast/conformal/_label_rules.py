"""The ways to build a label set. In each, a lower score is a more plausible label."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from senn_fast._core import options
from senn_fast._core.devices import Values
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._ops.engine import Engine
from senn_fast._ops.pgd_search import checked_pgd
from senn_fast._ops.searches import METHODS, Search, radius_method, radius_search
from senn_fast.conformal._scores import Scores
from senn_fast.conformal._softmax import SoftmaxScore


class LabelRule(ABC):
    _name: ClassVar[str]
    _guaranteed: ClassVar[bool]

    def _settled(self, engine: Engine) -> Self:
        """Return the rule with each ``"auto"`` replaced by its choice."""
        return self

    def _search(self, engine: Engine) -> Search | None:
        """Return the search that builds the sets, if one does."""
        return None

    @abstractmethod
    def _scores(self, engine: Engine, batch: Batch, labels: Values | None, seed: int) -> Values:
        """Return the scores of the given labels; a guaranteed rule also scores all labels."""

    def _thresholds(self, scores: Scores, alpha: float) -> np.ndarray:
        return scores.thresholds(alpha)

    def _sets(self, engine: Engine, batch: Batch, thresholds: np.ndarray, seed: int) -> Values:
        """``thresholds`` broadcasts to ``(rows, labels)``."""
        search = self._search(engine)
        assert search is not None
        if thresholds.size == 1:
            return engine.reach(search, batch, thresholds.item())[0]
        return engine.reach_each(search, batch, thresholds)


@dataclass(frozen=True)
class Radius(LabelRule):
    """``"radius"``: the labels whose ``label_radius`` is within its calibrated threshold.

    The set holds the true label with probability at least ``1 - alpha``, is never empty, and
    has a witness for each label.

    Args:
        method: as in ``label_radius``. A calibration keeps what ``"auto"`` chose.
    """

    _name, _guaranteed = "radius", True
    method: str = "auto"

    def __post_init__(self) -> None:
        options.choice(self.method, "method", METHODS)

    def _settled(self, engine: Engine) -> Self:
        return dataclasses.replace(self, method=radius_method(self.method, engine))

    def _search(self, engine: Engine) -> Search:
        return radius_search(self.method, engine)

    def _scores(self, engine: Engine, batch: Batch, labels: Values | None, seed: int) -> Values:
        return engine.radii(self._search(engine), batch, labels)


@dataclass(frozen=True, kw_only=True)
class _PaperRule(LabelRule):
    """Builds its sets by ``pgd_search``, at the threshold of another score than that search's."""

    _guaranteed = False
    steps: int
    step_size: float
    margin: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(checked_pgd(self.steps, self.step_size, self.margin)).items():
            object.__setattr__(self, name, value)

    def _search(self, engine: Engine) -> Search:
        return checked_pgd(self.steps, self.step_size, self.margin)


@dataclass(frozen=True, kw_only=True)
class Transfer(_PaperRule):
    """``"transfer"``: Algorithm 1 of Qian et al. (2024). It carries no guarantee.

    The set is what ``pgd_search`` finds within the threshold of the ``"weighted_l1"`` concept
    score, so it is calibrated on concepts, not labels. Its ball is by default in probability
    space, like that score.

    Args:
        steps, step_size, margin: as in ``pgd_search``. The step size decides the coverage.
    """

    _name = "transfer"
    steps: int = 20
    step_size: float = 1e-4

    def _scores(self, engine: Engine, batch: Batch, labels: Values | None, seed: int) -> Values:
        raise TypeError("the transfer rule scores concepts, not labels")


@dataclass(frozen=True, kw_only=True)
class Prototype(_PaperRule):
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

    def _scores(self, engine: Engine, batch: Batch, labels: Values | None, seed: int) -> Values:
        assert labels is not None
        return engine.prototype_scores(batch, labels, self.max_loss, self.steps, self.step_size)


class _SoftmaxRule(LabelRule):
    """Scores labels by the head's softmax alone."""

    @abstractmethod
    def _score(self) -> SoftmaxScore: ...

    def _uniform(self, batch: Batch, seed: int) -> np.ndarray:
        return np.zeros(len(batch.values))

    def _scores(self, engine: Engine, batch: Batch, labels: Values | None, seed: int) -> Values:
        logits, uniform = engine.logits(batch), self._uniform(batch, seed)
        return self._score().scores(engine.backend, logits, uniform, labels)

    def _sets(self, engine: Engine, batch: Batch, thresholds: np.ndarray, seed: int) -> Values:
        logits, uniform = engine.logits(batch), self._uniform(batch, seed)
        return self._score().sets(engine.backend, logits, uniform, thresholds)


@dataclass(frozen=True)
class LAC(_SoftmaxRule):
    """``"lac"``: one minus the label's probability (Sadinle et al. 2019). Sets may be empty."""

    _name, _guaranteed = "lac", True

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=False)


@dataclass(frozen=True)
class APS(_SoftmaxRule):
    """``"aps"``: the mass of likelier labels, plus a random part of its own (Romano et al. 2020).

    The random part is a hash of the row and of the predictor's ``random_state``, so a row gets
    the same set in any batch. Sets may be empty.
    """

    _name, _guaranteed = "aps", True

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True)

    def _uniform(self, batch: Batch, seed: int) -> np.ndarray:
        return fingerprints(batch.values, seed) * 2.0**-64


@dataclass(frozen=True, kw_only=True)
class RAPS(APS):
    """``"raps"``: ``"aps"`` with a penalty on low ranks (Angelopoulos et al. 2021).

    Args:
        penalty: is added for each rank past the first ``k``.
        k: the number of ranks that are free.
    """

    _name = "raps"
    penalty: float = 0.01
    k: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "penalty", options.non_negative(self.penalty, "penalty"))
        object.__setattr__(self, "k", options.count(self.k, "k", least=0))

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True, penalty=self.penalty, free_ranks=self.k)


@dataclass(frozen=True, kw_only=True)
class SAPS(APS):
    """``"saps"``: ``"aps"`` on ranks (Huang et al. 2024).

    Args:
        weight: stands for every probability but the largest.
    """

    _name = "saps"
    weight: float = 0.2

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", options.positive(self.weight, "weight"))

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True, rank_weight=self.weight)


@dataclass(frozen=True)
class Naive(_SoftmaxRule):
    """``"naive"``: the likeliest labels, until their mass reaches ``1 - alpha``. No guarantee."""

    _name, _guaranteed = "naive", False

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True)

    def _thresholds(self, scores: Scores, alpha: float) -> np.ndarray:
        return np.nextafter([1 - alpha], 0)


LABEL_RULES: dict[str, type[LabelRule]] = {
    rule._name: rule for rule in (Radius, Transfer, Prototype, LAC, APS, RAPS, SAPS, Naive)
}
