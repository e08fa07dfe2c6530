"""Jobs on ordinal, multi-label and regression heads give what predictors do in memory."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf
from senn_fast._cli import main

N_ROWS = 300
CONCEPTS, OUTPUTS = [f"c{j}" for j in range(6)], ["edema", "effusion", "fracture"]
IDS = pd.Index([f"{row}.jpg" for row in range(N_ROWS)], name="image")


class Case:
    def __init__(self, task, n_outputs=3):
        rng = np.random.default_rng(0)
        self.task, self.concepts = task, rng.random((N_ROWS, 6)) < 0.5
        values = 2 * self.concepts - 1 + rng.normal(size=(N_ROWS, 6))
        self.activations = pd.DataFrame(values.astype(np.float32), IDS, CONCEPTS)
        self.weights = rng.normal(size=(n_outputs, 6)).astype(np.float32)
        self.head = sf.Head([self.weights], [np.zeros(n_outputs, np.float32)])
        truth = (2 * self.concepts - 1) @ self.weights.T + rng.normal(size=(N_ROWS, n_outputs)) / 3
        if task == "multilabel":
            truth = (truth > 0).astype(float)
        truth[rng.random(truth.shape) < 0.1] = np.nan
        self.labels = pd.DataFrame(truth, IDS, OUTPUTS[:n_outputs])

    def predictor(self, **options):
        predictor = sf.ConformalPredictor(self.head, task=self.task, **options)
        return predictor.calibrate(self.activations, labels=self.labels)


def write(table, path):
    if path.suffix == ".csv":
        table.to_csv(path)
    elif path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        np.savez(path, labels=table.to_numpy(), image=table.index.to_numpy(str))
    return path


def assert_same_thresholds(path, predictor, head=None):
    loaded = sf.ConformalPredictor.load(path, head)
    np.testing.assert_allclose(
        loaded.thresholds()["labels"], predictor.thresholds()["labels"], 1e-12
    )
    return loaded


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
@pytest.mark.parametrize(
    ("task", "width"), [("multilabel", 3), ("regression", 3), ("regression", 1)]
)
def test_a_table_of_labels_is_joined_by_id(tmp_path, task, width, suffix):
    case, out = Case(task, width), tmp_path / "calibration"
    held = write(case.activations, tmp_path / "held.parquet")
    labels = write(case.labels.sample(frac=1, random_state=0), tmp_path / f"labels.{suffix}")
    report = sf.jobs.calibrate(held, labels=labels, head=case.head, task=task, out=out)
    assert report["accuracy"] is None
    loaded = assert_same_thresholds(out, case.predictor())
    assert loaded.label_names == (None if suffix == "npz" else tuple(OUTPUTS[:width]))
    expected = loaded.evaluate(case.activations, labels=case.labels)
    assert str(sf.jobs.evaluate(held, calibration=out, labels=labels)) == str(expected)

    sets = loaded.predict(case.activations)
    sf.jobs.predict(held, calibration=out, out=tmp_path / "sets.csv")
    written = pd.read_csv(tmp_path / "sets.csv")
    if task == "regression":
        found = written["label_intervals"].map(json.loads).tolist()
        assert found == np.asarray(sets.label_intervals).tolist()
    else:
        found = written["labels"].map(json.loads).tolist()
        assert found == [np.flatnonzero(row).tolist() for row in sets.labels.to_numpy()]


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_names_choose_the_columns_beside_the_activations(tmp_path, task):
    case, out = Case(task), tmp_path / "calibration"
    labels = case.labels[OUTPUTS[::-1]].rename(columns=str.upper)
    table = write(labels.join(case.activations), tmp_path / "all.csv")
    np.savez(tmp_path / "head.npz", W0=case.weights, b0=np.zeros(3, np.float32), sigmoid=False)
    flags = ["--activations", table, "--labels", table, "--head", tmp_path / "head.npz"]
    flags += ["--task", task, "--out", out, "--label-names", *OUTPUTS]
    assert not main(["calibrate", *map(str, flags)])
    assert_same_thresholds(out, case.predictor())
    with pytest.raises(ValueError, match="Say which columns are the labels"):
        sf.jobs.calibrate(table, labels=table, head=case.head, task=task, out=out)


def test_labels_of_another_task_are_refused(tmp_path):
    case = Case("regression")
    held = write(case.activations, tmp_path / "held.csv")
    labels = write(case.labels.fillna(0), tmp_path / "labels.csv")
    given = {"head": case.head, "out": tmp_path / "calibration"}
    with pytest.raises(ValueError, match="need --task multilabel or regression"):
        sf.jobs.calibrate(held, labels=labels, **given)
    with pytest.raises(ValueError, match=r"labels.csv: labels has .* in row 1.*'regression'"):
        sf.jobs.calibrate(held, labels=f"{labels}:edema", **given)
    with pytest.raises(ValueError, match=r"labels.csv: labels has .* in row 0.*'multilabel'"):
        sf.jobs.calibrate(held, labels=labels, task="multilabel", **given)


def test_another_finding_does_not_stand_in_for_a_label(tmp_path):
    case, saved = Case("multilabel"), tmp_path / "calibration"
    case.predictor().save(saved)
    held = write(case.activations, tmp_path / "held.csv")
    others = case.labels.rename(columns={"fracture": "pneumonia"})
    with pytest.raises(ValueError, match="'pneumonia' in place of 'fracture'"):
        sf.jobs.evaluate(held, calibration=saved, labels=write(others, tmp_path / "labels.csv"))
    more = write(others.assign(lesion=0), tmp_path / "more.csv")
    with pytest.raises(ValueError, match="list them in label_names"):
        sf.jobs.calibrate(held, labels=more, head=case.head, task=case.task, out=saved)


def test_a_regression_keeps_its_last_sigmoid(tmp_path):
    case = Case("regression", 1)
    torch.manual_seed(0)
    case.head = torch.nn.Sequential(torch.nn.Linear(6, 1), torch.nn.Sigmoid())
    held, labels = (
        write(case.activations, tmp_path / "a.csv"),
        write(case.labels, tmp_path / "b.csv"),
    )
    sf.jobs.calibrate(held, labels=labels, head=case.head, task=case.task, out=tmp_path / "out")
    assert_same_thresholds(tmp_path / "out", case.predictor(), case.head)


@pytest.mark.parametrize("n_outputs", [3, 4])
def test_grades_from_cumulative_or_plain_logits(tmp_path, n_outputs):
    case = Case("ordinal")
    score = case.activations.to_numpy() @ case.weights[0]
    case.labels = pd.DataFrame({"grade": np.digitize(score, [-1, 0, 1]) + 1}, IDS)
    if n_outputs == 3:
        case.head = sf.Head([case.weights[[0, 0, 0]]], [np.float32([1, 0, -1])])
    else:
        case.head = sf.Head([np.outer(range(4), case.weights[0])], [np.float64([0, 1, 1, 0])])
    held = write(case.activations, tmp_path / "held.parquet")
    labels, out = write(case.labels, tmp_path / "labels.csv"), tmp_path / "calibration"
    report = sf.jobs.calibrate(held, labels=labels, head=case.head, task="ordinal", out=out)
    assert report["accuracy"] == 1
    loaded = assert_same_thresholds(out, case.predictor())
    expected = loaded.evaluate(case.activations, labels=case.labels)
    assert str(sf.jobs.evaluate(held, calibration=out, labels=labels)) == str(expected)


@pytest.mark.parametrize(
    ("task", "width"), [("multilabel", 3), ("regression", 3), ("regression", 1)]
)
def test_the_monitor_reads_each_row_of_labels_once(tmp_path, task, width):
    case = Case(task, width)
    case.predictor().save(tmp_path / "calibration")
    held = write(case.activations, tmp_path / "held.parquet")
    given = {"reference": held, "calibration": tmp_path / "calibration"}
    labels = write(case.labels, tmp_path / "labels.csv")
    sf.jobs.monitor(held, labels=labels, state=tmp_path / "at once", **given)
    for part in case.labels[:100], case.labels, case.labels:
        sf.jobs.monitor(held, labels=write(part, labels), state=tmp_path / "in steps", **given)
    watcher = sf.DriftMonitor(predictor=case.predictor(), random_state=0).fit(case.activations)
    watcher.update(case.activations)
    watcher.update_labels(case.activations, case.labels)
    expected = watcher._fitted().misses.martingales.n_rows
    assert expected > N_ROWS / 2
    for name in "at once", "in steps":
        assert sf.DriftMonitor.load(tmp_path / name)._fitted().misses.martingales.n_rows == expected


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_ask(tmp_path, monkeypatch, capsys, task):
    case, saved = Case(task), tmp_path / "calibration"
    asker = sf.InteractivePredictor(case.head, task=task, max_questions=2)
    asker.calibrate(case.activations, concepts=case.concepts, labels=case.labels).save(saved)
    dialogue = asker.start(case.activations[:5])
    while not dialogue.done.all():
        dialogue.answer(np.ones(5))
    new = write(case.activations[:5], tmp_path / "new.parquet")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n" * 10))
    flags = ["--activations", new, "--calibration", saved, "--out", tmp_path / "asked"]
    assert not main(["ask", *map(str, flags)])
    written = pd.read_csv(tmp_path / "asked" / "sets.csv")
    if task == "regression":
        intervals = np.asarray(dialogue.label_intervals)
        np.testing.assert_allclose(
            written["label_intervals"].map(json.loads).tolist(), intervals, 1e-5
        )
        assert "edema: " in capsys.readouterr().err
    else:
        found = written["labels"].map(json.loads).tolist()
        assert found == [np.flatnonzero(row).tolist() for row in dialogue.labels.to_numpy()]
