"""The short cuts to thresholds, against sorting everything and counting in fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._inputs.groups_and_weights import NO_STRATA
from senn_fast.conformal.calibrators import gathering, growth, risk_control
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.calibrators.split import SplitCalibrator
from tests.support import make_task


@pytest.fixture(autouse=True)
def at_small_sizes(monkeypatch):
    monkeypatch.setattr(growth, "_FEWEST_TO_WAIT_BESIDE", 1)
    monkeypatch.setattr(gathering, "_MOST_LISTED", 50)
    monkeypatch.setattr(risk_control, "_PIECES", 4)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_that_come_one_by_one_are_those_that_come_at_once(is_weighted):
    rng = np.random.default_rng(0)
    values, bins = rng.standard_normal(1300).round(1), rng.choice([0, 1, 1, 3], 1300)
    bins[1010:1040], values[::97] = 2, np.inf  # a bin that has only late scores
    weights = rng.integers(1, 4, 1300).astype(float) if is_weighted else None

    def part(rows):
        own = BinnedScores(values, bins, bins, 5).at(rows)
        return SortedScores.of(own, None if weights is None else weights[rows])

    grown, kinds = part(slice(1000)), set()
    for stop in range(1003, 1300, 3):
        grown, whole = growth.merged([grown, part(slice(stop - 3, stop))]), part(slice(stop))
        kinds.add(type(grown))
        for level in Level(0.01), Level(0.3), Level(0.99), Level(0.2, 0.9):
            assert np.array_equal(grown.thresholds(level), whole.thresholds(level))
        assert np.array_equal(grown.values, whole.values)
        assert np.array_equal(grown.weights, whole.weights)
    assert kinds == ({SortedScores} if is_weighted else {SortedScores, growth.GrownScores})


@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("most_true", [1, 4, 60])
def test_the_least_threshold_is_exact(decimals, most_true):
    """With 60, the common denominator of the rows' shares is too large for int64."""
    rng = np.random.default_rng(most_true)
    sizes = rng.integers(1, most_true + 1, 70)
    bins = sizes.repeat(sizes)
    values = rng.standard_normal(len(bins)).round(decimals)
    early, late = (
        SortedScores.of(BinnedScores(values, bins, bins, most_true + 1).at(rows), None)
        for rows in (slice(sizes[:60].sum()), slice(sizes[:60].sum(), None))
    )
    losses = {
        x: sum(Fraction(1, int(n)) for n in bins[values > x]) for x in np.unique(values)[-400:]
    }
    for alpha in "0.01", "0.02", "0.1", "0.125":
        allowed = Fraction(alpha) * 71 - 1
        expected = min((x for x, loss in losses.items() if loss <= allowed), default=math.inf)
        scores = growth.GrownScores(early, late)
        assert sf.rules.Recall()._thresholds(scores, Level(float(alpha))).tolist() == [expected]


def test_batches_are_gathered_in_any_order():
    values = np.random.default_rng(0).standard_normal(200)
    gathered = gathering.GatheredScores(SplitCalibrator(sf.rules.LAC()), NO_STRATA)
    for first in np.random.default_rng(1).permutation(range(0, 200, 20)).tolist():
        scores = BinnedScores(values[first : first + 20], np.arange(20), np.zeros(20, int), 1)
        gathered.add(None if first == 40 else scores, slice(first, first + 20))
    expected = np.sort(np.delete(values, slice(40, 60)))
    assert np.array_equal(gathered.result().scores[None].values, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"concept_rule": "three_way", "class_conditional": True},
        {"concept_rule": "per_concept", "alpha_by_label": {1: 0.3}},
        {"concept_rule": "recall", "class_conditional": "clustered", "random_state": 0},
    ],
)
def test_small_updates_give_the_file_of_one_calibration(options, tmp_path):
    head, rows, concepts, labels = make_task(1000)

    def given(own):
        return {"activations": rows[own], "concepts": concepts[own], "labels": labels[own]}

    grown = sf.ConformalPredictor(head, 0.2, **options).calibrate(**given(slice(980)))
    for row in range(980, 1000):
        grown.update(**given(slice(row, row + 1)))
    whole = sf.ConformalPredictor(head, 0.2, **options).calibrate(**given(slice(None)))
    np.testing.assert_equal(grown.thresholds(), whole.thresholds())
    grown.save(tmp_path / "grown")
    assert np.array_equal(sf.load(tmp_path / "grown").p_values(rows), whole.p_values(rows))


def test_the_least_threshold_reads_few_regions_of_a_large_file(monkeypatch):
    scores = SortedScores(np.arange(2**24, dtype=np.float32), np.array([0, 2**24]))
    megabytes, read = set(), scores.in_runs
    monkeypatch.setattr(scores, "in_runs", lambda x: megabytes.update(x >> 18) or read(x))
    found = risk_control.least_threshold(scores, np.array([1]), 1, Level(0.1))
    assert found == scores.thresholds(Level(0.1))
    assert len(megabytes) <= 16
