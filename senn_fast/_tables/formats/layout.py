"""The layout of a CSV file, as pandas, polars, R, NumPy or a spreadsheet saves it."""

from pathlib import Path
from typing import NamedTuple, TextIO

from senn_fast._tables.formats import cells, records
from senn_fast._tables.formats.columns import ROWS_SAMPLED, Sample
from senn_fast._tables.formats.header import FirstRows, Row
from senn_fast._tables.formats.separator import MOST_TITLE_LINES, find_separator, mode
from senn_fast._tables.formats.table import InputSpec

_CHARACTERS_SAMPLED, _FEWEST_LINES_SAMPLED = 2**18, MOST_TITLE_LINES + 12


class Layout(NamedTuple):
    """Where a file's table is.

    Attributes:
        first_line: the number of lines above the data.
        used: the positions in a record of the table's columns. Spreadsheets also save cells that
            were only formatted, as empty columns without a name.
        sample: the header and the first rows, in those columns.
        skipped: the lines above the data that are not blank, the header's too.
    """

    separator: str
    first_line: int
    used: list[int]
    sample: Sample
    skipped: list[str]


def find_layout(path: Path, spec: InputSpec) -> Layout:
    n_above = spec.options.header if type(spec.options.header) is int else 0
    with records.opened(path, spec.options.encoding) as file:
        above = [records.read_lines(file).strip() for _ in range(min(n_above, 2**16))]
        lines = _first_lines(file)
        separator = find_separator(lines, spec)
        text = records.read_records(file, separator, 0, "".join(lines))
    rows, starts, ends, number = [], [], [], 0
    for record in text.split("\n"):
        end = number + records.n_lines_in(record)
        if not records.is_empty(record, separator) and not record.lower().startswith("sep="):
            rows.append(records.cells_of(record, separator))
            starts.append(number)
            ends.append(end)
        number = end
    if not rows:
        raise ValueError(f"it has nothing after line {n_above}" if n_above else "it is empty")
    used = _used_columns(rows)
    rows = [_in_columns(row, used) for row in rows]
    header, start = FirstRows(rows, len(used), spec).top()
    data = [(row + [""] * len(used))[: len(used)] for row in rows[start:]]
    columns = list(zip(*data, strict=True)) or [()] * len(used)
    first_line = 0
    if start:  # an empty row under the header may be a row, but not one under a title
        first_line = ends[start - 1] if header or not data else starts[start]
    elif lines[0].lower().startswith("sep="):
        first_line = 1
    return Layout(
        separator,
        n_above + first_line,
        used,
        Sample(header, columns, {i for i, own in enumerate(columns) if _holds_text(own)}),
        [*filter(None, above), *(lines[number].strip() for number in starts[:start])],
    )


def _first_lines(file: TextIO) -> list[str]:
    found, n_filled, size = [], 0, 0
    while line := records.read_lines(file):
        found.append(line)
        n_filled += bool(line.strip(',;|"\t\n '))
        size += len(line)
        if n_filled >= (_FEWEST_LINES_SAMPLED if size > _CHARACTERS_SAMPLED else ROWS_SAMPLED):
            break
    return found


def _used_columns(rows: list[Row]) -> list[int]:
    """Return the columns that have a name or a value. A title does not make one."""
    width, n_filled = mode(map(len, rows)), [len(row) - row.count("") for row in rows]
    least = min(2, mode(n_filled))
    table = [row for row, n in zip(rows, n_filled, strict=True) if n >= least and len(row) == width]
    filled = [i for i, column in enumerate(zip(*table, strict=True)) if any(column)]
    return filled or list(range(width))


def _in_columns(row: Row, used: list[int]) -> Row:
    """Return a row's cells in the table's columns, and any that stand to the right of them."""
    beyond = row[used[-1] + 1 :]
    inside = row[: len(used)] if used[-1] < len(used) else [row[i] for i in used if i < len(row)]
    return (inside + beyond if any(beyond) else inside) or [""]


def _holds_text(column: tuple[str, ...]) -> bool:
    """One that opens with a fraction is not looked at further, since a table may have many."""
    opens_with_fraction = column and cells.is_value(column[0]) and not cells.is_whole(column[0])
    return not opens_with_fraction and cells.holds_text(column)
