"""The radius as a label score."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options
from senn_fast._core.devices import Values
from senn_fast._heads.base import BaseHead
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast._search.labels import labels_within, radii_of, radii_up_to
from senn_fast._search.versions import METHODS, search_for_sets
from senn_fast.conformal.rules.base import LabelRule
from senn_fast.conformal.rules.batch import ScoreBatch


@dataclass(frozen=True)
class Radius(LabelRule):
    """``"radius"``: the labels whose ``label_radius`` is within its calibrated threshold.

    The set holds the true label with probability at least ``1 - alpha``, is never empty, and
    has a witness for each label.

    Args:
        method: as in ``label_radius``. Here ``"auto"`` also picks ``"greedy"``, the fastest, for
            a fused head of 32 concepts or more with the default ball, unless the exact search
            applies and there are fewer than 512 concepts or fewer than 128 labels.
        patience: labels are taken in the order of their logits, and a row's set ends after so many
            misses in a row. ``None`` tries every label. ``"auto"`` is 3 for ``"greedy"``, and
            otherwise ``None``.

    A calibration keeps what ``"auto"`` chose.
    """

    _name, _leader_scores_0 = "radius", True
    method: str = "auto"
    patience: int | str | None = "auto"

    def __post_init__(self) -> None:
        options.choice(self.method, "method", METHODS)
        if isinstance(self.patience, str):
            options.choice(self.patience, "patience, unless it is an integer or None,", ["auto"])
            if self.method not in ("auto", "greedy"):
                object.__setattr__(self, "patience", None)
        elif self.patience is not None:
            object.__setattr__(self, "patience", options.count(self.patience, "patience"))

    @property
    def _method(self) -> str:
        return self.method

    @property
    def _radius_search(self) -> Search | None:
        return self._search

    def _options(self) -> dict[str, Any]:
        """Leave out a default patience: exported programs and jobs know a rule by these."""
        is_default = self.patience is None and self.method != "greedy"
        return {"method": self.method} if is_default else super()._options()

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        return self._with_search(search_for_sets(self.method, head, ball, backend))

    def _with_search(self, search: type[Search]) -> Self:
        patience = search.default_patience if isinstance(self.patience, str) else self.patience
        return self._replaced(
            method=search.method, patience=patience, _search=search(patience=patience)
        )

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        return radii_of(batch._head, self._search_for(batch), batch._rows, labels)

    def _scores_up_to(self, batch: ScoreBatch, limits: Values | None) -> Values:
        return radii_up_to(batch._head, self._search_for(batch), batch._rows, limits)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return labels_within(batch._head, self._search_for(batch), batch._rows, thresholds)

    def _search_for(self, batch: ScoreBatch) -> Search:
        """A rule that a user's own score calls has had no search fixed."""
        head = batch._head
        search = self._search or self._resolved(head.given, head.ball, head.backend)._search
        assert search is not None
        return search
