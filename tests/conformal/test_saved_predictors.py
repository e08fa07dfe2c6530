"""Files of each released format still open, and go on as they did when they were written."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import senn_fast as sf

SAVED = Path(__file__).with_name("saved")
EXPECTED = load_file(SAVED / "deployed-v1-expected.safetensors")
ROWS, LABELS = EXPECTED["rows"], EXPECTED["labels"]


def test_selective_predictor_1():
    gate = sf.SelectivePredictor.load(SAVED / "selective-v1.safetensors")
    decisions = gate.predict(ROWS)
    assert (gate.max_error, gate.confidence) == (0.1, 0.9)
    assert gate.threshold == pytest.approx(EXPECTED["threshold"][0])
    assert np.array_equal(decisions.accepted, EXPECTED["accepted"])
    assert decisions.label.tolist() == np.take(list("abc"), EXPECTED["chosen"]).tolist()


def test_drift_monitor_1():
    monitor = sf.DriftMonitor.load(SAVED / "monitor-v1.safetensors")
    assert (monitor.alarm, monitor.n_rows) == (False, 40)
    monitor.update(ROWS + np.float32([0, 4, 0]), labels=LABELS)
    assert [monitor.alarm_row, monitor.since] == EXPECTED["alarm"].tolist()
    assert monitor.moved == ["fins"]
    assert "of 100 labelled rows" in monitor.summary()


def test_online_predictor_1():
    online = sf.OnlinePredictor.load(SAVED / "online-v1.safetensors")
    assert np.array_equal(online.predict(ROWS).labels, EXPECTED["online.before"])
    sets = online.update(ROWS, concepts=LABELS, labels=LABELS).predict(ROWS)
    assert np.array_equal(sets.labels, EXPECTED["online.labels"])
    assert np.array_equal(sets.concepts, EXPECTED["online.concepts"])
    assert list(online.coverage.values()) == pytest.approx(EXPECTED["online.coverage"])


def test_clustered_classes_keep_their_clusters():
    cp = sf.ConformalPredictor.load(SAVED / "v3-clustered.safetensors")
    assert np.array_equal(cp.p_values(ROWS).round(9), EXPECTED["clustered"].round(9))


LATER = load_file(SAVED / "v4-expected-results.safetensors")
SITES = np.take(["north", "south"], np.arange(len(ROWS)) % 2)


def test_calibration_4_with_levels_by_label():
    cp = sf.load(SAVED / "v4-risk.safetensors")
    assert (cp.confidence, cp.alpha_by_label) == (0.7, {"b": 0.1})
    sets = cp.predict(ROWS)
    assert np.array_equal(sets.labels, LATER["risk.labels"])
    assert np.array_equal(sets.concepts, LATER["risk.concepts"])


@pytest.mark.parametrize("task", ["ordinal", "multilabel", "regression"])
def test_calibration_4_of_each_task(task):
    sets = sf.load(SAVED / f"v4-{task}.safetensors").predict(ROWS)
    result = sets.label_intervals if task == "regression" else sets.labels
    np.testing.assert_allclose(result, LATER[task], atol=1e-5)


def test_selective_predictor_2():
    gate = sf.load(SAVED / "selective-v2.safetensors")
    assert gate.max_miss == {"b": 0.1}
    assert np.array_equal(gate.predict(ROWS, groups=SITES).accepted, LATER["accepted"])


def test_online_predictor_2_knows_the_sets_that_it_served():
    online = sf.load(SAVED / "online-v2.safetensors").update(ROWS, labels=LABELS)
    assert online.coverage["labels"] == pytest.approx(LATER["online.coverage"][0])
    assert np.array_equal(online.predict(ROWS).labels, LATER["online.labels"])


def test_dialogues_2_and_their_monitor():
    dialogue = sf.load(SAVED / "v2-interactive.safetensors").resume(
        SAVED / "v2-dialogue.safetensors"
    )
    dialogue.answer(ROWS > 0)
    assert np.array_equal(dialogue.labels, LATER["dialogue.labels"])
    monitor = sf.load(SAVED / "monitor-v2.safetensors")
    monitor.update(ROWS, labels=(LABELS + 1) % 3, concepts=ROWS > 0, groups=SITES)
    assert f"rang the alarm at labelled row {LATER['alarm_row'][0]}." in monitor.summary()
