"""Patience: a score for which a row's search may end after so many misses in a row.

Take a row's labels in the order of their logits. A label's score is the larger of its own radius
and, over every window of ``patience`` consecutive earlier labels, the least radius in the window.
So once a whole window lies beyond a threshold, all later labels do too.
"""

import numpy as np


def ranks_of(logits: np.ndarray) -> np.ndarray:
    """Return each label's place in its row, from 0. Ties go to the lower index."""
    ranks = np.empty(logits.shape, np.int64)
    order = np.argsort(-logits, axis=1, kind="stable")
    np.put_along_axis(ranks, order, np.arange(logits.shape[1]), axis=1)
    return ranks


def with_patience(radii: np.ndarray, ranks: np.ndarray, patience: int) -> np.ndarray:
    """Return the scores, given ``(N, M)`` radii."""
    if patience >= radii.shape[1]:
        return radii
    ordered = np.empty_like(radii)
    np.put_along_axis(ordered, ranks, radii, axis=1)
    least = np.lib.stride_tricks.sliding_window_view(ordered[:, :-1], patience, axis=1).min(axis=2)
    ordered[:, patience:] = np.maximum(ordered[:, patience:], np.maximum.accumulate(least, axis=1))
    return np.take_along_axis(ordered, ranks, axis=1)


def needed_for(labels: np.ndarray, ranks: np.ndarray, patience: int) -> np.ndarray:
    """Mark the labels whose radii decide the score of one label in each row."""
    own = np.take_along_axis(ranks, labels[:, None], axis=1)
    return (ranks == own) | ((ranks < own) & (own > patience))  # the first label's radius is 0


def still_open(hits: np.ndarray, ranks: np.ndarray, patience: int) -> np.ndarray:
    """Mark the labels that no window of misses can come before, given the hits so far."""
    return ranks <= (ranks * hits).max(axis=1, keepdims=True) + patience
