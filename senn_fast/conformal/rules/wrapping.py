"""The base of rules that build on another's scores."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.devices import Values
from senn_fast._heads.base import BaseHead
from senn_fast._kernels.table import Backend
from senn_fast.conformal.rules.base import LabelRule
from senn_fast.conformal.rules.batch import ScoreBatch

_SHARED = (
    "_name",
    "_custom",
    "_search",
    "_is_random",
    "_has_graph",
    "_takes_sparse",
    "_default_ball",
)


@dataclass(frozen=True)
class WrappingRule(LabelRule):
    """It goes by the name and the options of the rule inside, and is saved beside them."""

    rule: LabelRule

    def __post_init__(self) -> None:
        for name in _SHARED:
            vars(self)[name] = getattr(self.rule, name)

    @property
    def _public(self) -> Any:
        return self.rule._public

    @property
    def _method(self) -> str:
        return self.rule._method

    def _options(self) -> dict[str, Any]:
        return self.rule._options()

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        return replace(self, rule=self.rule._resolved(head, ball, backend))

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        return self.rule._scores(batch, labels)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self.rule._within(batch, thresholds)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        return self.rule._constants(thresholds)
