"""What the user says about how files are to be read. What is left out is detected."""

import codecs
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

_Value = TypeVar("_Value")
ByInput: TypeAlias = _Value | Mapping[str, _Value] | None
"""One value for all inputs, or one for each of those that a mapping names."""

INPUTS = "activations", "concepts", "concept_mask", "labels", "context", "groups", "weights"
ONE_COLUMN = ""
"""The separator of a file in which each line is one cell."""

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", r"\s+": " ", "none": ONE_COLUMN}


class ReadOptions(NamedTuple):
    """The options of one input.

    Attributes:
        id_column: its name, or ``False`` for rows that are matched by position.
        header: whether there is one, or the number of lines above it.
    """

    id_column: str | bool | None = None
    sep: str | None = None
    decimal: str | None = None
    header: bool | int | None = None
    encoding: str | None = None

    def checked(self) -> "ReadOptions":
        id_column, sep, decimal, header, encoding = self
        if not (isinstance(id_column, str | None) or id_column is False):
            raise ValueError(f"id_column must be a column's name or False, got {id_column!r}")
        if sep is not None:
            sep = _SEPARATOR_NAMES.get(str(sep).lower(), str(sep))
            if len(sep) > 1 or sep in ('"', "\n", "\r"):
                raise ValueError(f"sep must be one character, tab, space or none, got {sep!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
        if header is not None and not (isinstance(header, int) and header >= 0):
            raise ValueError(
                f"header must be True, False or the number of lines above it, got {header!r}"
            )
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding must be one such as cp1252, got {encoding!r}") from None
        return self._replace(sep=sep)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


def options_by_input(**given: Any) -> dict[str, ReadOptions]:
    """Return each input's options, from a job's arguments of the same names."""
    for option, value in given.items():
        if isinstance(value, Mapping) and (unknown := set(value) - set(INPUTS)):
            raise ValueError(f"{option} names {min(unknown)!r}, not one of {', '.join(INPUTS)}")
    return {
        name: ReadOptions(
            **{key: x.get(name) if isinstance(x, Mapping) else x for key, x in given.items()}
        ).checked()
        for name in INPUTS
    }
