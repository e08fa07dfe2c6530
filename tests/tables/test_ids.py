"""Rows keep their ids: files are joined by them, and the output carries them."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import senn_fast as sf
from senn_fast._cli import main
from senn_fast.jobs._csv_text import as_cell
from tests.jobs import files
from tests.jobs.files import LAC, N_ROWS, calibrate, evaluate, predict

IMAGES = np.array([f"img {row * 7 % N_ROWS}.jpg" for row in range(N_ROWS)])
NUMBERS = np.arange(N_ROWS) * 7 % N_ROWS + 1000
ORDER = np.random.default_rng(0).permutation(N_ROWS)
NAMES = "cat", "=1+1", "sea, lion", "Émeu", "1-2"


def saved(job, name, ids, order=slice(None), suffix=".csv", title="image", values=None):
    values = getattr(job, name) if values is None else values
    frame = pd.DataFrame(values if values.ndim == 2 else {name.removesuffix("s"): values})
    frame = frame.rename(columns=str).set_axis(pd.Index(ids, name=title)).iloc[order]
    path = job.paths[name] = job.folder / f"{name}{suffix}"
    frame.to_csv(path) if suffix == ".csv" else frame.to_parquet(path)
    return path


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("ids", "title", "suffixes"),
    [
        (IMAGES, "image", (".csv", ".csv")),
        (IMAGES, None, (".parquet", ".csv")),
        (NUMBERS, "id", (".csv", ".parquet")),
        (NUMBERS, None, (".parquet", ".parquet")),
    ],
)
def test_every_input_is_joined_by_id(job, ids, title, suffixes):
    job.side = {"groups": np.array(["a", "b"])[job.labels % 2], "weights": NUMBERS / 1000}
    saved(job, "activations", ids, suffix=suffixes[0], title=title)
    saved(job, "labels", ids, ORDER, suffixes[1], title)
    saved(job, "concepts", ids, ORDER[::-1], suffixes[1], title)
    for name, values in job.side.items():
        saved(job, name, ids, ORDER, suffixes[1], title, values)
        job.side_paths[name] = job.paths.pop(name)
    calibrate(job, **LAC)
    files.assert_same_calibration(job, **LAC)
    truth = {"concepts": job.concepts, "labels": job.labels, **job.side}
    assert evaluate(job) == files.in_memory(job, **LAC).evaluate(job.activations, **truth)
    predict(job)
    files.assert_same_sets(job, [title or "id"], **LAC)
    assert pd.read_parquet(job.folder / "sets")[title or "id"].tolist() == ids.tolist()
    assert not list(job.folder.glob(".*"))


def test_workers_read_the_join_and_a_stopped_job_resumes(job, client):
    job.paths["activations"] = folder = job.folder / "parts"
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(N_ROWS), 4)):
        np.savez(folder / f"{number}.npz", activations=job.activations[rows], ids=NUMBERS[rows])
    saved(job, "labels", [f"00{x}" for x in NUMBERS], ORDER, title="ids")
    with files.stopped_after(2):
        calibrate(job, **LAC)
    assert calibrate(job, client=client, **LAC)["n_reused"] == 2
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize(
    ("name", "row", "own", "cause"),
    [
        ("labels", 1, "other.jpg", r"'img 7.jpg', in row 1 of .*activations.csv, is missing from"),
        ("labels", 1, IMAGES[2], r"'img 14.jpg' is in row \d+ of .*labels.csv, and again in row"),
        ("activations", 1, IMAGES[2], r"'img 14.jpg' is in row 1 of .*activations.csv, and again"),
        ("activations", 5, "", r"row 5 of .*activations.csv has no id"),
    ],
)
def test_a_missing_or_repeated_id_is_named(job, name, row, own, cause):
    ids = {"activations": IMAGES.copy(), "labels": IMAGES.copy()}
    ids[name][row] = own
    saved(job, "activations", ids["activations"])
    saved(job, "labels", ids["labels"], ORDER)
    with pytest.raises(ValueError, match=cause):
        calibrate(job)


def test_a_bad_value_is_placed_in_its_own_file_after_a_join(job):
    saved(job, "activations", IMAGES)
    job.labels[ORDER[17]] = 9
    saved(job, "labels", IMAGES, ORDER)
    with pytest.raises(ValueError, match=r"labels\.csv: labels has 9 in row 17"):
        calibrate(job)


def test_ids_may_repeat_if_both_files_have_them_in_one_order(job):
    for name in "activations", "labels":
        saved(job, name, NUMBERS // 3, title="patient_id")
    calibrate(job, **LAC)
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_index_that_only_counts_is_not_joined_on_in_silence(job, suffix):
    saved(job, "activations", range(N_ROWS), suffix=suffix, title=None)
    saved(job, "labels", NUMBERS, title=None)  # as train_test_split leaves it
    calibrate(job, **LAC)
    files.assert_same_calibration(job, **LAC)
    saved(job, "labels", ORDER, title=None)
    with pytest.raises(ValueError, match=r"may only count its rows.*--id-column none"):
        calibrate(job)
    calibrate(job, id_column=False, **LAC)
    files.assert_same_calibration(job, **LAC)
    predict(job)
    files.assert_same_sets(job, **LAC)


def test_ids_of_other_kinds_are_refused(job):
    saved(job, "activations", IMAGES)
    saved(job, "labels", NUMBERS, title="id")
    with pytest.raises(ValueError, match=r"no id in common.*--id-column none"):
        calibrate(job, **LAC)
    calibrate(job, id_column=False, **LAC)
    files.assert_same_calibration(job, **LAC)


def test_two_orders_beside_activations_without_ids(job):
    saved(job, "concepts", IMAGES)
    saved(job, "labels", IMAGES, ORDER)
    with pytest.raises(ValueError, match=r"concepts\.csv and .* in different orders"):
        calibrate(job)


def test_the_id_column_may_have_any_name_and_place(job):
    frame = pd.DataFrame(job.activations).assign(specimen=NUMBERS)
    frame.to_csv(path := job.folder / "a.csv", index=False)
    saved(job, "labels", NUMBERS, ORDER, title="key")
    columns = {"activations": "specimen", "labels": "key"}
    calibrate(job, activations=path, id_column=columns, **LAC)
    files.assert_same_calibration(job, **LAC)
    with pytest.raises(ValueError, match=r"'specimem', but no column of that name is in .*a\.csv"):
        calibrate(job, activations=path, id_column="specimem")
    frame.set_index("specimen").to_csv(path)
    with pytest.raises(ValueError, match=r"may hold ids or a concept.*--id-column specimen"):
        predict(job, activations=path)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("has_ids", [False, True])
def test_the_labels_of_cub(job, is_cut, has_ids):
    """Its lines are "id class", and both count from 1."""
    ids = np.sort(ORDER * 2 + 1) if is_cut or has_ids else np.arange(1, N_ROWS + 1)
    lines = dict(zip(ids.tolist(), job.labels + 1, strict=True))
    if has_ids:
        saved(job, "activations", ids, title="image_id")
        lines = lines if is_cut else dict.fromkeys(range(1, 2 * N_ROWS), 1) | lines
    path = job.paths["labels"] = job.folder / "image_class_labels.txt"
    path.write_text("".join(f"{key} {label}\n" for key, label in lines.items()))
    calibrate(job, **LAC)
    found = sf.ConformalPredictor.load(job.folder / "cal.safetensors").predict(job.activations)
    assert (found.labels == files.in_memory(job, **LAC).predict(job.activations).labels).all()
    assert evaluate(job).labels.coverage == pytest.approx(0.9, abs=0.01)


def test_the_attributes_of_celeba(job):
    images = np.array([f"{row:06}.jpg" for row in range(1, N_ROWS + 1)])
    rows = ("".join(f"{x:3}" for x in row) for row in np.where(job.concepts, 1, -1))
    lines = [str(N_ROWS), "5_o_Clock_Shadow " + " ".join("abcdefghij") + " "]
    lines += [f"{images[i]}{row}" for i, row in zip(ORDER, rows, strict=True)]
    (path := job.folder / "list_attr_celeba.txt").write_text(
        "\r\n".join(lines[:2] + sorted(lines[2:]))
    )
    saved(job, "activations", images[ORDER])
    calibrate(job, concepts=path, **LAC)
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize("ids", [IMAGES, NUMBERS], ids=["text", "integers"])
@pytest.mark.parametrize("form", ["columns", "lists", "tensors"])
def test_parquet_with_ids_beside_the_concepts(job, ids, form):
    columns = {
        "columns": {str(i): column for i, column in enumerate(job.activations.T)},
        "lists": {"x": list(job.activations)},
        "tensors": {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(job.activations)},
    }[form]
    parquet.write_table(pa.table({**columns, "image_id": ids}), path := job.folder / "a.parquet")
    calibrate(job, **LAC)
    predict(job, activations=path)
    files.assert_same_sets(job, ["image_id"], **LAC)
    assert pd.read_parquet(job.folder / "sets")["image_id"].tolist() == ids.tolist()


@pytest.fixture
def named(job, monkeypatch):
    """A calibration with names, and 40 new rows with ids."""
    monkeypatch.chdir(job.folder)
    names = {"label_names": NAMES, "concept_names": list("abcdefghijk")}
    calibrate(job, **names)
    ids = ["=cmd|' /C calc'!A0", "007", "@a", "a\nb", *IMAGES[:36]]
    frame = pd.DataFrame(job.activations[:40], pd.Index(ids, name="image"), names["concept_names"])
    frame.to_csv("new.csv")
    return frame, files.in_memory(job, **names).predict(frame.to_numpy())


COMMAND = ["predict", "--calibration=cal.safetensors", "--activations=new.csv", "--explain"]


def test_the_output_has_ids_names_and_changes(job, named):
    frame, sets = named
    assert main([*COMMAND, "--out=sets"]) == 0
    table = pd.read_parquet("sets")
    assert table["image"].tolist() == frame.index.tolist()
    assert table["changes"].map(len).sum() > 0
    for row, own in table.iterrows():
        assert own["label_names"].tolist() == np.array(NAMES)[sets.labels[row]].tolist()
        assert own["concept_names"].tolist() == frame.columns[sets.concepts[row]].tolist()
        assert own["explanation"] == sets.explain(row)
        for label in own["labels"]:
            changed = job.activations[row].copy()
            for change in (x for x in own["changes"] if x["label"] == label):
                assert change["before"] == changed[change["concept"]]
                changed[change["concept"]] = change["after"]
            assert job.head(changed).argmax() == label


def test_a_csv_output_keeps_text_as_text(named):
    frame, sets = named
    assert main([*COMMAND, "--out=sets.csv"]) == 0
    with Path("sets.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["image", "labels", "concepts", "label_names", "concept_names", "explanation"]
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    assert [row[0] for row in rows] == [f"'{x}" for x in frame.index[:3]] + [*frame.index[3:]]
    for index, row in enumerate(rows):
        assert json.loads(row[1]) == np.flatnonzero(sets.labels[index]).tolist()
        assert json.loads(row[3]) == np.array(NAMES)[sets.labels[index]].tolist()
        assert row[5].removeprefix("'") == sets.explain(index)


def test_what_a_spreadsheet_would_change_is_marked():
    for text in "+1", "-x", "\tx", " =x", "'a", "1e5", "3/4", "MAR-1", "1 Sept", "TRUE", "12:30":
        assert as_cell(text) == f"'{text}"
    for value in "img 1.jpg", "a-1", "e", "march", 10**15 - 1, None:
        assert as_cell(value) == value
    assert as_cell(10**15) == "'1000000000000000"


def test_a_csv_output_resumes_and_replaces_only_its_own(job):
    calibrate(job, **LAC)
    out = job.folder / "sets.csv"
    with files.stopped_after(3):
        predict(job, out=out)
    assert not out.exists()
    assert [predict(job, out=out)["n_reused"] for _ in range(2)] == [3, 9]
    table, sets = pd.read_csv(out), files.in_memory(job, **LAC).predict(job.activations)
    assert table["row"].tolist() == list(range(N_ROWS))
    assert table["labels"].map(json.loads).map(len).tolist() == sets.labels.sum(1).tolist()
    with pytest.raises(FileExistsError, match="another job, with other alpha"):
        predict(job, out=out, alpha=0.2)
    files.cut(job.paths["activations"], job.activations[::-1])
    predict(job, out=out)
    assert pd.read_csv(out)["labels"].tolist() == table["labels"].tolist()[::-1]
    out.write_text("my own notes")
    with pytest.raises(FileExistsError, match="is not as a job wrote it"):
        predict(job, out=out)
