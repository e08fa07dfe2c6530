import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from tests.regressions import logistic_objective_and_gap, make_classes, make_columns

X = make_columns(150, 9) + 0.3
Y = make_classes(X)


def assert_certified(x, y, path, tol, fit_intercept=True, groups=None):
    null = logistic_objective_and_gap(x, y, 0 * path.coefs[..., 0], None, 1)[0]
    for level, alpha in enumerate(path.alphas):
        intercepts = path.intercepts[..., level] if fit_intercept else None
        _, gap = logistic_objective_and_gap(x, y, path.coefs[..., level], intercepts, alpha, groups)
        assert gap == pytest.approx(path.dual_gaps[level], rel=0.01, abs=1e-9)
        assert path.dual_gaps[level] <= tol * null


@pytest.mark.parametrize("groups", [None, list("abcabcdde")], ids=["columns", "groups"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_gaps_hold(solver, n_classes, fit_intercept, groups):
    y, model = make_classes(X, n_classes), {"fit_intercept": fit_intercept, "groups": groups}
    path = sf.logistic_path(X, y, alphas=7, tol=1e-6, **model, backend=solver)
    classes = (n_classes,) * (n_classes > 2)
    assert (path.coefs.shape, path.intercepts.shape) == ((*classes, 9, 7), (*classes, 7))
    assert path.intercepts.any() == fit_intercept
    assert np.abs(path.coefs[..., 0]).max() < 1e-9 < np.abs(path.coefs[..., 1]).max()
    assert_certified(X, y, path, 1e-6, **model)


@pytest.mark.filterwarnings("ignore:.*penalty")  # scikit-learn 1.8 renames it
@pytest.mark.parametrize("alpha", [0.05, 0.005])
def test_it_matches_scikit_learn(solver, alpha):
    options = {"solver": "saga", "tol": 1e-10, "max_iter": 10**5, "random_state": 0}
    if "penalty" in LogisticRegression().get_params():  # 1.10 has only l1_ratio
        options["penalty"] = "l1"
    theirs = LogisticRegression(C=1 / (alpha * len(X)), l1_ratio=1, **options)
    theirs.fit(X, Y)
    ours = sf.logistic_path(X, Y, alphas=[alpha], tol=1e-12, backend=solver)
    np.testing.assert_allclose(ours.coefs.T, theirs.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.intercepts, theirs.intercept_, atol=1e-5)


def test_a_vanishing_penalty_gives_scikit_learns_multinomial_fit(solver):
    y = make_classes(X, 3)
    theirs = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(X, y)
    ours = sf.logistic_path(X, y, alphas=[1e-7], tol=1e-8, backend=solver)
    np.testing.assert_allclose(ours.coefs[..., 0], theirs.coef_, atol=1e-3)


AWKWARD = {
    "separable": (X, (X[:, 0] > 0).astype(int)),
    "separable classes": (X, X[:, :3].argmax(1)),
    "wide": (make_columns(30, 200), make_classes(make_columns(30, 200))),
    "one positive": (X, (np.arange(150) == 7).astype(int)),
    "a class of one": (X, np.where(np.arange(150) == 7, 2, Y)),
    "far from 0": (X + 1e4, Y),
    "scales": (X * np.geomspace(1e-2, 1e2, 9), Y),
    "constant and duplicate": (np.c_[X, X[:, 0], np.ones(150)], Y),
    "float32": (X.astype(np.float32), Y),
    "float32 classes": (X.astype(np.float32), make_classes(X, 3)),
}


@pytest.mark.parametrize(("x", "y"), AWKWARD.values(), ids=AWKWARD)
@pytest.mark.slow
def test_gaps_hold_on_awkward_problems(solver, x, y):
    path = sf.logistic_path(x, y, alphas=10, backend=solver)
    assert path.coefs.dtype == x.dtype
    assert_certified(x, y, path, 1e-4)


def test_x_is_left_unchanged():
    given = np.asfortranarray(X)
    sf.logistic_path(given, Y, alphas=2)
    np.testing.assert_array_equal(given, X)


def test_classes_come_in_sorted_order():
    plain = sf.logistic_path(X, Y, alphas=4, tol=1e-10)
    named = sf.logistic_path(torch.tensor(X), np.array(["yes", "no"])[Y], alphas=4, tol=1e-10)
    torch.testing.assert_close(named.coefs, -torch.tensor(plain.coefs), atol=1e-6, rtol=0)


def test_a_path_that_has_not_converged_warns_with_its_gap(solver):
    with pytest.warns(ConvergenceWarning, match="the duality gap is") as caught:
        path = sf.logistic_path(X, Y, alphas=[1e-3], max_iter=2, backend=solver)
    assert f"{path.dual_gaps[0]:.3g}" in str(caught[0].message)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (0 * Y, "only one class"),
        (X[:, 0], "use lasso_path"),
        (Y[1:], "one for each row"),
        (np.where(np.arange(150) == 4, np.nan, Y), "y has NaN in row 4"),
        (np.array(["a", None] * 75), "None at position 1"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        sf.logistic_path(X, y)
