import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._cli import main
from tests.jobs import files

COMMANDS = "calibrate", "predict", "evaluate", "select"


def example_of(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    return shlex.split(capsys.readouterr().out.split("example:")[1])[1:]


@pytest.fixture
def folder(job, monkeypatch):
    """It has the files that the examples name."""
    monkeypatch.chdir(job.folder)
    for name in "held", "new", "test":
        shutil.copytree("activations", name)
    files.save(Path("c.npy"), job.concepts, "concepts")
    files.save(Path("y.npy"), job.labels, "labels")


@pytest.mark.usefixtures("folder")
def test_each_example_runs_in_words_and_in_json(job, capsys):
    results = {}
    for command, words in zip(
        COMMANDS, ("600 rows", "600 rows", "coverage", "600 rows"), strict=True
    ):
        example = example_of(command, capsys) + ["--statistic=linear"] * (command == "select")
        assert main(example) == 0
        assert words in capsys.readouterr().out
        assert main([*example, "--json"]) == 0
        results[command] = json.loads(capsys.readouterr().out)
    files.assert_same_calibration(job)
    files.assert_same_sets(job)
    assert results["evaluate"]["labels"]["coverage"] == pytest.approx(0.9, abs=0.01)
    assert results["select"] == json.loads(Path("selection.json").read_text())


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--labels=nowhere", "labels: no data file is at nowhere"),
        ("--labels=c.npy", "c.npy has 11 columns"),
        ("--head=nowhere.npz", "nowhere.npz cannot be read"),
        ("--alpha=10", "alpha"),
        ("--label-rule=best", "label_rule must be"),
        ("--workers=0", "workers"),
        ("--out=no/cal.safetensors", "there is no folder"),
    ],
)
def test_bad_input_gives_one_line(capsys, flag, cause):
    assert main([*example_of("calibrate", capsys), flag]) == 1
    output, (line,) = (captured := capsys.readouterr()).out, captured.err.splitlines()
    assert not output
    assert line.startswith("senn-fast: error: ")
    assert cause in line


def test_dask_is_an_extra(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    files.calibrate(job)
    with pytest.raises(ModuleNotFoundError, match=r"senn_fast\[dask\]"):
        files.predict(job, workers=2)


@pytest.mark.filterwarnings("ignore:.*have infinite intervals")
def test_an_infinite_width_is_null_in_json(tmp_path, capsys):
    np.save(path := tmp_path / "rows.npy", rows := np.arange(6.0).reshape(3, 2))
    predictor = sf.ConformalPredictor(concept_rule="interval").calibrate(rows, concepts=rows)
    predictor.save(tmp_path / "cal")
    flags = f"--activations={path}", f"--concepts={path}", f"--calibration={tmp_path / 'cal'}"
    assert main(["evaluate", *flags, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)["concepts"]
    assert (figures["coverage"], figures["mean_size"]) == (1, None)
