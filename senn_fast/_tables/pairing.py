"""The one rule for which rows of two inputs belong together.

Whatever is not a value is a possible key. Inputs join on a key that they share, compared as text.
If both have keys and none serves, that is an error. Position is for where one side has no key.
"""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from senn_fast._tables.formats import cells
from senn_fast._tables.ids import Keys, RowIds
from senn_fast._tables.join import Join, Joined, have_same_order, join
from senn_fast._tables.source import Source

_ADVICE = (
    "To join on other columns, name them with --id-column NAME or --id-column INPUT=NAME; to match "
    "rows by position, pass --id-column none"
)


class Pairing:
    """Finds the key that an input shares with the activations.

    Args:
        folder: for the files of joins.
        may_lack_ids: whether rows that the input lacks have missing values, and are no error.
    """

    def __init__(self, given: Keys, wanted: Keys, folder: Path | None, may_lack_ids: bool) -> None:
        self._given, self._wanted = given, wanted
        self._folder, self._may_lack_ids = folder, may_lack_ids

    def paired(self, source: Source) -> tuple[Source | None, str]:
        """Return the input in the activations' order, or ``None`` for position, and a note."""
        found = self.find()
        if found is None:
            self._check_one_has_no_key()
            return None, "matched by position"
        if found.fault:
            raise ValueError(f"{self._both(found.given, found.wanted)}: {found.fault}. {_ADVICE}")
        if found.order is None:
            return source, f"the same ids, {found.given.title}, in the same order"
        note = f"joined by {found.given.title}"
        if n_others := source.n_rows - found.n_found:
            note += f", leaving out {n_others} rows of other ids"
        return Source(source.name, [Joined.of(source, found.order, found.wanted.of.n_rows)]), note

    def find(self) -> Join | None:
        """Return the join that serves, or else the one that came closest, with its fault."""
        given, wanted = self._given.columns, self._wanted.columns
        if self._given.are_chosen and self._wanted.are_chosen:
            return self._join(given, wanted)
        by_name = self._by_name()
        if by_name and _is_conclusive(by_name):
            return by_name
        by_content = self._by_content(by_name)
        if by_content and not by_content.fault:
            if by_name and by_name.wanted.count_rows and not by_name.agrees_with(by_content):
                return _in_conflict(by_name, by_content)
            return by_content
        if by_name and (by_name.fault or by_name.wanted.names_rows):
            return by_name
        return by_content

    def _by_name(self) -> Join | None:
        """Join on all keys of the same name together, or else on those that name rows alone."""
        pairs = [
            (given, wanted)
            for given, wanted in itertools.product(self._given.columns, self._wanted.columns)
            if given.name and cells.folded(given.name) == cells.folded(wanted.name)
        ]
        if not pairs:
            return None
        pairs.sort(key=lambda pair: not (pair[0].names_rows and pair[1].names_rows))
        found = self._join(*zip(*pairs, strict=True))
        naming = [
            (given, wanted) for given, wanted in pairs if given.names_rows and wanted.names_rows
        ]
        if found.fault and 0 < len(naming) < len(pairs):  # the others may be mere remarks
            alone = self._join(*zip(*naming, strict=True))
            if alone.wanted.opens_distinct and (not alone.fault or not found.wanted.opens_distinct):
                return alone
        return found

    def _by_content(self, by_name: Join | None) -> Join | None:
        """Try each pair of keys of different names. An index that counts rows comes last."""
        given, wanted = (
            [ids for ids in keys.columns if ids.names_rows] for keys in (self._given, self._wanted)
        )
        pairs = [
            (ours, theirs)
            for ours, theirs in itertools.product(given, wanted)
            if not (by_name and ours.name and cells.folded(ours.name) == cells.folded(theirs.name))
        ]
        joins = [self._join([x], [y]) for x, y in pairs if not (_is_index(x) or _is_index(y))]
        serving = [found for found in joins if not found.fault]
        for other in serving[1:]:
            if not other.agrees_with(serving[0]):
                return _in_conflict(serving[0], other)
        if serving:
            return serving[0]
        if joins:
            return max(joins, key=lambda found: found.n_found)
        with_index = (self._with_index(ours, theirs) for ours, theirs in pairs)
        return next(filter(None, with_index), None)

    def _with_index(self, given: RowIds, wanted: RowIds) -> Join | None:
        """An index that counts is a key only if it fits the other's ids, and position cannot."""
        if _is_index(given) and _is_index(wanted):
            return None
        if not all(map(cells.is_whole, [*given.key.first[:1], *wanted.key.first[:1]])):
            return None
        is_chosen = given.key.is_chosen or wanted.key.is_chosen
        are_as_long = given.of.n_rows == wanted.of.n_rows
        if _is_index(wanted) and not (are_as_long or is_chosen):
            return None
        found = self._join([given], [wanted])
        if not are_as_long:
            return found
        if found.fault or found.n_found < wanted.of.n_rows:
            return None
        if is_chosen or found.order is None:
            return found
        return found._replace(
            fault="they have the same numbers in another order, but an index may only count its "
            "rows. If they are ids, name the column in both"
        )

    def _join(self, given: Sequence[RowIds], wanted: Sequence[RowIds]) -> Join:
        ours, theirs = (x[0] if len(x) == 1 else RowIds.together(x) for x in (given, wanted))
        if have_same_order(ours, theirs):
            return Join(ours, theirs, None, theirs.of.n_rows)
        order = Path(tempfile.mkdtemp(dir=self._folder), "rows.order")
        return join(ours, theirs, order, may_lack_ids=self._may_lack_ids)

    def _check_one_has_no_key(self) -> None:
        given, wanted = self._given.identifying(), self._wanted.identifying()
        if given and wanted:
            raise ValueError(f"{self._both(given, wanted)}: they share no key. {_ADVICE}")
        first = self._wanted.source.tables[0]
        if given and len(given.places) > 1 and 0 < len(first.whole_columns) < first.shape[-1]:
            raise ValueError(
                f"{given.title} name the rows of {given.of.paths[0]}, and {first.path} may have "
                f"that key as {cells.listed(first.whole_columns)}. {_ADVICE}"
            )
        if (given or self._given.lost) and (wanted or self._wanted.lost):
            raise ValueError(
                f"{self._given.lost or self._wanted.lost}, so {self._given.source.name} cannot be "
                "joined to the activations by id. To match rows by position, pass --id-column none"
            )

    def _both(self, given: RowIds, wanted: RowIds) -> str:
        return (
            f"{given.title} in {given.of.paths[0]} cannot be joined to {wanted.title} in "
            f"{wanted.of.paths[0]}"
        )


def check_same_order(first: Keys, other: Keys, folder: Path | None) -> None:
    """Raise if two inputs that are matched to the activations by position disagree on the ids."""
    found = Pairing(other, first, folder, may_lack_ids=False).find()
    if found and found.order and found.n_found:
        raise ValueError(
            f"{found.wanted.title} in {first.source.paths[0]} and {found.given.title} in "
            f"{other.source.paths[0]} have their ids in different orders, and the activations have "
            "none to say which is right. Give them ids, put both in their order, or pass "
            "--id-column none"
        )


def _is_index(ids: RowIds) -> bool:
    return not ids.name and ids.count_rows


def _is_conclusive(by_name: Join) -> bool:
    """Numbers that count, or a few sites, may be in the same order in rows that are not."""
    if by_name.fault:
        return by_name.wanted.names_rows and by_name.wanted.opens_distinct
    return by_name.wanted.opens_distinct and not by_name.wanted.count_rows


def _in_conflict(found: Join, other: Join) -> Join:
    fault = f"{other.given.title} and {other.wanted.title} pair the rows in another way"
    return found._replace(fault=fault)
