"""Evidence and changes in words, for many pairs of a row and a label at once."""

import functools
import re

import numpy as np

from senn_fast._inputs.targets import Names
from senn_fast.conformal.explain.moves import CLEARLY_PRESENT, States
from senn_fast.conformal.explain.text import in_a_list, name_of

_MOST_EVIDENCE_NAMED = 3

_LEAST_SHARE, _LEAST_EVIDENCE = 0.25, 0.005
"""A contribution is named if it is this share of the label's largest, and this many logits."""

_PHRASES = (
    "{}",
    "signs of {}",
    "faint signs of {}",
    "no {}",
    "less {} than usual",
    "high {}",
    "low {}",
)
"""From "no" on, a name loses its article. The last two are for concepts without levels."""

_PRESENT, _SIGNS, _FAINT_SIGNS, _ABSENT, _LESS, _HIGH, _LOW, _UNNAMED = range(len(_PHRASES) + 1)

_ARTICLE = re.compile(r"^(?:an?|the) (?=\S)")


def leading_concepts(evidence: np.ndarray, largest: np.ndarray | None = None) -> np.ndarray:
    """Return ``(P, 3)``: the concepts that count most for each label, then -1 for any too few.

    Their shares are of ``(P, 1)`` ``largest``, by default that of the first.
    """
    remaining, pairs = evidence.copy(), np.arange(len(evidence))
    concepts = np.empty((len(evidence), _MOST_EVIDENCE_NAMED), np.int64)
    sizes = np.empty(concepts.shape)
    for rank in range(_MOST_EVIDENCE_NAMED):
        concepts[:, rank] = best = remaining.argmax(axis=1)
        sizes[:, rank] = remaining[pairs, best]
        remaining[pairs, best] = 0
    largest = sizes[:, :1] if largest is None else largest
    is_named = (sizes >= _LEAST_SHARE * largest) & (sizes >= _LEAST_EVIDENCE)
    return np.where(is_named & np.isfinite(sizes[:, :1]), concepts, -1)


def evidence_phrases(
    concepts: np.ndarray,
    values: np.ndarray,
    baselines: np.ndarray,
    states: States | None,
    names: Names,
) -> list[str]:
    """Return, for each pair, text like ``"fur, signs of whiskers and no flippers"``.

    Args:
        concepts: ``leading_concepts``.
        values, baselines: their activations, and those that their evidence is measured against.
    """
    if states is None:
        kinds = _high_or_low(values, baselines)
    else:
        kinds = _kinds(states, concepts, values, baselines)
    kinds[concepts < 0] = _UNNAMED
    used, places = np.unique(concepts.clip(0), return_inverse=True)
    whole = [name_of(concept, "concept", names) for concept in used.tolist()]
    table = np.array([whole, [_ARTICLE.sub("", name) for name in whole]], object)
    words = table[(kinds >= _ABSENT).astype(np.int64), places]
    templates = map(_template, *kinds.T.tolist())
    return list(map(str.format, templates, *words.T.tolist()))


@functools.cache
def _template(*kinds: int) -> str:
    """Return text with a numbered field for each concept. Those of one kind share a phrase."""
    phrases = []
    for kind in sorted(set(kinds) - {_UNNAMED}):
        fields = [f"{{{place}}}" for place, own in enumerate(kinds) if own == kind]
        phrases.append(_PHRASES[kind].format(in_a_list(fields, "or" if kind == _ABSENT else "and")))
    if len(phrases) == 2 and _UNNAMED not in kinds:
        return ", and ".join(phrases)  # as one of the two is a list itself
    return in_a_list(phrases)


def _kinds(
    states: States, concepts: np.ndarray, values: np.ndarray, baselines: np.ndarray
) -> np.ndarray:
    """A concept that counts by being above its baseline is never called absent, nor the reverse."""
    positions = states.positions(values, concepts)
    is_absent = positions <= states.clearly_absent
    if_above = np.select([is_absent, positions < CLEARLY_PRESENT], [_FAINT_SIGNS, _SIGNS], _PRESENT)
    if_below = np.where(is_absent, _ABSENT, _LESS)
    kinds = np.where(positions < states.positions(baselines, concepts), if_below, if_above)
    return np.where(np.isnan(positions), _high_or_low(values, baselines), kinds)


def _high_or_low(values: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    return np.where(values > baselines, _HIGH, _LOW)


def state_phrases(before: np.ndarray, after: np.ndarray, states: States, names: Names) -> list[str]:
    """Return, for each counterfactual, text like ``"if fur were present and fins absent"``."""
    pairs, concepts = np.divmod(np.flatnonzero(after != before), after.shape[1])
    is_present = states.positions(after[pairs, concepts], concepts) > 0.5
    parts: list[tuple[list[str], list[str]]] = [([], []) for _ in after]
    for pair, concept, kind in zip(
        pairs.tolist(), concepts.tolist(), is_present.tolist(), strict=True
    ):
        parts[pair][kind].append(name_of(concept, "concept", names))
    return [_condition(present, absent) for absent, present in parts]


def _condition(present: list[str], absent: list[str]) -> str:
    if not absent:
        return f"if {in_a_list(present)} were present"
    if not present:
        return f"if {in_a_list(absent)} were absent"
    pause = "," if len(present) + len(absent) > 2 else ""
    return f"if {in_a_list(present)} were present{pause} and {in_a_list(absent)} absent"


def value_phrase(before: np.ndarray, after: np.ndarray, decimals: int, names: Names) -> str:
    """Return one witness, largest change first: ``"if fur 0.21 -> 0.58 and fins 0.90 -> 0.75"``."""
    (changed,) = (before != after).nonzero()
    changed = changed[np.argsort(-np.abs(after - before)[changed], kind="stable")]
    parts = [
        f"{name_of(j, 'concept', names)} {_arrow(before[j], after[j], decimals)}" for j in changed
    ]
    return f"if {' and '.join(parts)}" if parts else "tied with it"


def _arrow(before: float, after: float, decimals: int) -> str:
    """Use the fewest decimals, from two on, that give the value after and tell the two apart."""
    for places in range(2, 18):
        ends = f"{before:.{places}f}", f"{after:.{places}f}"
        if ends[0] != ends[1] and float(ends[1]) == float(f"{after:.{max(places, decimals)}f}"):
            break
    return " -> ".join(ends)
