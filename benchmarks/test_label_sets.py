"""``predict``: its speed beside two torch searches, on one row, and on two threads."""

import pytest
import torch

import senn_fast as sf
from benchmarks import models
from benchmarks.baseline import adaptive_search, fixed_radius_search
from benchmarks.equal_coverage import CalibratedBaseline
from benchmarks.other_heads import Rows
from benchmarks.timing import side_by_side

TARGETS = {
    0.1: {"linear": 8000, "sigmoid_linear": 3000, "mlp": 2500, "sigmoid_mlp": 2000},
    0.02: {"linear": 2000, "sigmoid_linear": 500, "mlp": 600, "sigmoid_mlp": 300},
}


@pytest.fixture(scope="session")
def baseline(model):
    parts = (Rows(x.activations, (), x.labels) for x in (model.calibration, model.test))
    return CalibratedBaseline(model.head, *parts)


@pytest.mark.chart(steps=20)
@pytest.mark.parametrize("alpha", TARGETS)
@pytest.mark.parametrize("steps", [20, 60])
def test_predict_against_torch(benchmark, report, model, calibrated, instruction_set, steps, alpha):
    predictor, rows = calibrated(alpha=alpha), model.test.activations
    few = rows[:64]  # the baselines' time per row is lowest near this batch size
    sets, name = predictor.predict(few), model.kind.replace("_", "-").replace("mlp", "MLP")

    def theirs():
        if steps == 20:
            return fixed_radius_search(model.head, few, sets.radius)
        return adaptive_search(model.head, few) <= sets.radius

    reached = theirs()
    assert sf.label_search(model.head, few, sets.radius).found[reached].float().mean() >= 0.98
    seconds, baseline = side_by_side(benchmark, lambda: predictor.predict(rows), theirs)
    report("microseconds a row", 1e6 * seconds / len(rows))
    report(
        f"times {steps} steps in torch",
        (baseline / len(few)) / (seconds / len(rows)),
        at_least=TARGETS[alpha][model.kind] if steps == 60 else None,
        chart=f"{name} head, alpha={alpha}",
    )


@pytest.mark.parametrize("alpha", TARGETS)
def test_sets_against_the_calibrated_baseline(report, model, calibrated, baseline, alpha):
    baseline.compare(report, calibrated(alpha=alpha).predict(model.test.activations).labels, alpha)


@pytest.mark.parametrize("alpha", TARGETS)
def test_a_ball_with_bounds_and_costs(benchmark, report, model, calibrated, instruction_set, alpha):
    held, rows = model.calibration.activations, model.test.activations
    cost = torch.linspace(0.5, 2, rows.shape[1])
    ball = sf.Ball(bounds=(held.amin(0), held.amax(0)), cost=cost)
    ours, default = calibrated(alpha=alpha, ball=ball), calibrated(alpha=alpha)
    adaptive = calibrated(alpha=alpha, ball=ball, label_rule=sf.rules.Radius("adaptive"))
    growth = ours.predict(rows).labels.sum() / adaptive.predict(rows).labels.sum()
    report("size over the adaptive search's", growth, at_most=1.08)
    times = side_by_side(benchmark, lambda: ours.predict(rows), lambda: default.predict(rows))
    report("time over the default ball's", times[0] / times[1], at_most=1.5)


def test_one_row_against_the_forward_pass(benchmark, report, model, calibrated, instruction_set):
    predictor, rows = calibrated(), model.test.activations[:500]
    singles = rows.split(1)

    def ours():
        return [predictor.predict(row).labels for row in singles]

    assert torch.equal(torch.cat(ours()), predictor.predict(rows).labels)
    seconds, forward = side_by_side(benchmark, ours, lambda: list(map(model.head, singles)))
    report("microseconds", 1e6 * seconds / len(rows))
    report("time over the forward pass's", seconds / forward, at_most=5)


def test_numba_against_native(benchmark, report, model, calibrated):
    """Both run the search that Numba picks, since it has no greedy one."""
    rule, rows = sf.rules.Radius(models.thorough_method(model)), model.test.activations
    numba, native = (calibrated(label_rule=rule, backend=name) for name in ("numba", "native"))
    assert (numba.predict(rows).labels == native.predict(rows).labels).float().mean() > 0.999
    seconds, fastest = side_by_side(
        benchmark, lambda: numba.predict(rows), lambda: native.predict(rows)
    )
    report("Numba's time over native's", seconds / fastest, at_most=4)


def test_two_threads_against_one(benchmark, report, model, calibrated):
    predictor, rows = calibrated(), model.test.activations.repeat(10, 1)

    def predict_on(n_threads):
        torch.set_num_threads(n_threads)
        sets = predictor.predict(rows)
        torch.set_num_threads(1)
        return sets.labels

    assert torch.equal(predict_on(1), predict_on(2))
    two, one = side_by_side(benchmark, lambda: predict_on(2), lambda: predict_on(1), rounds=21)
    report("times one thread", one / two, at_least=1.6)
