"""Selection on a GPU, at sizes at which the pretend one takes minutes."""

import functools

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.regressions import make_classes, make_columns, make_numbers

pytestmark = pytest.mark.usefixtures("real_gpu")

X = make_columns(2000, 12)


@pytest.fixture
def downloads(monkeypatch):
    """The size of each tensor that is brought to the host."""
    sizes = []

    def watched(method):
        @functools.wraps(method)
        def call(tensor, *arguments, **options):
            result = method(tensor, *arguments, **options)
            if tensor.is_cuda and not getattr(result, "is_cuda", False):
                sizes.append(tensor.numel())
            return result

        return call

    for name in "cpu", "numpy", "to", "tolist":
        monkeypatch.setattr(torch.Tensor, name, watched(getattr(torch.Tensor, name)))
    return sizes


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (make_numbers(X), {}),
        (make_classes(X), {"statistic": "network"}),
        (make_classes(X, 3), {"statistic": "additive", "groups": [*range(11), 10]}),
        (make_classes(X, 3), {"per_class": True}),
    ],
    ids=["numbers", "network", "groups", "per class"],
)
def test_p_values_stay_on_the_device(downloads, y, options):
    selector = sf.RandomizationSelector(random_state=0, **options)
    expected = selector.fit(X, y).pvalues_
    pvalues = selector.fit(torch.tensor(X, device="cuda"), y).pvalues_
    assert pvalues.is_cuda
    assert selector.select(0.2).pvalues_.is_cuda
    assert 0 < max(downloads) < len(X)
    # The devices' generators draw other folds, so only clear cases must agree.
    pvalues = pvalues.numpy(force=True)
    assert pvalues.shape == expected.shape
    assert pvalues[expected < 1e-12].max() < 1e-6
    assert pvalues[expected > 0.5].min() > 0.01
    assert selector.get_support()[:4].all()
    assert selector.summary().startswith("Selected")


def test_knockoffs_by_class_stay_on_the_device(downloads):
    x = torch.tensor(X, device="cuda")
    selector = sf.KnockoffSelector(per_class=True, random_state=0).fit(x, X[:, :3].argmax(1))
    assert max(downloads) < len(X)
    np.testing.assert_array_equal(selector.signs_[:, :3], 2 * np.eye(3) - 1)


@pytest.mark.parametrize(
    "selector", [sf.KnockoffSelector(sampler="factor"), sf.RandomizationSelector()], ids=str
)
def test_many_columns_are_screened_on_the_host(selector):
    x = make_columns(600, 600)
    on_gpu = torch.tensor(x, device="cuda")
    selector.set_params(statistic="linear", random_state=0).fit(on_gpu, make_numbers(x))
    assert selector.get_support()[:4].all()
    assert getattr(selector, "pvalues_", selector.transform(on_gpu)).is_cuda
