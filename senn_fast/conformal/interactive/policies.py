"""Which concept to ask about next. No policy sees the threshold, and the guarantee rests on that.

A policy gives each concept a priority, and the highest one that is still open is asked. Saved
calibrations name their policy, so a change to what one asks needs a new name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from senn_fast._core.arrays import check_real, sliceable
from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.rows import RowError
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.interactive.answers import NOT_ASKED
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.slopes import margin_slopes
from senn_fast.conformal.interactive.state import State
from senn_fast.conformal.rules.batch import ScoreBatch

_CERTAIN = 60.0
"""Activations beyond this count as equally certain, which keeps ``cosh`` within float32."""

_LEAST_PROBABILITY = 1e-7


class PolicyInput(NamedTuple):
    head: PreparedHead
    state: State
    questions: Questions
    seed: int

    def like_rows(self, values: np.ndarray | None) -> Values:
        """Return ``(C,)`` values in float32, on the rows' device."""
        assert values is not None
        return to_device_of(converted(values, np.float32), self.state.values)

    @property
    def log_odds(self) -> Values:
        """The activations, or their logit if they are probabilities."""
        values, xp = self.state.values, namespace(self.state.values)
        if self.head.given.link or not self.questions.are_probabilities:
            return values
        values = values.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return xp.log(values / (1 - values))


Policy: TypeAlias = Callable[[PolicyInput], Values]


def uncertain(given: PolicyInput) -> Values:
    """The logarithm of the odds that the model is wrong about a concept, for each unit of cost."""
    priorities, cost = -abs(given.log_odds), given.questions.relative_cost
    return priorities if cost is None else priorities - given.like_rows(np.log(cost))


def margin(given: PolicyInput) -> Values:
    """The standard deviation that an answer gives the margin: ``|slope| * sqrt(p * (1 - p))``."""
    return _slopes_for_cost(given) / _cosh_of_half(given.log_odds)


def expected_change(given: PolicyInput) -> Values:
    """The expected size of the change that an answer makes to it: ``2 * |slope| * p * (1 - p)``."""
    return _slopes_for_cost(given) / _cosh_of_half(given.log_odds) ** 2


def _slopes_for_cost(given: PolicyInput) -> Values:
    questions, cost = given.questions, given.questions.relative_cost
    levels = given.like_rows(questions.present), given.like_rows(questions.absent)
    sizes = abs(margin_slopes(given.head, given.state, *levels))
    return sizes if cost is None else sizes / given.like_rows(cost)


def _cosh_of_half(activations: Values) -> Values:
    """Return ``1 / (2 * sqrt(p * (1 - p)))``, where ``p`` is the sigmoid."""
    return namespace(activations).cosh(0.5 * activations.clip(-_CERTAIN, _CERTAIN))


def random(given: PolicyInput) -> Values:
    """A hash of the row, the question and the seed, so that a row is asked alike in any batch."""
    values, groups = given.state.values, given.questions.groups
    of_rows = fingerprints(values, given.seed)[:, None]
    of_questions = fingerprints(groups[:, None].astype(np.float32), given.seed) | np.uint64(1)
    keys, factors = (to_device_of(x.view(np.int64), values) for x in (of_rows, of_questions))
    return converted(keys * factors, np.float32)


POLICIES: dict[str, Policy] = {
    policy.__name__: policy for policy in (expected_change, uncertain, margin, random)
}


class PolicyBatch(ScoreBatch):
    """What a user's policy is given: what a label score is, and ``asked``."""

    def __init__(self, given: PolicyInput) -> None:
        super().__init__(given.state.batch, given.head, given.seed)
        self._answers = given.state.answers

    @functools.cached_property
    def asked(self) -> torch.Tensor:
        """Bool ``(N, C)``: the concepts that have been asked about."""
        return self._tensor(self._answers != NOT_ASKED)


@dataclass(frozen=True)
class CustomPolicy:
    """A user's function, called with checks on what it returns.

    Attributes:
        probe_priorities: what it gave a few made-up rows, by which it is recognised.
    """

    function: Callable[[PolicyBatch], Any]
    probe_priorities: np.ndarray | None = None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __call__(self, given: PolicyInput) -> Values:
        name, values = f"the policy {self.name}", given.state.values
        table = sliceable(self.function(PolicyBatch(given)), f"the result of {name}")
        if tuple(table.shape) != tuple(values.shape):
            raise ValueError(
                f"{name} must return a priority for each row and concept, here of shape "
                f"{tuple(values.shape)}, but returned {tuple(table.shape)}"
            )
        check_real(to_numpy(table[:0]), f"the result of {name}")
        priorities = converted(to_device_of(table, values), np.float64)
        if (is_nan := namespace(priorities).isnan(priorities)).any():
            row = int(to_numpy(is_nan).any(axis=1).argmax())
            raise RowError("activations", f"{name} gives NaN in row ", row, "")
        return priorities.clip(np.finfo(np.float64).min.item())  # -inf marks closed questions

    def probed(self, probe: PolicyInput) -> Self:
        """Check on a few rows what the guarantee asks of a policy, and keep their priorities."""
        priorities = to_numpy(self(probe))
        if not _agree(self(probe), priorities):
            raise ValueError(
                f"the policy {self.name} gives two answers for one input. Take any randomness "
                "from batch.uniform"
            )
        half = np.arange((len(priorities) + 1) // 2)
        if not _agree(self(probe._replace(state=probe.state.at(half))), priorities[half]):
            raise ValueError(
                f"the priorities that the policy {self.name} gives a row depend on the other rows "
                "of its batch, so no dialogue led by it could keep its guarantee"
            )
        return replace(self, probe_priorities=priorities)

    def check_same(self, probe: PolicyInput) -> None:
        if self.probe_priorities is not None and not _agree(self(probe), self.probe_priorities):
            raise ValueError(
                f"the policy {self.name} is not the one that was calibrated: its priorities of "
                "the trial rows differ. Restore it, or calibrate again"
            )


def _agree(priorities: Values, expected: np.ndarray) -> bool:
    tolerance = 1e-3 * np.quantile(np.abs(expected), 0.5, method="lower").clip(max=1)
    with np.errstate(over="ignore"):
        return np.allclose(to_numpy(priorities), expected, 1e-3, tolerance)
