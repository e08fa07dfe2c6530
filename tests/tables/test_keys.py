"""However tables are keyed, ordered, saved and cut, a job joins them rightly or refuses."""

import itertools
import random
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import senn_fast as sf
from senn_fast._tables import join
from senn_fast._tables.formats.options import options_by_input
from senn_fast._tables.inputs import Inputs
from senn_fast.jobs._runners import runner

CONCEPTS = ["fur", "tail", "wing"]
KEYS = {
    "file names": lambda n: {"image": [f"img {i}.jpg" for i in n]},
    "any title": lambda n: {"derm": [f"A/{i}.jpg" for i in n]},
    "integers": lambda n: {"sample": n},
    "counting": lambda n: {"sample": np.argsort(np.argsort(n)) + 1},
    "mixed": lambda n: {"id": [f"D{i}" if i % 5 == 0 else str(i) for i in n]},
    "mixed, any title": lambda n: {"case": [f"D{i}" if i % 3 == 0 else str(i) for i in n]},
    "two integers": lambda n: {"patient": n // 40, "visit": n % 40},
    "text and an integer": lambda n: {"site": [f"s{i % 3}" for i in n], "number": n // 3},
    "times": lambda n: {"taken": pd.to_datetime(n * 43200, unit="s")},
}
TEXT_FORMS = [
    {},
    {"sep": ";", "decimal": ","},
    {"sep": "\t", "lineterminator": "\r\n"},
    {"quoting": 2},
    {"encoding": "utf-8-sig"},
]


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(tmp_path, id_column=None, names=None, is_live=False, **paths):
    """Return each input's rows as a job gets them."""
    options = options_by_input(id_column=id_column)
    with runner(None, None) as tasks:
        inputs = Inputs(tasks, paths, names or {}, options, tmp_path, is_live=is_live)
    shard = inputs.shard(0, 0, n_rows := inputs.activations.n_rows)
    return {name: shard.reader(name).take(n_rows) for name in paths}


def write(frame, keys, folder, rng):
    """Save a table in parts, with its keys anywhere."""
    folder.mkdir()
    columns = [name for name in frame if name not in keys]
    for key in keys:
        columns.insert(rng.randint(0, len(columns)), key)
    cuts = [0, *sorted(rng.sample(range(20, len(frame) - 19, 20), rng.randint(0, 2))), len(frame)]
    for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
        part, path = frame.iloc[start:stop][columns], folder / f"part-{number * 5}"
        form = rng.choice(["csv", "csv", "csv.gz", "parquet", "index"])
        if form == "index":
            part.set_index(list(keys)).to_parquet(f"{path}.parquet")
        elif form == "parquet":
            part.to_parquet(f"{path}.parquet", index=False, row_group_size=17)
        else:
            part.to_csv(f"{path}.{form}", index=False, **rng.choice(TEXT_FORMS))
    return folder


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.filterwarnings("ignore:.*holds words")
def test_random_tables_give_the_right_join_or_a_refusal(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(join, "IDS_PER_PART", 32)
    rng, draw, n_joined = random.Random(kind), np.random.default_rng(0), 0
    for trial in range(12):
        keys = KEYS[kind](draw.permutation(400)[:100])
        values = dict(zip(CONCEPTS, draw.standard_normal((3, 100), np.float32), strict=True))
        activations = pd.DataFrame(keys | values).iloc[: rng.choice([80, 100])]
        truth = {
            "labels": pd.DataFrame({rng.choice(["label", "y"]): draw.integers(3, size=100)}),
            "concepts": pd.DataFrame(draw.integers(2, size=(100, 3)), columns=CONCEPTS),
        }
        fault = rng.choice([None, None, None, "renamed", "lacking", "repeated", "other ids"])
        paths = {"activations": write(activations, keys, tmp_path / f"a{trial}", rng)}
        for name, frame in truth.items():
            own = keys
            if fault == "renamed":
                own = {f"{key}_": column for key, column in keys.items()}
            if fault == "other ids":
                own = KEYS[kind](draw.permutation(400)[:100] + 400) if kind != "counting" else keys
            table = frame.iloc[:, ::-1].assign(**own)
            if fault in ("lacking", "repeated"):
                table = table.iloc[[1, *range(1, 100)] if fault == "repeated" else range(1, 100)]
            table = table.sample(frac=1, random_state=trial)
            paths[name] = write(table, own, tmp_path / f"{name}{trial}", rng)
        try:
            found = read(tmp_path, **paths)
        except ValueError as error:
            assert fault, error  # noqa: PT017
            continue
        n_joined += 1
        expected = activations[CONCEPTS].to_numpy()
        np.testing.assert_array_equal(found["activations"], expected)
        for name, frame in truth.items():
            np.testing.assert_array_equal(found[name], frame[: len(expected)].squeeze(), fault)
    assert n_joined >= 3


ROWS = pd.DataFrame(np.random.default_rng(0).standard_normal((40, 3), np.float32), None, CONCEPTS)
LABELS, ORDER = np.arange(40) % 7, np.random.default_rng(1).permutation(40)
IMAGES = [f"{row}.jpg" for row in range(40)]
UUIDS = [uuid.UUID(int=row * 7**43) for row in range(40)]


def labels_beside(tmp_path, ours, theirs, **options):
    ROWS.assign(**ours).to_csv("a.csv", index=False)
    pd.DataFrame({"label": LABELS, **theirs}).iloc[ORDER].to_csv("y.csv", index=False)
    return read(tmp_path, activations="a.csv", labels="y.csv", **options)["labels"]


@pytest.mark.parametrize(
    ("ours", "theirs", "id_column"),
    [
        ({"id": range(1, 41), "image": IMAGES}, {"image": IMAGES}, None),
        ({"path": IMAGES}, {"Image": IMAGES, "age": ORDER + 20}, None),
        ({"image": IMAGES, "note": "a"}, {"image": IMAGES, "note": "b"}, None),
        ({"key": ORDER * 3}, {"key_": ORDER * 3}, "key"),
        ({"id": range(99990, 100030)}, {"id": [f"{x:g}" for x in range(99990, 100030)]}, None),
        (
            {"id": range(99990, 100030)},
            {"id": [*range(99990, 100000), "1e+05", *range(100001, 100030)]},
            None,
        ),
        ({"id": UUIDS}, {"id": [str(x).upper() for x in UUIDS]}, None),
        (
            {"a": ORDER // 5, "b": ORDER % 5},
            {"c": ORDER // 5, "d": ORDER % 5},
            {"activations": "a,b", "labels": "c,d"},
        ),
    ],
)
def test_a_key_that_serves(tmp_path, ours, theirs, id_column):
    found = labels_beside(tmp_path, ours, theirs, id_column=id_column)
    np.testing.assert_array_equal(found, LABELS)


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ({"path": [f"img/{x}" for x in IMAGES]}, {"image": IMAGES}, "no id in common"),
        ({"id": range(40), "image": IMAGES}, {"id": ORDER.argsort(), "image": IMAGES}, "joined"),
        ({"id": range(40), "path": IMAGES}, {"id": ORDER.argsort(), "file": IMAGES}, "another way"),
        ({"patient": ORDER * 3}, {}, "may hold ids or a concept"),
        ({"site": ["a", "b"] * 20}, {"site": ["a", "b"] * 20}, "and again in"),
    ],
)
def test_keys_that_do_not_settle_it(tmp_path, ours, theirs, cause):
    with pytest.raises(ValueError, match=f"{cause}.*--id-column"):
        labels_beside(tmp_path, ours, theirs)


def test_a_concept_that_the_labels_file_has_too_stays_a_concept(tmp_path):
    labels_beside(
        tmp_path, {"image": IMAGES, "age": ORDER % 9}, {"image": IMAGES, "age": ORDER % 9}
    )
    assert read(tmp_path, activations="a.csv", labels="y.csv")["activations"].shape == (40, 4)


def test_any_array_of_an_archive_is_a_key(tmp_path):
    np.savez("a.npz", x=ROWS, specimen=IMAGES)
    np.savez("y.npz", y=LABELS[ORDER], specimen=np.take(IMAGES, ORDER))
    np.testing.assert_array_equal(
        read(tmp_path, activations="a.npz", labels="y.npz")["labels"], LABELS
    )
    np.savez("a.npz", x=ROWS, specimen=np.array(IMAGES, object))
    with pytest.raises(ValueError, match=r"'specimen' in .*never unpickled.*--id-column none"):
        read(tmp_path, activations="a.npz", labels="y.npz")


def test_a_key_that_only_some_files_have(tmp_path):
    ROWS.assign(image=IMAGES)[:20].to_csv("a1.csv", index=False)
    ROWS[20:].to_csv("a2.csv", index=False)
    pd.DataFrame({"image": IMAGES, "label": LABELS}).to_csv("y.csv", index=False)
    with pytest.raises(ValueError, match=r"a1\.csv has the ids 'image', but .*a2\.csv has not"):
        read(tmp_path, activations="a*.csv", labels="y.csv")


def test_parquet_uuids_are_joined_and_written_as_text(tmp_path):
    ids = pa.array([x.bytes for x in UUIDS], pa.binary(16))
    parquet.write_table(pa.table({**ROWS, "id": ids}), "a.parquet")
    pd.DataFrame({"id": UUIDS, "concept": LABELS % 3}).iloc[ORDER].to_csv("c.csv", index=False)
    sf.jobs.calibrate("a.parquet", concepts="c.csv", out="cal")
    sf.jobs.predict("a.parquet", calibration="cal", out="sets")
    sets = sf.ConformalPredictor().calibrate(ROWS, concepts=LABELS % 3).predict(ROWS).concepts
    table = pd.read_parquet("sets")
    assert table["id"].tolist() == list(map(str, UUIDS))
    assert table["concepts"].map(len).tolist() == np.sum(sets, axis=1).tolist()


@pytest.mark.parametrize("labels", [LABELS, np.array(list("abcdefg"), object)[LABELS]])
def test_labels_that_have_not_come_yet_are_missing(tmp_path, labels):
    ROWS.assign(image=IMAGES).to_csv("a.csv", index=False)
    pd.DataFrame({"image": IMAGES, "label": labels}).iloc[ORDER[:30]].to_csv("y.csv", index=False)
    expected = pd.Series(labels, dtype=object).where(np.isin(range(40), ORDER[:30]))
    expected.rename("label").to_csv("in-order.csv", index=False)
    for path in "y.csv", "in-order.csv":
        found = read(tmp_path, activations="a.csv", labels=path, is_live=True)["labels"]
        assert pd.isna(found).tolist() == expected.isna().tolist()
        assert found[expected.notna()].tolist() == expected.dropna().tolist()
