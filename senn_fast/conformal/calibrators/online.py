"""Adaptive conformal inference (Gibbs and Candès 2021) on a window of recent scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast.conformal.calibrators.base import Calibrator, QuantileRule
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.calibrators.thresholds import GroupThresholds

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Schedule(NamedTuple):
    """The settings of ``OnlinePredictor``."""

    alpha: float
    window: int
    step_size: float
    decay: float


@dataclass(frozen=True, eq=False)
class Window:
    """One threshold, and what steers it. Counts are in rows.

    Attributes:
        scores, shares: the latest, oldest first, and the share of its row that each stands for.
        excess: the misses so far, less ``alpha`` of the rows.
        own_alpha: unless 0, it takes the place of the schedule's.
    """

    scores: np.ndarray
    shares: np.ndarray
    threshold: float = np.inf
    excess: float = 0.0
    n_rows: float = 0.0
    largest_batch: float = 0.0
    own_alpha: float = 0.0

    def after(
        self,
        scores: np.ndarray,
        shares: np.ndarray,
        missed: np.ndarray,
        schedule: Schedule,
        delay: float,
    ) -> "Window":
        """Return it after one batch, which was served so many batches like it ago."""
        alpha, window, step_size, decay = schedule
        alpha = self.own_alpha or alpha
        size = float(shares.sum())
        excess = self.excess + float(shares[missed].sum()) - alpha * size
        if self.threshold <= self.scores.min(initial=np.inf):
            # Sets cannot shrink, so credit would only build up, and delay the answer to a drift.
            excess = max(excess, min(self.excess, 0))
        n_rows, largest = self.n_rows + size, max(self.largest_batch, size)
        # The level would oscillate if the rows under way moved it by half their miss rate.
        under_way = max(largest, delay * size)
        step = min(step_size * (1 + step_size * n_rows) ** -decay, 0.5 / under_way)
        scores, shares = np.append(self.scores, scores), np.append(self.shares, shares)
        n_kept = int(shares[::-1].cumsum().searchsorted(window + 1e-6))
        scores, shares = scores[-n_kept:].copy(), shares[-n_kept:].copy()
        # The level falls geometrically, so that a sudden drift seldom makes sets full.
        level = alpha * math.exp(-step * excess / alpha) if excess > 0 else alpha - step * excess
        threshold = _quantile(scores, shares, level)
        return Window(scores, shares, threshold, excess, n_rows, largest, self.own_alpha)


def _quantile(scores: np.ndarray, shares: np.ndarray, level: float) -> float:
    """Return the least score above which lies, with a new row, at most ``level`` of the rows."""
    order = scores.argsort()[::-1]
    tails = shares[order].cumsum()
    if (allowed := level * (tails[-1] + 1) - 1 + 1e-9) < 0:
        return math.inf
    return scores[order[tails[:-1].searchsorted(allowed, "right")]].item()


class GroupWindows(NamedTuple):
    """The windows of one group of rows, and which of them gives each bin its threshold."""

    windows: tuple[Window, ...]
    codes: np.ndarray


class OnlineCalibrator(Calibrator):
    """Moves each threshold so that the misses of the rows fed back stay near ``alpha``.

    ``of_batch`` and ``merged`` gather some rows' scores, and ``adapted`` takes one step on them.

    Attributes:
        recent: the latest scores of all groups and bins, in which a monitor can rank new ones.
    """

    name, is_weighted = "online", False
    schedule: Schedule
    dtype: np.dtype
    recent: np.ndarray

    def __init__(self, rule: QuantileRule) -> None:
        super().__init__(rule)
        self.by_group: Mapping[Group, GroupWindows] = {}
        self.gathered: tuple[tuple[Group, BinnedScores], ...] = ()

    @property
    def groups(self) -> Sequence[Group]:  # type: ignore[override]
        return list(self.by_group)

    @property
    def n_scores(self) -> int:  # type: ignore[override]
        return sum(len(x.scores) for own in self.by_group.values() for x in own.windows)

    @classmethod
    def starting_from(cls, split: SplitCalibrator, schedule: Schedule) -> Self:
        """Start at a calibration's thresholds, with its scores in the windows."""
        self, by_group = cls(split.rule), {}
        for group in split.groups:
            scores, codes = split.of_group(group).pools()
            thresholds = split.rule._thresholds(split.of_group(group), Level(schedule.alpha))
            codes = np.arange(len(thresholds)) if codes is None else codes
            by_code = dict(zip(codes.tolist(), thresholds.tolist(), strict=True))
            windows = []
            for code, (places, shares) in enumerate(self._by_threshold(scores.binned())):
                # The scores are sorted. In this order, any run of them is spread over their range.
                order = (np.arange(len(places)) * _GOLDEN_RATIO % 1).argsort()
                order = order[shares[order].cumsum() <= schedule.window][::-1]
                start = scores.values[places[order]], shares[order], by_code[code]
                windows.append(Window(*start, own_alpha=scores.alphas.get(code, 0.0)))
            by_group[group] = GroupWindows(tuple(windows), codes)
        recent = np.random.default_rng(0).permutation(split.exchangeable_scores())[
            : schedule.window
        ]
        settings = {"schedule": schedule, "dtype": thresholds.dtype}
        return self._with(by_group=by_group, recent=recent, **settings)

    def _by_threshold(self, scores: BinnedScores) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the places of each threshold's scores, in order, and their shares of a row.

        A rule sorts weighted scores into just those bins, with just those weights.
        """
        size = len(scores.values)
        own = self.rule._sorted(scores.with_values(np.arange(size)), np.ones(size))
        assert own.weights is not None
        return [(own.values[i:j], own.weights[i:j]) for i, j in pairwise(own.offsets.tolist())]

    def _with(self, **changes: Any) -> Self:
        other = type(self)(self.rule)
        vars(other).update(vars(self) | changes)
        return other

    def of_batch(self, scores: BinnedScores, strata: GroupsAndWeights, rows: slice) -> Self:
        scores = scores.with_rows(rows.start + scores.rows)
        by_group = ((group, scores.at(members)) for group, members in strata.split(scores.rows))
        return self._with(gathered=tuple(by_group))

    def merged(self, others: Sequence[Self]) -> Self:
        return self._with(gathered=tuple(x for own in (self, *others) for x in own.gathered))

    def adapted(
        self, n_rows: int, n_rates: int, served: np.ndarray, n_late: float
    ) -> tuple[Self, np.ndarray]:
        """Take a step on the gathered rows, and count their misses and trials, ``(rates, N, 2)``.

        Args:
            n_rates: 1 to count all thresholds together, or else their number.
            served: the thresholds above which a score is a miss, for each row and window.
            n_late: how many other rows have been fed back since these were served.
        """
        by_group, counts = dict(self.by_group), np.zeros((n_rates, n_rows, 2))
        parts: dict[Group, list[BinnedScores]] = {}
        for group, scores in self.gathered:
            parts.setdefault(group, []).append(scores)
        for group, own in parts.items():
            joined = BinnedScores.joined(own, [0] * len(own))
            values, rows, bins = joined.values, joined.rows, joined.bins
            earlier, codes = self._of_group(group)
            windows, n_bins = list(earlier), own[0].n_bins
            if n_bins == len(codes):  # the bins are the thresholds, some of which may be pooled
                bins, n_bins = codes[bins], len(windows)
            binned = BinnedScores(values, rows, bins, n_bins)
            for code, (places, shares) in enumerate(self._by_threshold(binned)):
                if len(places):
                    scores, window, at = values[places], windows[code], rows[places]
                    misses = scores > np.broadcast_to(served, (n_rows, len(windows)))[at, code]
                    windows[code] = window.after(
                        scores, shares, misses, self.schedule, n_late / n_rows
                    )
                    np.add.at(counts[code % n_rates, :, 0], at, shares * misses)
                    np.add.at(counts[code % n_rates, :, 1], at, shares)
            by_group[group] = GroupWindows(tuple(windows), codes)
        return self._with(by_group=by_group, gathered=(), recent=self._with_gathered()), counts

    def _with_gathered(self) -> np.ndarray:
        values = np.concatenate([self.recent[:0], *(own.values for _, own in self.gathered)])
        rows = np.concatenate([np.empty(0, int), *(own.rows for _, own in self.gathered)])
        return np.append(self.recent, values[rows.argsort(stable=True)])[-self.schedule.window :]

    def exchangeable_scores(self) -> np.ndarray:
        return self.recent

    def _of_group(self, group: Group) -> GroupWindows:
        """A group that was never seen starts with no scores, and so with full sets."""
        if group in self.by_group:
            return self.by_group[group]
        windows, codes = next(iter(self.by_group.values()))
        none = np.empty(0, self.dtype), np.empty(0)
        return GroupWindows(tuple(Window(*none, own_alpha=x.own_alpha) for x in windows), codes)

    def pools(self, group: Group) -> np.ndarray | None:
        return self._of_group(group).codes

    def at(self, level: Level, names: Names) -> GroupThresholds:
        """Return the current thresholds, which keep the schedule's alpha alone."""
        if level.alpha != self.schedule.alpha:
            raise ValueError(
                f"an online predictor has thresholds only for its own alpha={self.schedule.alpha}"
            )
        reason = (
            "some thresholds are inf, and their sets full, until more rows are fed back: they "
            f"have too few scores, or have missed well over alpha={level.alpha}"
        )

        def find(group: Group) -> tuple[np.ndarray, str]:
            thresholds = self.thresholds_of(group)
            return thresholds, reason if (thresholds == np.inf).any() else ""

        return GroupThresholds(find, self.is_grouped)

    def thresholds_of(self, group: Group) -> np.ndarray:
        windows, codes = self._of_group(group)
        return np.array([window.threshold for window in windows], self.dtype)[codes]

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"recent": self.recent}
        for index, (windows, codes) in enumerate(self.by_group.values()):
            arrays |= {
                f"{index}.scores": np.concatenate([x.scores for x in windows], dtype=self.dtype),
                f"{index}.shares": np.concatenate([x.shares for x in windows]),
                f"{index}.offsets": np.cumsum([0, *(len(x.scores) for x in windows)]),
                f"{index}.steering": np.array([astuple(x)[2:] for x in windows], np.float64),
                f"{index}.codes": codes,
            }
        return {"groups": self.groups, "schedule": self.schedule._asdict()}, arrays

    def with_state(self, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        by_group = {}
        for index, group in enumerate(settings["groups"]):
            cuts, steering = arrays[f"{index}.offsets"][1:-1], arrays[f"{index}.steering"].tolist()
            scores, shares = (np.split(arrays[f"{index}.{x}"], cuts) for x in ("scores", "shares"))
            windows = (Window(x, y, *z) for x, y, z in zip(scores, shares, steering, strict=True))
            by_group[group] = GroupWindows(tuple(windows), arrays[f"{index}.codes"])
        own = {"schedule": Schedule(**settings["schedule"]), "dtype": arrays["0.scores"].dtype}
        return self._with(by_group=by_group, recent=arrays["recent"], **own)
