"""The paths' kernels on batches of problems, judged by the gaps that torch computes."""

import signal
import threading

import numpy as np
import pytest
import torch

from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths import losses, newton
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import load_lasso
from tests.regressions import make_classes, make_columns, make_numbers

LOSSES = "squared", "logistic", "multinomial"


def make_model(kind, shape, dtype=torch.float64, sizes=None, n_problems=2):
    """Return regressions that each leave out another third of the rows."""
    x = make_columns(*shape)
    if kind == "squared":
        loss = losses.Squared(torch.tensor(make_numbers(x, tasks=(2,)).T, dtype=dtype))
    else:
        loss = losses.of_classes(torch.tensor(make_classes(x, 2 + 3 * (kind != "logistic"))), dtype)
    weights = (torch.arange(len(x)) % 3 != torch.arange(n_problems)[:, None]).to(dtype)
    penalty = Penalty(torch.tensor(sizes or [1] * shape[1]))
    columns = torch.tensor(x.T, dtype=dtype)
    return Regression(columns, loss, weights / weights.sum(1, keepdim=True), penalty, True)


def solve(model, alphas, tolerance, backend):
    stop = newton.StoppingRule(tolerance, 200)
    return list(newton.path(model, model.null_model(), alphas, stop, load_lasso(backend)))


@pytest.mark.parametrize(
    ("shape", "dtype", "sizes", "tolerance"),
    [
        ((203, 53), torch.float64, None, 1e-7),
        ((203, 53), torch.float32, [1, 17, *[5] * 7], 1e-4),
        ((9001, 7), torch.float64, [2, 1, 4], 1e-7),
    ],
    ids=["more columns than a first working set", "float32", "more rows than a block"],
)
@pytest.mark.parametrize("kind", LOSSES)
def test_newton_paths_report_the_gaps_and_losses_of_their_solutions(
    solver, kind, shape, dtype, sizes, tolerance
):
    model, alphas = make_model(kind, shape, dtype, sizes), [0.2, 0.08, 0.03]
    for alpha, (fit, gaps, _) in zip(alphas, solve(model, alphas, tolerance, solver), strict=True):
        point = model.evaluate(fit.parameters)
        torch.testing.assert_close(fit.row_losses, point.row_losses)
        torch.testing.assert_close(gaps, model.gaps(point, alpha), rtol=0, atol=tolerance / 20)
        assert gaps.max() <= tolerance
    assert fit.coefs.any(2).all()


@pytest.mark.parametrize("rho", [0.3, 0.97], ids=["descent", "active set"])
@pytest.mark.parametrize("positive", [False, True])
def test_lassos_report_the_gaps_of_their_solutions(solver, rho, positive):
    designs = [make_columns(90, 43, rho, seed) for seed in range(2)]
    both = torch.tensor(np.array([np.c_[x, make_numbers(x, 30)] for x in designs]))
    products = both.mT @ both / 90
    parts = products[:, :-1, :-1], products[:, -1:, :-1], products[:, -1, -1]
    problem = Quadratic(*parts, Penalty.singletons(43, both.device, positive))
    alphas, tolerance = both.new_tensor([0.1, 0.01, 0.002]), both.new_tensor([1e-6, 1e-8])
    solved = load_lasso(solver).lasso(problem, alphas, 0 * problem.linear, tolerance, 10_000)
    for level, alpha in enumerate(alphas):
        gaps = problem.gaps(solved.coefs[:, level], alpha)
        torch.testing.assert_close(solved.gaps[:, level], gaps, rtol=0, atol=1e-11)
    assert (solved.gaps <= tolerance[:, None]).all()
    assert (solved.coefs.min() >= 0) == positive


@pytest.mark.parametrize("kind", LOSSES)
def test_the_number_of_threads_does_not_change_a_native_path(kind, set_threads):
    model = make_model(kind, (9001, 101), torch.float32, n_problems=3)
    start, stop, paths = model.null_model(), newton.StoppingRule(1e-4, 5), []
    for threads in 1, 3:
        set_threads(threads)
        *_, last = newton.path(model, start, [0.05, 0.001], stop, load_lasso("native"))
        paths.append(last.point)
    torch.testing.assert_close(*paths, rtol=0, atol=0)


def test_ctrl_c_stops_a_native_solve():
    model, endless = make_model("logistic", (200, 9)), newton.StoppingRule(-1, 2**60)
    path = newton.path(model, model.null_model(), [0.01], endless, load_lasso("native"))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            next(path)
    finally:
        signal.signal(signal.SIGINT, handler)
