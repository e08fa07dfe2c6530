"""The sparse head's targets. ``--phrases`` names real scores; without it they are simulated."""

import subprocess
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from benchmarks import simulation
from benchmarks.memory import needs_glibc, reset_peak, resident_megabytes
from benchmarks.timing import side_by_side

PENALTY, L1_RATIO, N_ROWS, ACCURACY = 7e-4, 0.99, 2400, 1e-3


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def objective(self, weights, biases):
        weights = np.asarray(weights, float)
        logs = log_softmax(self.x @ weights.T + np.asarray(biases), 1)
        size = L1_RATIO * np.abs(weights).sum() + (1 - L1_RATIO) / 2 * np.square(weights).sum()
        return PENALTY * size - logs[np.arange(len(self.y)), self.y].mean()

    def fit(self, **options):
        head = sf.models.sparse_head(self.x, self.y, penalty=PENALTY, **options)
        return head.weights[0], head.biases[0]

    def to_reach(self, objective):
        """Return a fit at the loosest tolerance that reaches an objective."""
        tols = 10 ** -np.arange(0.5, 6, 0.25)
        tol = next(tol for tol in tols if self.objective(*self.fit(tol=tol)) <= objective)
        return lambda: self.fit(tol=tol)


@pytest.fixture(scope="module")
def problem(phrases):
    return Problem(phrases["activations"][:N_ROWS].astype(np.float32), phrases["labels"][:N_ROWS])


@pytest.fixture(scope="module")
def enough(problem):
    return (1 + ACCURACY) * problem.objective(*problem.fit(tol=1e-6))


def median_time(benchmark, function):
    benchmark.pedantic(function, rounds=5)
    return benchmark.stats["median"]


def test_the_head_in_dense_gradients(benchmark, report, problem, enough):
    """A dense gradient is two float32 products by NumPy's BLAS, and a softmax by torch."""
    weights = problem.fit()[0]

    def gradient():
        return torch.from_numpy(problem.x @ weights.T).softmax(1).numpy().T @ problem.x

    def ten_gradients():
        return [gradient() for _ in range(10)]

    seconds, of_ten = side_by_side(benchmark, problem.to_reach(enough), ten_gradients)
    report("seconds", seconds)
    report("seconds at the default tol", min(timeit.repeat(problem.fit, number=1, repeat=3)))
    report("dense gradients", 10 * seconds / of_ten, at_most=40)


@pytest.mark.filterwarnings("ignore:Implicit dimension choice")
@pytest.mark.parametrize("epochs", [25, 250])
def test_the_head_against_glm_saga(benchmark, report, problem, epochs):
    """The step and the batches are those of Label-free CBM."""
    saga = pytest.importorskip("glm_saga.elasticnet")
    torch.manual_seed(0)
    layer = torch.nn.Linear(problem.x.shape[1], problem.y.max() + 1)
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
    rows = saga.IndexedTensorDataset(torch.tensor(problem.x), torch.tensor(problem.y).long())
    loader = torch.utils.data.DataLoader(rows, batch_size=256, shuffle=True)
    sizes = {"n_ex": len(rows), "n_classes": layer.out_features}
    start = time.perf_counter()
    saga.train_saga(layer, loader, 0.1, epochs, PENALTY, L1_RATIO, group=False, **sizes)
    theirs = time.perf_counter() - start
    report("its objective", reached := problem.objective(layer.weight.data, layer.bias.data))
    seconds = median_time(benchmark, problem.to_reach(reached))
    report("times glm_saga", theirs / seconds, at_least=1000)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_head_against_scikit_learn(benchmark, report, problem, enough):
    """SAGA is stopped at 20 times our time, and the ratio is then a lower bound."""
    seconds = median_time(benchmark, problem.to_reach(enough))
    model = LogisticRegression(C=1 / (PENALTY * N_ROWS), l1_ratio=L1_RATIO, solver="saga", tol=0)
    for epochs in 2 ** np.arange(20):
        start = time.perf_counter()
        model.set_params(max_iter=epochs, random_state=0).fit(problem.x, problem.y)
        theirs, reached = (
            time.perf_counter() - start,
            problem.objective(model.coef_, model.intercept_),
        )
        if reached <= enough or theirs > 20 * seconds:
            break
    report("its objective over what is enough", reached / enough)
    report("times scikit-learn", theirs / seconds, at_least=3)


def test_the_head_against_adelie(benchmark, report, request, tmp_path, problem, enough):
    """adelie takes a path of ten penalties, at its loosest tolerance that is accurate enough."""
    python = request.config.getoption("--adelie") or pytest.skip("needs --adelie")
    script = Path(__file__).with_name("adelie_path.py").resolve()
    alphas = np.geomspace(50 * PENALTY, PENALTY, 10)
    given = {"x": problem.x.astype(float), "y": problem.y, "alphas": alphas, "l1_ratio": L1_RATIO}
    np.savez(tmp_path / "problem.npz", **given)
    for tol in 10.0 ** -np.arange(3, 10):
        subprocess.run([python, script, "problem.npz", str(tol), "path"], cwd=tmp_path, check=True)
        with np.load(tmp_path / "path.npz") as path:
            reached = problem.objective(path["coefs"][..., -1], path["intercepts"][:, -1])
            theirs = float(path["seconds"])
        if reached <= enough or theirs > 60:
            break
    report("its objective over what is enough", reached / enough)
    report("times adelie", theirs / median_time(benchmark, problem.to_reach(enough)), at_least=3)


@needs_glibc
def test_the_head_of_a_mapped_file(report, tmp_path):
    """The file takes 3.8 GB, and its pages count as the input."""
    path, shape = tmp_path / "rows.npy", (200_000, 4750)
    labels = np.arange(shape[0]) % 1000
    rows = np.lib.format.open_memmap(path, "w+", np.float32, shape)
    simulation.phrase_scores(np.random.default_rng(0), labels, rows)
    del rows
    try:
        before, start = reset_peak(), time.perf_counter()
        head = sf.models.sparse_head(np.load(path, mmap_mode="r"), labels, concepts_per_label=5)
        seconds = time.perf_counter() - start
        beyond = resident_megabytes("VmHWM") - before - path.stat().st_size / 1024e3
    finally:
        path.unlink()
    report("weights for each label", np.count_nonzero(head.weights[0]) / 1000, at_most=5)
    report("megabytes beyond the input", beyond, at_most=2000)
    report("seconds", seconds, at_most=600)
