"""Where the rows are in a CSV file, as pandas, R, NumPy or a spreadsheet saves it."""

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
_INDEX_TITLE = re.compile(r"|unnamed: ?0|index|idx|(.*[ _.])?id|row|\.\.\.1", re.IGNORECASE)
_TRUTH_TITLE = re.compile(r"(labels?|concepts?|class|target|name|x|y|v1)", re.IGNORECASE)


class Layout(NamedTuple):
    """The data starts after ``n_skipped`` lines. ``titles`` has one for each cell of a row."""

    separator: str
    decimal: str
    n_skipped: int
    width: int
    titles: list[str] | None
    has_index: bool


def find_layout(path: Path, role: InputSpec) -> Layout:
    with path.open(encoding=ENCODING) as file:
        lines = list(
            itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LINES_SAMPLED)
        )
    if any(len(line) == _LONGEST_LINE or "\0" in line for line in lines):
        raise ValueError(f"it is not UTF-8 text with lines of under {_LONGEST_LINE} characters")
    is_one_column = role.name in SIDE_INPUTS and _is_column_with_decimal_commas(lines)
    separator = ";" if is_one_column else _separator(lines)
    rows = {
        number: cells
        for number, line in enumerate(lines)
        if any(cells := _cells(line, separator)) and not line.lower().startswith("sep=")
    }
    if not rows:
        return Layout(separator, ".", 0, 0, None, False)
    width = _usual(list(map(len, rows.values())))
    numbers = list(rows)
    start = _first_data_row(list(rows.values()), width, role)
    body = [rows[number] for number in numbers[start:]]
    titles = rows[numbers[start - 1]] if start else None
    if titles is not None:
        titles[0] = titles[0].removeprefix("#").strip()  # as NumPy writes a header
        titles = titles[1:] if len(titles) == width + 1 and not titles[0] else titles
        titles = [""] * (len(titles) == width - 1) + titles  # R leaves out the index's title
        titles = titles if len(titles) == width else None
    has_commas = any(re.fullmatch(r"[+-]?\d*,\d+([eE].*)?", cell) for row in body for cell in row)
    has_index = width > 1 and _is_index(titles, [row[0] for row in body], role)
    n_skipped = numbers[start] if body else len(lines)
    return Layout(separator, "," if has_commas else ".", n_skipped, width, titles, has_index)


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line.rstrip("\n")
    return [
        x.strip() for x in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _usual(counts: list[int]) -> int:
    """Titles stand above the data, so a tie goes to the later lines."""
    return Counter(reversed(counts)).most_common(1)[0][0]


def _separator(lines: list[str]) -> str:
    """The first that cuts most lines. A space counts only between values: names have spaces too."""
    lines = [line for line in lines if line.strip()][-20:] or [""]
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        are_values = all(map(_VALUE.fullmatch, rows[-1])) or lines[-1].startswith('"')
        if _usual(list(map(len, rows))) > 1 and (separator != " " or are_values):
            return separator
    return ","


def _is_column_with_decimal_commas(lines: list[str]) -> bool:
    """Whether lines such as ``0,5`` stand under a single title, and so are not two cells."""
    above = [line.strip() for line in lines if line.strip()]
    if not above or not _COMMA_NUMBER.fullmatch(above[-1]):
        return False
    while above and _COMMA_NUMBER.fullmatch(above[-1]):
        above.pop()
    return 0 < len(above) <= _TITLE_LINES and bool(re.fullmatch(r"[^\t;|,]+", above[-1]))


def _first_data_row(rows: list[list[str]], width: int, role: InputSpec) -> int:
    """Return the place of the row that follows any title and header."""

    def last(row: list[str]) -> str:
        return next(cell for cell in reversed(row) if cell)

    def n_values(row: list[str]) -> int:
        return sum(bool(cell and _VALUE.fullmatch(cell)) for cell in row[width > 1 :])

    full = [place for place, row in enumerate(rows) if len(row) == width]
    if headers := [p for p in full[:_TITLE_LINES] if any(map(role.is_side_title, rows[p]))]:
        return headers[-1] + 1
    are_numbers = [bool(n_values(rows[place])) for place in full]
    is_mixed = role.name == "groups" and are_numbers != sorted(are_numbers)
    if role.name == "activations" or (are_numbers[-1] and not is_mixed):
        start = next((place for place in full if n_values(rows[place])), len(rows))
        if start == len(rows) or (width > 1 and start - 1 in full and all(rows[start - 1][1:])):
            return start
        return start + _numbers_the_columns(rows[start], rows[start + 1 :])
    # The rows hold names. A header or a title is known by being none of them.
    known = {name.casefold() for name in role.names or ()}
    counts = Counter(last(rows[place]).casefold() for place in full)
    for place in full:
        name = last(rows[place]).casefold()
        if name in known or (counts[name] > 1 and (not known or role.name == "groups")):
            break
    else:
        place = full[0] + 1
    titles = [p for p in full if p < place and _TRUTH_TITLE.fullmatch(last(rows[p]))]
    return titles[-1] + 1 if titles else min(place, full[0] + 1)


def _numbers_the_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is pandas' header 0, 1, 2, ... With one or two columns it may be data."""
    cells = row[1:] if _INDEX_TITLE.fullmatch(row[0]) else row
    if cells not in (list(map(str, range(first, first + len(cells)))) for first in (0, 1)):
        return False
    has_fractions = any(re.search(r"\d[.,]\d", cell) for other in below for cell in other)
    return len(cells) > 2 or len(cells) < len(row) or has_fractions


def _is_index(titles: list[str] | None, column: list[str], role: InputSpec) -> bool:
    """Whether the first column only names or counts the rows."""
    if titles and role.is_side_title(titles[0]):
        return False
    if titles and (_INDEX_TITLE.fullmatch(titles[0]) or _TRUTH_TITLE.fullmatch(titles[0])):
        return bool(_INDEX_TITLE.fullmatch(titles[0]))
    if column and not any(map(_VALUE.fullmatch, column)):
        return role.name != "groups" or len(set(column)) == len(column)
    counts = [int(cell) - place for place, cell in enumerate(column) if cell.isdecimal()]
    return len(counts) == len(column) >= 8 and len(set(counts)) == 1
