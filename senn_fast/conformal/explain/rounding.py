"""Witnesses, rounded for print so that they still give their labels."""

import numpy as np

from senn_fast._ball import per_concept
from senn_fast._inputs.activations import Batch
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.explain.counterfactuals import outputs_of
from senn_fast.conformal.explain.text import shown

_DECIMALS, _ALL_DECIMALS = range(2, 9), 12


def rounded_witnesses(
    head: PreparedHead, start: Batch, labels: np.ndarray, witnesses: np.ndarray, squashed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Round each away from its row, to the fewest decimals at which it still wins.

    Returns:
        The witnesses as they are ``shown``, and the decimals of each.
    """
    before, after = shown(start.values, squashed), shown(witnesses, squashed)
    _, low, high = per_concept(head.ball, before.shape[1], np.dtype(np.float64))
    decimals = np.full(len(labels), _ALL_DECIMALS)
    for places in _DECIMALS:
        is_open = decimals == _ALL_DECIMALS
        pairs, concepts = cells = ((before != after) & is_open[:, None]).nonzero()
        direction, scale = np.sign(after[cells] - before[cells]), 10.0**places
        rounded = direction * np.ceil(direction * after[cells] * scale) / scale
        with np.errstate(divide="ignore", invalid="ignore"):
            applied = np.log(rounded / (1 - rounded)) if squashed else rounded
        is_allowed = np.isfinite(applied)
        is_allowed &= applied >= np.minimum(low[concepts], witnesses[cells])
        is_allowed &= applied <= np.maximum(high[concepts], witnesses[cells])
        if not len(tried := np.setdiff1d(pairs, pairs[~is_allowed])):
            continue
        values = start.values.copy()
        values[cells] = applied
        logits = outputs_of(head, start._replace(values=values).at(tried))
        won = tried[logits[np.arange(len(tried)), labels[tried]] >= logits.max(axis=1)]
        decimals[won] = places
        after[cells] = np.where(decimals[pairs] == places, rounded, after[cells])
    return after, decimals
