import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso, LogisticRegression, lars_path

import senn_fast as sf
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths import losses
from senn_fast._paths.solver import load_lasso
from senn_fast.knockoffs import _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._scoring import Scorer, evidence_of
from senn_fast.knockoffs.statistics import STATISTICS, _cross_validation, candidates
from senn_fast.knockoffs.statistics._base import Draw
from senn_fast.knockoffs.statistics._custom import custom
from senn_fast.knockoffs.statistics._network import Networks
from tests.regressions import make_classes, make_columns, make_numbers

CPU = torch.device("cpu")
X = make_columns(200, 8)
X = (X - X.mean(0)) / X.std(0)
TARGETS = {"numbers": make_numbers(X), "binary": make_classes(X), "classes": make_classes(X, 3)}


def by_position(x, _):
    return np.arange(x.shape[1])


CANDIDATES = {name: candidates(name) for name in ["auto", *STATISTICS]}
CANDIDATES["biased"] = {"custom": custom(by_position, Columns.of(X, None))}


def augment(n_copies, groups=None):
    copies = sf.gaussian_knockoffs(X, n_copies=n_copies, groups=groups, random_state=0)
    return torch.tensor(np.stack([X.T, *copies.mT]))


def statistics(augmented, y, candidates, groups=None, backend="auto", seed=0):
    response, solver = Response.of(y, "auto", len(y), CPU), load_lasso(backend)
    codes = np.arange(8) if groups is None else groups
    scorer = Scorer(candidates, [response], codes, solver)
    draws = scorer.score([augmented.clone()], [_random.root(seed)])
    return evidence_of(draws, scorer.groups).w_statistics()[0]


@pytest.mark.parametrize("groups", [None, np.array([0, 1, 1, 2, 3, 2, 4, 5])], ids=["", "groups"])
@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("candidates", CANDIDATES.values(), ids=CANDIDATES)
def test_a_swap_flips_its_own_statistic_and_nothing_else(candidates, y, groups):
    augmented, codes = augment(1, groups), np.arange(8) if groups is None else groups
    swapped = torch.tensor(np.isin(codes, [1, 4]))[:, None]
    before = statistics(augmented, y, candidates, groups)
    after = statistics(torch.where(swapped, augmented.flip(0), augmented), y, candidates, groups)
    assert before[1] != 0
    before[[1, 4]] *= -1
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("candidates", CANDIDATES.values(), ids=CANDIDATES)
def test_among_several_copies_w_keeps_its_size_and_is_positive_for_one(candidates):
    augmented, y = augment(2), TARGETS["binary"]
    turns = np.array([statistics(augmented.roll(turn, 0), y, candidates) for turn in range(3)])
    assert (np.abs(turns) == np.abs(turns[0])).all()
    np.testing.assert_array_equal((turns > 0).sum(0), turns[0] != 0)


def test_a_copy_that_equals_its_original_gives_a_positive_w_half_the_time():
    augmented, y = torch.tensor(np.stack([X.T, X.T])), TARGETS["numbers"]
    signs = np.sign(
        [statistics(augmented, y, CANDIDATES["biased"], seed=seed) for seed in range(50)]
    )
    assert np.abs(signs).all()
    assert abs(signs.mean()) < 0.15


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("name", ["linear", "additive", "lasso", "path_entry"])
def test_signals_rank_first_on_every_backend(solver, name, y):
    w = statistics(augment(1), y, CANDIDATES[name], backend=solver)
    assert (w[:4] > np.abs(w[4:]).max()).sum() >= 3


def cross_validated(y, n_alphas):
    columns, folds = torch.tensor(X.T), torch.arange(200) % 5
    loss = losses.Squared(torch.tensor(y[None]))
    loss = losses.of_classes(torch.tensor(y), torch.float64) if y.dtype.kind == "i" else loss
    design = _cross_validation.Design(columns, folds)
    rest = Penalty.singletons(8, CPU), loss, load_lasso("auto")
    if y.dtype.kind == "i":
        fits = _cross_validation._newton_fits(design, _cross_validation._each_fold(design), *rest)
    else:  # beside another draw, whose scale must not matter
        other = design._replace(columns=3 * columns.flip(1))
        fits = (pair[1] for pair in _cross_validation._gram_fits([other, design], *rest))
    fit = [next(fits) for _ in range(n_alphas)][-1]
    return fit, np.abs(X.T @ (y - y.mean())).max() / 200 * 0.7**n_alphas, folds.numpy() == 2


def test_a_folds_loss_from_gram_blocks_is_that_of_a_fit_without_its_rows():
    y = TARGETS["numbers"] - TARGETS["numbers"].mean()
    fit, alpha, held = cross_validated(y, 6)
    lasso = Lasso(alpha, fit_intercept=False, tol=1e-10)
    assert fit.coefs[0].numpy() == pytest.approx(lasso.fit(X, y).coef_, abs=1e-3)
    errors = lasso.fit(X[~held], y[~held]).predict(X[held]) - y[held]
    assert float(fit.held_out[2]) == pytest.approx(errors @ errors / 2, rel=1e-3)


@pytest.mark.filterwarnings("ignore:.*penalty")  # scikit-learn 1.8 renames it
def test_a_folds_log_loss_is_that_of_a_fit_without_its_rows():
    y = TARGETS["binary"]
    fit, alpha, held = cross_validated(y, 6)
    options = {"penalty": "l1", "l1_ratio": 1, "solver": "saga", "random_state": 0}
    model = LogisticRegression(C=1 / (160 * alpha), **options).fit(X[~held], y[~held])
    expected = -model.predict_log_proba(X[held])[np.arange(40), y[held]].sum()
    assert float(fit.held_out[2]) == pytest.approx(expected, rel=0.02)


def test_path_entry_is_near_the_exact_path():
    augmented, y = augment(1), TARGETS["numbers"]
    response = Response.of(y, "auto", 200, CPU)
    draw = Draw(augmented, response, torch.zeros(200), load_lasso("auto"), None)
    columns, targets = draw.design.double().numpy().T, response.loss.targets[0].double()
    alphas, _, coefs = lars_path(columns, targets.numpy(), method="lasso")
    exact = alphas[(coefs != 0).argmax(1) - 1]
    early = exact > 0.002 * alphas[0]
    ours = STATISTICS["path_entry"]([draw])[0].importances().numpy()
    assert ours[early] == pytest.approx(exact[early], rel=0.02)


@pytest.mark.parametrize("y", TARGETS.values(), ids=TARGETS)
def test_the_networks_gradient_is_autograds(y):
    loss, rows = Response.of(y, "auto", 200, CPU).loss, torch.tensor(X, dtype=torch.float32)
    networks = Networks(8, len(loss.targets), [0.1, 0.02], _random.Stream(_random.root(0), CPU))
    networks.backward(rows, loss.targets, loss)
    w, b, v, c = layers = [layer.clone().requires_grad_() for layer in networks.layers]
    penalties = w.norm(dim=1).sum(1) + v.square().sum((1, 2))
    fit = loss.values(v @ (w @ rows.T + b).relu() + c).mean(1).sum()
    expected = torch.autograd.grad(fit + penalties @ torch.tensor([0.1, 0.02]), layers)
    torch.testing.assert_close(networks.gradient, torch.cat([part.flatten() for part in expected]))
