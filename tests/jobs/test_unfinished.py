"""Calibration jobs that earlier releases began. The folders in saved/ are never written again.

Each release ran ``calibrate`` below, and was stopped after the first of two shards.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._tables import shards

SAVED = Path(__file__).with_name("saved")
N_CONCEPTS = 32
ROWS = (np.arange(40 * N_CONCEPTS).reshape(40, -1) ** 2 % 61 / 16 - 2).astype(np.float32)
WEIGHTS = (np.arange(3 * N_CONCEPTS).reshape(3, -1) ** 3 % 17 / 8 - 1).astype(np.float32)
LABELS = np.where(np.arange(40) % 4, (ROWS @ WEIGHTS.T).argmax(1), np.arange(40) % 3)


def calibrate(out="cal", labels="labels.npy"):
    head, truth = sf.Head([WEIGHTS], [None]), {"labels": labels, "concepts": "concepts.npy"}
    return sf.jobs.calibrate(
        "rows.npy", **truth, head=head, label_rule="radius", out=out, backend="reference"
    )


def write_inputs():
    for name, values in ("rows", ROWS), ("concepts", ROWS.argmax(1)), ("labels", LABELS):
        np.save(name, values)


@pytest.fixture(params=["v1-unfinished", "v2-unfinished"])
def unfinished(request, tmp_path, monkeypatch):
    """The folder, as the release would have written it for the files that are here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shards, "VALUES_PER_SHARD", 20 * N_CONCEPTS)
    write_inputs()
    folder = shutil.copytree(SAVED / request.param, tmp_path / "cal.partial")
    manifest = json.loads((folder / "_manifest.json").read_text())
    paths = {name: tmp_path / Path(path).name for name, (path,) in manifest["inputs"].items()}
    manifest["inputs"] = {name: [str(path)] for name, path in paths.items()}
    (folder / "_manifest.json").write_text(json.dumps(manifest))
    return folder


def test_it_is_taken_up_and_its_shards_are_computed_again(unfinished):
    report = calibrate()
    assert (report["n_shards"], report["n_reused"]) == (2, 0)
    assert not unfinished.exists()
    calibrate(out="new")
    assert Path("cal").read_bytes() == Path("new").read_bytes()


def test_it_is_still_another_job_for_other_inputs(unfinished):
    before = sorted(unfinished.iterdir())
    with pytest.raises(FileExistsError, match="holds another job"):
        calibrate(labels=shutil.copy("labels.npy", "other.npy"))
    assert sorted(unfinished.iterdir()) == before
