"""Each rule's guarantee, by simulation.

With 16 calibration rows at alpha 0.2 the rank is 14, so the coverage is exactly 14/17 = 0.824.
A rank that is off by one gives 0.765 or 0.882, far outside the tolerance.
"""

import numpy as np
import pytest

import senn_fast as sf
from tests.support import make_task

N, ALPHA, EXACT = 16, 0.2, 14 / 17
TOLERANCE = 0.02  # 3.5 standard errors of the mean of 300 calibrations


def simulate(predictor, rows, measure, **truth):
    """Calibrate on 300 disjoint samples, and average ``measure`` on 60 new rows after each."""
    results = []
    for indices in np.arange(300 * (N + 60)).reshape(300, -1):
        known, new = indices[:N], indices[N:]
        predictor.calibrate(rows[known], **{name: values[known] for name, values in truth.items()})
        results.append(measure(predictor.predict(rows[new]), new))
    return np.mean(results, axis=0)


@pytest.fixture(scope="module")
def task():
    module, rows, concepts, labels = make_task(40_000)
    keep = concepts.any(axis=1)
    return sf.Head.from_module(module), rows[keep], concepts[keep], labels[keep]


@pytest.mark.parametrize("rule", ["radius", "lac", "aps", sf.rules.RAPS(k=1), "saps"])
@pytest.mark.filterwarnings("ignore:label sets are full")
def test_label_coverage(task, rule):
    head, rows, _, labels = task
    predictor = sf.ConformalPredictor(head, ALPHA, label_rule=rule, random_state=0)
    coverage = simulate(
        predictor, rows, lambda sets, new: sets.labels[range(60), labels[new]].mean(), labels=labels
    )
    assert coverage == pytest.approx(EXACT, abs=TOLERANCE)


@pytest.mark.parametrize("rule", ["joint", "weighted_l1", sf.rules.WeightedL1(3, 0.2)])
def test_the_whole_concept_vector_is_covered(task, rule):
    _, rows, concepts, _ = task
    predictor = sf.ConformalPredictor(alpha=ALPHA, concept_rule=rule)
    coverage = simulate(
        predictor, rows, lambda sets, new: sets.contains(concepts[new]).mean(), concepts=concepts
    )
    assert coverage == pytest.approx(EXACT, abs=TOLERANCE)


@pytest.mark.parametrize("rule", ["recall", "joint", "weighted_l1"])
def test_a_single_true_concept_is_covered(task, rule):
    _, rows, concepts, _ = task
    single = concepts.argmax(axis=1)
    predictor = sf.ConformalPredictor(alpha=ALPHA, concept_rule=rule)
    coverage = simulate(
        predictor,
        rows,
        lambda sets, new: sets.concepts[range(60), single[new]].mean(),
        concepts=single,
    )
    assert coverage == pytest.approx(EXACT, abs=TOLERANCE)


def test_recall_with_several_true_concepts(task):
    """Risk control spends alpha - 1/17 on the calibration rows, so the recall is below 0.859."""
    _, rows, concepts, _ = task

    def recall(sets, new):
        return ((sets.concepts & concepts[new]).sum(1) / concepts[new].sum(1)).mean()

    result = simulate(sf.ConformalPredictor(alpha=ALPHA), rows, recall, concepts=concepts)
    assert 1 - ALPHA <= result <= 1 - ALPHA + 1 / 17 + TOLERANCE


def test_each_concept_is_covered_whatever_its_scale(task):
    rows = task[1] + np.linspace(-20, 20, task[1].shape[1])
    predictor = sf.ConformalPredictor(alpha=ALPHA, concept_rule="per_concept")
    present = np.ones(rows.shape, bool)
    coverage = simulate(predictor, rows, lambda sets, new: sets.concepts.mean(0), concepts=present)
    np.testing.assert_allclose(coverage, EXACT, atol=TOLERANCE)


@pytest.mark.parametrize("rule", ["recall", "joint"])
def test_rows_without_a_true_concept_are_left_out(task, rule):
    _, rows, concepts, _ = task
    blanked = concepts[:400] * (np.arange(400) < 100)[:, None]
    few, padded = (
        sf.ConformalPredictor(concept_rule=rule).calibrate(rows[:n], concepts=blanked[:n])
        for n in (100, 400)
    )
    assert (few.predict(rows).concepts == padded.predict(rows).concepts).all()


@pytest.mark.parametrize("label_rule", ["radius", "lac", "aps"])
@pytest.mark.parametrize("concept_rule", ["recall", "weighted_l1"])
@pytest.mark.parametrize("spoil", [np.round, lambda rows: 1e4 * np.sign(rows)], ids=["ties", "1e4"])
def test_coverage_survives_ties_and_saturation(task, label_rule, concept_rule, spoil):
    head, rows, concepts, labels = task
    rows = spoil(rows[:4000]).astype(np.float16)
    predictor = sf.ConformalPredictor(
        head, 0.2, concept_rule=concept_rule, label_rule=label_rule, random_state=0
    )
    predictor.calibrate(rows[:2000], concepts=concepts[:2000], labels=labels[:2000])
    result = predictor.evaluate(rows[2000:], concepts=concepts[2000:4000], labels=labels[2000:4000])
    assert min(result.concepts.coverage, result.labels.coverage) >= 0.8 - 0.035
