"""Coordinate descent on sparse columns, against duality gaps written from their definitions."""

import numpy as np
import pytest
import scipy.sparse

import senn_fast as sf
from senn_fast._kernels import native
from senn_fast._paths.sparse import SparseRegression
from tests.regressions import (
    lasso_objective_and_gap,
    logistic_objective_and_gap,
    make_classes,
    make_columns,
    make_numbers,
)

X = (make_columns(200, 400, rho=0.9) - 1.3).clip(0) * np.geomspace(3, 0.3, 400)
X[:, 10], X[:, 11], X[:, 12] = 0, 1, X[:, 0]
SPARSE = scipy.sparse.csr_array(X)


@pytest.fixture(autouse=True, params=native.INSTRUCTION_SETS)
def no_dense_columns(request, monkeypatch):
    monkeypatch.setattr(SparseRegression, "_block", None)
    with native.forced(request.param):
        yield


@pytest.mark.parametrize(("tasks", "positive"), [((), False), ((), True), ((3,), False)])
def test_the_lassos_gaps_hold(tasks, positive):
    y = make_numbers(X, tasks=tasks)
    path = sf.lasso_path(SPARSE, y, alphas=8, tol=1e-7, precompute=False, positive=positive)
    assert not positive or path.coefs.min() == 0
    for k, alpha in enumerate(path.alphas):
        _, gap = lasso_objective_and_gap(X, y, path.coefs[..., k], alpha, positive=positive)
        assert gap == pytest.approx(path.dual_gaps[k], abs=1e-10)
        assert gap <= 1e-7 * (y**2).sum() / len(y)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_logistic_gaps_hold(n_classes, fit_intercept):
    y = make_classes(X, n_classes)
    path = sf.logistic_path(SPARSE, y, alphas=8, tol=1e-6, fit_intercept=fit_intercept)
    for k, alpha in enumerate(path.alphas):
        intercepts = path.intercepts[..., k] if fit_intercept else None
        _, gap = logistic_objective_and_gap(X, y, path.coefs[..., k], intercepts, alpha)
        assert gap == pytest.approx(path.dual_gaps[k], rel=0.01, abs=1e-9)
        assert gap <= 1e-6 * np.log(n_classes)
