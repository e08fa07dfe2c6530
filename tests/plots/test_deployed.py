import numpy as np
import pytest
from matplotlib.figure import Figure

import senn_fast as sf
from tests.support import logits_of, make_task

HEAD, ROWS, _, LABELS = make_task(1200)
CP = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(ROWS[:600], labels=LABELS[:600])


def lines_of(plot, *arguments, **options):
    ax = plot(*arguments, ax=Figure().subplots(), **options)
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_abstention():
    gate = sf.SelectivePredictor(HEAD, 0.45).calibrate(ROWS, labels=LABELS)
    lines = lines_of(sf.plots.abstention, gate)
    error = (logits_of(HEAD, ROWS).argmax(1) != LABELS).mean()
    assert lines["calibration rows"][-1] == pytest.approx([1, error], abs=0.01)
    ((share, _),) = lines["the chosen threshold"]
    assert gate.summary().startswith(f"{share:.1%}")


def test_drift_crosses_its_line_at_the_alarm():
    monitor = sf.DriftMonitor(predictor=CP, random_state=0).fit(ROWS[:600])
    assert not len(lines_of(sf.plots.drift, monitor)["a single concept"])
    monitor.update(ROWS[600:900], labels=LABELS[600:900]).update(ROWS[900:] + 3)
    lines = lines_of(sf.plots.drift, monitor)
    evidence = np.maximum(lines["a single concept"], lines["all concepts together"])[:, 1]
    assert (evidence >= 0).argmax() == monitor.alarm_row
    assert len(lines["the labels' scores"]) == 300


def test_running_coverage():
    online = sf.OnlinePredictor(CP)
    assert list(lines_of(sf.plots.running_coverage, online)) == ["target: 90%"]
    hits = online.predict(ROWS[600:]).labels[np.arange(600), LABELS[600:]]
    lines = lines_of(
        sf.plots.running_coverage, online.update(ROWS[600:], labels=LABELS[600:]), window=100
    )
    assert lines["labels, so far"][:, 1] == pytest.approx(hits.cumsum() / np.arange(1, 601))
    assert lines["labels, last 100 rows"][-1] == pytest.approx([600, hits[-100:].mean()])
