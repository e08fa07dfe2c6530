"""The four ways to build a concept set. In each, a lower score is a more plausible concept."""

import bisect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from senn_fast._ball import leading
from senn_fast._devices import Values, converted, namespace, to_numpy
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs import options
from senn_fast._inputs.targets import Names
from senn_fast._ops.quantile import exactly, too_few_rows
from senn_fast.conformal._scores import Scores


class ConceptRule(ABC):
    """``truth`` is a bool ``(N, C)`` matrix; a threshold has one entry, or one per concept.

    Both are beside the activations, which may be on a GPU. Scores are kept on the host.
    """

    _name: ClassVar[str]

    @abstractmethod
    def _scores(self, activations: Values, truth: Values) -> Scores: ...

    def _threshold(self, scores: Scores, alpha: float) -> Values:
        groups = range(len(scores.sizes()))
        return np.array([scores.threshold(alpha, g) for g in groups], scores.values.dtype)

    def _why_infinite(self, scores: Scores, alpha: float, names: Names) -> str:
        return f"concept sets are full: {too_few_rows(self._n_rows(scores), alpha)}"

    def _n_rows(self, scores: Scores) -> int:
        return len(scores.values)

    def _sets(self, activations: Values, threshold: Values, one_per_row: bool) -> Values:
        return activations >= -threshold

    def _contains(self, activations: Values, truth: Values, threshold: Values) -> Values:
        return ~(truth & (activations < -threshold)).any(axis=1)

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[float, int]:
        """Return the sum of what the rule promises about each row, and how many rows count."""
        counts = truth.any(axis=1)
        return contains[counts].sum(), counts.sum()


@dataclass(frozen=True)
class Recall(ConceptRule):
    """``"recall"``: on average, at least ``1 - alpha`` of a row's true concepts are in its set.

    This is conformal risk control (Angelopoulos et al. 2024). Rows with no true concept are left
    out of the calibration, and of the promise.
    """

    _name = "recall"

    def _scores(self, activations: Values, truth: Values) -> Scores:
        # Group g holds the scores of rows with g true concepts: each is 1/g of its row.
        sizes, scores = to_numpy(truth.sum(axis=1)), -to_numpy(activations[truth])
        return Scores.in_groups(scores, sizes.repeat(sizes), truth.shape[1] + 1)

    def _n_rows(self, scores: Scores) -> int:
        return sum(len(scores.group(size)) // size for size in scores.filled_groups())

    def _threshold(self, scores: Scores, alpha: float) -> np.ndarray:
        allowed = exactly(alpha) * (self._n_rows(scores) + 1) - 1
        if allowed < 0:
            return np.array([np.inf], scores.values.dtype)
        groups = [(size, scores.group(size)) for size in scores.filled_groups()]

        def misses_few_enough(threshold: float) -> bool:
            counts = ((len(g) - int(g.searchsorted(threshold, "right")), n) for n, g in groups)
            return sum(Fraction(missed, size) for missed, size in counts) <= allowed

        candidates = groups[0][1] if len(groups) == 1 else np.sort(scores.values)
        return candidates[[bisect.bisect_left(candidates, True, key=misses_few_enough)]]

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[float, int]:
        sizes = truth.sum(axis=1)
        return ((sets & truth).sum(axis=1) / np.maximum(sizes, 1)).sum(), (sizes > 0).sum()


@dataclass(frozen=True)
class Joint(ConceptRule):
    """``"joint"``: with probability at least ``1 - alpha``, all true concepts are in the set.

    Rows with no true concept are left out of the calibration, and of the promise.
    """

    _name = "joint"

    def _scores(self, activations: Values, truth: Values) -> Scores:
        xp = namespace(activations)
        weakest = to_numpy(xp.amin(xp.where(truth, activations, np.inf), 1))
        return Scores.ungrouped(-weakest[weakest < np.inf])


@dataclass(frozen=True)
class PerConcept(ConceptRule):
    """``"per_concept"``: each concept, when present, is in the set with probability ``1 - alpha``.

    Each has a threshold of its own. One with too few calibration rows is in every set.
    """

    _name = "per_concept"

    def _scores(self, activations: Values, truth: Values) -> Scores:
        concepts = to_numpy(namespace(truth).where(truth)[1])
        return Scores.in_groups(-to_numpy(activations[truth]), concepts, truth.shape[1])

    def _why_infinite(self, scores: Scores, alpha: float, names: Names) -> str:
        rare = np.flatnonzero(np.isinf(self._threshold(scores, alpha)))
        listed = ", ".join(names[j] if names else str(j) for j in rare[:5])
        return (
            f"{len(rare)} rare concepts ({listed}{', ...' if len(rare) > 5 else ''}) are in every "
            f"set: {too_few_rows(int(scores.sizes()[rare[0]]), alpha)} with the first of them"
        )

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[float, int]:
        return (sets & truth).sum(), truth.sum()


@dataclass(frozen=True)
class WeightedL1(ConceptRule):
    """``"weighted_l1"``: Theorem 1 of Qian et al. (2024), on the score of ``topk_score``.

    With probability at least ``1 - alpha`` the true concept vector scores within the threshold,
    which ``sets.contains`` tests. ``sets.concepts`` is the union of all vectors that do: of the
    one-hot ones, if the calibration had one concept per row.

    Args:
        k, tail_weight: as in ``topk_score``.
    """

    _name = "weighted_l1"
    k: int | None = None
    tail_weight: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "tail_weight", options.non_negative(self.tail_weight, "tail_weight")
        )
        if self.k is not None:
            object.__setattr__(self, "k", options.count(self.k, "k"))

    def _terms(self, activations: Values) -> tuple[Values, Values]:
        """Return what each concept adds to the score if it is present, and if it is absent."""
        options.check_k_fits(self.k, activations.shape[1])
        values = converted(activations, np.float64)
        if self.k is None:
            return sigmoid(-values), self.tail_weight * sigmoid(values)
        xp = namespace(values)
        weights = xp.where(leading(activations, self.k), xp.ones_like(values), self.tail_weight)
        return weights * sigmoid(-values), weights * sigmoid(values)

    def _row_scores(self, activations: Values, truth: Values) -> Values:
        return namespace(truth).where(truth, *self._terms(activations)).sum(axis=1)

    def _scores(self, activations: Values, truth: Values) -> Scores:
        return Scores.ungrouped(to_numpy(self._row_scores(activations, truth)))

    def _sets(self, activations: Values, threshold: Values, one_per_row: bool) -> Values:
        (present, absent), xp = self._terms(activations), namespace(activations)
        others = absent if one_per_row else xp.minimum(present, absent)
        # Each concept's best vector, summed without cancellation from both sides of it.
        best = present
        best[:, 1:] += others[:, :-1].cumsum(axis=1)
        best[:, :-1] += xp.flip(xp.flip(others[:, 1:], (1,)).cumsum(axis=1), (1,))
        # That is another order than the scores were summed in, and a tie must stay inside.
        return best <= threshold * (1 + activations.shape[1] * np.finfo(np.float64).eps)

    def _contains(self, activations: Values, truth: Values, threshold: Values) -> Values:
        return self._row_scores(activations, truth) <= threshold

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[float, int]:
        return contains.sum(), len(contains)


CONCEPT_RULES: dict[str, type[ConceptRule]] = {
    rule._name: rule for rule in (Recall, Joint, PerConcept, WeightedL1)
}
