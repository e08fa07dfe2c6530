"""What all plots share. It is the first to import matplotlib."""

from collections.abc import Sequence
from typing import Any

from senn_fast._core.extras import needs_extra
from senn_fast._core.text import printable_name
from senn_fast.plots._words import percent

with needs_extra("plots"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.ticker import FuncFormatter

__all__ = ["BLUE", "GREY", "Axes", "axes_or_new", "in_percent", "legend_beside", "shortened"]

BLUE, GREY = "#3182bd", "#d9d9d9"
_LONGEST_NAME = 32


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def in_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda share, _: percent(share)))


def legend_beside(ax: Axes, handles: Sequence[Any], names: Sequence[str], gap: float = 0) -> None:
    if handles:
        # matplotlib would drop a name that starts with an underscore, so names are set afterwards.
        legend = ax.legend(
            handles,
            ["name"] * len(names),
            fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1 + gap, 1),
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)


def shortened(name: object) -> str:
    """Cut a long name in the middle, since names of one family often differ only at the end."""
    text = printable_name(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 13]}...{text[-10:]}"
