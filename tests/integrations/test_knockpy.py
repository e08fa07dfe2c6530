import numpy as np
import pandas as pd
import pytest
from knockpy import KnockoffFilter

from senn_fast.integrations.knockpy import Sampler, Statistic


def problem(seed, n_rows=500):
    rng = np.random.default_rng(seed)
    x = 3 * rng.standard_normal((n_rows, 30)) + 2 * rng.standard_normal((n_rows, 1)) + 5
    return x, x[:, :10].sum(1) + 6 * rng.standard_normal(n_rows)


@pytest.mark.parametrize(
    "parts",
    [
        lambda x, seed: {
            "fstat": Statistic("lasso", random_state=seed),
            "ksampler": Sampler(x, random_state=seed),
        },
        lambda x, seed: {
            "fstat": "ols",
            "ksampler": Sampler(x, sampler="gaussian", random_state=seed),
        },
    ],
)
def test_its_filter_controls_the_fdr_with_our_parts(parts):
    results = []
    for seed in range(30):
        x, y = problem(seed)
        selected = KnockoffFilter(**parts(x, seed)).forward(x, y, fdr=0.2)
        results.append((selected[10:].sum() / max(selected.sum(), 1), selected[:10].mean()))
    (fdr, power), (error, _) = np.mean(results, 0), np.std(results, 0) / 30**0.5
    assert fdr <= 0.2 + 2 * error
    assert power > 0.9


def test_our_statistic_with_its_sampler_and_groups_that_count_from_one():
    (x, y), groups = problem(0), 15 - np.arange(30) // 2
    filter_ = KnockoffFilter(
        Statistic("linear", random_state=0), knockoff_kwargs={"method": "equicorrelated"}
    )
    selected = filter_.forward(x, y, groups=groups, fdr=0.25)
    assert selected.shape == (15,)
    assert selected[10:].all()
    by_group = [np.bincount(groups, half)[1:] for half in filter_.Z.reshape(2, -1)]
    np.testing.assert_allclose(filter_.W, by_group[0] - by_group[1], atol=1e-6)


def test_swapping_a_column_with_its_knockoff_flips_its_statistic_alone():
    x, y = problem(0)
    copy, swapped = Sampler(x, random_state=0).sample_knockoffs(), np.arange(30) % 4 == 0
    assert np.isin(copy.round(8), x.round(8)).all()
    first = Statistic("lasso", random_state=0).fit(x, copy, y)
    second = Statistic("lasso", random_state=0).fit(
        np.where(swapped, copy, x), np.where(swapped, x, copy), y
    )
    assert (second == np.where(swapped, -first, first)).all()


def test_knockoffs_whose_columns_or_rows_are_in_another_order_are_refused():
    frame = pd.DataFrame(np.eye(4), list("wxyz"), list("abcd"))
    with pytest.raises(ValueError, match="the columns of Xk differ from X"):
        Statistic().fit(frame, frame.iloc[:, ::-1], np.arange(4))
    with pytest.raises(ValueError, match="Xk has the index of X in another order"):
        Statistic().fit(frame, frame[::-1], np.arange(4))


def test_a_filter_that_would_void_our_parts_is_refused():
    (x, y), groups = problem(0), 1 + np.arange(30) // 2
    for rows, own_groups in (x[::-1], groups), (x, None):
        with pytest.raises(ValueError, match="other rows or groups"):
            KnockoffFilter("ols", Sampler(x, groups=groups)).forward(rows, y, groups=own_groups)
    theirs = KnockoffFilter("ols", Sampler(pd.DataFrame(x), groups=-groups))
    assert theirs.forward(x, y, groups=groups).shape == (15,)
    fixed = KnockoffFilter(Statistic(), "fx", knockoff_kwargs={"method": "equicorrelated"})
    with pytest.raises(ValueError, match="fixed-X"):
        fixed.forward(x, y)
