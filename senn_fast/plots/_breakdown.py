"""Each class's or group's coverage, with its interval, against the level that it should keep."""

from collections import Counter
from typing import Any

import numpy as np

from senn_fast.conformal.metrics import Evaluation
from senn_fast.conformal.rules.gate import GateEvaluation
from senn_fast.plots import _rates
from senn_fast.plots._axes import BLUE, Axes, axes_or_new, in_percent, legend_beside, shortened
from senn_fast.plots._rates import Rate, Result
from senn_fast.plots._words import percent

MOST_NAMED = 30
"""More than this are drawn side by side, and only the worst are named."""

_WORST_NAMED, _MOST_AS_VECTORS = 8, 1000
_ORANGE = "#d55e00"


def by_class(result: Result, *, concepts: bool = False, ax: Axes | None = None) -> Axes:
    """Draw each class's coverage and its 95% interval, worst first, against its level.

    For a gate it is the share of each label that is accepted as another, against ``max_miss``.
    Up to 30 classes are named; of more, the eight whose intervals lie worst.

    Args:
        result: what ``evaluate`` or ``simulate`` returned.
        concepts: whether to draw the concept sets, where there are label sets too.
    """
    target = _target_of(result, concepts)
    measure = "accepted as another label" if isinstance(result, GateEvaluation) else "coverage"
    rates = list(_rates.of_classes(result, target))
    return _draw(rates, _rates.class_noun(result, target), measure, ax)


def by_group(result: Result, *, concepts: bool = False, ax: Axes | None = None) -> Axes:
    """Draw ``by_class`` for each group of rows. For a gate it is the error of the accepted rows."""
    target = _target_of(result, concepts)
    if not result.groups:
        raise ValueError("this result has no groups; pass groups= to evaluate or simulate")
    measure = "errors among accepted rows" if isinstance(result, GateEvaluation) else "coverage"
    return _draw(list(_rates.of_groups(result, target)), "group", measure, ax)


def _target_of(result: Result, concepts: bool) -> str:
    if not isinstance(result, Result):
        raise TypeError(f"pass what evaluate or simulate returned, got {type(result).__name__}")
    if isinstance(result, Evaluation) and result.concepts and (concepts or not result.labels):
        return "concepts"
    if concepts:
        raise ValueError("this result has no figures for concept sets; leave out concepts=")
    return "labels"


def _draw(rates: list[Rate], noun: str, measure: str, ax: Axes | None) -> Axes:
    ax = axes_or_new(ax)
    if not rates:
        ax.text(0.5, 0.5, "no row was counted", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    rates.sort(key=lambda rate: rate.share, reverse=rates[0].is_error)
    names = [shortened(_rates.name_in_words(rate.name, noun)) for rate in rates]
    are_named = len(rates) <= MOST_NAMED
    legend = _draw_intervals(ax, rates, are_named) + _draw_levels(ax, rates, are_named)
    if are_named:
        ax.set_yticks(range(1, len(rates) + 1), names, parse_math=False)
        ax.set(xlabel=measure, ylim=(len(rates) + 0.7, 0.3))
        in_percent(ax.xaxis)
    else:
        ax.set(xlabel=f"{len(rates):,} {noun}s, worst first", ylabel=measure)
        ax.margins(x=0.02)
        in_percent(ax.yaxis)
        (blank,) = ax.plot([], [], " ")
        worst = sorted(range(len(rates)), key=lambda place: rates[place].room)[:_WORST_NAMED]
        lines = (f"{names[place]}: {rates[place].share:.0%}" for place in worst)
        legend.append((blank, "\n".join(["", "the weakest:", *lines])))
    legend_beside(ax, *zip(*legend, strict=True))
    return ax


def _draw_intervals(ax: Axes, rates: list[Rate], are_named: bool) -> list[tuple[Any, str]]:
    """Names need the vertical axis, and many intervals the horizontal one."""
    side = "above" if rates[0].is_error else "below"
    kinds = (False, BLUE, "with its 95% interval"), (True, _ORANGE, f"interval {side} the target")
    size, width = (4, 1.5) if are_named else (2, min(1.5, max(0.3, 200 / len(rates))))
    style: dict[str, Any] = {"rasterized": len(rates) > _MOST_AS_VECTORS}
    legend = []
    for falls_short, colour, name in kinds:
        own = [
            (i, x.share, *x.interval)
            for i, x in enumerate(rates, 1)
            if x.falls_short == falls_short
        ]
        if own:
            places, shares, lows, highs = np.array(own).T
            draw_lines = ax.hlines if are_named else ax.vlines
            draw_lines(places, lows, highs, color=colour, linewidth=width, alpha=0.5, **style)
            points = (shares, places) if are_named else (places, shares)
            marker = "D" if falls_short else "o"
            (dots,) = ax.plot(*points, marker, color=colour, markersize=size, **style)
            legend.append((dots, name))
    return legend


def _draw_levels(ax: Axes, rates: list[Rate], are_named: bool) -> list[tuple[Any, str]]:
    """The commonest level is a line, and any other is a tick on its own interval."""
    ((usual, _),) = Counter(rate.level for rate in rates).most_common(1)
    legend: list[tuple[Any, str]] = []
    if usual is not None:
        draw_line = ax.axvline if are_named else ax.axhline
        legend.append((draw_line(usual, color="black", linestyle=":"), f"target: {percent(usual)}"))
    if own := [(i, x.level) for i, x in enumerate(rates, 1) if x.level not in (None, usual)]:
        places, levels = np.array(own).T
        points = (levels, places, "k|") if are_named else (places, levels, "k_")
        legend.append((ax.plot(*points, markersize=10, markeredgewidth=2)[0], "its own target"))
    return legend
