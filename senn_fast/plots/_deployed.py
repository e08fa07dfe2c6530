"""Plots of a predictor at work: its abstention, the evidence of drift, and its coverage."""

from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast.conformal.calibrators.learn_then_test import RiskCoverageCurve, lowest_threshold
from senn_fast.conformal.drift.monitor import DriftMonitor
from senn_fast.conformal.drift.shares import BLOCK
from senn_fast.conformal.online import OnlinePredictor
from senn_fast.conformal.selective import SelectivePredictor
from senn_fast.plots._axes import GREY, Axes, axes_or_new, in_percent, legend_beside, shortened
from senn_fast.plots._words import percent

_MOST_POINTS, _MOST_NAMED = 2000, 10
_RATES = {"labels": "labels", "concepts": "concepts", "present": "concepts called present"}
_MOST_EVIDENCE = 12
"""Evidence is drawn up to this power of 10, so that the line of the alarm stays in sight."""


def abstention(gate: SelectivePredictor, *, ax: Axes | None = None) -> Axes:
    """Draw the error of the accepted calibration rows against their share, at every threshold."""
    level, ax, curves = gate._level(), axes_or_new(ax), list[tuple[Any, str]]()
    bound = ax.axhline(level.alpha, color="black", linestyle=":")
    marks, by_group = {f"allowed: {percent(level.alpha)}": bound}, gate._confidences()
    colour = GREY if len(by_group) > _MOST_NAMED else None
    for group, scores in by_group.items():
        curve = RiskCoverageCurve.of(scores)
        shares = curve.n_accepted / curve.n_accepted[-1]
        errors = curve.n_wrong / np.maximum(curve.n_accepted, 1)
        shown = np.unique(np.linspace(1, len(shares) - 1, _MOST_POINTS).astype(int))
        name = "calibration rows" if group is None else shortened(group)
        curves.append((ax.plot(shares[shown], errors[shown], color=colour, label=name)[0], name))
        if (threshold := lowest_threshold(scores, level, dict(gate._gate().max_miss))) < np.inf:
            place, name = curve.place_of(threshold), "the chosen threshold"
            (marks[name],) = ax.plot(shares[place], errors[place], "ko", label=name)
    ax.set(xlabel="rows accepted", ylabel="errors among them", xlim=(0, 1), ylim=(0, None))
    in_percent(ax.xaxis)
    in_percent(ax.yaxis)
    if len(curves) > _MOST_NAMED:
        curves = [(curves[0][0], f"each of {len(curves):,} groups")]
    handles, names = zip(*curves, strict=True)
    legend_beside(ax, [*handles, *marks.values()], [*names, *marks])
    return ax


def drift(monitor: DriftMonitor, *, ax: Axes | None = None) -> Axes:
    """Draw the largest martingale of each kind, times its level: the alarm rings at 1.

    That of the labels' scores is drawn against the number of labelled rows.
    """
    state, ax = monitor._fitted(), axes_or_new(ax)
    kinds = [(state.activations.martingales, ["a single concept", "all concepts together"])]
    kinds += [(state.misses.martingales, ["the labels' scores"])] if state.misses else []
    for martingales, names in kinds:
        rows, evidence = martingales.history.curve()
        for name, own in zip(names, evidence.T, strict=True):
            ax.plot(rows, np.log10(own).clip(max=_MOST_EVIDENCE), label=name)
    if state.shares:
        blocks, evidence = state.shares.history.curve()
        logs = np.log10(evidence[:, 0]).clip(max=_MOST_EVIDENCE)
        ax.plot(BLOCK * blocks, logs, label="the predicted labels")
    alarm = f"alarm ({percent(state.false_alarm)} chance of a false one)"
    ax.axhline(0, color="black", linestyle=":", label=alarm)
    if monitor.since is not None:
        ax.axvline(
            monitor.since, color="grey", linewidth=1, label=f"change near row {monitor.since}"
        )
    ax.set(xlabel="row", ylabel="evidence (powers of 10)")
    ax.legend()
    return ax


def running_coverage(online: OnlinePredictor, *, window: int = 500, ax: Axes | None = None) -> Axes:
    """Draw the coverage of all rows fed back so far, and of about the last ``window``."""
    window, ax = options.count(window, "window"), axes_or_new(ax)
    for rate in online.coverage:
        history, name = online._state.counts[rate], _RATES[rate]
        (rows, counts), lag = history.curve(), max(1, window // history.stride)
        recent = counts - np.pad(counts, ((lag, 0), (0, 0)))[: len(counts)]
        with np.errstate(invalid="ignore"):  # rows with no true concept are no trials
            (line,) = ax.plot(rows, 1 - counts[:, 0] / counts[:, 1], label=f"{name}, so far")
            coverage, title = 1 - recent[:, 0] / recent[:, 1], f"last {lag * history.stride} rows"
        ax.plot(
            rows[lag:], coverage[lag:], color=line.get_color(), alpha=0.4, label=f"{name}, {title}"
        )
    ax.axhline(
        1 - online.alpha, color="black", linestyle=":", label=f"target: {percent(1 - online.alpha)}"
    )
    ax.set(xlabel="rows fed back", ylabel="coverage")
    in_percent(ax.yaxis)
    ax.legend()
    return ax
