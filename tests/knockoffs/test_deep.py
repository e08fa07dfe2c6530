import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import senn_fast as sf
from senn_fast.knockoffs import _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs.samplers import _deep
from senn_fast.knockoffs.samplers._base import SamplerOptions
from tests.regressions import make_columns, make_numbers


def test_the_loss_is_the_unbiased_mmd_of_two_swaps():
    x, copy = make_columns(12, 3), make_columns(12, 3, seed=1)
    swapped, joint, expected = np.array([True, False, True]), np.hstack([x, copy]), 0

    def mean_kernel(a, b):
        values = sum(np.exp(-cdist(a, b, "sqeuclidean") / (12 * w)) for w in _deep._BANDWIDTHS)
        return values[~np.eye(12, dtype=bool)].mean()

    for chosen in swapped, swapped | True:
        other = np.hstack([np.where(chosen, copy, x), np.where(chosen, x, copy)])
        expected += (
            mean_kernel(joint, joint) + mean_kernel(other, other) - 2 * mean_kernel(joint, other)
        )
    assert _deep.swap_mmd(*map(torch.tensor, (x.T, copy.T, swapped))) == pytest.approx(expected)


def test_it_learns_a_curved_dependence_that_the_other_samplers_miss():
    noise = make_columns(1500, 6, rho=0)
    found = sf.compare_samplers(
        np.c_[noise[:, :3], noise[:, :3] ** 2 + noise[:, 3:]], random_state=0
    )
    assert found["deep"].mismatch < 0.85 * min(found["copula"].mismatch, found["gaussian"].mismatch)
    assert found["deep"].likeness < 0.5
    assert all(one.linear_mismatch < 1.5 for one in found.values())


def test_a_copy_holds_its_columns_own_values():
    columns = Columns.of(make_columns(200, 4).clip(0), [0, 0, 1, 2])
    stream = _random.Stream(_random.root(0), torch.device("cpu"))
    with torch.inference_mode():
        (copy,) = _deep.DeepSampler(columns, SamplerOptions("mvr"), stream).sample(stream)
    assert all(torch.isin(*pair).all() for pair in zip(copy, columns.values, strict=True))
    assert not torch.equal(copy, columns.values)


def test_selection_repeats_and_takes_one_copy():
    x = make_columns(400, 30)
    selector = sf.KnockoffSelector(sampler="deep", statistic="lasso", random_state=0)
    first, second = (selector.fit(x, make_numbers(x, 12)).statistics_ for _ in range(2))
    assert first.tolist() == second.tolist()
    assert (selector.n_copies_, selector.diagnostics_.sampler) == (1, "deep")
    assert selector.get_support()[:12].all()
    assert selector.get_support()[12:].sum() <= 4
    with pytest.raises(ValueError, match="draws one copy"):
        selector.set_params(n_copies=2).fit(x, x[:, 0])
