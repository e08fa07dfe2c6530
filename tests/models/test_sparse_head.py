"""The sparse head, and its penalty in ``logistic_path``, against their optimality conditions."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.special import log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from senn_fast._kernels import native
from senn_fast._paths import head_rows
from senn_fast.models import sparse_head
from tests.regressions import make_classes, make_columns

X = make_columns(300, 30, rho=0.8) + 0.3
Y = make_classes(X, 4)


def logits(x, weights, intercepts):
    scores = np.asarray(x, float) @ np.atleast_2d(weights).T + intercepts
    return scores if scores.shape[1] > 1 else np.column_stack([0 * scores, scores])


def objective(x, y, weights, intercepts, penalty, l1_ratio=0.99):
    loss = -log_softmax(logits(x, weights, intercepts), 1)[np.arange(len(y)), y].mean()
    weights = np.asarray(weights, float)
    return loss + penalty * (
        l1_ratio * abs(weights).sum() + (1 - l1_ratio) / 2 * (weights**2).sum()
    )


def objective_of(head, x=X, y=Y):
    return objective(x, y, head.weights[0], head.biases[0], head.penalty)


def assert_optimal(x, y, weights, intercepts, penalty, l1_ratio, atol, fit_intercept=True):
    weights, means = np.atleast_2d(weights), softmax(logits(x, weights, intercepts), 1)
    residuals = (np.eye(means.shape[1])[y] - means)[:, -len(weights) :] / len(y)
    pulls = residuals.T @ x - penalty * (1 - l1_ratio) * weights
    is_active, l1 = weights != 0, penalty * l1_ratio
    np.testing.assert_allclose(pulls[is_active], l1 * np.sign(weights[is_active]), atol=atol)
    assert abs(pulls[~is_active]).max(initial=0) <= l1 + atol
    assert abs(residuals.sum(0)).max() <= atol if fit_intercept else not np.any(intercepts)


@pytest.mark.parametrize(
    ("n_classes", "l1_ratio", "fit_intercept"),
    [(2, 0.99, True), (4, 1, True), (4, 0.5, False), (2, 1, False)],
)
@pytest.mark.slow
def test_the_path_meets_the_optimality_conditions(solver, n_classes, l1_ratio, fit_intercept):
    y, model = make_classes(X, n_classes), {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    path = sf.logistic_path(X, y, alphas=3, eps=0.05, tol=1e-9, **model, backend=solver)
    assert path.coefs.shape == ((30, 3) if n_classes == 2 else (4, 30, 3))
    assert not path.coefs[..., 0].any()
    assert path.coefs[..., 1].any()
    for k, alpha in enumerate(path.alphas):
        parameters = path.coefs[..., k], path.intercepts[..., k]
        assert_optimal(X, y, *parameters, alpha, l1_ratio, 1e-5, fit_intercept)


@pytest.mark.filterwarnings("ignore:.*penalty")  # scikit-learn 1.8 renames it
@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_matches_scikit_learn(n_classes):
    y = make_classes(X, n_classes)
    options = {"solver": "saga", "tol": 1e-8, "max_iter": 10**4, "random_state": 0}
    theirs = LogisticRegression(
        C=1 / (0.02 * len(X)), penalty="elasticnet", l1_ratio=0.8, **options
    )
    theirs.fit(X, y)
    ours = sparse_head(X, y, penalty=0.02, l1_ratio=0.8, tol=1e-7)
    assert isinstance(ours, sf.Head)
    np.testing.assert_allclose(ours.weights[0], theirs.coef_, atol=2e-3)
    np.testing.assert_allclose(ours.biases[0], theirs.intercept_, atol=2e-3)


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
def test_the_kernel_agrees_with_the_reference(instruction_set):
    with native.forced(instruction_set):
        ours = sparse_head(X, Y, penalty=0.02, tol=1e-7, backend="native")
    reference = sparse_head(X, Y, penalty=0.02, tol=1e-7, backend="reference")
    np.testing.assert_allclose(ours.weights[0], reference.weights[0], atol=2e-3)


@pytest.mark.parametrize("max_iter", range(1, 8))
@pytest.mark.parametrize("n_classes", [2, 4])
def test_an_early_stop_warns_with_a_gap_that_holds(n_classes, max_iter):
    y = make_classes(X, n_classes)
    least = objective_of(sparse_head(X, y, penalty=0.001, tol=1e-6), y=y)
    with pytest.warns(ConvergenceWarning, match="the duality gap is") as caught:
        head = sparse_head(X, y, penalty=0.001, tol=1e-14, max_iter=max_iter)
    assert f"{head.dual_gap:.3g}" in str(caught[0].message)
    assert objective_of(head, y=y) - least <= head.dual_gap


RARE = np.where(np.arange(300) == 7, 4, Y)
AWKWARD = {
    "separable": (X, X[:, :3].argmax(1)),
    "wide": (make_columns(30, 200), make_classes(make_columns(30, 200), 3)),
    "a label of one row": (X, RARE),
    "far from 0": (X + 1e3, Y),
    "scales": (X * np.geomspace(1e-2, 1e2, 30), Y),
    "constant and duplicate": (np.c_[X, X[:, 0], np.ones(300)], Y),
    "one concept": (X[:, :1], Y),
    "0 and 1": (X > 1, Y),
}


@pytest.mark.parametrize(("x", "y"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_problems_converge(x, y):
    for head in sparse_head(x, y, penalty=0.002), sparse_head(x, y):
        best = sf.logistic_path(x.astype(float), y, alphas=[head.penalty], l1_ratio=0.99, tol=1e-7)
        least = objective(x, y, best.coefs[..., 0], best.intercepts[:, 0], head.penalty)
        assert -1e-6 <= objective_of(head, x, y) - least <= head.dual_gap + 1e-5


@pytest.mark.parametrize(("n_classes", "count"), [(4, 1), (4, 2.5), (4, 12), (2, 3)])
def test_concepts_per_label_takes_the_least_penalty(n_classes, count):
    y = make_classes(X, n_classes)
    head = sparse_head(X, y, concepts_per_label=count, tol=1e-6)
    # The search has steps of 2%, and its tolerance leaves a weight that is just entering in doubt.
    lower = sf.logistic_path(X, y, alphas=[head.penalty / 1.05], l1_ratio=0.99, tol=1e-13)
    most = count * len(head.weights[0])
    assert np.count_nonzero(head.weights[0]) <= most < np.count_nonzero(lower.coefs)
    same = sparse_head(X, y, penalty=head.penalty, tol=1e-6)
    assert objective_of(head, y=y) == pytest.approx(objective_of(same, y=y), abs=1e-5)


def test_more_concepts_per_label_than_there_are():
    assert np.count_nonzero(sparse_head(X[:, :5], Y, concepts_per_label=9).weights[0]) >= 15


def test_held_out_rows_choose_a_penalty_that_predicts_well():
    x = make_columns(3000, 60)
    y = make_classes(x, 4)

    def new_loss(head):
        return objective(x[300:], y[300:], head.weights[0], head.biases[0], 0)

    losses = [new_loss(sparse_head(x[:300], y[:300], penalty=p)) for p in (0.1, 0.03, 0.01, 0.001)]
    assert new_loss(sparse_head(x[:300], y[:300])) <= 1.05 * min(losses)


def test_every_form_of_the_rows_gives_one_head(tmp_path, monkeypatch):
    halves = X.astype(np.float16)
    expected = sparse_head(halves, Y, penalty=0.02, tol=1e-7).weights[0]
    monkeypatch.setattr(head_rows, "_VALUES_PER_BLOCK", 512 * 70)
    monkeypatch.setattr(head_rows, "_MOST_BYTES_KEPT", 0)
    np.save(tmp_path / "rows.npy", singles := halves.astype(np.float32))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    tensor = torch.tensor(singles, requires_grad=True)
    for x in mapped, np.asfortranarray(halves), tensor, scipy.sparse.csr_array(singles):
        found = sparse_head(x, Y, penalty=0.02, tol=1e-7).weights[0]
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_threads_share_the_rows(set_threads):
    x = make_columns(20_000, 60)
    y, heads = make_classes(x, 4), []
    for threads in 1, 3:
        set_threads(threads)
        heads.append(sparse_head(x, y, penalty=0.01))
    np.testing.assert_allclose(heads[0].weights[0], heads[1].weights[0], atol=1e-3)


def test_rows_on_a_gpu(gpu):
    x, y = torch.tensor(X[:60, :6], device="cuda").float(), torch.tensor(Y[:60], device="cuda")
    head = sparse_head(x, y, penalty=0.1, backend="reference")
    expected = sparse_head(X[:60, :6], Y[:60], penalty=0.1)
    np.testing.assert_allclose(head.weights[0], expected.weights[0], atol=0.01)
    path = sf.logistic_path(x, y, alphas=[0.2], l1_ratio=0.99, backend="reference")
    assert path.coefs.is_cuda
    assert path.coefs.dtype == torch.float32


@pytest.mark.parametrize("classes", [["wren", "gull", "tern", "auk"], [7, 3, 5, 12]])
def test_labels_and_concepts_keep_their_names(classes, tmp_path):
    frame, labels = pd.DataFrame(X).add_prefix("part "), np.array(classes)[Y]
    head = pickle.loads(pickle.dumps(sparse_head(frame, labels, concepts_per_label=3)))
    assert head.classes == tuple(sorted(classes))
    assert (np.array(head.classes)[head(X).argmax(1)] == labels).mean() > 0.5
    sf.ConformalPredictor(head, label_rule="radius").calibrate(frame, labels=labels).save(
        tmp_path / "saved.npz"
    )
    sets = sf.ConformalPredictor.load(tmp_path / "saved.npz").predict(frame)
    assert np.asarray(sets.labels)[np.arange(300), np.unique_inverse(labels)[1]].mean() >= 0.9
    with pytest.raises(ValueError, match="the columns of activations differ"):
        head(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"penalty": 0.1, "concepts_per_label": 2}, "only one of them"),
        ({"penalty": 0}, "penalty must be finite and above 0"),
        ({"l1_ratio": 0}, "l1_ratio must be above 0 and at most 1"),
        ({"labels": Y[:-1]}, r"labels must have shape \(300,\)"),
        ({"labels": 0 * Y}, "labels has only one class"),
        ({"labels": Y / 2}, "labels has fractions"),
        ({"labels": np.arange(300)}, "none can be held out"),
        ({"activations": np.where(X[9, 2] == X, np.nan, X)}, "NaN in row 9, column 2"),
        ({"activations": X[:, 0]}, "2 dimensions"),
        ({"activations": 0 * X + 0.1}, "no concept's mean differs"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        sparse_head(**{"activations": X, "labels": Y} | given)


def test_the_path_refuses_groups():
    with pytest.raises(ValueError, match="takes no groups"):
        sf.logistic_path(X, Y, l1_ratio=1, groups=np.arange(30) // 2)
