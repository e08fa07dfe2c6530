"""Three-way concept sets, against their definition and by simulation."""

import numpy as np
import pytest
from scipy.special import expit

import senn_fast as sf


def make_task(n_rows, n_concepts=6, seed=0):
    rng = np.random.default_rng(seed)
    rows = 3 * rng.standard_normal((n_rows, n_concepts), np.float32)
    return rows, rng.random(rows.shape) < expit(rows)


def three_way(alpha, rows, concepts, rule="three_way", **given):
    predictor = sf.ConformalPredictor(alpha=alpha, concept_rule=rule)
    return predictor.calibrate(rows, concepts=concepts, **given)


def false_shares(listed, truth):
    return (listed & ~truth).sum(-1) / np.maximum(listed.sum(-1), 1)


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_present_is_risk_control_on_the_running_maximum(alpha, is_weighted):
    """With four concepts, no share is rounded."""
    rows, truth = make_task(150, 4)
    weights = np.random.default_rng(1).uniform(0.5, 2, 150) if is_weighted else np.ones(150)
    old, new = ({"weights": x} if is_weighted else {} for x in (weights, np.ones(150)))
    levels = np.sort(rows, None)[::-1]
    losses = np.maximum.accumulate(false_shares(rows > levels[:, None, None], truth))
    level = levels[losses @ weights + 1 <= alpha * (weights.sum() + 1) + 1e-9][-1]
    sets = three_way(alpha, rows, truth, **old).predict(rows, **new)
    recall = three_way(alpha, rows, truth, "recall", **old).predict(rows, **new)
    assert (sets.concepts == recall.concepts).all()
    assert (sets.present == (recall.concepts & (rows > level))).all()
    assert recall.present is None


def test_both_guarantees_hold_over_small_calibrations():
    new, truth = make_task(500, 30, seed=1000)
    results = [
        three_way(0.1, *make_task(60, 30, seed)).evaluate(new, concepts=truth).concepts
        for seed in range(40)
    ]
    assert 0.9 <= np.mean([x.precision for x in results]) < 0.94
    assert 0.9 <= np.mean([x.coverage for x in results]) < 0.93
    assert all(x.unsure_rate > 0 for x in results)


def test_evaluate_counts_what_predict_returns():
    rows, truth = make_task(400)
    sets = (predictor := three_way(0.05, rows, truth)).predict(rows)
    result = predictor.evaluate(rows, concepts=truth, groups=np.arange(400) % 2)
    assert result.concepts.precision == (sets.present & truth).sum() / sets.present.sum()
    expected = false_shares(sets.present, truth).mean()
    assert result.concepts.false_discovery_rate == pytest.approx(expected)
    assert result.concepts.unsure_rate == (sets.concepts & ~sets.present).mean() > 0
    assert result.groups[1].concepts.unsure_rate == (sets.concepts & ~sets.present)[1::2].mean()
    assert f"precision              {result.concepts.precision:.3f}" in str(result)


def test_unknown_concepts_do_not_count_as_false():
    rows, truth = make_task(400)
    known = np.tile(np.arange(6) < 4, (400, 1))
    masked, fewer = (
        three_way(0.05, rows, truth, concept_mask=known),
        three_way(0.05, rows[:, :4], truth[:, :4]),
    )
    assert (masked.predict(rows).present[:, :4] == fewer.predict(rows[:, :4]).present).all()
    ours = masked.evaluate(rows, concepts=truth, concept_mask=known).concepts
    assert ours.precision == fewer.evaluate(rows[:, :4], concepts=truth[:, :4]).concepts.precision


def test_groups_growth_saving_and_a_score_of_your_own(tmp_path):
    class Scaled(sf.rules.ThreeWay):
        def scores(self, batch):
            return -2 * batch.activations

    rows, truth = make_task(400)
    expected, groups = three_way(0.05, rows[:200], truth[:200]).predict(rows).present, [0] * 400
    grown = three_way(0.05, rows[:100], truth[:100], groups=groups[:100])
    grown.update(rows[100:], concepts=truth[100:], groups=np.arange(100, 400) // 200)
    grown.save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file")
    assert (loaded.predict(rows, groups=groups).present == expected).all()
    assert (
        three_way(0.05, rows[:200], truth[:200], Scaled()).predict(rows).present == expected
    ).all()


def test_explain_and_too_few_rows():
    rows, truth = make_task(400)
    sets = three_way(0.05, rows, truth).predict([[9, 0, -9, -9, -9, 9]])
    assert sets.explain(0) == "present: concept 0, concept 5. unsure: concept 1"
    with pytest.warns(UserWarning, match="needs at least 19 calibration rows"):
        sets = three_way(0.05, rows[:9], truth[:9]).predict(rows)
    assert sets.concepts.all()
    assert not sets.present.any()
