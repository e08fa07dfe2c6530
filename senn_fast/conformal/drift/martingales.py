"""A conformal test martingale for each of several measures.

Each mixes over a few bets, and over the row at which betting starts. While a measure's p-values are
independent and uniform, it ever reaches ``1 / level`` with probability at most ``level`` (Ville's
inequality). Different measures' p-values depend on each other's past, so the martingales may not be
averaged: each gets a share of the level.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from senn_fast._kernels import native_if_built
from senn_fast.conformal.drift.bag import Bag
from senn_fast.conformal.history import History

_SHIFTS_AND_SCALES = (
    *((shift, 1.0) for shift in (-3.0, -1.0, -0.3, 0.3, 1.0, 3.0)),
    *((0.0, scale) for scale in (0.25, 0.7, 1.25, 2.5)),
)
_ODDS_OF_EVENTS = 1.25, 1.6, 2.5, 6.0
_EMPTY_TAILS = 1 / 32, 3 / 512
_RARE_SHARE, _RARE_TAIL = 0.025, 0.006
"""A bet that this share of rows turns up in a tail, which thins out over this many p-values."""

_HEAD_START = 0.05
"""What each of those two bets holds before the first row, beside the 1 that all bets share."""

_N_CELLS = 512
_HEDGE = 0.02
"""The part of each bet that is held back, so that no row costs it everything."""

_MEDIAN_START = 1000
"""Betting starts after row n with prior probability ``1000 / (1000 + n)``."""

_ROWS_AT_ONCE, _MOST_WEALTH = 32, 1e200
"""Wealth is capped after every so many rows, which cannot carry it from there to overflow."""

_Outcome: TypeAlias = tuple[Bag, np.ndarray, np.ndarray]
"""The bag and the wealth after some rows, and ``(rows, 2, measures)`` all bets' after each."""


def default_bets() -> np.ndarray:
    """Return ``(cells, bets)``: what a bet is multiplied by, if the p-value falls in each cell.

    Ten are likelihood ratios of a shifted or scaled normal score. On each side, two bet that the
    tail stays empty, as it does when a rare concept dies, and one that a few rows crowd into it, as
    rare values and those beyond the range do. The mean of each is 1.
    """
    from scipy.special import ndtr, ndtri

    ends = ndtri(np.linspace(0, 1, _N_CELLS + 1))
    bets = [np.diff(ndtr((ends - shift) / scale)) for shift, scale in _SHIFTS_AND_SCALES]
    middles = (np.arange(_N_CELLS) + 0.5) / _N_CELLS
    on_low_tail: list[np.ndarray] = [middles > width for width in _EMPTY_TAILS]
    on_low_tail.append(1 - _RARE_SHARE + _RARE_SHARE / _RARE_TAIL * np.exp(-middles / _RARE_TAIL))
    table = np.column_stack([*bets, *(bet[::side] for bet in on_low_tail for side in (1, -1))])
    return (1 - _HEDGE) * table / table.mean(axis=0) + _HEDGE


class Alarm(NamedTuple):
    """The row at which it rang, and about that at which the change began."""

    row: int
    since: int


@dataclass(frozen=True, eq=False)
class Martingales:
    """The state after some rows. It is never changed in place.

    Attributes:
        levels: each measure's share of the false alarm probability.
        bets: see ``default_bets``.
        wealth: ``(2, measures, bets)``. The first is what the bets that have started are worth.
            The second is the same sum, with each term times the row at which it started.
        alarm_rows: the row at which each measure reached ``1 / level``, or -1.
        change_rows: the posterior mean, at that row, of the row at which it changed.
        peaks: the most that each has been worth, times its level.
        history: the largest martingale times its level, in each family of measures.
        families: the first measure of each family.
    """

    bag: Bag
    history: History
    seed: int
    levels: np.ndarray
    families: np.ndarray
    bets: np.ndarray
    wealth: np.ndarray
    alarm_rows: np.ndarray
    change_rows: np.ndarray
    peaks: np.ndarray

    @classmethod
    def start(
        cls,
        bag: Bag,
        levels: np.ndarray,
        families: list[int],
        seed: int,
        bets: np.ndarray | None = None,
    ) -> Self:
        bets, size = default_bets() if bets is None else bets, len(levels)
        history = History.starting_at(*levels[families])
        fixed = levels, np.array(families), bets
        wealth, none = np.zeros((2, size, bets.shape[1])), np.full(size, -1, np.int64)
        return cls(bag, history, seed, *fixed, wealth, none, none, levels)

    @classmethod
    def on_events(cls, rate: float, level: float, seed: int) -> Self:
        """Start one on scores of 0 and 1, which bets that more than ``rate`` of them are 1.

        Its bag holds that rate and is too large to move. Its bets rise with the p-value, so fewer
        events only make it lose.
        """
        n_high = min(math.ceil(rate * _N_CELLS), _N_CELLS - 1)
        is_high = (np.arange(_N_CELLS) >= _N_CELLS - n_high)[:, None]
        bets = np.where(is_high, _ODDS_OF_EVENTS, 1.0)
        bag = Bag(np.array([[0.5]]), 2**50 * np.array([[0, _N_CELLS - n_high, _N_CELLS]]))
        return cls.start(bag, np.array([level]), [0], seed, bets / bets.mean(axis=0))

    def with_head_start(self) -> Self:
        """Return a new one with more on its last two bets, those on rare values, from row 0.

        They gain only until the bag has absorbed such values, and it is never smaller than now.
        """
        wealth = self.wealth.copy()
        wealth[0, :, -2:] = _HEAD_START
        return replace(self, wealth=wealth, levels=self.levels / (1 + 2 * _HEAD_START))

    @property
    def n_rows(self) -> int:
        return self.history.n_rows

    def after(self, scores: np.ndarray) -> Self:
        """Return the state after ``(rows, measures)`` scores. Batching does not change it."""
        first = self.n_rows
        numbers = np.arange(first, first + len(scores) + 1)
        unstarted = _MEDIAN_START / (_MEDIAN_START + numbers)
        stake = (unstarted[:-1] - unstarted[1:]) / self.bets.shape[1]
        stakes = np.column_stack([stake, stake * numbers[:-1]])
        bet = self._bet_natively if native_if_built() else self._bet
        bag, wealth, totals = bet(scores, _uniform(self.seed, first, len(scores)), stakes)
        evidence = (totals[:, 0] + unstarted[1:, None]) * self.levels
        peaks, alarm_rows, change_rows = evidence.max(0), self.alarm_rows, self.change_rows
        if len(rung := np.flatnonzero((peaks >= 1) & (alarm_rows < 0))):
            at = (evidence[:, rung] >= 1).argmax(axis=0)
            alarm_rows, change_rows = alarm_rows.copy(), change_rows.copy()
            alarm_rows[rung] = first + at
            change_rows[rung] = (totals[at, 1, rung] / totals[at, 0, rung]).round()
        return replace(
            self,
            bag=bag,
            history=self.history.extended(np.maximum.reduceat(evidence, self.families, axis=1)),
            wealth=wealth,
            alarm_rows=alarm_rows,
            change_rows=change_rows,
            peaks=np.maximum(self.peaks, peaks),
        )

    def _bet(self, scores: np.ndarray, uniform: np.ndarray, stakes: np.ndarray) -> _Outcome:
        first, bag, wealth = self.n_rows, self.bag, self.wealth
        bins, stakes = bag.bins(scores), stakes[:, :, None, None]
        totals = np.empty((len(scores), *wealth.shape[:2]))
        for start in range(-(first % _ROWS_AT_ONCE), len(scores), _ROWS_AT_ONCE):
            rows = slice(max(start, 0), start + _ROWS_AT_ONCE)
            cells = bag.p_values(bins[rows], uniform[rows]) * len(self.bets)
            factors = self.bets.take(cells.astype(np.intp), axis=0, mode="clip")
            path = np.empty((len(factors), *wealth.shape))
            for own_stakes, own_factors, out in zip(stakes[rows], factors, path, strict=True):
                wealth = np.multiply(wealth + own_stakes, own_factors, out=out)
            np.einsum("rtmb->rtm", path, out=totals[rows])
            bag = bag.with_bins(bins[rows])
            wealth = np.minimum(wealth, _MOST_WEALTH if rows.stop <= len(scores) else math.inf)
        return bag, wealth, totals

    def _bet_natively(self, *rows: np.ndarray) -> _Outcome:
        edges, n_below = self.bag.edges, np.array(self.bag.n_below, np.int64, order="C")
        wealth, cap = np.array(self.wealth, np.float64, order="C"), (_ROWS_AT_ONCE, _MOST_WEALTH)
        totals = native_if_built().bet(*rows, edges, self.bets, n_below, wealth, self.n_rows, *cap)
        return Bag(edges, n_below), wealth, totals

    @property
    def first_to_ring(self) -> int | None:
        """The measure whose alarm came first, if any has."""
        (rung,) = (self.alarm_rows >= 0).nonzero()
        return int(rung[self.alarm_rows[rung].argmin()]) if len(rung) else None

    @property
    def first_alarm(self) -> Alarm | None:
        if (measure := self.first_to_ring) is None:
            return None
        return Alarm(int(self.alarm_rows[measure]), int(self.change_rows[measure]))

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[3:]}
        arrays |= self.bag._asdict() | {"seed": np.array(self.seed, np.uint64)}
        named = {f"{prefix}.{name}": values for name, values in arrays.items()}
        return named | self.history.state(f"{prefix}.history")

    @classmethod
    def from_state(cls, arrays: dict[str, np.ndarray], prefix: str) -> Self:
        own: dict[str, Any] = {name.removeprefix(f"{prefix}."): x for name, x in arrays.items()}
        bag, history = Bag(own["edges"], own["n_below"]), History.from_state(own, "history")
        return cls(bag, history, int(own["seed"]), *(own[x.name] for x in fields(cls)[3:]))


def _uniform(seed: int, first: int, n_rows: int) -> np.ndarray:
    """Return a draw for each row. NumPy keeps a bit generator's stream from release to release."""
    return (np.random.PCG64(seed).advance(first).random_raw(n_rows) >> 11) * 2.0**-53
