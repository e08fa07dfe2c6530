"""The concept sets of Qian et al. (2024), whose score is that of a row's whole vector."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from senn_fast._ball import top_k_mask
from senn_fast._core import options
from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.sparse import cells_of
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.rules.base import Constants
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.concepts import ConceptRule

_ROUNDING, _NEAR, _UNDERFLOWS = 1e-14, 1e-3, 700.0
"""How far a float64 sigmoid may be off, how far a float32 cut, and where the first loses digits."""


@dataclass(frozen=True)
class WeightedL1(ConceptRule):
    """``"weighted_l1"``: Theorem 1 of Qian et al. (2024), on the score of ``topk_score``.

    With probability at least ``1 - alpha`` the true concept vector scores within the threshold,
    which ``sets.contains`` tests. ``sets.concepts`` is the union of all vectors that do: of the
    one-hot ones, if the calibration had one concept per row.

    Args:
        k, tail_weight: as in ``topk_score``.
    """

    _name, _takes_sigmoid = "weighted_l1", True
    _why_no_scores = (
        "WeightedL1 scores a row's whole vector of concepts, not each one. Subclass ConceptScore"
    )
    _one_per_row = True
    k: int | None = None
    tail_weight: float = 0.0

    def __post_init__(self) -> None:
        tail_weight = options.non_negative(self.tail_weight, "tail_weight")
        object.__setattr__(self, "tail_weight", tail_weight)
        if self.k is not None:
            object.__setattr__(self, "k", options.count(self.k, "k"))

    def _check_rows(self, rows: Rows) -> None:
        if rows.concepts and rows.concepts.is_masked:
            raise ValueError(
                "the 'weighted_l1' score, which label_rule='transfer' uses too, sums over all of a "
                "row's concepts, so it takes no concept_mask. Use another rule"
            )

    def _for_prediction(self, one_per_row: bool) -> Self:
        return self._replaced(_one_per_row=one_per_row)

    def _terms(self, activations: Values) -> tuple[Values, Values]:
        """Return what each concept adds to the score if it is present, and if it is absent."""
        options.check_k_fits(self.k, activations.shape[1])
        values = converted(activations, np.float64)
        xp = namespace(values)
        small = xp.exp(-abs(values))  # both sigmoids, as ``sigmoid`` computes them
        total = 1 + small
        present, absent = (xp.where(x, 1, small) / total for x in (values <= 0, values >= 0))
        if self.k is None:
            return present, self.tail_weight * absent
        weights = xp.where(top_k_mask(activations, self.k), xp.ones_like(values), self.tail_weight)
        return weights * present, weights * absent

    def _has_few_terms(self, activations: Values) -> bool:
        """Whether only the true concepts count, and the rows are on the host."""
        return self.k is None and not self.tail_weight and isinstance(activations, np.ndarray)

    def _row_scores(self, activations: Values, truth: Values) -> Values:
        if not self._has_few_terms(activations):
            return namespace(truth).where(truth, *self._terms(activations)).sum(axis=1)
        terms, places = np.zeros(truth.shape), np.flatnonzero(truth)
        terms.ravel()[places] = sigmoid(-activations.ravel()[places].astype(np.float64))
        return terms.sum(axis=1)

    def _scores(self, activations: Values) -> Values:
        return activations  # which are scored once the truth is known

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        return BinnedScores.one_per_row(to_numpy(self._row_scores(scores, truth)))

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        activations = batch._rows.values
        # Sets sum in another order than the scores did, and a tie must stay inside.
        thresholds = thresholds * (1 + activations.shape[1] * np.finfo(np.float64).eps)
        if self._has_few_terms(activations):
            return _absences_within(activations, thresholds)
        (present, absent), xp = self._terms(activations), namespace(activations)
        others = absent if self._one_per_row else xp.minimum(present, absent)
        # Each concept's best vector, summed without cancellation from both sides of it.
        best = present
        best[:, 1:] += others[:, :-1].cumsum(axis=1)
        best[:, :-1] += xp.flip(xp.flip(others[:, 1:], (1,)).cumsum(axis=1), (1,))
        return best <= to_device_of(thresholds, best)

    def _contains(self, batch: ScoreBatch, thresholds: np.ndarray, truth: Values) -> Values:
        scores = self._row_scores(batch._rows.values, truth)
        return scores <= to_device_of(thresholds[:, 0], scores)

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        sets, truth = (
            to_numpy(self._within(batch, thresholds)),
            rows.true_concepts().matrix(batch._rows),
        )
        hits, trials = to_numpy(self._contains(batch, thresholds, truth)), np.ones(len(sets), bool)
        truths = metrics.Truths.of(sets, *cells_of(to_numpy(truth)))
        return metrics.tallies_of_sets(sets, truths, hits, trials)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        return {"thresholds": thresholds * (1 + 1e-12), "tail": np.array(self.tail_weight)}

    def _graph_scores(self, activations: torch.Tensor, constants: Constants) -> torch.Tensor:
        """Return, for each concept, the score of the best vector that has it."""
        values, tail = activations.double(), constants["tail"]
        present = (-values).sigmoid()
        if self.k is None and not self.tail_weight:
            return present
        absent = values.sigmoid()
        if self.k is None:
            absent = tail * absent
        else:
            weights = torch.where(top_k_mask(activations, self.k), torch.ones_like(values), tail)
            present, absent = weights * present, weights * absent
        others = absent if self._one_per_row else present.minimum(absent)
        padded = torch.nn.functional.pad(others, (1, 1))
        return present + padded[:, :-2].cumsum(1) + padded[:, 2:].flip(1).cumsum(1).flip(1)


def _absences_within(activations: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return ``sigmoid(-activations) <= thresholds``. Only values near the cut need the sigmoid."""
    limits = np.stack([thresholds * (1 + _ROUNDING), thresholds * (1 - _ROUNDING)]).clip(0, 1)
    with np.errstate(divide="ignore"):
        lowest, surest = (np.log1p(-limits) - np.log(limits)).astype(activations.dtype)
    sets = activations > np.where(surest < _UNDERFLOWS, surest + _NEAR, np.inf)
    rows, concepts = cells_of((activations >= np.minimum(lowest, _UNDERFLOWS) - _NEAR) ^ sets)
    near = sigmoid(-activations[rows, concepts].astype(np.float64))
    sets[rows, concepts] = near <= np.broadcast_to(thresholds, sets.shape)[rows, concepts]
    return sets
