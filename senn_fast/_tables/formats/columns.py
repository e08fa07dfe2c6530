"""Which columns of a table hold an input's values. Every other column is a possible key.

CSV and Parquet share this, so that one table gives one result from both.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from senn_fast._core.columns import positions_by_name
from senn_fast._inputs import categorical
from senn_fast._tables.formats import cells
from senn_fast._tables.formats.options import INPUTS
from senn_fast._tables.formats.table import SIDE_INPUTS, InputSpec, Key

ROWS_SAMPLED = 200
FEWEST_ROWS_TO_TELL = 8
"""In fewer rows, data may count up or be all distinct by chance."""

_NO_NAME = re.compile(
    r"|unnamed: ?0(\.\d)?|index|idx|level_\d|row(_nr)?|\.\.\.1|__index_level_\d+__", re.IGNORECASE
)
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?ids?|(image|img|file|path)s?([ _.]?(name|path|file)s?)?)|.*[a-z]I[dD]"
)
_TARGET_NAME = re.compile(r"(labels?|concepts?|class|target|name|x|y|v1)", re.IGNORECASE)


class Sample(NamedTuple):
    """What is known of a table's columns before it is read.

    Attributes:
        header: their names, or ``None``.
        columns: the first cells of each, as text. Those of floats may be left out.
        text: the columns that hold no numbers.
        frame_index: those that the file itself marks as a data frame's index.
    """

    header: Sequence[str] | None
    columns: Sequence[Sequence[str]]
    text: Collection[int]
    frame_index: Collection[int] = ()

    def title(self, position: int) -> str:
        return self.header[position] if self.header else ""

    def is_whole(self, position: int) -> bool:
        column = self.columns[position]
        return any(column) and all(map(cells.is_whole, filter(None, column)))


class Choice(NamedTuple):
    """The positions of an input's values, and the fields of ``Table`` that follow from them."""

    values: list[int]
    facts: dict[str, Any]


def choose(sample: Sample, spec: InputSpec) -> Choice:
    everything = range(len(sample.columns))
    header = sample.header or [""] * len(everything)
    chosen = chosen_keys(header, spec)
    taken = set(map(_plural, ("labels", "concepts", *spec.side_columns)))
    free = [i for i in everything if _plural(header[i]) not in taken or i in chosen]
    facts: dict[str, Any] = {}

    values = _named_columns(sample, spec) if spec.key is None else None
    is_named = values is not None
    if by_place := _columns_of_words(sample, spec):
        values = list(by_place)
        is_named = True
        facts["categorical"] = tuple(by_place.values())
        facts["columns"] = tuple(column.title for column in by_place.values())
    elif values is not None:
        facts["columns"] = spec.columns
    elif (own := _own_column(sample, spec)) is not None:
        values = [own]
    else:
        values = _unnamed_values(sample, [i for i in free if i not in chosen], spec)
        if spec.name == "activations" and not chosen and spec.options.id_column is not False:
            facts = _doubts(sample, values)
    if header and not values:
        raise ValueError(f"it has no column of {spec.name}, only {cells.listed(header)}")
    if sample.header:
        facts.setdefault("columns", tuple(header[i] for i in values))

    others = sorted(set(free) - set(values))
    keys = [key_of(header[i], i, sample.columns[i], i in chosen) for i in chosen or others]
    if spec.options.id_column is not False:
        facts["keys"] = tuple(keys)
    if not (is_named or chosen):
        words = [key for key in keys if key.place in sample.text and not key.names_rows]
        facts["word_columns"] = tuple(key.name for key in words)
    if left_out := [header[i] or "the index" for i in sorted(set(everything) - set(values))]:
        facts["notes"] = (f"not values: {cells.listed(left_out)}",)
    return Choice(values, facts)


def key_of(title: str, place: Any, first: Sequence[str], is_chosen: bool) -> Key:
    """Describe a possible key, given its first cells."""
    name = title if is_chosen or not _NO_NAME.fullmatch(title) else ""
    is_titled = is_chosen or bool(_ID_NAME.fullmatch(title))
    if any(cells.is_value(cell) and not cells.is_whole(cell) for cell in first[:20]):
        return Key(name, place, first, is_titled, is_titled, is_chosen)  # a measurement
    names_rows = is_titled or not name or 2 * len(set(first) - {""}) > len(first)
    return Key(name, place, first, names_rows, is_titled, is_chosen)


def chosen_keys(header: Sequence[str], spec: InputSpec) -> list[int]:
    """Return the columns that ``--id-column`` names, if they are all there."""
    name = spec.options.id_column
    if not isinstance(name, str) or not name:
        return []
    return positions_by_name(header, [name]) or positions_by_name(header, name.split(",")) or []


def choose_array(names: list[str], keys: Collection[str], spec: InputSpec) -> str:
    """Return the name of an input's array in an archive, in which ``keys`` hold no values."""
    if spec.key is not None:
        return names[_position(spec.key, names, "array")]
    named = [name for name in names if _plural(name) == _plural(spec.name)]
    found = named or [name for name in names if name not in keys] or names
    if len(found) != 1:
        raise ValueError(
            f"it holds the arrays {names!r:.200}, and none is named {spec.name!r}. Choose one with "
            "PATH:NAME"
        )
    return found[0]


def is_known_title(cell: str, spec: InputSpec) -> bool:
    """Whether a cell names a column that the job asks for, and so stands in the header."""
    known = list(spec.side_columns)
    if spec.key or spec.name in SIDE_INPUTS:
        known.append(spec.key or spec.name)
    if isinstance(spec.options.id_column, str):
        known += spec.options.id_column.split(",")
    return bool(cell) and _plural(cell) in map(_plural, known)


def has_expected_titles(row: Sequence[str], spec: InputSpec) -> bool:
    """Whether a row names all the columns of a table of words, and so is its header."""
    candidates = (spec.columns, spec.names) if spec.name == "concepts" else ()
    return any(categorical.has_all_titles(row, names) for names in candidates)


def is_id_title(cell: str) -> bool:
    return bool(_NO_NAME.fullmatch(cell) or _ID_NAME.fullmatch(cell))


def is_target_title(cell: str) -> bool:
    return bool(_TARGET_NAME.fullmatch(cell))


def is_role(name: str) -> bool:
    """Whether a column or an array is named for one of a job's inputs."""
    return _plural(name) in map(_plural, INPUTS)


def _named_columns(sample: Sample, spec: InputSpec) -> list[int] | None:
    """Return the columns that have the expected names, in their order, if all are there."""
    if not sample.header or not spec.columns:
        return None
    found = positions_by_name(sample.header, spec.columns)
    if found and spec.name in ("concepts", "concept_mask"):
        # The activations may still count a key among their columns.
        return None if any(_is_graded(sample, i) for i in found) else found
    return found


def _columns_of_words(sample: Sample, spec: InputSpec) -> dict[int, categorical.Column] | None:
    if spec.name != "concepts" or not sample.header or _own_column(sample, spec) is not None:
        return None
    titles = list(sample.header)
    if spec.is_beside_activations:
        for position in positions_by_name(titles, spec.columns or ()) or ():
            titles[position] = ""
    return categorical.find_columns(titles, sample.columns.__getitem__, (spec.names, spec.columns))


def _own_column(sample: Sample, spec: InputSpec) -> int | None:
    """Return the column that is named for the input. A table may hold other inputs too."""
    if spec.key is not None:
        if not sample.header:
            raise ValueError(f"it has no header, so no column is named {spec.key!r}")
        return _position(spec.key, sample.header, "column")
    kinds = list(map(_plural, sample.header or ()))
    own = [i for i, kind in enumerate(kinds) if kind == _plural(spec.name)]
    if spec.name == "groups" and not own:  # to report by class
        rest = [i for i, name in enumerate(sample.header or ()) if not is_id_title(name)]
        own = rest if [kinds[i] for i in rest] in (["labels"], ["concepts"]) else []
    return own[0] if len(own) == 1 else None


def _unnamed_values(sample: Sample, free: list[int], spec: InputSpec) -> list[int]:
    """Return the columns that are left once those that cannot be values are set aside."""
    if spec.is_label_table and spec.is_beside_activations:
        raise ValueError(
            "it holds the activations too. Say which columns are the labels, with --label-names "
            "or PATH:NAME"
        )

    def without(others: Collection[int]) -> list[int]:
        return [i for i in values if i not in others] or values

    values = free
    values = without({i for i in values if _is_marked_as_key(sample, i, spec)})
    if spec.name != "activations" or spec.options.id_column is not False:
        values = without({i for i in values if _counts(sample, i)})
    if spec.may_hold_names:
        if named := [i for i in values if _holds_known_names(sample.columns[i], spec)]:
            return named
        if len(values) == 2 and _are_ids(sample.columns[values[0]]):
            return values[1:]
    if spec.name in ("labels", "groups") and not spec.is_label_table:
        return without({i for i in values if i in sample.text and _are_ids(sample.columns[i])})
    values = without(sample.text)
    if spec.name in ("concepts", "concept_mask"):
        return without({i for i in values if _is_graded(sample, i)})
    return values


def _is_marked_as_key(sample: Sample, position: int, spec: InputSpec) -> bool:
    """Whether its title says so. A concept may be called ``has_id``, so its cells have a say."""
    title = sample.title(position)
    if position in sample.frame_index or (title and cells.folded(title) in spec.shared_keys):
        return True
    if not sample.header or not is_id_title(title):
        return False
    if not title or title.lower().startswith("unnamed"):
        return position == 0 or bool(title)
    column = sample.columns[position]
    is_binary = len(column) > 2 and cells.is_binary(column)
    has_no_rows = not any(sample.columns)
    return position in sample.text or has_no_rows or (sample.is_whole(position) and not is_binary)


def _counts(sample: Sample, position: int) -> bool:
    column = sample.columns[position]
    if len(column) < FEWEST_ROWS_TO_TELL or is_target_title(sample.title(position)):
        return False
    return cells.count_up(column[:3]) and cells.count_up(column)


def _are_ids(column: Sequence[str]) -> bool:
    are_numbers = all(map(cells.is_value, column))
    if are_numbers and (len(column) < 4 or not all(map(cells.is_whole, column))):
        return False
    return len(set(column)) > 0.9 * len(column)


def _holds_known_names(column: Sequence[str], spec: InputSpec) -> bool:
    known = spec.folded_names
    if not known or all(map(cells.is_value, column)):
        return False
    return 2 * sum(cells.folded(cell) in known for cell in column) > len(column)


def _is_graded(sample: Sample, position: int) -> bool:
    """Whether it holds whole numbers, of which more than a stray few are not 0, 1 or -1."""
    column = sample.columns[position]
    n_others = len(column) - sum(map(cells.BINARY.__contains__, column))
    return 5 * n_others > len(column) and sample.is_whole(position)


def _doubts(sample: Sample, values: list[int]) -> dict[str, Any]:
    """Say which values of the activations another input may yet show to be keys."""
    whole = [i for i in values if cells.is_binary(sample.columns[i]) or sample.is_whole(i)]
    whole = [i for i in whole if sample.columns[i]]
    facts: dict[str, Any] = {"whole_columns": tuple(map(sample.title, whole))}
    distinct = [i for i in whole if len(set(sample.columns[i])) == len(sample.columns[i])]
    if not distinct or 2 * len(distinct) > len(values):
        return facts
    if len(sample.columns[distinct[0]]) >= 2 * FEWEST_ROWS_TO_TELL:
        title = sample.title(distinct[0])
        advice = f"pass --id-column {title}" if title else "give it the header 'id'"
        facts["doubt"] = (
            f"its column {title or distinct[0] + 1!r} has another whole number in each row, so it "
            f"may hold ids or a concept. If it holds ids, {advice}. If not, pass --id-column with "
            "the column that does, or --id-column none"
        )
    return facts


def _position(key: str, header: Sequence[str], noun: str) -> int:
    for spell in str, _plural:
        found = [i for i, name in enumerate(header) if spell(name) == spell(key)]
        if len(found) == 1:
            return found[0]
    raise ValueError(f"it needs one {noun} named {key!r}, but has {list(header)!r:.200}")


def _plural(name: str) -> str:
    return name.strip().lower().removesuffix("s") + "s"
