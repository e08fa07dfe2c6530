"""What earlier releases wrote. The files in saved/ are never written again."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet
from safetensors.numpy import load_file

import senn_fast as sf
from senn_fast.conformal.frozen import Output
from senn_fast.jobs._sets_table import SetsTable
from tests.jobs.test_select import make_selection

SAVED = Path(__file__).with_name("saved")


@pytest.fixture
def predict(tmp_path):
    """A job whose sets are those in saved/: ``[0]``, ``[1]`` and ``[0, 1]``, ten times over."""
    rows, truth = np.tile([[3.0, -3.0], [-3.0, 3.0], [0.5, 0.5]], (10, 1)), np.tile([0, 1, 1], 10)
    predictor = sf.ConformalPredictor(sf.Head([np.eye(2)], [None]), label_rule="lac")
    predictor.calibrate(rows, concepts=truth, labels=truth).save(tmp_path / "cal.safetensors")
    np.save(tmp_path / "rows.npy", rows)
    return partial(sf.jobs.predict, tmp_path / "rows.npy", calibration=tmp_path / "cal.safetensors")


def test_todays_sets_are_written_as_those_of_format_1(predict, tmp_path):
    old, new = SAVED / "v1-sets", tmp_path / "sets"
    predict(out=new)
    assert {path.name for path in new.iterdir()} == {path.name for path in old.iterdir()}
    assert parquet.read_table(new).equals(parquet.read_table(old))
    ours, theirs = (json.loads((x / "_manifest.json").read_text()) for x in (new, old))
    assert ours.keys() == theirs.keys()
    assert (ours["format"], ours["command"]) == (theirs["format"], theirs["command"])


@pytest.mark.parametrize(
    ("out", "manifest"), [("sets", "sets/_manifest.json"), ("sets.csv", ".sets.csv.json")]
)
def test_finished_sets_of_format_1_are_finished(predict, tmp_path, out, manifest):
    predict(out=tmp_path / out)
    path = tmp_path / manifest
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1}))
    assert predict(out=tmp_path / out)["n_reused"] == 1


def test_sets_of_format_1_are_known_as_another_jobs(predict, tmp_path):
    with pytest.raises(FileExistsError, match="another job, with other inputs"):
        predict(out=shutil.copytree(SAVED / "v1-sets", tmp_path / "old"))


def test_todays_sets_with_ids_and_names_are_written_as_those_of_format_2(tmp_path):
    write_named_sets(tmp_path, new := tmp_path / "sets")
    old = SAVED / "v2-sets"
    ours, theirs = (parquet.read_table(folder) for folder in (new, old))
    assert ours.schema == theirs.schema
    assert ours.drop(["explanation", "changes"]).equals(theirs.drop(["explanation", "changes"]))
    assert theirs["label_names"].to_pylist() == [["cat", "dog"], ["dog"]]
    for table in ours, theirs:
        (change,) = (x for x in table["changes"][0].as_py() if x["concept"] == 0)
        assert (change["label"], change["before"]) == (1, 1.5)
    ours, theirs = (json.loads((x / "_manifest.json").read_text()) for x in (new, old))
    assert (ours.keys(), ours["format_version"]) == (theirs.keys(), theirs["format_version"])


def write_named_sets(folder, out):
    names = {"concept_names": ["fur", "tail"], "label_names": ["cat", "dog"]}
    predictor = sf.ConformalPredictor(
        sf.Head([np.array([[2.0, 0], [0, 1]])], [None]), label_rule="radius", **names
    )
    rows, truth = np.tile([[3.0, -3.0], [-3.0, 3.0], [2, 1]], (10, 1)), np.tile([0, 1, 1], 10)
    predictor.calibrate(rows, concepts=truth, labels=truth).save(saved := folder / "cal")
    (path := folder / "rows.csv").write_text("image,fur,tail\na.jpg,1.5,1\nb.jpg,-3,3\n")
    sf.jobs.predict(path, calibration=saved, out=out, explain=True)


def test_a_finished_folder_of_format_1_gains_names_and_keeps_its_columns(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # as a release that wrote no names
        patch.setattr(
            SetsTable,
            "of",
            lambda *_: SetsTable(None, False, {Output("labels", "set"): None}, False),
        )
        rows, head = np.tile(np.eye(2), (10, 1)), sf.Head([np.eye(2)], [None])
        predictor = sf.ConformalPredictor(head, label_rule="lac", label_names=["cat", "dog"])
        predictor.calibrate(rows, labels=rows.argmax(1)).save(saved := tmp_path / "cal")
        np.save(path := tmp_path / "rows.npy", rows)
        sf.jobs.predict(path, calibration=saved, out=(out := tmp_path / "sets"))
    old = parquet.read_table(out)
    sf.jobs.predict(path, calibration=saved, out=out)
    assert parquet.read_table(out).drop("label_names").equals(old)


def test_a_saved_calibration_keeps_the_digest_by_which_its_jobs_resume(tmp_path):
    saved = SAVED.parents[1] / "conformal" / "saved" / "v1-exact.safetensors"
    np.save(path := tmp_path / "rows.npy", load_file(saved)["probe.rows"])
    sf.jobs.predict(path, calibration=saved, out=tmp_path / "sets")
    settings = json.loads((tmp_path / "sets" / "_manifest.json").read_text())["settings"]
    assert settings == {
        "alpha": sf.ConformalPredictor.load(saved).alpha,
        "calibration": "2e8eb4dbcc3a6c84ea9ed4e46c3cb5d5ae782df8543ef60abde81a89f4b3bdc0",
    }


def test_a_selection_of_format_2_has_todays_keys_and_may_be_replaced(tmp_path):
    *_, paths = make_selection(tmp_path, 0, 300, 1.5, "names")
    old = json.loads(shutil.copy(SAVED / "v2-selection.json", paths["out"]).read_text())
    new = sf.jobs.select(**paths, statistic="linear", method="randomization", per_class=True)
    assert all(type(new[key]) is type(value) for key, value in old.items())
    assert [own.keys() for own in new["by_class"]] == [own.keys() for own in old["by_class"]]
    assert set(range(12)) <= set(old["selected"]) & set(new["selected"])


def test_a_selection_of_format_1_has_todays_keys_and_may_be_replaced(tmp_path):
    *_, paths = make_selection(tmp_path, 0, 300, 1.5)
    old = json.loads(shutil.copy(SAVED / "v1-selection.json", paths["out"]).read_text())
    new = sf.jobs.select(**paths, statistic="linear")
    assert all(type(new[key]) is type(value) for key, value in old.items())
    assert set(range(12)) <= set(old["selected"]) & set(new["selected"])
