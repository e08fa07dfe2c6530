"""Detects the layout of a CSV file, as pandas, R, NumPy or a spreadsheet saves it."""

import csv
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from senn_fast.jobs._formats.table import SIDE_INPUTS, InputSpec

ENCODING = "utf-8-sig"

_SEPARATORS = "\t;|, "
_LINES_SAMPLED, _TITLE_LINES, _LONGEST_LINE = 200, 10, 2**22
_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_VALUE = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|nan?)|true|false|", re.IGNORECASE)
_INDEX_NAME = re.compile(r"|unnamed: ?0|index|idx|(.*[ _.])?id|row|\.\.\.1", re.IGNORECASE)
_TARGET_NAME = re.compile(r"(labels?|concepts?|class|target|name|x|y|v1)", re.IGNORECASE)


class Layout(NamedTuple):
    """A CSV dialect. The data starts after ``n_skipped`` lines; ``header`` names each cell."""

    separator: str
    decimal: str
    n_skipped: int
    width: int
    header: list[str] | None
    has_index: bool


def find_layout(path: Path, spec: InputSpec) -> Layout:
    with path.open(encoding=ENCODING) as file:
        lines = list(
            itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LINES_SAMPLED)
        )
    if any(len(line) == _LONGEST_LINE or "\0" in line for line in lines):
        raise ValueError(f"it is not UTF-8 text with lines of under {_LONGEST_LINE} characters")
    is_one_column = spec.name in SIDE_INPUTS and _is_column_with_decimal_commas(lines)
    separator = ";" if is_one_column else _separator(lines)
    rows = {
        number: cells
        for number, line in enumerate(lines)
        if any(cells := _cells(line, separator)) and not line.lower().startswith("sep=")
    }
    if not rows:
        return Layout(separator, ".", 0, 0, None, False)
    width = _mode(list(map(len, rows.values())))
    numbers = list(rows)
    start = _first_data_row(list(rows.values()), width, spec)
    body = [rows[number] for number in numbers[start:]]
    header = rows[numbers[start - 1]] if start else None
    if header is not None:
        header[0] = header[0].removeprefix("#").strip()  # as NumPy writes a header
        header = header[1:] if len(header) == width + 1 and not header[0] else header
        header = [""] * (len(header) == width - 1) + header  # R leaves out the index's name
        header = header if len(header) == width else None
    has_commas = any(re.fullmatch(r"[+-]?\d*,\d+([eE].*)?", cell) for row in body for cell in row)
    has_index = width > 1 and _is_index(header, [row[0] for row in body], spec)
    n_skipped = numbers[start] if body else len(lines)
    return Layout(separator, "," if has_commas else ".", n_skipped, width, header, has_index)


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line.rstrip("\n")
    return [
        x.strip() for x in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _mode(counts: list[int]) -> int:
    """Return the most common count. Ties go to later lines, since titles stand above the data."""
    return Counter(reversed(counts)).most_common(1)[0][0]


def _separator(lines: list[str]) -> str:
    """Return the first separator that splits most lines. A space counts only between numbers."""
    lines = [line for line in lines if line.strip()][-20:] or [""]
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        are_values = all(map(_VALUE.fullmatch, rows[-1])) or lines[-1].startswith('"')
        if _mode(list(map(len, rows))) > 1 and (separator != " " or are_values):
            return separator
    return ","


def _is_column_with_decimal_commas(lines: list[str]) -> bool:
    """Return whether lines such as ``0,5`` have a one-cell header, and so are not two cells."""
    above = [line.strip() for line in lines if line.strip()]
    if not above or not _COMMA_NUMBER.fullmatch(above[-1]):
        return False
    while above and _COMMA_NUMBER.fullmatch(above[-1]):
        above.pop()
    return 0 < len(above) <= _TITLE_LINES and bool(re.fullmatch(r"[^\t;|,]+", above[-1]))


def _first_data_row(rows: list[list[str]], width: int, spec: InputSpec) -> int:
    """Return the index of the row that follows any title and header."""

    def last(row: list[str]) -> str:
        return next(cell for cell in reversed(row) if cell)

    def n_values(row: list[str]) -> int:
        return sum(bool(cell and _VALUE.fullmatch(cell)) for cell in row[width > 1 :])

    full = [index for index, row in enumerate(rows) if len(row) == width]
    if headers := [p for p in full[:_TITLE_LINES] if any(map(spec.is_side_column, rows[p]))]:
        return headers[-1] + 1
    are_numbers = [bool(n_values(rows[index])) for index in full]
    is_mixed = spec.name == "groups" and are_numbers != sorted(are_numbers)
    if spec.name == "activations" or (are_numbers[-1] and not is_mixed):
        start = next((index for index in full if n_values(rows[index])), len(rows))
        if start == len(rows) or (width > 1 and start - 1 in full and all(rows[start - 1][1:])):
            return start
        return start + _is_default_header(rows[start], rows[start + 1 :])
    # The rows hold names. A header or a title is known by being none of them.
    known = {name.casefold() for name in spec.names or ()}
    counts = Counter(last(rows[index]).casefold() for index in full)
    for index in full:
        name = last(rows[index]).casefold()
        if name in known or (counts[name] > 1 and (not known or spec.name == "groups")):
            break
    else:
        index = full[0] + 1
    headers = [p for p in full if p < index and _TARGET_NAME.fullmatch(last(rows[p]))]
    return headers[-1] + 1 if headers else min(index, full[0] + 1)


def _is_default_header(row: list[str], below: list[list[str]]) -> bool:
    """Return whether a row is pandas' header 0, 1, 2, ... With under 3 columns it may be data."""
    cells = row[1:] if _INDEX_NAME.fullmatch(row[0]) else row
    if cells not in (list(map(str, range(first, first + len(cells)))) for first in (0, 1)):
        return False
    has_fractions = any(re.search(r"\d[.,]\d", cell) for other in below for cell in other)
    return len(cells) > 2 or len(cells) < len(row) or has_fractions


def _is_index(header: list[str] | None, column: list[str], spec: InputSpec) -> bool:
    """Return whether the first column only names or counts the rows."""
    if header and spec.is_side_column(header[0]):
        return False
    if header and (_INDEX_NAME.fullmatch(header[0]) or _TARGET_NAME.fullmatch(header[0])):
        return bool(_INDEX_NAME.fullmatch(header[0]))
    if column and not any(map(_VALUE.fullmatch, column)):
        return spec.name != "groups" or len(set(column)) == len(column)
    counts = [int(cell) - index for index, cell in enumerate(column) if cell.isdecimal()]
    return len(counts) == len(column) >= 8 and len(set(counts)) == 1
