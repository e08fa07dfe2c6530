"""Says what a job has read. The command line prints this, and a program gets it from logging."""

import logging
from collections import Counter
from collections.abc import Iterable

from senn_fast._core.text import printable_name
from senn_fast._tables.source import Source

LOGGER = logging.getLogger("senn_fast.jobs")

_MOST_NOTES = 12


def _make_printable(record: logging.LogRecord) -> bool:
    """Names from files pass through the log, often to a terminal."""
    record.msg, record.args = printable_name(record.getMessage()), ()
    return True


LOGGER.addFilter(_make_printable)


def describe(source: Source, more: Iterable[str] = ()) -> str:
    """Return one line about an input. A note that holds for only some files says for how many."""
    tables, paths = source.tables, source.paths
    where = str(paths[0]) + f" and {counted(len(paths) - 1, 'more file')}" * (len(paths) > 1)
    counts = Counter(note for table in tables for note in table.notes)
    notes = [
        note + f" (in {count} of the files)" * (count < len(tables))
        for note, count in counts.most_common(_MOST_NOTES)
    ]
    notes += [f"{len(counts) - _MOST_NOTES} more such notes"] * (len(counts) > _MOST_NOTES)
    size = f"{counted(source.n_rows, 'row')} of {counted(source.width, 'column')}"
    return "; ".join([f"{source.name}: {size} in {where}", *notes, *more])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
