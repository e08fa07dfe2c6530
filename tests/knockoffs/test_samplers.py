import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.covariance import ledoit_wolf_shrinkage

import senn_fast as sf
from senn_fast.knockoffs import _diagnostics, _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs.samplers import _covariance
from senn_fast.knockoffs.samplers._base import SamplerOptions
from senn_fast.knockoffs.samplers._copula import CopulaSampler
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS, s_matrix
from tests.regressions import correlation_of, make_columns

R, SCALES = correlation_of(5, 0.6), np.array([1, 10, 0.1, 3, 1])
X = make_columns(100_000, 5, 0.6)


@pytest.mark.parametrize("groups", [None, [0, 0, 1, 2, 1]], ids=["columns", "groups"])
@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.parametrize("s_method", S_METHODS)
def test_the_joint_covariance(s_method, n_copies, groups):
    """It is R within each copy, and R - S between any two, the original included."""
    options = {"s_method": s_method, "n_copies": n_copies, "groups": groups, "random_state": 0}
    known = R * SCALES * SCALES[:, None]
    copies = sf.gaussian_knockoffs(X * SCALES + 7, covariance=known, **options)
    joint = np.hstack([X, *(copies - 7) / SCALES])
    s = s_matrix(torch.tensor(R), np.array(groups or range(5)), s_method, n_copies).numpy()
    expected = np.tile(R - s, (1 + n_copies,) * 2) + np.kron(np.eye(1 + n_copies), s)
    assert np.cov(joint.T) == pytest.approx(expected, abs=0.02)
    assert joint.mean(0) == pytest.approx(0, abs=0.02)
    assert s.diagonal().mean() > 0.3


def test_an_estimated_covariance_is_nearly_swap_invariant():
    joint = np.cov(np.hstack([X, sf.gaussian_knockoffs(X, random_state=0)[0]]).T)
    for j in range(5):
        order = np.arange(10)
        order[[j, j + 5]] = j + 5, j
        assert joint[order][:, order] == pytest.approx(joint, abs=0.02)


@pytest.mark.parametrize("draw", [np.random.default_rng(0).standard_normal, torch.randn])
def test_the_noise_is_not_the_data_that_came_from_the_same_seed(draw):
    torch.manual_seed(0)
    x = np.asarray(draw((5000, 1)))
    assert abs(np.corrcoef(x.T, sf.gaussian_knockoffs(x, random_state=0)[0].T)[0, 1]) < 0.05


def test_results_come_back_as_their_kind():
    x = X[:50].astype(np.float32)
    plain = sf.gaussian_knockoffs(x, n_copies=2, random_state=1)
    assert (plain.shape, plain.dtype) == ((2, 50, 5), np.float32)
    tensor = sf.gaussian_knockoffs(torch.tensor(x, requires_grad=True), n_copies=2, random_state=1)
    torch.testing.assert_close(tensor, torch.tensor(plain))
    frame = sf.gaussian_knockoffs(pd.DataFrame(x), n_copies=2, random_state=1)
    np.testing.assert_allclose(frame, plain, atol=1e-5)


def test_constants_and_duplicates_are_copied_as_such():
    x = np.c_[X[:99, :2], np.full(99, 4.0), 1 - 2 * X[:99, 0]]
    with pytest.warns(UserWarning, match="Constant.*: 2|Duplicate.*: 0 = 3") as caught:
        copy = sf.gaussian_knockoffs(x, random_state=0)[0]
    assert len(caught) == 2
    assert (copy[:, 2] == 4).all()
    assert copy[:, 3] == pytest.approx(1 - 2 * copy[:, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariance": np.eye(4)}, r"covariance must have shape \(5, 5\)"),
        ({"covariance": 2 * R - np.eye(5)}, "positive semi-definite"),
        ({"covariance": np.triu(R)}, "symmetric"),
        ({"covariance": np.diag([1, 1, 0, 1, 1])}, "column 2 no variance"),
        ({"s_method": "best"}, "s_method must be one of"),
        ({"n_copies": 101}, "at most 100"),
        ({"random_state": -1}, "at least 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sf.gaussian_knockoffs(X[:50], **options)


def test_a_covariance_whose_columns_come_in_another_order_is_refused():
    frame = pd.DataFrame(X[:50], columns=list("abcde"))
    with pytest.raises(ValueError, match="covariance"):
        sf.gaussian_knockoffs(frame, covariance=frame[list("bacde")].cov())


MARGINS = {"skewed": np.exp, "relu": lambda z: z.clip(0), "binary": lambda z: 1.0 * (z > 0.5)}


def copula_copies(x, n_copies=1):
    columns, stream = Columns.of(x, None), _random.Stream(_random.root(0), torch.device("cpu"))
    sampler = CopulaSampler(columns, SamplerOptions("mvr", n_copies), stream)
    return columns, sampler, sampler.sample(stream)


@pytest.mark.parametrize("margin", MARGINS.values(), ids=MARGINS)
def test_the_copula_keeps_margins_and_finds_the_correlation_behind_ties(margin):
    columns, sampler, copies = copula_copies(margin(X[:10_000]), 2)
    assert sampler.correlation.numpy() == pytest.approx(R, abs=0.04)
    for copy, j in itertools.product(copies, range(5)):
        assert torch.isin(copy[j], columns.values[j]).all()
        assert stats.ks_2samp(copy[j], columns.values[j], method="asymp").statistic < 0.025
    ranks = stats.spearmanr(columns.values.T, copies[0].T).statistic
    apart = ~np.eye(5, dtype=bool)
    assert ranks[:5, 5:][apart] == pytest.approx(ranks[:5, :5][apart], abs=0.04)


def test_the_mismatch_is_about_one_only_for_exact_knockoffs():
    x = make_columns(5000, 12)
    columns, _, copies = copula_copies(np.exp(x))
    assert _diagnostics.mismatch(columns, copies[0]) == pytest.approx(1, abs=0.25)
    columns, _, copies = copula_copies(np.c_[x[:, :6], x[:, :6] ** 2 + x[:, 6:]])
    assert _diagnostics.mismatch(columns, copies[0]) > 3


@pytest.mark.parametrize(("n_rows", "rho"), [(15, 0.6), (60, 0.6), (60, 0)])
def test_the_shrinkage_is_scikit_learns(n_rows, rho):
    columns = Columns.of(make_columns(n_rows, 20, rho), None)
    expected = ledoit_wolf_shrinkage(columns.values.T.numpy())
    assert _covariance.ledoit_wolf(columns.values, columns.correlation) == pytest.approx(expected)


def test_rare_binary_columns_keep_their_correlations_when_rows_are_few():
    x = 1.0 * (make_columns(400, 100, rho=0.8) > 2)
    joint = np.corrcoef(x.T, sf.gaussian_knockoffs(x, random_state=0)[0].T)
    assert joint.diagonal(101).mean() == pytest.approx(joint.diagonal(1)[:99].mean(), rel=0.05)
