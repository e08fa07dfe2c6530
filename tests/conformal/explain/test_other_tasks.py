"""Explanations of ordinal, multi-label and regression heads."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import senn_fast as sf
from tests.conformal.test_tasks import CUMULATIVE, HEADS, TABLES, WEIGHTS, calibrated, make
from tests.dialogues import LEVELS

ROWS, _ = make("regression", 30, seed=1)


@TABLES
def test_evidence_sums_to_the_output_itself(task):
    typical = make(task, 500)[0].mean(0)
    change = HEADS[task](ROWS[3]) - HEADS[task](typical)
    assert calibrated(task).predict(ROWS).evidence(3, 1).sum() == pytest.approx(change[1], abs=1e-4)


def test_a_counterfactual_switches_one_of_several_labels():
    predictor, n_found = calibrated("multilabel"), 0
    sets = predictor.predict(ROWS)
    for row, label in np.ndindex(10, 3):
        if (changed := sets.counterfactual(row, label)) is not None:
            assert predictor.predict(changed[None]).labels[0, label] != sets.labels[row, label]
            n_found += 1
    assert n_found >= 28
    row, label = np.argwhere(~sets.labels)[0]
    result = sets.why_not(row, label)
    assert str(result).startswith(f"label {label}: only if concept ")
    assert result.excess > 0
    assert ": but not if concept " in sets.explain(sets.labels.any(1).argmax())
    with pytest.raises(ValueError, match="no meaning for task='multilabel'"):
        sets.witness(*np.argwhere(sets.labels)[0])


def test_a_counterfactual_takes_an_output_past_a_value():
    sets, outputs = calibrated("regression").predict(ROWS), HEADS["regression"](ROWS)
    for row, step in zip(range(6), [0.5, -0.5] * 3, strict=True):
        changed = sets.counterfactual(row, float(outputs[row, 1] + step), output=1)
        assert (HEADS["regression"](changed)[1] - outputs[row, 1]) / step >= 1
    assert sets.counterfactual(0, 1e3, output=1) is None
    assert re.match(r"output 0: \S+ to \S+; (raised|lowered) by ", sets.explain(0))
    assert f"{sets.label_intervals[0, 0, 0]:.3g} to " in sets._repr_html_()
    with pytest.raises(ValueError, match="name one by output="):
        sets.counterfactual(0, 1.0)
    with pytest.raises(ValueError, match="no labels outside a set"):
        sets.why_not(0, 0)


def test_a_single_output_needs_no_name():
    head, (rows, _) = sf.Head([WEIGHTS[:1]], [None], link="sigmoid"), make("regression", 200)
    predictor = sf.ConformalPredictor(head, task="regression")
    sets = predictor.calibrate(rows, labels=head(rows)[:, 0] + rows[:, 0] / 9).predict(ROWS)
    value = head(ROWS[0]).item() + 0.5
    assert head(sets.counterfactual(0, value)).item() >= value
    assert sets.evidence(0, 0).sum() == pytest.approx(value - 0.5 - head(rows.mean(0))[0], abs=1e-4)


@pytest.mark.parametrize("head", [HEADS["ordinal"], CUMULATIVE], ids=["softmax", "cumulative"])
def test_grades_have_counterfactuals_and_witnesses(head):
    predictor = calibrated("ordinal", head=head)
    sets = predictor.predict(ROWS)
    for row, label in np.argwhere(sets.labels)[:12]:
        for changed in sets.witness(row, label), sets.counterfactual(row, label):
            if changed is not None:
                assert predictor.p_values(changed[None])[0, label] == 1
    assert " were " in sets.explain(sets.labels.sum(1).argmax())
    assert sets.why_not(0, sets.labels[0].argmin()).excess > 0


@pytest.mark.parametrize("task", HEADS)
def test_frames_jobs_plots_and_dialogues_say_what_explain_does(task, tmp_path):
    predictor = calibrated(task)
    sets = predictor.predict(ROWS)
    assert (sets.radius, sets.backend) == (None, "native")
    for line in sets.to_frame()[:9].itertuples():
        assert line.evidence in sets.explain(line.id)
        assert line.changes in sets.explain(line.id)
    assert sf.plots.row(sets, 0, ax=Figure().subplots()).patches

    predictor.save(tmp_path / "saved")
    np.save(tmp_path / "rows.npy", ROWS)
    paths = {"calibration": tmp_path / "saved", "out": tmp_path / "sets"}
    sf.jobs.predict(tmp_path / "rows.npy", **paths, explain=True, workers=1)
    assert pd.read_parquet(paths["out"])["explanation"].tolist() == [*map(sets.explain, range(30))]

    rows, truth = make(task, 200)
    asker = sf.InteractivePredictor(HEADS[task], 0.2, task=task, max_questions=2, **LEVELS)
    asked = asker.calibrate(rows, **truth).start(ROWS).sets
    assert all(x.evidence in asked.explain(x.id) for x in asked.to_frame()[:3].itertuples())
