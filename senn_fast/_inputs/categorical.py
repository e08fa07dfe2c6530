"""Categorical concepts: a table with one column of words for each group of alternatives.

The activation ``streaks=regular``, or ``streaks::regular``, is true where the column ``streaks``
says ``regular``. A cell is read by itself, so it means the same in every call and every chunk.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import frames
from senn_fast._core.arrays import Array, NamedArray, header
from senn_fast._core.columns import Names, folded, positions_by_name
from senn_fast._core.rows import RowError

NOT_AVAILABLE = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
"""How programs write a missing value, in lower case."""

_UNKNOWN = NOT_AVAILABLE | {"unknown", "cannot tell"}
_NONE_OF_THEM = frozenset({"absent", "none", "no", "false", "other"})
"""Any other word that no activation names may be a typo, and is an error."""

_YES = frozenset({"1", "yes", "true", "present"})
_NAME = re.compile(r"(.+?)(?:::|=)(.+)", re.DOTALL)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?|true|false")
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0*")
_IS_NONE, _IS_UNKNOWN, _IS_UNNAMED = -1, -2, -3
_CELLS_SAMPLED = 200


class Column(NamedTuple):
    """A table's column, the concepts that it settles, and the word for each of them.

    A plain column of 0 and 1 has one concept and no word.
    """

    title: str
    concepts: list[int]
    words: list[str]

    def code_of(self, cell: Any) -> int:
        """Return a cell's place among ``concepts``, or what else it says."""
        word = _spelling(cell)
        if cell is not None and word in self.words:
            return self.words.index(word)
        if word in _UNKNOWN:
            return _IS_UNKNOWN
        if self._is_yes_or_no and (word in _YES or word == "0"):
            return _IS_NONE if word == "0" else 0
        return _IS_NONE if word in _NONE_OF_THEM else _IS_UNNAMED

    @property
    def _is_yes_or_no(self) -> bool:
        return len(self.concepts) == 1 and _YES.issuperset(self.words)

    def is_shown_by(self, first_cells: Sequence[Any]) -> bool:
        """Whether cells are its words, and not 0 and 1, or concepts' indices or whole names."""
        if not self.words:
            return False
        found = set(map(_spelling, first_cells)) - NOT_AVAILABLE
        if any(_split(cell)[1] in self.words for cell in found):
            return False
        if not found:
            return len(self.words) > 1
        if all(map(_NUMBER.fullmatch, found)):
            return len(self.words) > 1 and any(map(_NUMBER.fullmatch, self.words))
        return True

    def unnamed(self, cell: Any, row: int, argument: str) -> RowError:
        if self.words:
            advice = (
                f"which is none of the activations' {self.words!r:.200}. Mend it, write 'none' for "
                "none of them, or leave the cell empty if it is unknown"
            )
        else:
            advice = "which takes 0 and 1, or an empty cell if it is unknown"
        after = f" of its column {self.title!r}, {advice}"
        return RowError(argument, f"{argument} has {cell!r:.80} in row ", row, after)


class WordTable(NamedTuple):
    """Some rows of a table of words: its columns, and the cells of each."""

    columns: Sequence[Column]
    cells: Sequence[np.ndarray]

    def expanded(self, argument: str) -> np.ndarray:
        """Return float32 ``(N, C)`` of 1, 0, and NaN where it is unknown."""
        n_concepts = sum(len(column.concepts) for column in self.columns)
        values = np.empty((len(self.cells[0]), n_concepts), np.float32)
        for column, cells in zip(self.columns, self.cells, strict=True):
            codes = _codes(column, cells.tolist(), argument)
            own = (codes[:, None] == np.arange(len(column.concepts))).astype(np.float32)
            own[codes == _IS_UNKNOWN] = np.nan
            values[:, column.concepts] = own
        return values

    def as_truth(self, given_mask: Array | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return it as ``concepts`` and ``concept_mask``, which is ``None`` if all are known."""
        if given_mask is not None:
            raise ValueError(
                "in a table of words, an empty cell is unknown; leave out concept_mask="
            )
        values = self.expanded("concepts")
        is_known = ~np.isnan(values)
        return values, None if is_known.all() else is_known


def groups_of(columns: Sequence[Column]) -> Names:
    """Return for each concept the title of its column, or ``None`` if there are no columns."""
    titles = {concept: column.title for column in columns for concept in column.concepts}
    return tuple(titles[concept] for concept in range(len(titles))) or None


def word_table(table: Array, candidates: Iterable[Names]) -> WordTable | None:
    """Return a data frame as a table of words, if it is one by any of these concept names."""
    if isinstance(table, WordTable):
        return table
    if isinstance(table, NamedArray) or (titles := header(table)) is None:
        return None

    def first_cells(place: int) -> list[Any]:
        return frames.cells(table, place, _CELLS_SAMPLED).tolist()

    found = find_columns(titles, first_cells, candidates)
    if found is None:
        return None
    return WordTable(list(found.values()), [frames.cells(table, place) for place in found])


def find_columns(
    titles: Sequence[str], first_cells: Callable[[int], Sequence[Any]], candidates: Iterable[Names]
) -> dict[int, Column] | None:
    """Return the columns of a table of words by their places, or ``None`` if it is no such table.

    Args:
        candidates: the names that the concepts may go by.
    """
    for names in filter(None, candidates):
        if not any(map(_NAME.fullmatch, names)) or positions_by_name(titles, names):
            continue
        found, lacking = _matched(titles, names)
        if not any(column.is_shown_by(first_cells(place)) for place, column in found.items()):
            continue
        if lacking:
            raise ValueError(
                f"a table of words needs one column for each of the concepts, but "
                f"{list(titles)!r:.200} has not just one for {lacking!r:.200}"
            )
        return found
    return None


def has_all_titles(titles: Sequence[str], names: Names) -> bool:
    """Whether these could head a table of words for the concepts."""
    if not names or not any(map(_NAME.fullmatch, names)):
        return False
    return not _matched(titles, names)[1]


def _matched(titles: Sequence[str], names: Sequence[str]) -> tuple[dict[int, Column], list[str]]:
    """Return the columns that the names call for, and the names that find not just one."""
    places: dict[str, list[int]] = {}
    for place, title in enumerate(titles):
        places.setdefault(folded(title), []).append(place)
    found, lacking = dict[int, Column](), []
    for concept, name in enumerate(names):
        title, word = (name, None) if folded(name) in places else _split(name)
        if len(own := places.get(folded(title), [])) != 1:
            lacking.append(name)
            continue
        column = found.setdefault(own[0], Column(title, [], []))
        if column.concepts and (word is None or not column.words or word in column.words):
            lacking.append(name)  # another concept reads the same cells
            continue
        column.concepts.append(concept)
        if word is not None:
            column.words.append(word)
    return found, lacking


def _split(name: str) -> tuple[str, str | None]:
    """Return the title of a concept's column, and its word if it has one."""
    if parts := _NAME.fullmatch(name):
        return parts[1].strip(), _spelling(parts[2])
    return name, None


def _spelling(cell: Any) -> str:
    """Return a cell without its case and spacing. A grade may have been stored as a float."""
    word = "" if cell is None else folded(str(cell))
    whole = _WHOLE_NUMBER.fullmatch(word)
    return whole[1] if whole else word


def _codes(column: Column, cells: list[Any], argument: str) -> np.ndarray:
    try:
        codes = np.fromiter(map(functools.cache(column.code_of), cells), np.intp, len(cells))
    except TypeError:  # a list has no hash
        raise TypeError(
            f"{argument} must have one word in each cell of its column {column.title!r}"
        ) from None
    if (is_unnamed := codes == _IS_UNNAMED).any():
        row = int(is_unnamed.argmax())
        raise column.unnamed(cells[row], row, argument)
    return codes
