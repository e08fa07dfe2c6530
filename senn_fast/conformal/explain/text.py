"""A row's sets, and the evidence and the witnesses behind them, in words."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._core.arrays import Array
from senn_fast._core.text import printable_name
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.targets import Names

_MOST_EVIDENCE_NAMED = 3

_LEAST_EVIDENCE = 0.1
"""A contribution is named if it is at least this share of the label's largest."""


class Reason(NamedTuple):
    """Why a label is in a set.

    Attributes:
        text: that it is predicted, or else what would make it so.
        changed: its witness, where it needs one.
        evidence: ``(C,)``; NaN if the head has no answer on the way from the typical row.
    """

    label: int
    name: str
    is_predicted: bool
    text: str
    changed: np.ndarray | None
    evidence: np.ndarray


class RowExplanation(NamedTuple):
    """One row's concepts as they are ``shown``, and its labels, likeliest first.

    Attributes:
        present: the concepts of the set that are not unsure, if the rule tells the two apart.
    """

    values: np.ndarray
    as_probabilities: bool
    in_set: np.ndarray
    present: np.ndarray | None
    names: Names
    reasons: list[Reason]

    def concept_set(self) -> str:
        parts = {"concepts": self.in_set}
        if self.present is not None:
            parts = {"present": self.present, "unsure": self.in_set & ~self.present}
        return ". ".join(
            f"{title}: {listed(members, 'concept', self.names, len(members))}"
            for title, members in parts.items()
        )

    def label_set(self) -> str:
        parts = []
        for reason in self.reasons:
            leading = self.leading(reason.evidence)
            evidence = [f"evidence {leading}"] if leading else []
            clauses = [reason.text, *evidence] if reason.is_predicted else [*evidence, reason.text]
            parts.append(f"{reason.name}: {'; '.join(clauses)}")
        return ". ".join(parts) or "no label: the set is empty"

    def leading(self, evidence: np.ndarray) -> str:
        """Return the most evidence for a label, like ``"fur 0.93 (+4.1), fins 0.02 (+0.9)"``."""
        return ", ".join(
            f"{name_of(j, 'concept', self.names)} {self.values[j]:.2f} ({evidence[j]:+.3g})"
            for j in leading_concepts(evidence)
        )

    def describe(self, change: "PrintedChange") -> str:
        """Return, largest first, text like ``"if fur 0.21 -> 0.58 and fins 0.90 -> 0.75"``."""
        before, (after, decimals) = self.values, change
        (changed,) = (before != after).nonzero()
        changed = changed[np.argsort(-np.abs(after - before)[changed], kind="stable")]
        parts = [
            f"{name_of(j, 'concept', self.names)} {_arrow(before[j], after[j], decimals)}"
            for j in changed
        ]
        return f"if {' and '.join(parts)}" if parts else "tied with it"


class PrintedChange(NamedTuple):
    """A witness as it is ``shown``, in so many decimals that it still gives its label."""

    after: np.ndarray
    decimals: int


@dataclass(frozen=True, repr=False, eq=False)
class WhyNot:
    """What ``PredictionSets.why_not`` returns. It prints as a sentence.

    Attributes:
        witness: the ``(C,)`` activations after the cheapest change found that makes the head choose
            the label, or ``None`` if none was found.
        radius: the size of that change, or ``inf``.
        score, threshold: the label's, under the calibration's rule. For ``"transfer"`` and
            ``"prototype"``, whose sets come from no score, the score is the radius.
    """

    witness: Array | None
    radius: float
    score: float
    threshold: float
    _opening: str
    _closing: str

    @property
    def excess(self) -> float:
        """How far the score is past the threshold."""
        return self.score - self.threshold

    def __repr__(self) -> str:
        opening = printable_name(self._opening)
        if self.score == np.inf:
            return opening + self._closing
        where = f"{self.excess:.3g} past" if self.excess > 0 else "not past"
        return (
            f"{opening}; its {'radius' if self.score == self.radius else 'score'} of "
            f"{self.score:.3g} is {where} the threshold of {self.threshold:.3g}{self._closing}"
        )


def leading_concepts(evidence: np.ndarray) -> np.ndarray:
    """Return the few concepts that count most for a label, in that order."""
    if not np.isfinite(evidence).all():
        return np.empty(0, int)
    first = np.argsort(-evidence, kind="stable")[:_MOST_EVIDENCE_NAMED]
    return first[evidence[first] > _LEAST_EVIDENCE * max(evidence[first[0]], 0)]


def shown(activations: np.ndarray, as_probabilities: bool) -> np.ndarray:
    values = activations.astype(np.float64)
    return sigmoid(values) if as_probabilities else values


def name_of(index: int | np.integer, noun: str, names: Names) -> str:
    return names[index] if names else f"{noun} {index}"


def listed(members: np.ndarray, noun: str, names: Names, most: int) -> str:
    (inside,) = members.nonzero()
    more = f" and {len(inside) - most} more" * (len(inside) > most)
    return ", ".join(name_of(j, noun, names) for j in inside[:most]) + more or "none"


def _arrow(before: float, after: float, decimals: int) -> str:
    """Use the fewest decimals, from two on, that give the value after and tell the two apart."""
    for places in range(2, 18):
        ends = f"{before:.{places}f}", f"{after:.{places}f}"
        if ends[0] != ends[1] and float(ends[1]) == float(f"{after:.{max(places, decimals)}f}"):
            break
    return " -> ".join(ends)
