import json

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from senn_fast._cli import main
from senn_fast.jobs import _monitor
from tests.support import C, make_task

HEAD, ROWS, _, LABELS = make_task(2400)
NAMES = [f"c{j}" for j in range(C)]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
SHIFTED = FRAME.assign(c4=FRAME.c4 + 6)
COMMAND = "monitor --reference held.csv --activations new --state state.safetensors"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def status_and_output(command):
        return main(command.split()), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").mkdir()
    FRAME[:1000].to_csv("held.csv", index=False)
    FRAME[1000:1500].to_csv("new/day1.csv", index=False)
    return status_and_output


def test_a_growing_folder_is_read_once_and_an_alarm_names_the_concept(run):
    assert run(COMMAND)[:2] == (0, "No alarm in 500 rows, at false_alarm=0.01.\n")
    FRAME[1000:1700].to_csv("new/day1.csv", index=False, sep=";", decimal=",")
    SHIFTED[1700:1900].to_parquet("new/day2.parquet", index=False)
    status, out, err = run(COMMAND)
    assert status == 3
    assert "Drift in 900 rows" in out
    assert "Concepts that moved: c4." in out
    assert "skipped 500 rows" in err
    expected = sf.DriftMonitor(random_state=0).fit(FRAME[:1000])
    expected.update(FRAME[1000:1700]).update(SHIFTED[1700:1900])
    assert out.strip() == expected.summary() == sf.DriftMonitor.load("state.safetensors").summary()
    FRAME[2000:].to_parquet("new/day2.parquet", index=False)  # other rows under an old name
    status, out, _ = run("monitor --activations new --state state.safetensors --json")
    report = json.loads(out)
    assert (status, report["moved"], report["n_rows"], report["n_new_rows"]) == (
        3,
        ["c4"],
        1300,
        400,
    )


def test_labels_and_groups_are_watched_with_a_calibration(run):
    names, sites = list("abcde"), np.tile(["north", "south"], 1200)
    cp = sf.ConformalPredictor(HEAD, label_rule="lac", label_names=names)
    cp.calibrate(FRAME[:1000], labels=LABELS[:1000], groups=sites[:1000]).save("cal.safetensors")
    wrong = np.take(names, LABELS[:500])
    pd.DataFrame({"label": wrong, "group": sites[:500]}).to_csv("truth.csv", index=False)
    status, out, _ = run(
        f"{COMMAND} --calibration cal.safetensors --labels truth.csv --groups truth.csv"
    )
    missed = 1 - cp.evaluate(FRAME[1000:1500], labels=wrong, groups=sites[:500]).labels.coverage
    assert status == 3
    assert f"missed {missed:.1%} of 500 labelled rows" in out


def test_a_large_reference_is_sampled(run, monkeypatch):
    monkeypatch.setattr(_monitor, "_MOST_REFERENCE_VALUES", 0)
    monkeypatch.setattr(_monitor, "_FEWEST_REFERENCE_ROWS", 250)
    assert run(COMMAND)[0] == 0
    bag = sf.DriftMonitor.load("state.safetensors")._state.activations.martingales.bag
    assert 100 < bag.n_below[-1, -1] - 500 < 150


def test_an_error_names_its_cause_and_leaves_the_state(run, tmp_path):
    run(COMMAND)
    before = (tmp_path / "state.safetensors").read_bytes()
    FRAME[1500:].mask(FRAME.c2[1600] == FRAME).to_parquet("new/day2.parquet", index=False)
    FRAME.rename(columns={"c0": "age"}).to_csv("other.csv", index=False)
    FRAME[:0].to_csv("empty.csv", index=False)
    np.save("labels.npy", LABELS[:1400])
    for command, message in [
        (COMMAND, "day2.parquet: activations has nan in row 100, concept c2"),
        (COMMAND.replace("new", "other.csv"), "'age' in place of 'c0'"),
        (COMMAND.replace("new", "empty.csv"), "activations has no rows"),
        (f"{COMMAND} --false-alarm 0.05", "has false_alarm=0.01"),
        (f"{COMMAND} --labels labels.npy", "labels need a calibration"),
        ("monitor --activations new", "pass reference"),
        ("monitor --activations new --state held.csv", "is not a senn_fast drift_monitor"),
    ]:
        status, _, err = run(command)
        assert status == 1
        assert message in err
    assert (tmp_path / "state.safetensors").read_bytes() == before


def test_a_last_row_of_totals_is_refused(run):
    rows = FRAME[1000:1100].rename("{}.jpg".format)
    pd.concat([rows, rows.sum().to_frame("Total").T]).to_csv("new/day1.csv")
    assert "its last row, 'Total', seems to sum up" in run(COMMAND)[2]
