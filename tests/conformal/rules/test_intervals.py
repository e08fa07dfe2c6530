import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf
from tests.support import make_task

SPREAD, NAMES = np.array([0.2, 1.0, 3.0]), ["size", "depth", "density"]


def graded(n_rows, rng):
    grades = rng.integers(5, size=(n_rows, 3))
    return (grades + SPREAD * rng.standard_t(4, grades.shape)).astype(np.float32), grades


ROWS, GRADES = graded(999, np.random.default_rng(0))


def calibrated(rule="interval", rows=ROWS, grades=GRADES, **options):
    return sf.ConformalPredictor(concept_rule=rule).calibrate(rows, concepts=grades, **options)


def inside(intervals, grades):
    return (intervals[..., 0] <= grades) & (grades <= intervals[..., 1])


@pytest.mark.parametrize("joint", [False, True])
def test_the_guarantee_holds_and_is_tight(joint):
    rng, rule, hits = np.random.default_rng(0), sf.rules.Interval(joint, SPREAD), []
    for _ in range(200):
        (rows, grades), (new, truth) = graded(39, rng), graded(50, rng)
        own = inside(calibrated(rule, rows, grades).predict(new).intervals, truth)
        hits.append(own.all(1).mean() if joint else own.mean(0))
    assert np.mean(hits, axis=0) == pytest.approx(0.9, abs=0.013)


def test_intervals_are_the_activations_and_a_quantile_of_the_errors():
    errors, sets = np.abs(GRADES - ROWS.astype(float)), calibrated().predict(torch.tensor(ROWS))
    half = np.sort(errors, axis=0)[899]
    assert sets.concepts is None
    assert sets.intervals.numpy() == pytest.approx(np.stack([ROWS - half, ROWS + half], 2))
    assert sets.contains(GRADES).tolist() == (errors <= half).all(1).tolist()
    assert calibrated().thresholds()["concepts"] == pytest.approx(half)
    assert sets.explain(0).startswith(f"concept 0: {ROWS[0, 0] - half[0]:.3g} to ")
    metrics = calibrated().evaluate(ROWS, concepts=GRADES).concepts
    assert (metrics.coverage, metrics.mean_size) == pytest.approx((900 / 999, 2 * half.mean()))


def test_a_value_that_ties_with_the_threshold_is_inside():
    rows = np.full((50, 200), 0.1) * np.arange(200)
    rule, grades = sf.rules.Interval(scale=np.linspace(0.3, 7, 200)), np.full(rows.shape, 3.3)
    assert inside(calibrated(rule, rows, grades).predict(rows).intervals, grades).all()


@pytest.mark.parametrize("joint", [False, True])
def test_unknown_values_groups_labels_and_a_restart(joint, tmp_path):
    head, rows, _, labels = make_task(600)
    rng, sites = np.random.default_rng(0), np.arange(600) % 2
    grades, known = (
        rows + rng.standard_normal(rows.shape) * (1 + sites[:, None]),
        rng.random(rows.shape) < 0.7,
    )
    truth = {"concepts": np.where(known, grades, np.nan), "concept_mask": known, "groups": sites}
    cp = sf.ConformalPredictor(head, concept_rule=sf.rules.Interval(joint, np.ones(11)))
    cp.calibrate(rows, labels=labels, **truth).save(tmp_path / "saved")
    again = sf.ConformalPredictor.load(tmp_path / "saved")
    sets = again.predict(pd.DataFrame(rows), groups=sites)
    assert np.array_equal(sets.intervals, cp.predict(rows, groups=sites).intervals)
    assert ": predicted" in sets.explain(0)
    hits, result = inside(sets.intervals, grades), again.evaluate(rows, **truth)
    assert result.concepts.coverage == pytest.approx(
        (hits | ~known).all(1).mean() if joint else hits[known].mean()
    )
    assert result.groups[1].concepts.mean_size > 1.7 * result.groups[0].concepts.mean_size


def test_one_concept_may_be_a_vector_and_online_intervals_widen():
    online = sf.OnlinePredictor(calibrated(rows=ROWS[:, :1], grades=pd.Series(GRADES[:, 0])))
    before = online.thresholds()["concepts"]
    for own in np.split(np.arange(999), 27):
        online.update(ROWS[own, 1:2], concepts=GRADES[own, 1])
    assert online.thresholds()["concepts"] > 4 * before


def test_bad_input():
    frame, scale = pd.DataFrame(ROWS, columns=NAMES), pd.Series(SPREAD, NAMES[::-1])
    for call, message in [
        (
            lambda: calibrated(grades=np.where(GRADES == 4, np.nan, GRADES)),
            "nan in row 0.*concept_mask=",
        ),
        (lambda: calibrated(grades=GRADES[:, 0]), r"must have shape \(rows, 3\)"),
        (lambda: calibrated(rows=frame, grades=frame.rename(columns={"size": "age"})), "'age' in"),
        (lambda: calibrated(sf.rules.Interval(scale=scale), frame), "the rule's scale differ"),
        (lambda: calibrated(sf.rules.Interval(scale=[1, 2])), "scale has 2 concepts"),
        (lambda: sf.rules.Interval(scale=[1, 0]), "from 1e-30 to 1e30"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.warns(UserWarning, match="have infinite intervals"):
        assert np.isinf(calibrated(rows=ROWS[:5], grades=GRADES[:5]).thresholds()["concepts"]).all()
