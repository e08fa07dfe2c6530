import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from senn_fast.knockoffs.samplers._s_matrix import S_METHODS, s_matrix
from tests.regressions import correlation_of, make_columns

R = np.corrcoef(make_columns(12, 5, rho=0.7).T)
GROUPINGS = {"columns": np.arange(5), "groups": np.array([0, 1, 0, 2, 1])}


def solve(correlation, groups, method, n_copies):
    return s_matrix(torch.tensor(correlation), groups, method, n_copies).numpy()


def least(matrix):
    return np.linalg.eigvalsh(matrix)[0]


@pytest.mark.parametrize("groups", GROUPINGS.values(), ids=GROUPINGS)
@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize("method", ["mvr", "maxent", "sdp"])
def test_it_is_as_good_as_scipys_optimum(method, m, groups):
    together, limit = groups[:, None] == groups, (m + 1) / m * R
    free = np.triu(together)

    def matrix(values):
        upper = np.zeros((5, 5))
        upper[free] = values
        return upper + np.triu(upper, 1).T

    def objective(s):
        if method == "sdp":
            return -np.trace(np.linalg.solve(R * together, s))
        inner, outer = (np.linalg.eigvalsh(part).clip(1e-9) for part in (s, limit - s))
        if method == "mvr":
            return np.log(m**2 * (1 / inner).sum() + (1 / outer).sum())
        return -m * np.log(inner).sum() - np.log(outer).sum()

    def room(values):
        s = matrix(values)
        parts = s, limit - s, *[R * together - s] * (method == "sdp")
        return np.concatenate([np.linalg.eigvalsh(part) for part in parts])

    theirs = minimize(
        lambda values: objective(matrix(values)),
        (least(R) / 2 * np.eye(5))[free],
        method="SLSQP",
        constraints={"type": "ineq", "fun": room},
        options={"maxiter": 500, "ftol": 1e-10},
    )
    ours = solve(R, groups, method, m)
    assert room(ours[free]).min() > 0
    assert objective(ours) == pytest.approx(theirs.fun, abs=2e-3)


def test_equi_is_twice_the_least_eigenvalue_up_to_one():
    assert solve(R, np.arange(5), "equi", 1) == pytest.approx(2 * least(R) * np.eye(5), rel=1e-5)
    assert solve(np.eye(3), np.arange(3), "equi", 1) == pytest.approx(np.eye(3))


@pytest.mark.parametrize("size", [1, 4, 60], ids="groups of {}".format)
@pytest.mark.parametrize("method", S_METHODS)
def test_it_stays_inside_its_limits_when_nearly_singular(method, size):
    correlation, groups = correlation_of(120, 0.999), np.arange(120) // size
    s = solve(correlation, groups, method, 2)
    assert least(s) > 0
    assert least(1.5 * correlation - s) > 0
    assert not s[groups[:, None] != groups].any()
