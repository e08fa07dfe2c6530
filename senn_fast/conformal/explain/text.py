"""A row's sets, and why a label is not in one, as sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._core.arrays import Array
from senn_fast._core.text import printable_name
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.targets import Names

PREDICTED = "predicted"

LABELS_EXPLAINED, _OTHERS_NAMED = 4, 6
"""A sentence gives the reasons of a set's likeliest labels, then some names, then a count."""


class Reason(NamedTuple):
    """Why a label is in a set.

    Attributes:
        verdict: that it is predicted, or else what would make it so.
        changed: the activations that give it, as they are ``shown``.
        evidence: ``(C,)``; NaN if the head has no answer on the way from the typical row.
        named: the concepts that lead the evidence, and -1 in place of any too few.
    """

    name: str
    verdict: str
    changed: np.ndarray
    evidence: np.ndarray
    named: np.ndarray


class RowExplanation(NamedTuple):
    """One row's concepts as they are ``shown``, and its likeliest labels.

    Attributes:
        present: the concepts of the set that are not unsure, if the rule tells the two apart.
        n_labels: the size of its label set.
    """

    values: np.ndarray
    as_probabilities: bool
    in_set: np.ndarray
    present: np.ndarray | None
    names: Names
    reasons: Sequence[Reason] = ()
    n_labels: int = 0

    def concept_set(self) -> str:
        parts = {"concepts": self.in_set}
        if self.present is not None:
            parts = {"present": self.present, "unsure": self.in_set & ~self.present}
        return ". ".join(
            f"{title}: {listed(members, 'concept', self.names, len(members))}"
            for title, members in parts.items()
        )


@dataclass(frozen=True, repr=False, eq=False)
class WhyNot:
    """What ``PredictionSets.why_not`` returns. It prints as a sentence.

    Attributes:
        witness: the ``(C,)`` activations after the cheapest change found that makes the head choose
            the label, or ``None`` if none was found.
        counterfactual: what ``PredictionSets.counterfactual`` gives, or ``None`` without levels.
        radius: the size of the witness's change, or ``inf``.
        score, threshold: the label's, under the calibration's rule. For ``"transfer"`` and
            ``"prototype"``, whose sets come from no score, the score is the radius.
    """

    witness: Array | None
    counterfactual: Array | None
    radius: float
    score: float
    threshold: float
    _opening: str
    _closing: str
    _needs_numbers: bool

    @property
    def excess(self) -> float:
        """How far the score is past the threshold."""
        return self.score - self.threshold

    def __repr__(self) -> str:
        opening = printable_name(self._opening)
        if self.score == np.inf or not self._needs_numbers:
            return opening + self._closing
        where = f"{self.excess:.3g} past" if self.excess > 0 else "not past"
        return (
            f"{opening}; its {'radius' if self.score == self.radius else 'score'} of "
            f"{self.score:.3g} is {where} the threshold of {self.threshold:.3g}{self._closing}"
        )


def label_clause(name: str, verdict: str, support: str) -> str:
    if not support:
        return f"{name}: {verdict}"
    if verdict == PREDICTED:
        return f"{name}: predicted from {support}"
    return f"{name}: {verdict}; suggested by {support}"


def label_set(clauses: list[str], others: list[str]) -> str:
    """``others`` are the names of the labels that have no clause."""
    if len(others) > _OTHERS_NAMED:
        others = [*others[:_OTHERS_NAMED], f"{len(others) - _OTHERS_NAMED} more"]
    if others:
        clauses = [*clauses, f"also possible: {in_a_list(others)}"]
    return printable_name(". ".join(clauses)) or "no label: the set is empty"


def shown(activations: np.ndarray, as_probabilities: bool) -> np.ndarray:
    values = activations.astype(np.float64)
    return sigmoid(values) if as_probabilities else values


def name_of(index: int | np.integer, noun: str, names: Names) -> str:
    return names[index] if names else f"{noun} {index}"


def listed(members: np.ndarray, noun: str, names: Names, most: int) -> str:
    (inside,) = members.nonzero()
    more = f" and {len(inside) - most} more" if len(inside) > most else ""
    return ", ".join(name_of(j, noun, names) for j in inside[:most]) + more or "none"


def in_a_list(items: Sequence[str], last: str = "and") -> str:
    if len(items) < 2:
        return items[0] if items else ""
    return f"{', '.join(items[:-1])} {last} {items[-1]}"
