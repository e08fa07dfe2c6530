"""The three ways to search for a change, behind one interface."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from senn_fast._core import options
from senn_fast._core.devices import Values, namespace, to_numpy
from senn_fast._kernels import Backend
from senn_fast._kernels.problem import SCHEDULE, Pairs
from senn_fast._ops.engine import Engine

METHODS = ("auto", "adaptive", "exact")


class Search(Protocol):
    """Finds, for each pair, a change that makes its label win."""

    is_exact: ClassVar[bool]
    """Whether no smaller change exists than the one that it finds."""

    @property
    def passes(self) -> int:
        """About how many passes through the head a pair takes at worst."""

    def sizes(self, backend: Backend, model: Any, pairs: Pairs, radius: float) -> Values:
        """Return the size of each change, or ``inf``. It may stop at any within ``radius``."""

    def witnesses(
        self, backend: Backend, model: Any, pairs: Pairs, radius: float, out: Values
    ) -> Values:
        """Write each pair's changed activations to ``out``, and return their sizes or ``inf``."""


@dataclass(frozen=True)
class Adaptive:
    """Projected gradient with a radius that adapts, from several starts."""

    is_exact: ClassVar[bool] = False
    passes: ClassVar[int] = (SCHEDULE.starts + 1) * SCHEDULE.steps + SCHEDULE.moves

    def sizes(self, backend: Backend, model: Any, pairs: Pairs, radius: float) -> Values:
        return backend.adaptive(model, pairs, radius, None)

    def witnesses(
        self, backend: Backend, model: Any, pairs: Pairs, radius: float, out: Values
    ) -> Values:
        return backend.adaptive(model, pairs, 0.0, out)


@dataclass(frozen=True)
class Exact:
    """The linear program of a head whose logits are linear in the change."""

    is_exact: ClassVar[bool] = True
    passes: ClassVar[int] = 1

    def sizes(self, backend: Backend, model: Any, pairs: Pairs, radius: float) -> Values:
        sizes = backend.exact(model, pairs, 0.0, None)
        if namespace(sizes).isnan(sizes).any():
            raise RuntimeError("the linear program did not converge; pass method='adaptive'")
        return sizes

    def witnesses(
        self, backend: Backend, model: Any, pairs: Pairs, radius: float, out: Values
    ) -> Values:
        """The optimum is a tie, so go past it, as far beyond rounding as 0.1% more cost buys."""
        least = backend.exact(model, pairs, 0.0, out)
        scale, offset = model.problem.rounding()
        for i in np.flatnonzero(to_numpy(least) < math.inf).tolist():
            pair = pairs._replace(rows=pairs.rows[[i]], labels=pairs.labels[[i]])
            terms = scale if model.problem.sigmoid else scale * np.abs(to_numpy(out[i]))
            changed = out[[i]]
            for lead in 4.0 ** np.arange(1, -4, -1) * (terms.sum() + offset or 1e-6):
                (size,) = backend.exact(model, pair, lead, changed)
                if size <= least[i] * 1.0009 + 9e-4:
                    out[i] = changed[0]
                    break
        return least


@dataclass(frozen=True)
class Pgd:
    """Projected gradient at a fixed radius."""

    is_exact: ClassVar[bool] = False
    steps: int
    step_size: float
    margin: float

    @property
    def passes(self) -> int:
        return self.steps

    def sizes(self, backend: Backend, model: Any, pairs: Pairs, radius: float) -> Values:
        # The first win settles a pair: only its witness needs to go on to the margin.
        return backend.pgd(model, pairs, radius, self.steps, self.step_size, 0, None)

    def witnesses(
        self, backend: Backend, model: Any, pairs: Pairs, radius: float, out: Values
    ) -> Values:
        settings = self.steps, self.step_size, self.margin
        return backend.pgd(model, pairs, radius, *settings, out)


def radius_method(method: str, engine: Engine) -> str:
    """Return ``"adaptive"`` or ``"exact"``."""
    if options.choice(method, "method", METHODS) == "auto":
        # The simplex runs on the host alone.
        return "exact" if engine.problem.is_linear and engine.backend.NAME != "cuda" else "adaptive"
    if method == "exact" and not engine.problem.is_linear:
        raise ValueError(
            "method='exact' needs logits that are linear in the change: one Linear layer, after "
            "a sigmoid if and only if the ball's space is 'probability'. Pass method='auto'"
        )
    return method


def radius_search(method: str, engine: Engine) -> Search:
    return Exact() if radius_method(method, engine) == "exact" else Adaptive()
