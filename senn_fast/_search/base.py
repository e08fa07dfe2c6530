"""What every search provides."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.devices import Values
from senn_fast._core.sparse import cells_of
from senn_fast._heads.base import BaseHead
from senn_fast._heads.module import NO_GRADIENT
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.problem import Pairs
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import Region
from senn_fast._search.self_check import Trial


class LabelPairs(NamedTuple):
    """The ``(P,)`` rows and labels to search, on the activations' device; on the host, by row."""

    rows: Values
    labels: Values

    def for_kernel(self, region: Region) -> Pairs:
        return Pairs(region.activations, region.cost, self.rows, self.labels)


def pairs_of(mask: Values) -> LabelPairs:
    return LabelPairs(*cells_of(mask))


class StopRadius(NamedTuple):
    """What the caller need not know. Each is one number, or one for each pair.

    Attributes:
        within: a search may return any radius up to this, once it has found a change that small.
        beyond: it may return ``inf``, once it knows that its result would be larger than this.
    """

    within: float | Values = 0.0
    beyond: float | Values = math.inf

    @property
    def least(self) -> float:
        """A ``within`` that serves all pairs."""
        return self.within if isinstance(self.within, float) else self.within.min().item()

    @property
    def most(self) -> float:
        """A ``beyond`` that serves all pairs."""
        return self.beyond if isinstance(self.beyond, float) else self.beyond.max().item()


@dataclass(frozen=True)
class Search(ABC):
    """Finds, for each pair, a change that makes its label win.

    Its result for a pair is one fixed function of the head, the row and the label. A change to that
    function makes a new class with the next ``version``, and the old one stays for saved files.

    Attributes:
        name: its name in saved files, and that of its kernel on any backend that has one.
        method: the ``method=`` that picks it.
        passes: about how many passes through the head a pair takes at worst.
        is_exact: whether no smaller change exists than the one that it finds.
        is_repeatable: whether its results are the same to the bit in any batch.
        uses_bound: whether it pays to rule labels out in torch before it runs.
        limits_changes: whether it keeps to ``Ball.max_changes``. No other may be given one.
        patience: see ``_search/patience.py``.
    """

    name: ClassVar[str]
    method: ClassVar[str]
    version: ClassVar[int]
    needs_gradient: ClassVar[bool] = True
    is_exact: ClassVar[bool] = False
    is_repeatable: ClassVar[bool] = True
    uses_bound: ClassVar[bool] = True
    limits_changes: ClassVar[bool] = False
    default_patience: ClassVar[int | None] = None
    patience: int | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def passes(self) -> int: ...

    @classmethod
    def settings(cls) -> dict[str, Any]:
        """Return what a saved calibration records of it."""
        return {"name": cls.name, "version": cls.version}

    @classmethod
    def check(cls, head: BaseHead, ball: Ball) -> None:
        """Raise unless it can search this head."""
        if head.unsearchable:
            raise ValueError(head.unsearchable)
        if ball.max_changes is not None and not cls.limits_changes:
            raise ValueError(
                f"the {cls.name} search cannot keep to a ball's max_changes. Leave that out, or "
                "use label_radius, label_search or label_rule='radius'"
            )
        if cls.needs_gradient and not head.has_gradient:
            raise ValueError(
                f"the {cls.name} search needs gradients; the greedy one does not. {NO_GRADIENT}"
            )

    @abstractmethod
    def run(
        self,
        head: PreparedHead,
        region: Region,
        pairs: LabelPairs,
        stop_radius: StopRadius,
        out: Values | None = None,
    ) -> Values:
        """Return each pair's radius or ``inf``, and write its changed activations to ``out``."""

    def region_for(self, head: PreparedHead, region: Region) -> Region:
        """Return the part of a region that it moves in."""
        return region

    def sets(self, head: PreparedHead, batch: Batch, radius: float | np.ndarray) -> Values | None:
        """Return the sets of the distinct labels, if a kernel with patience built in gives them.

        A CPU's also takes a radius for each row.
        """
        return None

    def trial(self, stop_radius: StopRadius) -> Trial:
        """Return how to try its GPU kernel."""

        def run(head: PreparedHead, region: Region, rows: Values, labels: Values) -> Values:
            return self.run(head, region, LabelPairs(rows, labels), stop_radius)

        return Trial(self.name, run)

    def witnesses(
        self, head: PreparedHead, region: Region, pairs: LabelPairs, radius: float, out: Values
    ) -> Values:
        """Run to the end, for pairs that were found within ``radius``."""
        return self.run(head, region, pairs, StopRadius(), out)
