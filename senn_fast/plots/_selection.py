"""Selected concepts by class, and paths of coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from senn_fast._core.arrays import real_array
from senn_fast._inputs.targets import as_names
from senn_fast.conformal.explain.text import name_of
from senn_fast.plots._axes import GREY, Axes, axes_or_new, legend_beside, shortened

_MOST_NAMED, _MOST_TICKS = 10, 60


def heat_map(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted selector's ``table()``: the classes by the concepts that were selected.

    Red favours a class, and blue counts against it. The depth is the slope, relative to the class's
    largest. Concepts are ordered by the class that they favour most. Up to 60 of each are named.
    """
    table, ax = selector.table(), axes_or_new(ax)
    if table.empty:
        ax.text(0.5, 0.5, "nothing was selected", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return ax
    sizes = np.abs(np.atleast_2d(selector.diagnostics_.slopes)[:, selector.get_support()])
    largest = sizes.max(1, keepdims=True)
    cells = table.to_numpy() * sizes / np.where(largest > 0, largest, 1)
    order = np.lexsort((-cells.max(0), cells.argmax(0)))
    shown = np.ma.masked_equal(cells[:, order], 0)
    image = ax.imshow(shown, "coolwarm", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="relative slope; blank if not selected")
    for axis, names, angle in (ax.xaxis, table.columns[order], 90), (ax.yaxis, table.index, 0):
        named = list(map(shortened, names)) if len(names) <= _MOST_TICKS else []
        axis.set_ticks(range(len(named)), named, rotation=angle, parse_math=False, fontsize="small")
    ax.set(xlabel="concept", ylabel="class")
    return ax


def path(result: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw the coefficients of ``lasso_path`` or ``logistic_path`` as the penalty falls.

    The first ten concepts to enter are named. With several targets or classes, a line is the norm
    of a concept's coefficients.
    """
    alphas, coefs = real_array(result[0], "alphas"), real_array(result[1], "coefs")
    lines = np.linalg.norm(coefs, axis=0) if coefs.ndim == 3 else coefs
    known = as_names(names, "names")
    if known is not None and len(known) != len(lines):
        raise ValueError(f"names has {len(known)} names, but the path has {len(lines)} concepts")
    order = np.lexsort((-np.abs(lines[:, -1]), (lines != 0).argmax(axis=1)))
    order, ax = order[lines[order].any(axis=1)], axes_or_new(ax)
    ax.plot(alphas, lines[order[_MOST_NAMED:]].T, color=GREY, linewidth=1)
    handles = ax.plot(alphas, lines[order[:_MOST_NAMED]].T)
    ax.set(xscale="log", xlabel="penalty", ylabel="coefficient" + " norm" * (coefs.ndim == 3))
    ax.xaxis.set_inverted(True)
    legend_beside(
        ax, handles, [shortened(name_of(j, "concept", known)) for j in order[:_MOST_NAMED]]
    )
    return ax
