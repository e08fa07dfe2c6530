"""A batch's radii and label sets: settles what needs no search, and searches the rest."""

import math

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.constants import BOUND_SLACK
from senn_fast._kernels.problem import PrunedLabels, ranked_first
from senn_fast._search import patience
from senn_fast._search.base import LabelPairs, Search, StopRadius, pairs_of
from senn_fast._search.bound import prune_labels
from senn_fast._search.prepared import PreparedHead, check_finite
from senn_fast._search.ranked import RankedRows
from senn_fast._search.region import Region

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
    if search.name == "greedy" and head.backend.name == "native" and head.given.is_affine:
        return search.passes  # a move reads few weights, and rows in a batch share the first pass
    is_pruned = search.patience or (search.uses_bound and head.given.is_fused)
    return search.passes * (min(head.n_labels, _LABELS_LEFT_OPEN) if is_pruned else head.n_labels)


def radii_of(head: PreparedHead, search: Search, batch: Batch, labels: Values | None) -> Values:
    """Return the radius of the given labels, or of all labels. Patience may raise it."""
    region, logits = _region_and_logits(head, batch)
    if labels is not None:
        labels = head.distinct_labels(to_device_of(labels, logits))
        if head.backend.is_threaded:
            return to_device_of(
                _in_several_calls(head, search, region, logits, labels), batch.values
            )
    wanted = ~ranked_first(logits)
    ranks = patience.ranks_of(logits) if search.patience else None
    if labels is not None and search.patience:
        wanted &= patience.needed_for(labels, ranks, search.patience)
    elif labels is not None:
        wanted &= labels[:, None] == positions(logits.T)
    radii = namespace(logits).zeros_like(logits)
    _search_to_the_end(head, search, region, pairs_of(wanted), radii)
    if search.patience:
        radii = patience.with_patience(radii, ranks, search.patience)
    if labels is None:
        return head.for_all_labels(radii, batch)
    return to_device_of(radii[positions(radii), labels], batch.values)


def _in_several_calls(
    head: PreparedHead, search: Search, region: Region, logits: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """A call of a CPU's kernel costs little, so each may wait to see what the last one found."""
    everyone = np.arange(len(logits))
    own, radii = logits[everyone, labels], np.zeros(len(logits), logits.dtype)
    if not len(rows := np.flatnonzero(own < logits[everyone, logits.argmax(axis=1)])):
        return radii
    radii[rows] = search.run(head, region, LabelPairs(rows, labels[rows]), StopRadius())
    if not search.patience:
        return radii
    is_ahead = logits[rows] > own[rows, None]
    is_ahead |= (logits[rows] == own[rows, None]) & (positions(logits.T) < labels[rows, None])
    if len(rows := rows[np.count_nonzero(is_ahead, axis=1) > search.patience]):
        ranked = RankedRows(head, search, region, logits[rows], rows)
        radii[rows] = ranked.scores_of(labels[rows], radii[rows])
    return radii


def radii_up_to(head: PreparedHead, search: Search, batch: Batch, limits: Values | None) -> Values:
    """Return ``radii_of`` all labels. Those above ``(N, 1)`` limits may be ``inf``.

    Without limits, each row's is its second lowest radius.
    """
    if not head.backend.is_threaded and len(batch.values) * head.n_labels <= _SMALL_WAVE:
        return radii_of(head, search, batch, None)
    region, logits = _region_and_logits(head, batch)
    if logits.shape[1] == 1 or not len(logits):
        return radii_of(head, search, batch, None)
    limits = None if limits is None else converted(to_numpy(limits), head.dtype)
    if search.patience:
        ranked = RankedRows(head, search, region, logits, np.arange(len(logits)))
        radii = ranked.scores_up_to(limits)
    else:
        radii = _up_to_by_the_bound(head, search, batch, region, to_numpy(logits), limits)
    return head.for_all_labels(radii, batch)


def _up_to_by_the_bound(
    head: PreparedHead,
    search: Search,
    batch: Batch,
    region: Region,
    logits: np.ndarray,
    limits: np.ndarray | None,
) -> np.ndarray:
    """Without limits, the runner-up's radius serves: the second lowest is at most that."""
    is_known = ranked_first(logits)
    radii = np.where(is_known, 0, math.inf).astype(logits.dtype)
    if limits is None:
        rows = np.flatnonzero(np.count_nonzero(is_known, axis=1) == 1)
        runners_up = np.where(is_known, -math.inf, logits)[rows].argmax(axis=1)
        _search_to_the_end(head, search, region, LabelPairs(rows, runners_up), radii)
        limits, is_known[rows, runners_up] = np.zeros_like(radii[:, :1]), True
        limits[rows, 0] = radii[rows, runners_up]
    if not is_known.all():
        is_within = to_numpy(labels_within(head, search, batch, limits))[:, head.first_labels]
        _search_to_the_end(head, search, region, pairs_of(is_within & ~is_known), radii)
    return radii


def _region_and_logits(head: PreparedHead, batch: Batch) -> tuple[Region, Values]:
    region = head.region(batch)
    logits = head.distinct_logits(region)
    check_finite(logits, batch)
    return region, logits


def _search_to_the_end(
    head: PreparedHead, search: Search, region: Region, pairs: LabelPairs, out: Values
) -> None:
    """Write the radii of some pairs to their places in a table."""
    if len(pairs.rows):
        placed = LabelPairs(*(to_device_of(x, region.activations) for x in pairs))
        radii = search.run(head, region, placed, StopRadius())
        out[pairs.rows, pairs.labels] = to_device_of(radii, out)


def labels_within(head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray) -> Values:
    """Return which labels have ``radii_of`` within ``radii``, which broadcasts to ``(N, M)``."""
    if radii.size == 1 and not search.patience:
        return found_and_ruled_out(head, search, batch, radii.item())[0]
    radius = rounded(radii.item(), head.dtype) if radii.size == 1 else math.inf
    if 0 <= radius < math.inf and (found := search.sets(head, batch, radius)) is not None:
        return head.for_all_labels(found, batch)
    radii = converted(radii, head.dtype)
    if (radii == math.inf).all():
        return head.logits(batch) < math.inf
    if search.uses_bound and head.given.is_fused and not search.patience:
        found = _level_by_level(head, search, batch, radii)
    elif (found := _by_row_or_by_label(head, search, batch, radii)) is None:
        found = _wave_by_wave(head, search, batch, radii)
    return to_device_of(found, batch.values)


def _by_row_or_by_label(
    head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray
) -> Values | None:
    """Return the sets by a CPU's kernels, which stop each pair at a radius of its own."""
    if not head.backend.is_threaded:
        return None
    if radii.shape[1] > 1:
        if not search.patience or search.uses_bound or head.duplicate_labels is not None:
            return None
        region, logits = _region_and_logits(head, batch)
        return RankedRows(head, search, region, logits, np.arange(len(logits))).within(radii)
    is_full, is_empty = radii == math.inf, radii < 0
    found = search.sets(head, batch, np.where(is_full | is_empty, 0, radii)[:, 0])
    return None if found is None else head.for_all_labels((found | is_full) & ~is_empty, batch)


def found_and_ruled_out(
    head: PreparedHead, search: Search, batch: Batch, radius: float
) -> tuple[Values, Values]:
    """Return which labels the search finds within ``radius``, and which provably none can."""
    radius = rounded(radius, head.dtype)
    if radius == math.inf:
        found = head.logits(batch) < math.inf
        return found, ~found
    region = head.region(batch)
    pruned = prune_labels(head, region, search, radius, may_prove=True)
    _, found, ruled_out, _ = pruned
    if len((pairs := _open_pairs(pruned, batch)).rows):
        sizes = search.run(head, region, pairs, StopRadius(radius, radius))
        found[pairs.rows, pairs.labels] = sizes <= radius
        if search.is_exact:
            limit = rounded(radius * (1 + BOUND_SLACK) + 1e-4, head.dtype)
            ruled_out[pairs.rows, pairs.labels] = sizes > limit
    return head.for_all_labels(found, batch), head.for_all_labels(ruled_out, batch)


def _open_pairs(pruned: PrunedLabels, batch: Batch) -> LabelPairs:
    """Return the pairs that are neither found nor ruled out, once the logits are checked."""
    if pruned.open_pairs:
        return LabelPairs(*pruned.open_pairs)
    check_finite(pruned.logits, batch)
    return pairs_of(pruned.found == pruned.ruled_out)  # as none is both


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
        logits, *tables, _ = prune_labels(head, region, search, own.max().item())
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


def _wave_by_wave(head: PreparedHead, search: Search, batch: Batch, radii: np.ndarray) -> Values:
    """Search the labels that patience leaves open, then those that the new hits open."""
    region = head.region(batch)
    limits = radii.min(axis=1), radii.max(axis=1, initial=-1, where=radii < math.inf)
    logits, is_top, ruled_out, _ = prune_labels(
        head, region, search, max(0.0, limits[1].max().item())
    )
    check_finite(logits, batch)
    xp, ranks = namespace(logits), patience.ranks_of(logits)
    within, beyond = (xp.broadcast_to(to_device_of(x, logits), (len(logits),)) for x in limits)
    window = search.patience or logits.shape[1]
    # A GPU's bound leaves few pairs, and they all run at once.
    ahead = logits.shape[1] if head.backend.on_gpu else window
    sizes = xp.where(is_top, 0, xp.full_like(logits, math.inf))
    waiting = ~(is_top | ruled_out) & (beyond >= 0)[:, None]
    while waiting.any():
        hits = sizes <= beyond[:, None]
        if not (n_pairs := (wave := waiting & patience.still_open(hits, ranks, ahead)).sum()):
            break
        if not search.is_repeatable and n_pairs < _SMALL_WAVE and hits.sum() > is_top.sum():
            further = patience.still_open(hits, ranks, 4 * ahead)
            wave = waiting & further & wave.any(axis=1, keepdims=True)
        rows, labels = pairs = pairs_of(wave)
        sizes[rows, labels] = search.run(
            head, region, pairs, StopRadius(within[rows], beyond[rows])
        )
        waiting &= ~wave
    scores = head.for_all_labels(patience.with_patience(sizes, ranks, window), batch)
    return scores <= to_device_of(radii, scores)


def rounded(radius: float, dtype: np.dtype) -> float:
    """Return a threshold in the dtype of the radii that it is compared with."""
    return float(dtype.type(radius)) if radius <= _LARGEST[dtype.itemsize] else math.inf
