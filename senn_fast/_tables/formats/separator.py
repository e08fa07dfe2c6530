"""Detects what separates the cells of a text file, and its decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable

from senn_fast._tables.formats import cells, columns
from senn_fast._tables.formats.options import ONE_COLUMN
from senn_fast._tables.formats.records import cells_of, is_empty, unquoted
from senn_fast._tables.formats.table import SIDE_INPUTS, InputSpec

MOST_TITLE_LINES = 10

_SEPARATORS = "\t;|, "
_COMMA_NUMBER = re.compile(r"[+-]?\d+(,\d+)?(e[+-]?\d+)?", re.IGNORECASE)
_ONE_QUOTED_CELL = re.compile(r'"([^"]|"")*+"\s*')
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def mode(counts: Iterable[int]) -> int:
    """Return the most common count. Ties go to later lines, since titles stand above the data."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


def find_separator(lines: list[str], spec: InputSpec) -> str:
    """Return the one that splits the most lines alike, and then the one that frees most numbers."""
    if spec.options.sep is not None:
        return spec.options.sep
    if lines and (declared := re.fullmatch(r"sep=(.)\W*", lines[0], re.IGNORECASE)):
        return declared[1]
    lines = [line for line in lines if line.strip()]
    if not lines or _are_known_names(lines, spec) or _is_column_with_decimal_commas(lines, spec):
        return ONE_COLUMN
    scores = {}
    for separator in (x for x in _SEPARATORS if any(x in line for line in lines[-20:])):
        records = unquoted("".join(lines), separator)[0].split("\n")
        records = [record for record in records if not is_empty(record, separator)]
        widths = [len(x.split()) if separator == " " else x.count(separator) + 1 for x in records]
        if not records or (width := mode(widths)) == 1:
            continue
        alike = (x for x, own in zip(records, widths, strict=True) if own == width)
        rows = [cells_of(record[:1000], separator) for record in alike]
        if separator == " " and not _may_be_spaced(rows, lines[-1], spec):
            continue
        if separator == "," and _are_names_with_commas(rows, lines, spec):
            continue
        scores[separator] = len(rows), sum(map(len, filter(cells.is_value, rows[-1][:20])))
    if " " in scores and len(scores) > 1:  # it also splits at tabs, and splits titles by chance
        best = max(scores[x] for x in scores if x != " ")
        scores[" "] = best[0], scores[" "][1]
    return max(scores, key=scores.__getitem__, default=ONE_COLUMN)


def find_decimal(values: list[str], separator: str, spec: InputSpec) -> str:
    """Return the decimal mark of some cells that should be numbers."""
    if spec.options.decimal is not None:
        return spec.options.decimal
    commas = [cell for cell in values if "," in cell and cells.is_value(cell)]
    if not commas:
        return "."
    points = [cell for cell in values if "." in cell and cells.is_value(cell)]
    if points or (separator != ";" and all(map(_THOUSANDS.fullmatch, commas))):
        beside = f", beside {points[0]!r}" if points else ""
        raise ValueError(
            f"the comma in {commas[0]!r} may mark decimals or thousands{beside}. Pass "
            f"{spec.flag('decimal', ',')}, or save the numbers without marks for thousands"
        )
    return ","


def _are_known_names(lines: list[str], spec: InputSpec) -> bool:
    known = spec.folded_names
    return bool(known) and 2 * sum(cells.folded(line) in known for line in lines) > len(lines)


def _is_column_with_decimal_commas(lines: list[str], spec: InputSpec) -> bool:
    """Return whether lines such as ``0,5`` have a one-cell header, and so are not two cells."""
    above, numbers = [line.strip() for line in lines], list[str]()
    while above and _COMMA_NUMBER.fullmatch(above[-1]):
        numbers.append(above.pop())
    if not any("," in number for number in numbers) or spec.options.decimal == ".":
        return False
    if spec.options.decimal == ",":
        return True
    if not 0 < len(above) <= MOST_TITLE_LINES or re.search(r"[\t;|,]", above[-1]):
        return False
    if spec.name in SIDE_INPUTS:
        return True
    wholes, fractions = zip(*(number.partition(",")[::2] for number in numbers), strict=True)
    if len(set(wholes)) == len(wholes) or max(map(len, fractions)) == 1:  # ids, or 0 and 1
        return False
    if spec.name != "labels":
        raise ValueError(
            f"{numbers[-1]!r} under {above[-1][:40]!r} may be one number or two. Pass "
            f"{spec.flag('decimal', ',')} or {spec.flag('sep', ',')}"
        )
    return True


def _may_be_spaced(rows: list[list[str]], last_line: str, spec: InputSpec) -> bool:
    """Names hold spaces too, so a space counts between numbers, or after a quote or an id."""
    first, *rest = rows[-1][:20]
    if last_line.lstrip().startswith('"') or all(map(cells.is_value, (first, *rest))):
        return True
    if first.endswith((",", ";", "|")) or (len(rest) == 1 and re.search("[,;|]", last_line)):
        return False  # "img 3,5" is an id and a label, and not an id and 3.5
    are_ids = len({row[0] for row in rows}) > 0.9 * len(rows)
    known = spec.folded_names
    return are_ids and all(cells.is_value(cell) or cells.folded(cell) in known for cell in rest)


def _are_names_with_commas(rows: list[list[str]], lines: list[str], spec: InputSpec) -> bool:
    """Whether lines such as ``hall, indoor`` are names, as those of ImageNet's classes are."""
    bare = (x for x in lines[MOST_TITLE_LINES:] or lines if not _ONE_QUOTED_CELL.fullmatch(x))
    if not spec.may_hold_names or re.search(r'"|,\S', "".join(bare)):
        return False
    if any(columns.has_expected_titles(row, spec) for row in rows[:MOST_TITLE_LINES]):
        return False
    titles = (cell for row in rows[:MOST_TITLE_LINES] for cell in row)
    if any(columns.is_target_title(x) or columns.is_known_title(x, spec) for x in titles):
        return False
    are_words = all(map(cells.is_word, rows[-1]))
    are_ids = len({row[0] for row in rows}) > 0.97 * len(rows)
    return are_words and not are_ids and cells.folded(rows[-1][-1]) not in spec.folded_names
