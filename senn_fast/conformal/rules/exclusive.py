"""Concept sets for concepts that come in groups of alternatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core import categories
from senn_fast._core.columns import Names, PerColumn, check_columns, entry_names
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of
from senn_fast._core.lazy import torch
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import Constants
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.concepts import ConceptRule, true_scores, worst_in_bins


@dataclass(frozen=True)
class Exclusive(ConceptRule):
    """``"exclusive"``: for concepts that come in groups of alternatives, such as a wing's colours.

    Each group has a threshold of its own, on how far a concept lies behind the group's leading
    one. Where a group has a true concept, the set holds it (or all of them) with probability at
    least ``1 - alpha``. A concept that is alone in its group is treated as by ``"per_concept"``.

    Args:
        groups: for each concept, the name or number of its group. By default the columns of a
            table of words are the groups, and otherwise all concepts are in one.
    """

    _name = "exclusive"
    groups: Any = None

    def __post_init__(self) -> None:
        if self.groups is not None:
            if np.ndim(self.groups) != 1:
                raise TypeError(f"groups must list each concept's group, got {self.groups!r:.80}")
            groups = categories.labels(self.groups, "groups", len(self.groups), "concept")
            object.__setattr__(self, "groups", PerColumn.of(groups.tolist(), self.groups))

    @property
    def _has_one_threshold(self) -> bool:
        return len(set(self.groups or ())) <= 1

    def _check_names(self, names: Names, source: str) -> None:
        check_columns(entry_names(self.groups), names, "the rule's groups", source, may_rename=True)

    def _with_default_groups(self, groups: tuple[str, ...]) -> ConceptRule:
        return self._replaced(groups=groups) if self.groups is None else self

    def _codes(self, n_concepts: int) -> np.ndarray:
        if self.groups is not None and len(self.groups) != n_concepts:
            raise ValueError(
                f"the rule's groups name {len(self.groups)} concepts, but there are {n_concepts}"
            )
        return _grouping(self.groups, n_concepts)[0]

    def _alternatives(self, n_concepts: int) -> np.ndarray:
        return self._codes(n_concepts)

    def _covered_apart(self, width: int) -> Sequence[int]:
        codes = self._codes(width)
        return np.flatnonzero(np.bincount(codes)[codes] == 1).tolist()

    def _scores(self, activations: Values) -> Values:
        n_concepts = len(self._codes(activations.shape[1]))
        if n_concepts > 1 and self._has_one_threshold:
            leaders = activations[positions(activations), activations.argmax(axis=1)]
            return leaders[:, None] - activations
        # With a line for each concept, every step runs along the rows.
        lags = converted(-activations.T, np.dtype(f"f{activations.itemsize}"))
        for members in _grouping(self.groups, n_concepts)[1]:
            own = lags[members := to_device_of(members, lags)]
            lags[members] = own - namespace(own).amin(own, 1)[:, None]
        return lags.T

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        found, codes = true_scores(scores, truth), self._codes(truth.shape[1])
        return worst_in_bins(found.with_bins(codes[found.bins], codes.max() + 1), len(scores))

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        groups = tuple(map(str, dict.fromkeys(self.groups or ())))
        return scores.rare_bins(level, "groups of concepts", groups, "are in every set")

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        return {"concepts": thresholds[:, self._codes(width)]}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        if thresholds.shape[1] > 1:
            thresholds = thresholds[:, self._codes(batch._rows.values.shape[1])]
        return (self._within(batch, thresholds),)

    def _is_at_most(self, activations: Values, thresholds: Values) -> Values:
        return self._scores(activations) <= thresholds

    def _hits(self, truths: metrics.Truths) -> tuple[np.ndarray, np.ndarray]:
        n_rows, codes = truths.shape[0], self._codes(truths.shape[1])
        misses = (~truths.is_in).astype(np.float32), truths.rows, codes[truths.classes]
        worst = worst_in_bins(BinnedScores(*misses, n_bins=codes.max() + 1), n_rows)
        hits = np.bincount(worst.rows[worst.values == 0], minlength=n_rows)
        return hits, np.bincount(worst.rows, minlength=n_rows)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Groups are padded with repeats. A concept that is alone has the code after the last."""
        codes = self._codes(len(thresholds))
        sizes = np.bincount(codes)
        groups = np.split(codes.argsort(stable=True), sizes.cumsum()[:-1])
        return super()._constants(thresholds) | {
            "members": np.array([np.resize(own, sizes.max()) for own in groups]),
            "codes": np.where(sizes[codes] > 1, codes, len(sizes)),
        }

    def _graph_scores(self, activations: torch.Tensor, constants: Constants) -> torch.Tensor:
        if len(constants["members"]) == 1 and len(constants["codes"]) > 1:
            return activations.amax(1, keepdim=True) - activations
        leaders = activations[:, constants["members"]].amax(2)
        return torch.nn.functional.pad(leaders, (0, 1))[:, constants["codes"]] - activations


@functools.lru_cache(16)
def _grouping(
    groups: tuple[Any, ...] | None, n_concepts: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each concept's group, and for each size above 1 the ``(groups, size)`` members."""
    codes = categories.group_codes(groups or [0] * n_concepts, n_concepts)
    order = codes.argsort(stable=True)
    sizes = np.bincount(codes)[codes[order]]
    return codes, [order[sizes == size].reshape(-1, size) for size in set(sizes.tolist()) - {1}]
