"""What earlier releases wrote. The files in saved/ are never written again."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import senn_fast as sf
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
    for key in "format", "format_version", "command":
        assert ours[key] == theirs[key]


def test_sets_of_format_1_are_known_as_another_jobs(predict, tmp_path):
    with pytest.raises(FileExistsError, match="another job, with other inputs"):
        predict(out=shutil.copytree(SAVED / "v1-sets", tmp_path / "old"))


def test_a_selection_of_format_1_has_todays_keys_and_may_be_replaced(tmp_path):
    *_, paths = make_selection(tmp_path, 0, 300, 1.5)
    old = json.loads(shutil.copy(SAVED / "v1-selection.json", paths["out"]).read_text())
    new = sf.jobs.select(**paths, statistic="linear")
    assert all(type(new[key]) is type(value) for key, value in old.items())
    assert set(range(12)) <= set(old["selected"]) & set(new["selected"])
