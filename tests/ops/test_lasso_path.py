import inspect

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import senn_fast as sf
from tests.regressions import lasso_objective_and_gap, make_columns, make_numbers

X = make_columns(80, 14)
Y = make_numbers(X)
GROUPS = list("abcabcddeffffg")


def near_copies():
    return np.hstack([X[:, :7], X[:, :7] + 0.02 * X[:, 7:]])


DESIGNS = {
    "tall": X,
    "wide": make_columns(20, 45),
    "near copies": near_copies(),
    "duplicates": X[:, [0, 1, 2, 3, 0, 1, 4, 4]],
    "a zero column": X * (np.arange(14) != 2),
    "scales": X * np.geomspace(1e-2, 1e2, 14),
    "one column": X[:, :1],
    "one row": X[:1],
}


def assert_certified(x, y, path, tol, **penalty):
    """The gaps are as reported, and within the tolerance, when recomputed from the rows."""
    scale = (np.asarray(y, np.float64) ** 2).sum() / len(y)
    for level, alpha in enumerate(path.alphas):
        _, gap = lasso_objective_and_gap(x, y, path.coefs[..., level], alpha, **penalty)
        assert gap == pytest.approx(path.dual_gaps[level], abs=1e-10 * scale)
        assert gap <= (tol + 1e-10) * scale


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("tasks", [(), (3,)], ids=["1-D", "2-D"])
@pytest.mark.parametrize("x", DESIGNS.values(), ids=DESIGNS)
def test_gaps_hold_on_awkward_designs(solver, x, tasks, precompute):
    y = make_numbers(x, min(4, x.shape[1]), tasks)
    options = {"alphas": 8, "eps": 1e-2, "tol": 1e-6, "precompute": precompute}
    assert_certified(x, y, sf.lasso_path(x, y, **options, backend=solver), 1e-6)


@pytest.mark.parametrize(
    ("tasks", "positive"), [((), False), ((), True), ((1,), False), ((3,), False)]
)
def test_it_matches_scikit_learn(solver, tasks, positive):
    y, options = make_numbers(X, tasks=tasks), {"tol": 1e-12, "positive": positive}
    ours = sf.lasso_path(X, y, alphas=12, **options, backend=solver)
    _, coefs, gaps = linear_model.lasso_path(X, y, alphas=ours.alphas, max_iter=10**4, **options)
    np.testing.assert_allclose(ours.coefs, coefs, atol=1e-5, strict=True)
    assert ours.dual_gaps.shape == gaps.shape
    assert_certified(X, y, ours, 1e-12, positive=positive)


@pytest.mark.parametrize("tasks", [(), (3,)])
def test_the_default_grid_is_scikit_learns(tasks):
    y = make_numbers(X, tasks=tasks)
    ours = sf.lasso_path(X, y)
    np.testing.assert_allclose(ours.alphas, linear_model.lasso_path(X, y)[0])
    assert np.abs(ours.coefs[..., 0]).max() < 1e-12 < np.abs(ours.coefs[..., 1]).max()


def test_it_takes_every_argument_of_scikit_learns():
    theirs = set(inspect.signature(linear_model.lasso_path).parameters) - {"params"}
    assert theirs <= set(inspect.signature(sf.lasso_path).parameters)
    *_, n_iter = sf.lasso_path(X, Y, n_alphas=5, return_n_iter=True, copy_X=False, verbose=1)
    assert len(n_iter) == 5
    assert min(n_iter) >= 1


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("tasks", [(), (2,)])
@pytest.mark.parametrize("x", [X, near_copies(), X[:, [0, 1, 2] * 4 + [5, 6]]], ids=list("abc"))
def test_groups_enter_whole(solver, x, tasks, precompute):
    y = make_numbers(x, tasks=tasks)
    options = {"alphas": 8, "tol": 1e-7, "groups": GROUPS, "precompute": precompute}
    path = sf.lasso_path(x, y, **options, backend=solver)
    assert_certified(x, y, path, 1e-7, groups=GROUPS)
    active = path.coefs.reshape(-1, 14, 8).any(0)
    np.testing.assert_array_equal(active, active[[GROUPS.index(group) for group in GROUPS]])
    assert 0 < active[:, 1].sum() < 14


@pytest.mark.parametrize("seed", [1, 2])
def test_several_tasks_converge_among_near_copies(solver, seed):
    x = make_columns(80, 14, seed=seed)
    x = np.hstack([x[:, :7], x[:, :7] + 0.02 * x[:, 7:]])
    y = make_numbers(x, tasks=(3,))
    assert_certified(x, y, sf.lasso_path(x, y, alphas=8, eps=1e-2, tol=1e-6, backend=solver), 1e-6)


def test_many_more_columns_than_rows_need_no_gram_matrix(solver):
    x = np.random.default_rng(0).standard_normal((40, 3000))
    y = make_numbers(x)
    assert_certified(x, y, sf.lasso_path(x, y, alphas=6, eps=0.1, backend=solver), 1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_long_path_on_nearly_singular_knockoffs(seed):
    x = make_columns(150, 40, rho=0.9, seed=seed)
    copies = sf.gaussian_knockoffs(x, covariance=np.cov(x.T), s_method="equi", random_state=seed)
    both, y = np.hstack([x, copies[0]]), make_numbers(x, 10, seed=seed)
    assert_certified(both, y, sf.lasso_path(both, y, eps=1e-4, tol=1e-8), 1e-8)


@pytest.mark.parametrize("precompute", ["auto", False, "given"])
def test_float32_comes_back_with_the_gaps_of_its_rounded_coefficients(solver, precompute):
    x, y = X.astype(np.float32), Y.astype(np.float32)
    given = {"precompute": x.T @ x, "Xy": x.T @ y} if precompute == "given" else {}
    path = sf.lasso_path(x, y, alphas=8, **(given or {"precompute": precompute}), backend=solver)
    assert path.coefs.dtype == path.alphas.dtype == np.float32
    for level, alpha in enumerate(path.alphas):
        gap = lasso_objective_and_gap(x, y, path.coefs[:, level], alpha)[1]
        assert gap == pytest.approx(path.dual_gaps[level], abs=1e-5 if given else 1e-10)


def test_penalties_are_sorted_and_a_warm_start_is_used(solver):
    options = {"tol": 1e-9, "backend": solver, "return_n_iter": True}
    alphas, coefs, _, _ = sf.lasso_path(X, Y, alphas=[0.01, 5, 0.1, 0.1], **options)
    assert alphas.tolist() == [5, 0.1, 0.1, 0.01]
    assert sf.lasso_path(X, Y, alphas=[0.01], coef_init=coefs[:, -1], **options)[3] == [1]


def test_a_y_of_zeros_gives_zeros(solver):
    path = sf.lasso_path(X, 0 * Y, alphas=3, backend=solver)
    assert not path.coefs.any()
    assert not path.dual_gaps.any()


@pytest.mark.parametrize("precompute", [True, False])
def test_a_path_that_has_not_converged_warns_with_its_gap(solver, precompute):
    options = {"alphas": [1e-3], "tol": 1e-14, "max_iter": 1, "precompute": precompute}
    with pytest.warns(ConvergenceWarning, match="the duality gap is") as caught:
        path = sf.lasso_path(near_copies(), Y, **options, backend=solver)
    assert f"{path.dual_gaps[0]:.3g}" in str(caught[0].message)
    assert_certified(near_copies(), Y, path, 1)


def test_a_path_that_is_far_from_converged_is_refused_by_default():
    x, y = make_columns(100, 60, 0.999999), np.random.default_rng(0).normal(size=100)
    options = {"alphas": [1e-5], "backend": "reference"}
    with pytest.raises(ValueError, match=r"did not converge.*any max_iter of your own"):
        sf.lasso_path(x, y, **options)
    with pytest.warns(ConvergenceWarning):
        assert sf.lasso_path(x, y, **options, max_iter=1000).dual_gaps[0] > 0.01


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: torch.tensor(x, requires_grad=True),
    ],
)
def test_every_form_gives_the_same_path_and_is_left_unchanged(form):
    given = form(X.copy())
    coefs = sf.lasso_path(given, Y, alphas=5, tol=1e-12).coefs
    assert isinstance(coefs, torch.Tensor) == isinstance(given, torch.Tensor)
    np.testing.assert_allclose(coefs, sf.lasso_path(X, Y, alphas=5, tol=1e-12).coefs, atol=1e-8)
    np.testing.assert_array_equal(given.detach() if isinstance(given, torch.Tensor) else given, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.where(X[3, 5] == X, np.nan, X)}, "X has NaN in row 3, column 5"),
        ({"X": X[:0], "y": Y[:0]}, "X must be a non-empty"),
        (
            {"X": scipy.sparse.csr_array(np.where(X[3, 5] == X, np.nan, X))},
            "NaN in row 3, column 5",
        ),
        ({"y": Y[1:]}, r"y must have shape \(80,\)"),
        ({"y": np.full(80, np.inf)}, "y has inf in row 0"),
        ({"alphas": [1, -1]}, "alphas must be at least 0"),
        ({"selection": "best"}, "selection must be one of"),
        ({"alphas": 0.1}, "must be an integer"),
        ({"eps": 2}, "at most 1"),
        ({"groups": [0, 1]}, "one for each column"),
        ({"positive": True, "groups": GROUPS}, "no groups"),
        ({"precompute": X.T @ X / 80}, "precompute is not X.T @ X"),
        ({"precompute": "yes"}, "precompute"),
        ({"Xy": X.T @ (Y - 1)}, "Xy is not X.T @ y"),
        ({"coef_init": np.zeros(3)}, "coef_init must have shape"),
        ({"backend": "fast"}, "backend must be one of"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.lasso_path(**{"X": X, "y": Y, **change})
