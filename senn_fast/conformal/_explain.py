"""A row's sets, and the witnesses behind them, in words."""

from typing import NamedTuple

import numpy as np

from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.targets import Names

_MOST_CHANGES_NAMED = 5


class Reason(NamedTuple):
    """Why a label is in a set. ``changed`` is its witness, where it needs one."""

    label: str
    text: str
    changed: np.ndarray | None


class RowExplanation(NamedTuple):
    """One row's concepts as they are ``shown``, and its labels, likeliest first."""

    values: np.ndarray
    as_probabilities: bool
    in_set: np.ndarray
    names: Names
    reasons: list[Reason]

    def concept_set(self) -> str:
        return listed(self.in_set, "concept", self.names, len(self.values))

    def label_set(self) -> str:
        parts = [f"{reason.label}: {reason.text}" for reason in self.reasons]
        return ". ".join(parts) or "no label: the set is empty"

    def describe(self, after: np.ndarray) -> str:
        """Return, largest first, text like ``"if fur 0.21 -> 0.58 and fins 0.90 -> 0.75"``."""
        before = self.values
        (changed,) = (before != after).nonzero()
        changed = changed[np.argsort(-np.abs(after - before)[changed], kind="stable")]
        parts = [
            f"{name_of(j, 'concept', self.names)} {_arrow(before[j], after[j])}"
            for j in changed[:_MOST_CHANGES_NAMED]
        ]
        if len(changed) > len(parts):
            parts.append(f"{len(changed) - len(parts)} more")
        return f"if {' and '.join(parts)}" if parts else "tied with it"


def shown(activations: np.ndarray, as_probabilities: bool) -> np.ndarray:
    values = activations.astype(np.float64)
    return sigmoid(values) if as_probabilities else values


def name_of(index: int | np.integer, noun: str, names: Names) -> str:
    return names[index] if names else f"{noun} {index}"


def listed(members: np.ndarray, noun: str, names: Names, most: int) -> str:
    (inside,) = members.nonzero()
    more = f" and {len(inside) - most} more" * (len(inside) > most)
    return ", ".join(name_of(j, noun, names) for j in inside[:most]) + more or "none"


def _arrow(before: float, after: float) -> str:
    """Use two decimals, or as many more as tell the two apart."""
    decimals = next((d for d in range(2, 9) if f"{before:.{d}f}" != f"{after:.{d}f}"), 9)
    return f"{before:.{decimals}f} -> {after:.{decimals}f}"
