"""A witness in words."""

import numpy as np

from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.targets import Names

_MOST_CHANGES_NAMED = 5


def name_of(index: int | np.integer, noun: str, names: Names) -> str:
    return names[index] if names else f"{noun} {index}"


def describe_change(
    before: np.ndarray, after: np.ndarray, names: Names, as_probabilities: bool
) -> str:
    """Return, largest change first, text like ``"if fur 0.21 -> 0.58 and fins 0.90 -> 0.75"``."""
    (changed,) = (before != after).nonzero()
    before, after = before.astype(np.float64), after.astype(np.float64)
    if as_probabilities:
        before, after = sigmoid(before), sigmoid(after)
    changed = changed[np.argsort(-np.abs(after - before)[changed], kind="stable")]
    parts = [
        f"{name_of(j, 'concept', names)} {_arrow(before[j], after[j])}"
        for j in changed[:_MOST_CHANGES_NAMED]
    ]
    if len(changed) > len(parts):
        parts.append(f"{len(changed) - len(parts)} more")
    return f"if {' and '.join(parts)}" if parts else "tied with it"


def _arrow(before: float, after: float) -> str:
    """Use two decimals, or as many more as tell the two apart."""
    decimals = next((d for d in range(2, 9) if f"{before:.{d}f}" != f"{after:.{d}f}"), 9)
    return f"{before:.{decimals}f} -> {after:.{decimals}f}"
