"""Plots as SVG inside the page. Each is an image of its own, so none can touch the page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from senn_fast._core.extras import needs_extra

with needs_extra("plots"):
    from matplotlib import style
    from matplotlib.figure import Figure

_WIDTH = 7.2
_STYLE = {
    "font.size": 9,
    "svg.fonttype": "none",  # the reader's own fonts then draw names in any script
    "svg.hashsalt": "senn_fast",  # for the same file every time
}


def drawn(plot: Callable[..., Any], height: float, *arguments: Any, **options: Any) -> str:
    """Return the address that holds a plot of so many inches, whatever the user's own style is."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure, file = Figure((_WIDTH, height), layout="constrained"), io.BytesIO()
        plot(*arguments, ax=figure.subplots(), **options)
        figure.savefig(file, format="svg", dpi=200, bbox_inches="tight", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
