"""The watch on how often the head chooses each label, which needs no true labels.

Each label's share may change too little to be seen alone, and a martingale's bets cannot learn
which way each has gone. So after every block of rows, it tests all labels together: are the counts
since some earlier block like those of all rows before, the reference included? Each test gives an
e-value, and gets a share of the level. Those shares add up to it (Markov's inequality).
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._core.text import printable_name
from senn_fast.conformal.drift.martingales import Alarm
from senn_fast.conformal.explain.text import name_of
from senn_fast.conformal.history import History

BLOCK = 100
_MEDIAN_BLOCK = 10
"""The tests after block n get ``10 / (10 + n)`` of the level."""

_STARTS_KEPT = 4
"""A start is kept for so many times the largest power of 2 that divides its block's number."""

_MOST_LOG_EVIDENCE = 400
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class ShareWatch:
    """The state after some rows. It is never changed in place.

    Attributes:
        counts: of each label, among the reference rows and the stream.
        starts, counts_before: the blocks at which a change may have begun, and the counts there.
        history: the evidence after each block. It rings at 1.
        alarm_row, change_row: the row at which it rang, and about where the change began, or -1.
        shares_at_alarm: ``(2, labels)``, those before that row and since.
    """

    level: float
    n_rows: int
    counts: np.ndarray
    starts: np.ndarray
    counts_before: np.ndarray
    history: History
    alarm_row: int
    change_row: int
    shares_at_alarm: np.ndarray

    @classmethod
    def fit(cls, predicted: np.ndarray, n_labels: int, level: float) -> Self:
        counts = np.bincount(predicted, minlength=n_labels)
        first = np.zeros(1, np.int64), counts[None]
        return cls(
            level, 0, counts, *first, History.starting_at(0), -1, -1, np.zeros((2, n_labels))
        )

    def after(self, predicted: np.ndarray) -> Self:
        """Return the state after these labels. Batching does not change it."""
        watch = self
        for part in np.split(predicted, range(BLOCK - self.n_rows % BLOCK, len(predicted), BLOCK)):
            counts = watch.counts + np.bincount(part, minlength=len(self.counts))
            watch = replace(watch, n_rows=watch.n_rows + len(part), counts=counts)
            if len(part) and watch.n_rows % BLOCK == 0:
                watch = watch._tested()._with_new_start()
        return watch

    def _tested(self) -> Self:
        block = self.n_rows // BLOCK
        level = self.level * _MEDIAN_BLOCK / ((_MEDIAN_BLOCK + block - 1) * (_MEDIAN_BLOCK + block))
        logs = log_e_values(self.counts - self.counts_before, self.counts)
        # A stream often differs from its first row on, so that start counts as much as all others.
        log_mean = np.logaddexp(logs[0], np.logaddexp.reduce(logs) - np.log(len(logs))) - np.log(2)
        evidence = level * np.exp(min(log_mean, _MOST_LOG_EVIDENCE))
        watch = replace(self, history=self.history.extended(np.array([[evidence]])))
        if evidence < 1 or self.alarm_row >= 0:
            return watch
        likeliest = logs.argmax()
        before = self.counts_before[likeliest]
        both = np.array([before, self.counts - before])
        return replace(
            watch,
            alarm_row=self.n_rows - 1,
            change_row=BLOCK * int(self.starts[likeliest]),
            shares_at_alarm=both / both.sum(axis=1, keepdims=True),
        )

    def _with_new_start(self) -> Self:
        """Older starts are thinned out, so that their number grows with the log of the rows."""
        block, starts = self.n_rows // BLOCK, self.starts
        is_kept = (starts == 0) | (block - starts < _STARTS_KEPT * (starts & -starts))
        return replace(
            self,
            starts=np.append(starts[is_kept], block),
            counts_before=np.vstack([self.counts_before[is_kept], self.counts]),
        )

    @property
    def alarm(self) -> Alarm | None:
        return Alarm(self.alarm_row, self.change_row) if self.alarm_row >= 0 else None

    def summary(self, names: Names) -> list[str]:
        """If it has rung, name the labels whose shares had moved most for their size."""
        if not self.alarm:
            return []
        before, since = self.shares_at_alarm
        moved = np.argsort(-np.abs(np.sqrt(since) - np.sqrt(before)), kind="stable")[:_MOST_NAMED]
        listed = ", ".join(
            f"{name_of(label, 'label', names)} from {before[label]:.1%} to {since[label]:.1%}"
            for label in moved
        )
        return [
            f"The predicted labels rang the alarm at row {self.alarm_row}. Their shares have "
            f"differed since about row {self.change_row}: {printable_name(listed)}."
        ]

    def state(self) -> dict[str, np.ndarray]:
        own = {name: value for name, value in vars(self).items() if name != "history"}
        arrays = {f"shares.{name}": np.asarray(value) for name, value in own.items()}
        return arrays | self.history.state("shares.history")

    @classmethod
    def from_state(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        """Return ``None`` for a monitor that gave it no share of its level."""
        if "shares.level" not in arrays:
            return None
        numbers = "level", "n_rows", "alarm_row", "change_row"
        tables = "counts", "starts", "counts_before", "shares_at_alarm"
        own: dict[str, Any] = {name: arrays[f"shares.{name}"] for name in tables}
        own |= {name: arrays[f"shares.{name}"].item() for name in numbers}
        return cls(history=History.from_state(arrays, "shares.history"), **own)


def log_e_values(recent: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Test each line of ``(tests, labels)`` counts for being a random part of all ``totals``.

    If it is, its counts are as if each row had been put in it by a coin, given the number that
    were. The e-value is the likelihood ratio, given that number, of coins whose odds differ from
    label to label. How likely the number is under those coins is bounded above: for independent
    coins with a total variance of v, no number has a probability over ``exp(-v) I0(v)``.
    """
    from scipy.special import gammaln, i0e

    n_all, n_recent = totals.sum(), recent.sum(axis=1)
    n_earlier, share = n_all - n_recent, n_recent / n_all
    log_of_number = gammaln(n_all + 1) - gammaln(n_recent + 1) - gammaln(n_earlier + 1)
    log_of_number += n_recent * np.log(share) + n_earlier * np.log1p(-share)

    # The axes are a label's possible odds, the kinds of change, the tests, and the labels.
    log_odds, weights = _kinds_of_change(len(totals))
    log_odds, share = log_odds[:, :, None, None], share[:, None]
    odds = np.exp(log_odds)
    divisors = 1 - share + share * odds
    ratios = recent * log_odds - totals * np.log(divisors)
    largest = ratios.max(axis=0)
    ratios -= largest
    mixed = np.log(np.einsum("ok,oktl->ktl", weights, np.exp(ratios, out=ratios))) + largest

    coins = share * odds / divisors
    least_variance = n_all * (coins * (1 - coins)).min(axis=(0, 3))
    logs = mixed.sum(axis=2) + log_of_number - np.log(i0e(least_variance))
    return np.logaddexp.reduce(logs, axis=0) - np.log(len(logs))


@functools.lru_cache(16)
def _kinds_of_change(n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ``(5, kinds)`` shifts of a label's log odds, and their prior probabilities."""
    steps, bell = np.arange(-2, 3), np.array([1, 4, 6, 4, 1]) / 16
    few = min(1 / 8, 1 / (4 * n_labels))
    kinds = [
        (0.15 * steps, bell),  # all labels change a little
        (0.35 * steps, bell),  # or more
        (0.15 * steps, [0.46, 0.02, 0.04, 0.02, 0.46]),  # some gain, and the others lose
        ([-2, -0.7, 0, 0.7, 2], [few, few, 1 - 4 * few, few, few]),  # a few change much
    ]
    shifts, priors = zip(*kinds, strict=True)
    return np.column_stack(shifts), np.column_stack(priors)
