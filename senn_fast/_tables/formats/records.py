"""A text file as blocks of whole records, which Arrow cuts into cells.

A record is one line without quotes. Where a quoted cell held a separator or a line break, a
character that Unicode leaves to programs stands in. Arrow's own CSV reader takes neither runs of
blanks nor rows of unequal length, and cannot say where in a file a row starts.
"""

import bz2
import contextlib
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import compute

from senn_fast._tables.formats.options import ONE_COLUMN

LONGEST_LINE = 2**22

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATOR, _LINE_BREAK, _NOTHING = "\ufdd0", "\ufdd1", "\ufdd2"
_BLANKS = " \t\N{NO-BREAK SPACE}" + _LINE_BREAK + _NOTHING


@contextlib.contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding or "utf-8") as f:
            yield f
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding or 'UTF-8'} text. Pass its encoding, such as --encoding cp1252 "
            "or --encoding utf-16"
        ) from error


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def read_lines(file: TextIO, size: int = 0) -> str:
    """Read so many characters, and on to the end of a line."""
    text = file.read(size)
    rest = file.readline(LONGEST_LINE)
    if len(rest) == LONGEST_LINE:
        raise ValueError(f"its lines must have under {LONGEST_LINE} characters")
    text += rest
    if "\0" in text:
        raise UnicodeError
    return text.replace("\ufeff", "")


def read_records(file: TextIO, separator: str, size: int, start: str = "") -> str:
    """Read lines up to the end of a record, and unquote them. ``start`` has been read already."""
    text = start or read_lines(file, size)
    while True:
        records, open_cell = unquoted(text, separator)
        if open_cell is None:
            return records
        more = read_lines(file, len(open_cell))
        if not more:
            raise ValueError(f"the quote before {open_cell[:60]!r} is never closed")
        if len(open_cell) >= LONGEST_LINE:
            raise ValueError(
                f"the quote before {open_cell[:60]!r} is not closed within {LONGEST_LINE} "
                "characters, which is the limit for a cell"
            )
        text += more


def unquoted(text: str, separator: str) -> tuple[str, str | None]:
    """Return lines as records, and the last cell if its quote is still open."""
    if '"' not in text:
        return text, None
    if _are_quotes_needless(text, separator):
        return text.encode().replace(b'"', b"").decode(), None  # faster than str.replace
    edge = re.escape(separator) + ("\t\n" if separator == " " else "\n")
    opening = f'"(?:(?<![^{edge}]")|(?<=[{edge}] "))'  # elsewhere in a cell, a quote is text
    parts = re.split(opening + r'([^"]*+(?:""[^"]*+)*+)(?:"|\Z)', text + "\n")
    open_cell = parts[-2] if len(parts) > 1 and not parts[-1] else None
    quoted = "\0".join(cell or _NOTHING for cell in parts[1::2])
    quoted = quoted.replace('""', '"').replace("\n", _LINE_BREAK)
    if separator != ONE_COLUMN:
        quoted = quoted.replace(separator, _SEPARATOR)
    if len(parts) > 1:
        parts[1::2] = quoted.split("\0")
    return "".join(parts).removesuffix("\n"), open_cell


def _are_quotes_needless(text: str, separator: str) -> bool:
    """Whether each pair encloses a whole cell of plain text, as where every number is quoted."""
    if separator not in (",", ";", "\t", "|"):
        return False
    codes = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
    is_edge = (codes == ord(separator)) | (codes == ord("\n"))
    quotes = np.flatnonzero(codes == ord('"'))
    if len(quotes) % 2 or (np.diff(quotes) == 1).any():
        return False
    holds_edge = np.logical_or.reduceat(is_edge, quotes)[::2]
    return bool((is_edge[quotes[::2] - 1] & is_edge[quotes[1::2] + 1] & ~holds_edge).all())


def n_lines_in(record: str) -> int:
    return 1 + record.count(_LINE_BREAK)


def is_empty(record: str, separator: str) -> bool:
    return not record.lstrip(separator + _BLANKS)


def cells_of(record: str, separator: str) -> list[str]:
    """Return the cells of one record."""
    cells = [record] if separator == ONE_COLUMN else record.split(separator.strip(" ") or None)
    if not record.isascii():
        for stand_in, text in _stand_ins(separator):
            cells = [cell.replace(stand_in, text) for cell in cells]
    return [cell.strip() for cell in cells]


def as_array(records: str) -> Any:
    """Return an array of the lines. Arrow's own split looks for their ends byte by byte."""
    text = records.removesuffix("\n").encode()
    ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    offsets = np.concatenate([[0], np.stack([ends, ends + 1], 1).ravel(), [len(text)]])
    buffers = pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)
    with_ends = pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
    return with_ends.take(np.arange(0, len(with_ends), 2))


def are_empty(records: Any, separator: str = "") -> Any:
    """Return which of an array of records have nothing but blanks and this separator."""
    lengths = compute.binary_length(compute.utf8_ltrim(records, separator + _BLANKS))
    return lengths.to_numpy() == 0


def split(records: Any, separator: str, most: int | None) -> Any:
    """Return a list of cells for each record, after at most so many cuts."""
    if separator == " ":
        trimmed = compute.ascii_trim_whitespace(records)
        return compute.ascii_split_whitespace(trimmed, max_splits=most)
    return compute.split_pattern(records, separator or "\n", max_splits=most)


def as_written(cells: Any, separator: str) -> Any:
    """Return an array of cells as they stood between their quotes, without outer blanks."""
    if compute.all(compute.string_is_ascii(cells)).as_py() is False:
        for stand_in, text in _stand_ins(separator):
            cells = compute.replace_substring(cells, stand_in, text)
    return compute.utf8_trim_whitespace(cells)


def _stand_ins(separator: str) -> list[tuple[str, str]]:
    return [(_SEPARATOR, separator), (_LINE_BREAK, "\n"), (_NOTHING, "")]
