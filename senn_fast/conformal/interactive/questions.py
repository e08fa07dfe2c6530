"""The questions that may be asked: their prices, their groups, and what an answer does."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._core import categories
from senn_fast._core.arrays import real_array
from senn_fast._inputs.activations import LARGEST_ACTIVATION
from senn_fast.conformal.levels import Levels

_CHEAPEST, _DEAREST = 1e-9, 1e9


@dataclass(frozen=True, eq=False)
class Questions:
    """A question is known by any of the concepts that it settles. Arrays are ``(C,)``.

    Attributes:
        groups: each concept's question, counted from 0.
        cost: the price of each concept's question; ``inf`` if it is never asked.
        present, absent: the activation that each answer is set to; ``None`` until it is learnt.
    """

    max_questions: int
    groups: np.ndarray
    cost: np.ndarray
    present: np.ndarray | None
    absent: np.ndarray | None

    @property
    def levels(self) -> Levels | None:
        if self.absent is None or self.present is None:
            return None
        return Levels(self.absent, self.present)

    @classmethod
    def checked(
        cls, n_concepts: int, max_questions: int, groups: Any, cost: Any, present: Any, absent: Any
    ) -> "Questions":
        codes = np.arange(n_concepts)
        if groups is not None:
            names = categories.labels(groups, "concept_groups", n_concepts, "concept")
            codes = categories.by_first_appearance(names)
        prices = np.zeros(codes.max() + 1)
        np.maximum.at(prices, codes, _checked_cost(cost, n_concepts))
        levels = (
            None if given is None else _checked_activations(given, name, n_concepts)
            for name, given in (("present", present), ("absent", absent))
        )
        return cls(max_questions, codes, prices[codes], *levels)

    @cached_property
    def n_steps(self) -> int:
        """The most questions that a dialogue asks."""
        return min(self.max_questions, len(np.unique(self.groups[self.cost < math.inf])))

    @cached_property
    def are_probabilities(self) -> bool:
        """Whether all answers are set within [0, 1], as no logits' are."""
        levels = self.present, self.absent
        return all(x is not None and x.min() >= 0 and x.max() <= 1 for x in levels)

    @cached_property
    def members(self) -> np.ndarray:
        """``(questions, largest group)``: each one's concepts, with the last one repeated."""
        order, sizes = np.argsort(self.groups, kind="stable"), np.bincount(self.groups)[:, None]
        return order[sizes.cumsum(axis=0) - sizes + np.minimum(np.arange(sizes.max()), sizes - 1)]

    @cached_property
    def relative_cost(self) -> np.ndarray | None:
        """Finite prices for a policy to weigh, or ``None`` if all that may be paid are equal."""
        is_askable = self.cost < math.inf
        if len(prices := np.unique(self.cost[is_askable])) < 2:
            return None
        return np.where(is_askable, self.cost / prices[0], 1).astype(np.float32)


def _per_concept(given: Any, name: str, n_concepts: int) -> np.ndarray:
    values = real_array(given, name).astype(np.float64)
    if values.shape not in ((), (n_concepts,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {n_concepts} concepts; got shape "
            f"{values.shape}"
        )
    return np.full(n_concepts, values)


def _checked_cost(cost: Any, n_concepts: int) -> np.ndarray:
    values = _per_concept(1.0 if cost is None else cost, "cost", n_concepts)
    if not (valid := ((values >= _CHEAPEST) & (values <= _DEAREST)) | (values == math.inf)).all():
        raise ValueError(
            f"cost must lie between {_CHEAPEST:g} and {_DEAREST:g}, or be inf for a question that "
            f"is never asked; got {values[~valid][0]}"
        )
    return values


def _checked_activations(given: Any, name: str, n_concepts: int) -> np.ndarray:
    values = _per_concept(given, name, n_concepts)
    if not (valid := np.abs(values) <= LARGEST_ACTIVATION).all():
        raise ValueError(
            f"{name} is the activation that an answer is set to, so it must be finite and within "
            f"+-{LARGEST_ACTIVATION:g}; got {values[~valid][0]}"
        )
    return values
