"""What earlier releases wrote. The files in saved/ are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import senn_fast as sf
from tests.jobs.files import calibrate, predict
from tests.jobs.test_select import make_selection

SAVED = Path(__file__).with_name("saved")


def test_sets_of_format_1(job):
    table = pd.read_parquet(SAVED / "v1-sets")
    assert [row.tolist() for row in table["labels"]] == [[0], [1], [0, 1]] * 10
    calibrate(job)
    predict(job)
    assert pd.read_parquet(job.folder / "sets").dtypes.equals(table.dtypes)
    old = shutil.copytree(SAVED / "v1-sets", job.folder / "old")
    with pytest.raises(FileExistsError, match="another job, with other inputs"):
        predict(job, out=old)


def test_a_selection_of_format_1_has_todays_keys_and_may_be_replaced(tmp_path):
    *_, paths = make_selection(tmp_path, 0, 300, 1.5)
    old = json.loads(shutil.copy(SAVED / "v1-selection.json", paths["out"]).read_text())
    new = sf.jobs.select(**paths, statistic="linear")
    assert all(type(new[key]) is type(value) for key, value in old.items())
    assert set(range(12)) <= set(old["selected"]) & set(new["selected"])
