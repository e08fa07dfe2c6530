"""A batch's radii and label sets: settles what needs no search, and searches the rest."""

import math

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.constants import BOUND_SLACK
from senn_fast._kernels.problem import ranked_first
from senn_fast._search import patience
from senn_fast._search.base import LabelPairs, Search, StopRadius
from senn_fast._search.bound import prune_labels
from senn_fast._search.prepared import PreparedHead, check_finite

_SPAN_OF_RADII = 16
"""Radii that are this many times smaller than the largest are searched together."""

_NO_LEVEL = 2**20
_LARGEST = {4: np.finfo(np.float32).max.item(), 8: math.inf}

_SMALL_WAVE = 200
"""So few pairs take torch about as long as one, so a later wave this small looks further ahead."""

_LABELS_LEFT_OPEN = 20
"""The bound, or patience, seldom leaves more of a row's labels to search."""


def passes_for_sets(head: PreparedHead, search: Search) -> int:
    """Return how many passes through the head to allow time for, for one row's set."""
    is_pruned = search.patience or (search.uses_bound and head.given.prepare_kernel)
    return search.passes * (min(head.n_labels, _LABELS_LEFT_OPEN) if is_pruned else head.n_labels)


def radii_of(head: PreparedHead, search: Search, batch: Batch, labels: Values | None) -> Values:
    """Return the radius of the given labels, or of all labels. Patience may raise it."""
    region = head.region(batch)
    logits = head.distinct_logits(region)
    check_finite(logits, batch)
    wanted, radii = ~ranked_first(logits), namespace(logits).zeros_like(logits)
    ranks = patience.ranks_of(to_numpy(logits)) if search.patience else None
    if labels is not None:
        labels = head.distinct_labels(to_device_of(labels, logits))
        if search.patience and ranks is not None:
            wanted &= to_device_of(
                patience.needed_for(to_numpy(labels), ranks, search.patience), logits
            )
        else:
            wanted &= labels[:, None] == positions(logits.T)
    if len((pairs := pairs_of(wanted)).rows):
        radii[pairs.rows, pairs.labels] = search.run(head, region, pairs, StopRadius())
    if search.patience and ranks is not None:
        radii = to_device_of(
            patience.with_patience(to_numpy(radii), ranks, search.patience), logits
        )
    if labels is None:
        return head.for_all_labels(radii, batch)
    return to_device_of(radii[positions(radii), labels], batch.values)


def labels_within(head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray) -> Values:
    """Return which labels have ``radii_of`` within ``radii``, which broadcasts to ``(N, M)``."""
    if radii.size == 1 and not search.patience:
        return found_and_ruled_out(head, search, batch, radii.item())[0]
    radii = converted(radii, head.dtype)
    if (radii == math.inf).all():
        return head.logits(batch) < math.inf
    is_bounded = search.uses_bound and head.given.prepare_kernel and not search.patience
    found = (_level_by_level if is_bounded else _wave_by_wave)(head, search, batch, radii)
    return to_device_of(found, batch.values)


def found_and_ruled_out(
    head: PreparedHead, search: Search, batch: Batch, radius: float
) -> tuple[Values, Values]:
    """Return which labels the search finds within ``radius``, and which provably none can."""
    radius = rounded(radius, head.dtype)
    if radius == math.inf:
        found = head.logits(batch) < math.inf
        return found, ~found
    region = head.region(batch)
    logits, found, ruled_out = prune_labels(head, region, search, radius, may_prove=True)
    check_finite(logits, batch)
    if len((pairs := pairs_of(found == ruled_out)).rows):  # neither, as none is both
        sizes = search.run(head, region, pairs, StopRadius(radius, radius))
        found[pairs.rows, pairs.labels] = sizes <= radius
        if search.is_exact:
            limit = rounded(radius * (1 + BOUND_SLACK) + 1e-4, head.dtype)
            ruled_out[pairs.rows, pairs.labels] = sizes > limit
    return head.for_all_labels(found, batch), head.for_all_labels(ruled_out, batch)


def _level_by_level(
    head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray
) -> np.ndarray:
    """The bound takes one radius, so take together the radii that lie within a factor of 2."""
    region, is_finite = head.region(batch), radii < math.inf
    least = radii.max(initial=0, where=is_finite) / _SPAN_OF_RADII
    levels = np.where(is_finite, np.frexp(np.maximum(radii, least))[1], _NO_LEVEL)
    limits = np.broadcast_to(radii, (len(batch.values), head.n_labels))
    found = limits == math.inf
    for level in np.unique(levels[is_finite]):
        own = radii[levels == level]
        stop_radius = StopRadius(own.min().item(), own.max().item())
        logits, *tables = prune_labels(head, region, search, own.max().item())
        check_finite(logits, batch)
        is_top, ruled_out = (to_numpy(head.for_all_labels(table, batch)) for table in tables)
        found |= is_top
        rows, labels = pairs_of((levels == level) & ~(found | ruled_out))
        if len(rows):
            pairs = LabelPairs(
                *(to_device_of(x, logits) for x in (rows, head.distinct_labels(labels)))
            )
            sizes = to_numpy(search.run(head, region, pairs, stop_radius))
            found[rows, labels] = sizes <= limits[rows, labels]
    return found


def _wave_by_wave(
    head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray
) -> np.ndarray:
    """Search the labels that patience leaves open, then those that the new hits open."""
    region, is_finite = head.region(batch), radii < math.inf
    within, beyond = (
        np.broadcast_to(limits, len(batch.values))
        for limits in (radii.min(axis=1), radii.max(axis=1, initial=-1, where=is_finite))
    )
    pruned = prune_labels(head, region, search, max(0.0, beyond.max().item()))
    check_finite(pruned.logits, batch)
    logits, is_top, ruled_out = map(to_numpy, pruned)
    ranks, window = patience.ranks_of(logits), search.patience or logits.shape[1]
    sizes = np.where(is_top, 0, math.inf).astype(head.dtype)
    waiting = ~(is_top | ruled_out) & (beyond >= 0)[:, None]
    while True:
        hits = sizes <= beyond[:, None]
        if not (wave := waiting & patience.still_open(hits, ranks, window)).any():
            break
        if not search.is_repeatable and wave.sum() < _SMALL_WAVE and hits.sum() > is_top.sum():
            further = patience.still_open(hits, ranks, 4 * window)
            wave = waiting & further & wave.any(axis=1, keepdims=True)
        rows, labels = pairs_of(wave)
        pairs = LabelPairs(*(to_device_of(x, pruned.logits) for x in (rows, labels)))
        stop_radius = StopRadius(within[rows], beyond[rows])
        sizes[rows, labels] = to_numpy(search.run(head, region, pairs, stop_radius))
        waiting &= ~wave
    scores = patience.with_patience(sizes, ranks, window)
    return scores[:, head.distinct_labels(np.arange(head.n_labels))] <= radii


def rounded(radius: float, dtype: np.dtype) -> float:
    """Return a threshold in the dtype of the radii that it is compared with."""
    return float(dtype.type(radius)) if radius <= _LARGEST[dtype.itemsize] else math.inf


def pairs_of(mask: Values) -> LabelPairs:
    """Return ``mask.nonzero()``, several times faster and with contiguous results."""
    (flat,) = mask.ravel().nonzero() if isinstance(mask, np.ndarray) else mask.ravel().nonzero().T
    return (
        LabelPairs(flat // mask.shape[1], flat % mask.shape[1])
        if len(flat)
        else LabelPairs(flat, flat)
    )
