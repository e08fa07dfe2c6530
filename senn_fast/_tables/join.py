"""Puts an input in the order of the activations' ids, in little memory.

Both sides' ids are spread over parts by their hashes, on disk, and one part is joined at a time.
That gives a file with each activation row's place in the input, whose values lie in another file.
"""

import contextlib
import filecmp
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._tables.formats.table import Table
from senn_fast._tables.ids import RowIds
from senn_fast._tables.source import Source

IDS_PER_PART = 2**19
ABSENT = -1

_IDS_TRIED_FIRST = 64
"""Rows in another order nearly always show it in these."""


class Join(NamedTuple):
    """What two keys say about which rows belong together.

    Attributes:
        order: the file of the input's row numbers, or ``None`` if its rows are in order already.
        n_found: how many of the activations' ids the input has.
        fault: why the keys do not serve, if they do not.
    """

    given: RowIds
    wanted: RowIds
    order: Path | None
    n_found: int
    fault: str = ""

    def agrees_with(self, other: "Join") -> bool:
        if self.order is None or other.order is None:
            return self.order == other.order
        return filecmp.cmp(self.order, other.order, shallow=False)


def have_same_order(given: RowIds, wanted: RowIds) -> bool:
    if given.of.n_rows != wanted.of.n_rows:
        return False
    for most in _IDS_TRIED_FIRST, None:
        pairs = zip(given.comparable(most), wanted.comparable(most), strict=True)
        if not all(ours.equals(theirs) for ours, theirs in pairs):
            return False
    return True


def join(given: RowIds, wanted: RowIds, order: Path, *, may_lack_ids: bool) -> Join:
    """Write where each wanted id is among the given ones, and find the first fault."""
    import pyarrow as pa

    n_parts = math.ceil(max(1, given.of.n_rows, wanted.of.n_rows) / IDS_PER_PART)
    n_found, faults = 0, list[tuple[int, int, str]]()
    with _writing(order), order.open("wb") as file:
        file.truncate(8 * wanted.of.n_rows)
    given_parts = _in_parts(given, n_parts, order.with_suffix(".given"))
    wanted_parts = _in_parts(wanted, n_parts, order.with_suffix(".wanted"))
    for ours, theirs in zip(given_parts, wanted_parts, strict=True):
        both = pa.concat_arrays([*ours["id"].chunks, *theirs["id"].chunks])
        codes = both.dictionary_encode("encode").indices.to_numpy()
        our_codes, their_codes = codes[: len(ours)], codes[len(ours) :]
        faults += _faults(wanted, theirs, their_codes) + _faults(given, ours, our_codes)
        rows_by_code = np.full(len(codes), ABSENT)
        rows_by_code[our_codes] = ours["row"].to_numpy()
        found, rows = rows_by_code[their_codes], theirs["row"].to_numpy()
        n_found += int(np.count_nonzero(found != ABSENT))
        if len(rows):
            np.memmap(order, np.int64, "r+")[rows] = found
        if not may_lack_ids and ABSENT in found:
            index = found.argmin()
            what = f"the id {theirs['id'][index].as_py()!r}, in {_place(wanted, rows[index])}"
            where = f"{given.of.name} in {given.of.paths[0]}"
            faults.append((2, rows[index], f"{what}, is missing from {where}. Add it"))
        faults = sorted(faults)[:1]
    if not n_found and given.of.n_rows and wanted.of.n_rows:
        return Join(given, wanted, order, 0, "they have no id in common")
    return Join(given, wanted, order, n_found, faults[0][2] if faults else "")


def _in_parts(ids: RowIds, n_parts: int, path: Path) -> Iterator[Any]:
    """Yield Arrow tables of ids and their rows. Equal ids are in the same one."""
    import pyarrow as pa

    schema = pa.schema({"id": pa.string(), "row": pa.int64()})
    with _writing(path), pa.ipc.new_file(str(path), schema) as writer:
        first = 0
        for text in ids.comparable():
            batch = pa.record_batch([text, np.arange(first, first + len(text))], schema)
            first += len(text)
            if n_parts == 1:
                writer.write_batch(batch)
                continue
            parts = np.fromiter(map(hash, text.to_numpy(False)), np.int64) % n_parts
            batch = batch.take(parts.astype(np.uint32).argsort(kind="stable"))
            sizes = np.bincount(parts, minlength=n_parts)
            for end, size in zip(sizes.cumsum(), sizes, strict=True):
                writer.write_batch(batch.slice(end - size, size))
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for part in range(n_parts):
            batches = map(reader.get_batch, range(part, reader.num_record_batches, n_parts))
            yield pa.Table.from_batches([*batches, pa.record_batch([[], []], schema)])
    path.unlink()


def _faults(ids: RowIds, part: Any, codes: np.ndarray) -> list[tuple[int, int, str]]:
    """Return a part's first row that has no id or another's: a rank, the row, and words."""
    rows = part["row"].to_numpy()
    if part["id"].null_count:
        row = rows[part["id"].is_null().to_numpy().argmax()]
        return [(0, row, f"{_place(ids, row)} has no id. Repair it")]
    is_repeated = np.bincount(codes)[codes] > 1
    if not is_repeated.any():
        return []
    index = is_repeated.argmax()
    first, again = rows[codes == codes[index]][:2]
    where = f"in {_place(ids, first)}, and again in {_place(ids, again)}"
    return [(1, first, f"the id {part['id'][index].as_py()!r} is {where}. Give each row its own")]


def _place(ids: RowIds, row: int) -> str:
    path, row = ids.of.locate(row)
    return f"row {row} of {path}"


@dataclass(frozen=True)
class Joined(Table):
    """The rows of ``source`` in the order of the activations. Each task looks up its own.

    Attributes:
        names: if the values are not all numbers, those that the stored numbers stand for.
    """

    source: Source
    order: Path
    dtype: np.dtype
    names: np.ndarray | None

    @classmethod
    def of(cls, source: Source, order: Path, n_rows: int) -> "Joined":
        dtype, names = _store(source, order.with_suffix(".values"), None)
        return cls(
            source.paths[0],
            (n_rows, *source.row_shape),
            any(table.is_double for table in source.tables),
            source,
            order,
            dtype,
            names,
            columns=source.columns,
            categorical=source.categorical,
            stamps=tuple(stamp for table in source.tables for stamp in table.stamps),
            is_text=any(table.is_text for table in source.tables),
        )

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        shape = self.source.n_rows, self.source.width
        for rows in self._chunk_slices(start, stop):
            own = self._own_rows(rows)
            if shape[0]:  # a map that stayed open would stay in memory
                path = self.order.with_suffix(".values")
                values = np.asarray(np.memmap(path, self.dtype, "r", 0, shape)[own])
            else:
                values = np.zeros((len(own), 1))
            if self.names is not None:
                values = self.names[values]
            if (own == ABSENT).any():
                missing = None if values.dtype == object else np.nan
                values = np.where(own[:, None] == ABSENT, missing, values)  # type: ignore[arg-type]
            yield values

    def locate(self, row: int) -> tuple[Path, int]:
        return self.source.locate(max(0, int(self._own_rows(slice(row, row + 1))[0])))

    def _own_rows(self, rows: slice) -> np.ndarray:
        if not self.order.exists():
            raise OSError(
                f"a worker cannot see {self.order}, which holds the join by id. Give the job an "
                "output, or a --work folder, that all workers see"
            )
        return np.fromfile(self.order, np.int64, rows.stop - rows.start, offset=8 * rows.start)


def _store(source: Source, path: Path, dtype: Any) -> tuple[np.dtype, np.ndarray | None]:
    """Write all values in one dtype. Start again with a wider one if a file calls for that."""
    codes: dict[Any, int] = {}
    with _writing(path), path.open("wb") as file:
        for chunk in source.chunks(0, source.n_rows):
            wider = _common_dtype(chunk.dtype, dtype, source.name)
            if dtype is not None and wider != dtype:
                file.close()
                return _store(source, path, wider)
            dtype = wider
            if dtype == np.dtype(object):
                found = (chunk.astype(str) if chunk.dtype.kind == "S" else chunk).ravel().tolist()
                chunk = np.array([codes.setdefault(x, len(codes)) for x in found], np.int64)
                file.write(chunk.tobytes())
            else:
                file.write(chunk.astype(dtype, copy=False).tobytes())
    if dtype == np.dtype(object):
        return np.dtype(np.int64), np.array(list(codes), object)
    return np.dtype(dtype), None


def _common_dtype(own: np.dtype, other: np.dtype | None, name: str) -> np.dtype:
    """Groups are never rounded, so those of different kinds are kept as objects."""
    other = own if other is None else other
    are_numbers = own.kind in "biuf" and other.kind in "biuf"
    if not are_numbers or (name == "groups" and own.kind != other.kind):
        return np.dtype(object)
    return np.result_type(own, other)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}, for a join by id: {error}") from error
