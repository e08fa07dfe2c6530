"""Detects which of a text file's first rows is its header, and where its data starts."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from senn_fast._tables.formats import cells, columns
from senn_fast._tables.formats.separator import MOST_TITLE_LINES
from senn_fast._tables.formats.table import InputSpec

Row = list[str]

_FEWEST_TITLES_TO_TELL = 8
"""A row of fewer whole numbers may count up by chance."""


class Top(NamedTuple):
    """The header, if there is one, and the index of the first row of data."""

    header: Row | None
    start: int


class FirstRows:
    """The first rows that are not blank. The later half of them is taken to be data.

    Attributes:
        numeric: the columns that hold numbers.
        has_ids: whether the first column could name the rows.
    """

    def __init__(self, rows: list[Row], width: int, spec: InputSpec) -> None:
        self.rows, self.width, self.spec = rows, width, spec
        data = [self._padded(row) for row in rows[len(rows) // 2 :]]
        last = data[-(3 if width > 100 else 20) :]
        by_column = list(zip(*last, strict=True))
        self.numeric = [i for i, column in enumerate(by_column) if _holds_numbers(column)]
        self._answers = {i for i in self.numeric if _are_answers(by_column[i])}
        if spec.may_hold_names and width <= 2:
            are_numbers = [cells.is_value(self._padded(row)[-1]) for row in rows]
            if are_numbers != sorted(are_numbers):  # names, of which some are numbers
                self.numeric = [i for i in self.numeric if i != width - 1]
        first = [row[0] for row in data]
        self.has_ids = width > 1 and (0 not in self.numeric or cells.are_distinct_integers(first))

    def top(self) -> Top:
        stated = self.spec.options.header
        if type(stated) is int:  # the lines above it are gone
            return self._under(0)
        if stated is not False:
            for index, row in reversed(list(enumerate(self.rows[: MOST_TITLE_LINES + 1]))):
                if self._fits(row) and self._has_known_title(row):
                    return self._under(index)
        return self._above_numbers() if self.numeric else self._above_names()

    def _above_numbers(self) -> Top:
        rows, stated = self.rows, self.spec.options.header
        start = next((i for i, row in enumerate(rows) if self._is_numbers(row)), len(rows))
        above = [i for i in range(start) if self._fits(rows[i])]
        if stated is False:
            return Top(None, next((i for i in above if not _is_comment(rows[i])), start))
        if above:
            # A row of data with a bad cell may follow the header, and a title may precede it.
            words = [i for i in above if self._names_columns(rows[i], rows[start:])]
            if not (words or stated):
                raise self._ambiguous(above[0], "has both numbers and text")
            index = words[-1] if words else above[0]
            for other in above:
                if other < index and not stated and self._may_be_more_than_a_title(rows[other]):
                    raise self._two_headers(other, index)
            return self._under(index)
        if start == len(rows):
            return Top(None, 0)
        return self._under(start) if stated else self._with_numbered_columns(start)

    def _may_be_more_than_a_title(self, row: Row) -> bool:
        """Any other input that lacks a row is found out, as it differs from the activations."""
        if self.spec.name != "activations" or _is_comment(row):
            return False
        return all(row[1:]) or any(cells.is_value(self._padded(row)[i]) for i in self.numeric)

    def _names_columns(self, row: Row, below: list[Row]) -> bool:
        """Whether a row with some words is a header, such as ``a,b,2020,d``."""
        if _is_comment(row):
            return True
        row = self._as_header(row)
        numbers = {i: row[i] for i in self.numeric if cells.is_value(row[i])}
        titles = [*numbers.values()]
        if not numbers or columns.is_target_title(row[-1]):
            return True
        if cells.is_word(row[0]) and 0 in self.numeric:
            if columns.is_id_title(row[0]) or columns.is_target_title(row[0]):
                return True
            if self.has_ids:
                return cells.are_distinct_integers(titles)
        if len(titles) > 2 and titles[0] in ("0", "1") and cells.count_up(titles):
            return True
        recurs = any(other[i : i + 1] == [x] for other in below for i, x in numbers.items())
        are_few = 2 * len(numbers) <= len(self.numeric)
        return are_few and not recurs and cells.are_distinct_integers(titles)

    def _with_numbered_columns(self, index: int) -> Top:
        """Decide whether the first row of numbers is a header, such as ``0,1,2`` or ``10,20``."""
        row, below = self.rows[index], self.rows[index + 1 :]
        as_header, as_data = self._under(index), Top(None, index)
        if not self._fits(row):
            return as_data
        row = self._as_header(row)
        if self.has_ids and columns.is_id_title(row[0]):
            return as_header
        first_column = [other[0] for other in (row, *below)]
        has_enough = len(below) >= columns.FEWEST_ROWS_TO_TELL
        if has_enough and self.has_ids and cells.count_up(first_column):
            return as_data
        titles = [row[i] for i in self.numeric]
        if not cells.are_distinct_integers(titles) or min(map(int, titles)) < 0:
            return as_data
        if any(columns.is_target_title(cell) for cell in row):
            return as_header
        data = [[other[i] for i in self.numeric] for other in map(self._padded, below)]
        whole = [list(map(int, x)) for x in data if all(map(cells.is_integer, x))]
        is_default = cells.count_up(titles) and int(titles[0]) <= (len(titles) > 2)
        numbers = list(map(int, titles))
        rises = _rises(numbers) and len(titles) > 2
        if len(whole) < len(data) and not whole:
            has_integers = any(cells.is_integer(cell) for other in data for cell in other)
            if is_default and (rises or not has_integers):
                return as_header
            if len(titles) == 1 and not is_default:
                return as_data
            if has_enough and (rises or not has_integers):
                return as_header
            raise self._ambiguous(index, "has only whole numbers, unlike the rows below")
        is_binary = all(abs(value) <= 1 for other in whole for value in other)
        if is_binary and has_enough and len(titles) > 1 and max(numbers) > 1:
            return as_header
        is_unlike = not any(map(_rises, whole))
        if is_default and (not below or (is_unlike and len(titles) >= _FEWEST_TITLES_TO_TELL)):
            return as_header if rises else as_data
        if is_default and self.spec.name == "activations":
            raise self._ambiguous(index, "counts up, as the numbers of columns do")
        if is_default:  # the number of rows will show if this is wrong
            return as_header if rises else as_data
        if has_enough and rises and is_unlike:
            raise self._ambiguous(index, "rises from left to right, unlike the rows below")
        return as_data

    def _above_names(self) -> Top:
        """A header or a title is known by being none of the names."""
        rows, spec = self.rows, self.spec
        full = [i for i, row in enumerate(rows) if self._fits(row)] or [0]
        if spec.options.header is False:
            return Top(None, full[0])
        names, known = {i: cells.folded(rows[i][-1]) for i in full}, spec.folded_names
        counts = Counter(names.values())
        may_be_new = not known or spec.name == "groups"
        first_name = next(
            (i for i, x in names.items() if x in known or (may_be_new and counts[x] > 1)),
            full[0] + 1,
        )
        titled = [i for i in full if i < first_name and columns.is_target_title(names[i])]
        if titled or spec.options.header or first_name > full[0]:
            return self._under(titled[-1] if titled else full[0])
        return Top(None, full[0])

    def _has_known_title(self, row: Row) -> bool:
        if columns.has_expected_titles(row, self.spec):
            return True
        return any(columns.is_known_title(x, self.spec) for x in row if not cells.is_value(x))

    def _is_numbers(self, row: Row) -> bool:
        """Whether a row has numbers, or marks for missing ones, wherever the data has them."""
        if _is_comment(row) or (self.width > 1 and not any(row[1:]) and row[0]):
            return False
        padded = self._padded(row)
        own = [
            cells.YES_OR_NO.get(padded[i].lower(), padded[i]) if i in self._answers else padded[i]
            for i in self.numeric
            if padded[i]
        ]
        is_title = len(row) != self.width and any(map(cells.is_word, row[self.has_ids :]))
        are_values = all(map(cells.is_meant_as_value, own))
        return bool(own) and are_values and not is_title

    def _fits(self, row: Row) -> bool:
        """Whether a row could name the columns."""
        row = self._as_header(row)
        n_filled = sum(map(bool, row))
        is_filled = 2 * n_filled > self.width or (not row[0] and n_filled == self.width - 1)
        return len(row) == self.width and is_filled

    def _as_header(self, row: Row) -> Row:
        if _is_comment(row):  # as NumPy writes a header
            first = row[0].removeprefix("#").strip()
            row = [first, *row[1:]] if first or len(row) <= self.width else row[1:]
        is_short = self.has_ids and len(row) == self.width - 1  # R leaves out the index's name
        return [""] * is_short + row

    def _under(self, index: int) -> Top:
        header = self._as_header(self.rows[index])
        if len(header) != self.width and self.spec.options.header is not None:
            raise ValueError(
                f"its header, {cells.listed(header)}, has {len(header)} cells, but its rows have "
                f"{self.width}"
            )
        return Top(self._padded(header), index + 1)

    def _padded(self, row: Row) -> Row:
        return row[: self.width] + [""] * (self.width - len(row))

    def _ambiguous(self, index: int, reason: str) -> ValueError:
        yes, no = (self.spec.flag("header", answer) for answer in ("yes", "no"))
        return ValueError(
            f"its first row, {cells.listed(self.rows[index], 6)}, {reason}, so it may be a header "
            f"or data. Pass {yes} or {no}"
        )

    def _two_headers(self, upper: int, lower: int) -> ValueError:
        return ValueError(
            f"either {cells.listed(self.rows[upper])} or {cells.listed(self.rows[lower])} may be "
            f"its header. Pass {self.spec.flag('header', 'N')} for N lines above the header, and "
            "remove any line between that and the data"
        )


def _holds_numbers(column: tuple[str, ...]) -> bool:
    if all(map(cells.is_value, column)):
        return True
    return any(column) and not cells.holds_text(column)


def _are_answers(column: tuple[str, ...]) -> bool:
    """Only above these is ``No`` a value, and not a title."""
    return any(cell.lower() in cells.YES_OR_NO for cell in column)


def _is_comment(row: Row) -> bool:
    return row[0] == "#" or (row[0].startswith("#") and row[0][1:2].isspace())


def _rises(values: list[int]) -> bool:
    return all(left < right for left, right in pairwise(values))
