"""Any table that pandas, polars or NumPy writes is read back whole, or is refused by its cause."""

import contextlib
import csv
import random
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

from senn_fast._tables.formats import scan, table
from senn_fast._tables.formats.options import ReadOptions
from senn_fast._tables.formats.table import InputSpec
from senn_fast._tables.ids import Keys, as_text
from senn_fast._tables.source import Source

WORDS = ["fur", "leg\ncolour", "has wings", 'a "b"', "x,y", "Émeu", "2020", "p;q", "size", "t|u"]
CLASSES = ["cat", "sea lion", "hall, indoor", "hall, outdoor", "Émeu", '5" nail']


def whole(found):
    return np.concatenate(list(found.chunks(0, found.shape[0])))


def ids_of(found):
    ids = Keys(Source("x", [found])).for_output()
    return [as_text(x) for x in whole(ids.source.tables[0]).ravel().tolist()]


def random_frame(rng):
    """Return activations of a usual kind, under a usual kind of header and of ids."""
    draw, shape = (
        np.random.default_rng(rng.getrandbits(32)),
        (rng.randint(12, 40), rng.randint(3, 7)),
    )
    values = rng.choice(
        [
            lambda: draw.standard_normal(shape, np.float32),
            lambda: draw.standard_normal(shape, np.float32).clip(0),
            lambda: (10 ** draw.uniform(-9, 9, shape)).astype(np.float32),
            lambda: draw.integers(2, size=shape),
            lambda: draw.random(shape) < 0.5,
        ]
    )()
    n_rows, width = shape
    columns = rng.choice([rng.sample(WORDS, width), range(width), range(10, 10 * width + 1, 10)])
    ids = rng.choice(
        [
            None,
            pd.Index([f"{rng.choice(['img ', 'a,b', 'n/'])}{i}.jpg" for i in range(n_rows)]),
            pd.Index([f"s{i}" for i in range(n_rows)], name="specimen"),
            pd.Index(rng.sample(range(1000), n_rows), name="image_id"),
            pd.Index(range(5, 5 + n_rows), name="id"),
        ]
    )
    return pd.DataFrame(values, ids, list(map(str, columns)))


def write(frame, folder, rng):
    """Write a frame in some way. Return the file, its true options, and whether it has the ids."""
    library, path = rng.choice(["pandas", "pandas", "polars", "numpy", "parquet"]), folder / "t.csv"
    sep, has_header = rng.choice(",;\t|"), rng.random() < 0.75
    has_ids = not frame.index.equals(pd.RangeIndex(len(frame)))
    if has_ids and frame.index.name == "image_id":
        has_header = True  # without a name, nothing tells such ids from a concept
    flat = frame.reset_index(names=frame.index.name or "file") if has_ids else frame
    decimal, encoding = rng.choice("..,"), None
    if library == "parquet":
        path = folder / "t.parquet"
        rng.choice([frame.to_parquet, flat.to_parquet, pl.from_pandas(flat).write_parquet])(path)
    elif library == "numpy":
        sep, decimal, has_ids = rng.choice(" ,\t"), ".", False
        header = sep.join(f"c{i}" for i in range(frame.shape[1])) * has_header
        form, comments = rng.choice(["%.18e", "%.9g", "%16.9g"]), rng.choice(["# ", ""])
        np.savetxt(path, frame.to_numpy(float), form, sep, header=header, comments=comments)
    elif library == "polars":
        pl.from_pandas(flat).write_csv(
            path,
            separator=sep,
            include_header=has_header,
            include_bom=rng.random() < 0.3,
            decimal_comma=decimal == ",",
            quote_style=rng.choice(["necessary", "always", "non_numeric"]),
        )
    else:
        encoding = rng.choice([None, None, "utf-16", "cp1252"])
        frame.to_csv(
            path,
            sep=(sep := rng.choice([sep, sep, " "])),
            decimal=decimal,
            header=has_header,
            index=has_ids or rng.random() < 0.5,
            encoding=encoding,
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        )
    return path, ReadOptions(None, sep, decimal, has_header, encoding), has_ids


@pytest.mark.parametrize("seed", range(4))
def test_activations(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(table, "VALUES_PER_CHUNK", 16 * 9)
    rng, n_refused = random.Random(seed), 0
    for _ in range(75):
        frame = random_frame(rng)
        path, options, has_ids = write(frame, tmp_path, rng)
        found = [scan(path, InputSpec("activations", options=options))]
        try:
            unaided = InputSpec("activations", options=ReadOptions(encoding=options.encoding))
            whole(detected := scan(path, unaided))
            found.append(detected)
        except ValueError as error:
            assert re.search("--(header|decimal|sep)", str(error))  # noqa: PT017
            n_refused += 1
        for one in found:
            np.testing.assert_array_equal(
                whole(one), frame.to_numpy(), str(path.read_bytes()[:300])
            )
            start = rng.randrange(len(frame))
            np.testing.assert_array_equal(next(one.chunks(start, start + 1)), frame[start:][:1])
            if has_ids:
                assert ids_of(one) == list(map(str, frame.index))
    assert n_refused <= 4


@pytest.mark.parametrize("seed", range(2))
def test_labels(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "y.csv"
    for _ in range(100):
        classes = rng.choice([CLASSES, rng.sample(CLASSES, 2), range(3), range(1, 6), [0.5, -1.25]])
        labels = rng.sample(list(classes) * 15, 15 * len(classes))
        ids = rng.choice([None, [f"{i}.jpg" for i in range(len(labels))]])
        frame = pd.DataFrame({rng.choice(["label", "Species", "y"]): labels}, ids)
        sep, has_header = rng.choice(",;\t"), rng.random() < 0.6
        if rng.random() < 0.5:
            frame.to_csv(path, sep=sep, header=has_header, index=bool(ids) or rng.random() < 0.5)
        else:
            flat = pl.from_pandas(frame.reset_index(names="image") if ids else frame)
            flat.write_csv(path, separator=sep, include_header=has_header)
        names = rng.choice([None, tuple(CLASSES)])
        found = scan(path, InputSpec("labels", names))
        assert whole(found).tolist() == [[label] for label in labels], path.read_text()[:200]
        assert not ids or ids_of(found) == ids


PIECES = [*',,,;;\t| \n\n\n""#-.', "\r\n", "\0", "\x01", "0", "1", "0.5", "1,5", "1e9", "nan", "NA"]
PIECES += ["a", "id", "label", "weight", "true", "sep=", "\ufeff", "é", "9" * 30, "²", "\n\n"]


@pytest.mark.parametrize("seed", range(3))
def test_any_text_gives_the_rows_that_were_counted_or_an_error_of_our_own(tmp_path, seed):
    rng, path, n_read = random.Random(seed), tmp_path / "t.csv", 0
    for _ in range(500):
        pieces = rng.choices(PIECES, k=rng.randrange(30))
        if rng.random() < 0.6:  # a table with a few faults
            rows = [rng.choices(["0", "1", "0.5", "-2.25"], k=3) for _ in range(rng.randrange(12))]
            pieces = [x for row in [["id", "a", "b"], *rows] for x in (*",".join(row), "\n")]
            for _ in range(rng.randrange(3)):
                pieces[rng.randrange(len(pieces))] = rng.choice(PIECES)
        path.write_bytes("".join(pieces).encode())
        name = rng.choice(["activations", "labels", "concepts", "groups", "weights", "context"])
        options = ReadOptions(header=rng.choice([None, None, None, True, False, 1]))
        with our_errors_alone(path):
            found = scan(path, InputSpec(name, rng.choice([None, ("a",)]), options=options))
            for own in found, *map(found.key_column, found.keys):
                assert not own.shape[0] or whole(own).size == np.prod(own.shape)
            n_read += 1
    assert n_read > 150


@contextlib.contextmanager
def our_errors_alone(path):
    try:
        yield
    except ValueError as error:
        assert type(error.__cause__ or error) is ValueError, (path.read_bytes(), error)  # noqa: PT017


@pytest.mark.parametrize("seed", range(2))
def test_a_fault_in_one_row_never_loses_that_row_in_silence(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "t.csv"
    for _ in range(150):
        rows = [[f"{rng.gauss():.3f}" for _ in range(3)] for _ in range(12)]
        row, place = rows[rng.choice([0, 0, 1, 11])], rng.randrange(3)
        row[place : place + 1] = rng.choice([["oops"], [""], ["NA"], [], ["1.5", "2.5"]])
        lines = ["Title"] * rng.randrange(2) + ["a,b,c"] * rng.randrange(2)
        path.write_text(text := "\n".join([*lines, *map(",".join, rows)]))
        with contextlib.suppress(ValueError):
            values = whole(scan(path, InputSpec("activations")))
            assert values.shape == (12, 3), text
            assert np.isnan(values).sum() == 1, text  # which the job then names
