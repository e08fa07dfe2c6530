import functools
import statistics
import subprocess
import timeit
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import linear_model

import senn_fast as sf
from benchmarks import simulation
from benchmarks.timing import side_by_side
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths import losses
from senn_fast._paths.regression import Regression

pytestmark = pytest.mark.usefixtures("instruction_set")


def with_knockoffs(n_rows, n_columns, s_method="mvr", n_classes=None, rho=0.5):
    """Return what the filter fits: correlated columns beside their knockoffs, and a y."""
    rng = np.random.default_rng(0)
    x = simulation.correlated(rng, n_rows, n_columns // 2, rho)
    n_scores = n_classes if n_classes not in (None, 2) else 1
    scores = simulation.linear_scores(rng, x[:, rng.permutation(x.shape[1])[:20]], n_scores)
    y = simulation.draw_labels(rng, scores) if n_classes else rng.normal(scores[:, 0])
    copies = sf.gaussian_knockoffs(x, covariance=np.cov(x.T), s_method=s_method, random_state=0)
    return np.asfortranarray(simulation.standardised(np.hstack([x, copies[0]]))), y


def lasso_objectives(x, y, alphas, coefs):
    return ((y[:, None] - x @ coefs) ** 2).mean(0) / 2 + alphas * np.abs(coefs).sum(0)


@pytest.mark.chart
@pytest.mark.parametrize("rho", [0.5, 0.9])
@pytest.mark.parametrize(("shape", "target"), [((2000, 400), 4), ((10_000, 1000), 2)], ids=str)
def test_lasso_against_scikit_learn(benchmark, report, shape, target, rho):
    """Both stop at the same duality gap, and both form the Gram matrix."""
    x, y = with_knockoffs(*shape, rho=rho)
    alphas, coefs, _ = sf.lasso_path(x, y)

    def theirs():
        products = {"precompute": x.T @ x, "Xy": x.T @ y, "check_input": False, "copy_X": False}
        return linear_model.lasso_path(x, y, alphas=alphas, **products)[1]

    ours = lasso_objectives(x, y, alphas, coefs)
    assert ours == pytest.approx(lasso_objectives(x, y, alphas, theirs()), abs=1e-4 * np.mean(y**2))
    seconds, peer = side_by_side(benchmark, lambda: sf.lasso_path(x, y), theirs)
    report("milliseconds", 1e3 * seconds)
    report("of which the Gram product", 1e3 * min(timeit.repeat(lambda: x.T @ x, number=1)))
    chart = f"lasso_path, {shape[0]} x {shape[1]}, correlation {rho}"
    report("times scikit-learn", peer / seconds, at_least=target, chart=chart)


@pytest.mark.parametrize("shape", [(2000, 400), (10_000, 1000)], ids=str)
def test_nearly_singular_lasso_against_lars(benchmark, report, shape):
    """LARS is exact, so we run to a gap of 1e-10."""
    x, y = with_knockoffs(*shape, s_method="equi")
    alphas, coefs, _ = sf.lasso_path(x, y, tol=1e-10)

    def theirs():
        options = {"n_samples": len(x), "alpha_min": alphas[-1], "max_iter": 10**5}
        return linear_model.lars_path_gram(x.T @ y, x.T @ x, method="lasso", **options)

    knots, _, exact = theirs()
    exact = np.array([np.interp(alphas, knots[::-1], row[::-1]) for row in exact])
    assert (
        lasso_objectives(x, y, alphas, coefs) <= lasso_objectives(x, y, alphas, exact) + 1e-9
    ).all()
    seconds, peer = side_by_side(benchmark, lambda: sf.lasso_path(x, y, tol=1e-10), theirs, 3)
    report("milliseconds", 1e3 * seconds)
    report("times lars_path_gram", peer / seconds, at_least=1)


def logistic_objectives_and_gaps(x, y, alphas, path):
    columns, loss = torch.tensor(x.T), losses.of_classes(torch.tensor(y), torch.float64)
    weights, penalty = torch.ones(1, len(y)).double() / len(y), Penalty.singletons(len(x.T), "cpu")
    model = Regression(columns, loss, weights, penalty, fit_intercept=True)
    parameters = np.concatenate([path["coefs"], path["intercepts"][..., None, :]], axis=-2)
    parameters = torch.tensor(parameters.reshape(-1, *parameters.shape[-2:])).permute(2, 0, 1)
    points = [(model.evaluate(one[None]), a) for one, a in zip(parameters, alphas, strict=True)]
    return np.array([[float(at.objectives(a)), float(model.gaps(at, a))] for at, a in points]).T


@pytest.mark.chart(accuracy=1e-6)
@pytest.mark.chart(n_classes=10)
@pytest.mark.parametrize(
    ("n_classes", "accuracy", "target"), [(2, "gap", 3), (2, 1e-6, 3), (10, 1e-3, 2)]
)
def test_logistic_against_adelie(benchmark, report, request, tmp_path, n_classes, accuracy, target):
    """Each side gets its loosest tolerance that is accurate enough at every penalty.

    That is a duality gap of 1e-4 of the first loss, or an objective within a share of the least.
    With ten classes adelie takes half a minute to come within 1e-6.
    """
    python = request.config.getoption("--adelie") or pytest.skip("needs --adelie")
    x, y = with_knockoffs(5000, 200, n_classes=n_classes)
    y = y.astype(int)
    best = sf.logistic_path(x, y, tol=1e-9)
    least = logistic_objectives_and_gaps(x, y, best.alphas, best._asdict())[0]
    np.savez(tmp_path / "problem.npz", x=x, y=y, alphas=best.alphas)

    def ours(tol):
        return sf.logistic_path(x, y, tol=tol)._asdict()

    def theirs(tol):
        script = Path(__file__).with_name("adelie_path.py").resolve()
        subprocess.run([python, script, "problem.npz", str(tol), "path"], cwd=tmp_path, check=True)
        with np.load(tmp_path / "path.npz") as path:
            return dict(path)

    def loosest(solve):
        for tol in 10.0 ** -np.arange(3, 15):
            reached, gaps = logistic_objectives_and_gaps(x, y, best.alphas, solve(tol))
            if (
                gaps <= 1e-4 * least[0] if accuracy == "gap" else reached / least <= 1 + accuracy
            ).all():
                return tol
        pytest.fail("no tolerance is enough")

    own, peers, times = loosest(ours), loosest(theirs), []
    benchmark.pedantic(
        lambda: ours(own), setup=lambda: times.append(theirs(peers)["seconds"]), rounds=5
    )
    seconds = benchmark.stats["median"]
    report(f"milliseconds at tol={own:g}", 1e3 * seconds)
    report(f"adelie's at tol={peers:g}", 1e3 * statistics.median(times))
    chart = f"logistic_path, {n_classes} classes"
    report("times adelie", statistics.median(times) / seconds, at_least=target, chart=chart)


@pytest.mark.parametrize("eps", [1e-2, 1e-3])
@pytest.mark.parametrize("kind", ["lasso", "logistic"])
def test_sparse_paths_against_scikit_learn_and_celer(benchmark, report, kind, eps):
    """No side has an intercept, and each stops at a gap of 1e-4 of its first loss, or of twice it.

    scikit-learn's logistic solvers have no such gap, so liblinear runs at its default tolerance.
    """
    celer = pytest.importorskip("celer")
    rng = np.random.default_rng(0)
    x = sparse.random_array((5000, 16_384), density=0.004, format="csc", rng=rng)
    scores, matrix = x[:, :100] @ rng.normal(0, 3, 100), sparse.csc_matrix(x)
    if kind == "lasso":
        y = rng.normal(scores)
        ours = functools.partial(sf.lasso_path, x, y, eps=eps)
        alphas = ours().alphas
        peers = {
            "scikit-learn": lambda: linear_model.lasso_path(x, y, alphas=alphas, max_iter=10**5),
            "celer": lambda: celer.celer_path(matrix, y, "lasso", alphas=alphas, tol=1e-4),
        }
    else:
        y = np.where(simulation.draw_labels(rng, scores[:, None]), 1.0, -1.0)
        ours = functools.partial(sf.logistic_path, x, y, eps=eps, fit_intercept=False)
        summed = ours().alphas * len(y)  # both peers sum the loss over the rows
        liblinear = linear_model.LogisticRegression(
            l1_ratio=1, solver="liblinear", fit_intercept=False
        )
        peers = {
            "scikit-learn": lambda: [liblinear.set_params(C=1 / a).fit(x, y) for a in summed],
            "celer": lambda: celer.celer_path(
                matrix, y, "logreg", alphas=summed, tol=1e-4, use_PN=True
            ),
        }
    times = {name: timeit.timeit(peer, number=1) for name, peer in peers.items()}
    benchmark.pedantic(ours, rounds=3)
    report("seconds", seconds := benchmark.stats["median"])
    for name in sorted(times, key=times.get, reverse=True):
        report(f"times {name}", times[name] / seconds, at_least=2)
