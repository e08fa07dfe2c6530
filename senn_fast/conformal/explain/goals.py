"""What a counterfactual must make a head's outputs do. The search knows nothing else of them."""

from typing import NamedTuple, Protocol, Self

import numpy as np

_LEAST_LEAD = 1e-4
"""A goal must be passed by this share of the output, and of 1, so that no rounding undoes it."""


class Goal(Protocol):
    """One for each of ``P`` rows. Outputs are ``(P, M)``, and NaN where the head refuses a row."""

    def at(self, places: np.ndarray | slice) -> Self:
        """Return the goals of some of the rows."""
        ...

    def assess(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return margins, which rise smoothly to about 0 at the goal, and who has reached it."""
        ...

    def slopes(self, outputs: np.ndarray) -> np.ndarray:
        """Return the derivatives of the margins by the outputs."""
        ...


class LabelWins(NamedTuple):
    """Each row's label has the largest logit. The margin is its log-odds against the others."""

    labels: np.ndarray

    def at(self, places: np.ndarray | slice) -> Self:
        return self._replace(labels=self.labels[places])

    def assess(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, leads, odds = self._against_rivals(outputs)
        return leads - np.log(odds.sum(axis=0)), leads > _LEAST_LEAD * (1 + abs(own))

    def slopes(self, outputs: np.ndarray) -> np.ndarray:
        _, _, odds = self._against_rivals(outputs)
        slopes = (odds / -odds.sum(axis=0)).T.copy()
        slopes[np.arange(len(slopes)), self.labels] = 1
        return slopes

    def _against_rivals(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the labels' logits, their leads, and ``(M, P)`` each rival's odds to the best."""
        rivals = outputs.T.copy()  # NumPy reduces short rows slowly
        places = self.labels, np.arange(len(outputs))
        own = rivals[places]
        rivals[places] = -np.inf
        best = rivals.max(axis=0)
        with np.errstate(invalid="ignore"):
            return own, own - best, np.exp(rivals - best)


class OutputPasses(NamedTuple):
    """One output of each row is past a value: above it if its sign is 1, and below it if -1."""

    columns: np.ndarray
    values: np.ndarray
    signs: np.ndarray

    def at(self, places: np.ndarray | slice) -> Self:
        return type(self)(self.columns[places], self.values[places], self.signs[places])

    def assess(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        margins = self.signs * (outputs[np.arange(len(outputs)), self.columns] - self.values)
        return margins, margins > _LEAST_LEAD * (1 + abs(self.values))

    def slopes(self, outputs: np.ndarray) -> np.ndarray:
        slopes = np.zeros_like(outputs)
        slopes[np.arange(len(outputs)), self.columns] = self.signs
        return slopes
