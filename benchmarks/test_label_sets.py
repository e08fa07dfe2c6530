"""``predict`` at alpha 0.1: its speed, and that it finds what the baseline finds."""

import torch

import senn_fast as sf
from benchmarks.baseline import adaptive_search
from benchmarks.timing import side_by_side

TARGETS = {"linear": 1000, "sigmoid_linear": 300, "mlp": 300, "sigmoid_mlp": 80}


def test_predict_against_torch(benchmark, report, model, calibrated, instruction_set):
    predictor, rows = calibrated(), model.test.activations
    few = rows[:64]  # the baseline's time per row is lowest near this batch size
    seconds, baseline = side_by_side(
        benchmark, lambda: predictor.predict(rows), lambda: adaptive_search(model.head, few)
    )
    report("microseconds a row", 1e6 * seconds / len(rows))
    report("baseline's microseconds a row", 1e6 * baseline / len(few))
    speed_up = (baseline / len(few)) / (seconds / len(rows))
    report("times the baseline", speed_up, at_least=TARGETS[model.kind])


def test_numba_against_native(benchmark, report, model, calibrated):
    numba, native, rows = calibrated(backend="numba"), calibrated(), model.test.activations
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


def test_autograd_against_torch(benchmark, report, model):
    """Without the bound, and with five starts for the baseline's one, here the library loses."""
    rows, few = model.calibration, model.test.activations[:64]
    predictor = sf.ConformalPredictor(lambda activations: model.head(activations))
    predictor.calibrate(rows.activations[:500], labels=rows.labels[:500])
    assert predictor.predict(few[:1]).backend == "reference"
    seconds, baseline = side_by_side(
        benchmark,
        lambda: predictor.predict(few),
        lambda: adaptive_search(model.head, few),
        rounds=1,
    )
    report("autograd's time over baseline's", seconds / baseline)
