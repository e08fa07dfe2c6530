"""Warnings that point at the user's own line."""

import inspect
import warnings

from senn_fast._core.text import printable


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the first frame outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("senn_fast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)
