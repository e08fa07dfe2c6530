"""The GPU kernels. Each time is of a whole call, to the end of its work on the GPU."""

import copy
import statistics
import timeit

import numpy as np
import pytest
import torch

import senn_fast as sf
from benchmarks import other_heads
from benchmarks.baseline import adaptive_search, topk_and_gather
from benchmarks.test_paths import with_knockoffs
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.solver import load_lasso

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

MOST_MILLISECONDS = {10_000: 0.3, 1_000_000: 20}
_MOST_ROWS_FOR_BASELINE = 50_000


def in_turns(*calls, rounds=9):
    """Return each call's median time, after one run that compiles it."""

    def seconds(call):
        torch.cuda.synchronize()
        return timeit.timeit(lambda: (call(), torch.cuda.synchronize()), number=1)

    times = [list(map(seconds, calls)) for _ in range(rounds + 1)]
    return map(statistics.median, zip(*times[1:], strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("n_rows", [10_000_000])
def test_score(report, dtype, n_rows):
    """A bandwidth counts the bytes that must be read and those that must be written."""
    activations = 3 * torch.randn(n_rows, 100, dtype=dtype, device="cuda")
    concepts, spare = torch.arange(n_rows, device="cuda") % 100, torch.empty_like(activations)

    def ours():
        return sf.topk_score(activations, concepts, k=5)

    def theirs():
        return topk_and_gather(activations, concepts, 5)

    # torch breaks ties at the fifth place in an order of its own, and keeps half precision.
    assert torch.isclose(ours(), theirs().float(), atol=0.01).float().mean() > 0.999
    seconds, baseline, copying = in_turns(ours, theirs, lambda: spare.copy_(activations))
    bandwidth = 2 * activations.nbytes / copying
    reached = (activations.nbytes + concepts.nbytes + ours().nbytes) / seconds
    report("milliseconds", 1e3 * seconds)
    report("copy bandwidth, GB/s", 1e-9 * bandwidth)
    report("times torch", baseline / seconds, at_least=3)
    report("share of that bandwidth", reached / bandwidth, at_least=0.85)


@pytest.mark.parametrize("shape", [(10_000, 1000)], ids=str)
def test_five_folds_of_the_lasso_path(report, shape):
    """Both kernels are given the Gram matrices, and stop at the same duality gap."""
    x, y = with_knockoffs(*shape)
    folds = [(x[kept], y[kept, None]) for kept in np.arange(len(y)) % 5 != np.arange(5)[:, None]]
    products = [(a.T @ a / len(b), b.T @ a / len(b), np.mean(b**2)) for a, b in folds]
    largest = np.abs(x.T @ y).max() / len(y)
    arrays = *map(np.stack, zip(*products, strict=True)), np.geomspace(largest, largest / 1000, 100)

    def solver(name, device):
        *parts, alphas = (torch.tensor(array, device=device) for array in arrays)
        problem = Quadratic(*parts, Penalty.singletons(shape[1], device))
        start, tolerance = torch.zeros_like(problem.linear), 1e-4 * problem.constant
        kernels = load_lasso(name)
        solved = kernels.lasso(problem, alphas, start, tolerance, 1000)
        for level, alpha in enumerate(alphas):
            assert (problem.gaps(solved.coefs[:, level], alpha) <= 1.001 * tolerance).all()
        return lambda: kernels.lasso(problem, alphas, start, tolerance, 1000)

    seconds, on_host = in_turns(solver("cuda", "cuda"), solver("native", "cpu"))
    report("milliseconds", 1e3 * seconds)
    report("times the CPU kernel", on_host / seconds, at_least=25)


@pytest.mark.parametrize("n_rows", MOST_MILLISECONDS)
def test_label_sets(report, model, n_rows):
    """The model's rows are repeated to make up the number."""
    rows = model.activations.cuda()[torch.arange(n_rows, device="cuda") % len(model.labels)]
    predictor, head = calibrated_on_gpu(model.head, model.calibration)
    assert predictor.predict(rows).backend == "cuda"
    milliseconds, ratio, share_found = against_the_baseline(predictor, head, rows, rounds=49)
    assert share_found >= 0.99
    report("milliseconds", milliseconds, at_most=MOST_MILLISECONDS.get(n_rows))
    report("times the baseline", ratio, at_least=100)


@pytest.mark.parametrize("kind", ["layer_norm_gelu"])
def test_label_sets_of_a_head_that_is_not_fused(report, one_model, kind):
    trained = other_heads.train(kind, one_model)
    predictor, head = calibrated_on_gpu(trained.head, trained.calibration)
    rows = trained.test.activations.cuda()
    assert predictor.predict(rows).backend == "reference"
    milliseconds, ratio, share_found = against_the_baseline(predictor, head, rows, rounds=3)
    report(f"milliseconds for {len(rows):,} rows", milliseconds)
    report("times the baseline", ratio)
    report("share of the baseline's labels", share_found)


def calibrated_on_gpu(head, rows):
    head = copy.deepcopy(head).cuda()
    predictor = sf.ConformalPredictor(head, alpha=0.1, label_rule="radius")
    return predictor.calibrate(rows.activations.cuda(), labels=rows.labels.cuda()), head


def against_the_baseline(predictor, head, rows, rounds):
    """Return the milliseconds of ``predict``, its speed-up, and the share of their labels found.

    The baseline takes the same steps for every row, and a million would take it too many batches.
    So it is timed on one batch that fills the GPU, and the two are compared by their time a row.
    """
    some = rows[:_MOST_ROWS_FOR_BASELINE]

    def theirs():
        return adaptive_search(head, some, rows_per_batch=len(some))

    radius = predictor.predict(some).radius
    found = sf.label_search(head, some, radius).found[theirs() <= radius]
    (baseline,) = in_turns(theirs, rounds=1)
    (seconds,) = in_turns(lambda: predictor.predict(rows), rounds=rounds)
    ratio = (baseline / len(some)) / (seconds / len(rows))
    return 1e3 * seconds, ratio, found.float().mean().item()
