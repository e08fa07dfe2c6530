"""The label rules that read the softmax alone.

``SoftmaxScore`` defines their scores, for NumPy and torch. ``csrc/cpu/softmax.h`` computes them
without sorting.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._core import options
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of
from senn_fast._core.lazy import torch
from senn_fast._heads.stack import softmax
from senn_fast._kernels.table import Backend
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import GRAPH_SLACK, Constants, LabelRule
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.logit_gap import largest_logits

_ROUNDING_OF_SUMS = 1e-13
"""How far a float64 sum of probabilities may be off."""


class SoftmaxScore(NamedTuple):
    """LAC's score, or if ``is_ranked`` APS's.

    Attributes:
        penalty: is added for each rank past ``free_ranks``.
        rank_weight: if above 0, stands for every probability but the largest.
    """

    is_ranked: bool
    penalty: float = 0.0
    free_ranks: int = 0
    rank_weight: float = 0.0

    def scores(
        self, backend: Backend, logits: Values, uniform: np.ndarray, labels: Values | None
    ) -> Values:
        """``uniform`` is the part of its own probability that counts, for each row."""
        own = None if labels is None else to_device_of(labels, logits)
        if isinstance(logits, np.ndarray) and (kernel := backend.kernel("softmax_scores")):
            return kernel(self, logits, uniform, own)
        scores = self._by_definition(softmax(logits), to_device_of(uniform[:, None], logits))
        return scores if own is None else scores[positions(scores), own]

    def sets(
        self, backend: Backend, logits: Values, uniform: np.ndarray, thresholds: np.ndarray
    ) -> Values:
        kernel = backend.kernel("softmax_sets")
        if kernel and isinstance(logits, np.ndarray) and thresholds.shape[1] == 1:
            by_row = np.full(len(logits), thresholds[:, 0], np.float64)
            return kernel(self, logits, uniform, by_row)
        return self.scores(backend, logits, uniform, None) <= to_device_of(thresholds, logits)

    def _by_definition(self, softmax: Values, uniform: Values) -> Values:
        if not self.is_ranked:
            return 1 - softmax
        xp, rows = namespace(softmax), positions(softmax)[:, None]
        order = xp.argsort(-softmax, axis=1, stable=True)  # ties: lower index first
        n_ahead, mass_ahead = xp.zeros_like(softmax), xp.zeros_like(softmax)
        n_ahead[rows, order] = converted(positions(softmax.T), np.float64)
        if self.rank_weight:
            top = xp.amax(softmax, 1)[:, None]
            lower = top + (n_ahead - 1 + uniform) * self.rank_weight
            return xp.where(n_ahead == 0, uniform * top, lower)
        mass_ahead[rows, order[:, 1:]] = softmax[rows, order[:, :-1]].cumsum(axis=1)
        excess = (n_ahead + 1 - self.free_ranks).clip(0)
        return mass_ahead + uniform * softmax + self.penalty * excess


class SoftmaxRule(LabelRule):
    _has_graph = _takes_sparse = True

    @abstractmethod
    def _score(self) -> SoftmaxScore: ...

    def _inputs(self, batch: ScoreBatch) -> tuple[Backend, Values, np.ndarray]:
        uniform = batch._uniform() if self._is_random else np.zeros(len(batch))
        return batch._head.backend, batch._head.logits(batch._rows), uniform

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        return self._score().scores(*self._inputs(batch), labels)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self._score().sets(*self._inputs(batch), thresholds)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """The ONNX exporter would round a Python float to float32."""
        score = self._score()
        numbers = {"penalty": score.penalty, "weight": score.rank_weight, "sums": _ROUNDING_OF_SUMS}
        return {"thresholds": thresholds} | {name: np.array(x) for name, x in numbers.items()}

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        def least(mass: torch.Tensor) -> torch.Tensor:
            room = (GRAPH_SLACK + batch._rounding) * mass.minimum(1 - mass).abs()
            return mass - room - constants["sums"]

        score, softmax = self._score(), batch.logits.double().softmax(1)
        if not score.is_ranked:
            return least(1 - softmax)
        order = _stable_descending(batch.logits if batch._ranks_by_logits else softmax)
        ordered = softmax.gather(1, order)
        n_ahead, uniform = (ordered * 0 + 1).cumsum(1) - 1, batch.uniform[:, None]
        if score.rank_weight:
            top = least(ordered[:, :1])
            lower = top + (n_ahead - 1 + uniform) * constants["weight"]
            scores = (uniform * top).where(n_ahead == 0, lower)
        else:
            excess = (n_ahead + 1 - score.free_ranks).clamp_min(0) * constants["penalty"]
            scores = least(ordered.cumsum(1) - (1 - uniform) * ordered) + excess
        return scores.scatter(1, order, scores)


def _stable_descending(values: torch.Tensor) -> torch.Tensor:
    """Order each row, with ties in the order of their columns. torch exports no stable sort."""
    ordered, order = values.sort(1, descending=True)
    is_new = ordered != torch.cat([ordered[:, :1], ordered[:, :-1]], 1)
    offsets = is_new.long().cumsum(1) * values.shape[1]
    return (offsets + order).sort(1).values - offsets


@dataclass(frozen=True)
class LAC(SoftmaxRule):
    """``"lac"``: one minus the label's probability (Sadinle et al. 2019). Sets may be empty."""

    _name = "lac"

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=False)

    def _to_additive_scale(self, scores: np.ndarray) -> np.ndarray:
        """Return ``-log p``. On ``1 - p``, a sum of effects soon passes 1, and fills the set."""
        with np.errstate(divide="ignore"):
            return -np.log1p(-scores)

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray:
        return super()._from_additive_scale(-np.expm1(-np.maximum(thresholds, -1)))


@dataclass(frozen=True)
class NonEmptyLAC(LAC):
    """``"nonempty_lac"``: ``"lac"``, but the head's choice scores 0, and so is in every set."""

    _name, _leader_scores_0 = "nonempty_lac", True

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        backend, logits, uniform = self._inputs(batch)
        scores = self._score().scores(backend, logits, uniform, labels)
        if labels is None:
            return scores * (logits < largest_logits(logits)[:, None])
        own = logits[positions(logits), to_device_of(labels, logits)]
        return scores * (own < largest_logits(logits))

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        backend, logits, uniform = self._inputs(batch)
        sets = self._score().sets(backend, logits, uniform, thresholds)
        is_leading = logits == largest_logits(logits)[:, None]
        if thresholds.min() < 0:  # which online calibration can give
            is_leading &= to_device_of(thresholds >= 0, logits)
        return sets | is_leading

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Add the least log-probability that a member has, unless its gap to the leader is 0."""
        own = thresholds if (thresholds != thresholds[0]).any() else thresholds[:1]
        with np.errstate(divide="ignore"):
            least = np.log((1 - own - _ROUNDING_OF_SUMS).clip(0)) - GRAPH_SLACK
        limits = {"least": least, "lead": np.zeros_like(own)}
        limits = {name: np.where(own < 0, np.inf, values) for name, values in limits.items()}
        return super()._constants(thresholds) | limits

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        """Only a leader's probability can be near 1, so here the logits' own precision will do."""
        if batch._sets_by_op:
            return super()._graph(batch, constants)
        logits = batch.logits
        gaps = logits - logits.amax(1, keepdim=True)
        total = (gaps.exp() + logits * 0).sum(1, keepdim=True).double()  # NaN unless all are finite
        limits = (total.log() + constants["least"]).minimum(constants["lead"]) - batch._rounding
        return (~(gaps < (limits + total * 0).to(gaps.dtype)),)

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        gaps = batch.logits.amax(1, keepdim=True) - batch.logits
        may_lead = gaps.double() <= batch._rounding
        return super()._least_scores(batch, constants).masked_fill(may_lead, 0)


@dataclass(frozen=True)
class APS(SoftmaxRule):
    """``"aps"``: the mass of likelier labels, plus a random part of its own (Romano et al. 2020).

    The random part is a hash of the row and of the predictor's ``random_state``, so a row gets
    the same set in any batch. Sets may be empty.
    """

    _name, _is_random = "aps", True

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True)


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
class Naive(SoftmaxRule):
    """``"naive"``: the likeliest labels, until their mass reaches ``1 - alpha``. No guarantee."""

    _name, _guaranteed = "naive", False

    def _score(self) -> SoftmaxScore:
        return SoftmaxScore(is_ranked=True)

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        return np.nextafter([1 - level.alpha], 0)
