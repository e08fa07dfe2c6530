"""A knockoff selection: each concept's statistic, the threshold, and the names of those chosen."""

from typing import Any

import numpy as np

from senn_fast.plots._axes import BLUE, Axes, axes_or_new, legend_beside, shortened
from senn_fast.plots._words import percent

_FEWEST_BARS, _MOST_BARS = 20, 500
_MOST_TICKS, _MOST_LISTED = 40, 15
_DARK_GREY = "#a0a0a0"


def knockoffs(selector: Any, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a fitted ``KnockoffSelector``'s statistics, by absolute value, and its threshold.

    A bar below 0 is a concept less important than a knockoff. The leading 20 to 40 are drawn and
    named. If the selection reaches further, twice its reach is drawn, up to 500, and its first
    15 are listed. After a fit with ``per_class=True``, ``label`` is the class.
    """
    support = selector.get_support(label=label)
    if not hasattr(selector, "statistics_"):
        raise TypeError("knockoffs draws a KnockoffSelector; heat_map draws either selector")
    if label is None and np.ndim(selector.threshold_):
        raise ValueError("this selection is by class; pass label=, or draw heat_map(selector)")
    row = () if label is None else selector.classes_.tolist().index(label)
    statistics, threshold = selector.statistics_[row], np.array(selector.threshold_).item(row)
    shown, ax = _shown(statistics, support), axes_or_new(ax)
    names = [shortened(name) for name in selector._names()[shown]]

    legend = _draw_bars(ax, statistics[shown], support[shown])
    if np.isfinite(threshold):
        legend.append((ax.axhline(threshold, color="black", linestyle=":"), "threshold"))
        if statistics.min() <= -threshold:
            ax.axhline(-threshold, color="black", linestyle=":")
    if len(shown) <= _MOST_TICKS:
        size = "small" if len(shown) <= _FEWEST_BARS else "x-small"
        ax.set_xticks(range(1, len(shown) + 1), names, rotation=90, parse_math=False, size=size)
        for tick, is_selected in zip(ax.get_xticklabels(), support[shown], strict=True):
            tick.set_color("black" if is_selected else "grey")
    elif support.any():
        listed = [names[place] for place in np.flatnonzero(support[shown])[:_MOST_LISTED]]
        if support.sum() > len(listed):
            listed.append(f"and {support.sum() - len(listed):,} more")
        legend.append((ax.plot([], [], " ")[0], "\n".join(["", "selected:", *listed])))

    title = f"{support.sum() or 'None'} of {len(support):,} concepts selected"
    if label is not None:
        title += f" for {shortened(label)}"
    title += f"\nat a false discovery rate of {percent(selector.diagnostics_.fdr)}"
    ax.set_title(title, parse_math=False, fontsize="medium")
    ax.set(
        xlabel="concept" if len(shown) == len(support) else f"the {len(shown)} leading concepts",
        ylabel="evidence (mean e-value)" if selector.n_draws > 1 else "lead over its knockoff",
        xlim=(0.3, len(shown) + 0.7),
    )
    legend_beside(ax, *zip(*legend, strict=True))
    return ax


def _shown(statistics: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return the concepts to draw, in order. The long tail near 0 would crowd out the rest."""
    order = np.argsort(-np.abs(statistics), kind="stable")
    n_to_last_selected = 1 + np.flatnonzero(support[order]).max(initial=-1)
    if n_to_last_selected <= _MOST_TICKS:
        return order[: np.clip(n_to_last_selected + 5, _FEWEST_BARS, _MOST_TICKS)]
    return order[: min(2 * n_to_last_selected, _MOST_BARS)]


def _draw_bars(ax: Axes, heights: np.ndarray, support: np.ndarray) -> list[tuple[Any, str]]:
    width, legend = 0.8 if len(heights) <= 100 else 1, []
    for members, colour, name in (
        (support, BLUE, "selected"),
        (~support, _DARK_GREY, "not selected"),
    ):
        if members.any():
            bars = ax.bar(np.flatnonzero(members) + 1, heights[members], width, color=colour)
            legend.append((bars, name))
    return legend
