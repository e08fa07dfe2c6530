"""Cumulative logits, of which there is one fewer than grades, as a logit for each grade.

Logit ``k`` says that the grade is above ``k``. Their running sums, from 0, rise for as long as the
logits are positive. So they peak at the grade that the head predicts, and a linear head stays so.
"""

from typing import NamedTuple

import numpy as np

_LEAST_SHARE_IN_ORDER = 0.9


class Cumulative(NamedTuple):
    """How to read them. ``sign`` is -1 if logit ``k`` says that the grade is at most ``k``."""

    sign: int
    are_probabilities: bool

    @classmethod
    def shown_by(cls, outputs: np.ndarray) -> "Cumulative | None":
        """Return the reading of some rows' outputs, unless they neither rise nor fall."""
        steps = np.diff(outputs, axis=1)
        are_probabilities = bool(((outputs >= 0) & (outputs <= 1)).all())
        for sign in 1, -1:
            if (sign * steps <= 0).mean() >= _LEAST_SHARE_IN_ORDER:
                return cls(sign, are_probabilities)
        return None

    def matrix(self, n_logits: int) -> np.ndarray:
        """Return the ``(grades, logits)`` weights of the running sums."""
        return self.sign * np.tri(n_logits + 1, n_logits, -1)
