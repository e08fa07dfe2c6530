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
