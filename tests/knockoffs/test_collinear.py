"""Screening, where each concept is nearly a function of the rest."""

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.regressions import make_columns


def scores(seed, n_rows=900):
    """Three concepts stand alone, and 77 are functions of 30 other numbers."""
    rng = np.random.default_rng([seed, 1])
    dependent = rng.standard_normal((n_rows, 30)) @ rng.standard_normal((30, 77))
    x = np.hstack([rng.standard_normal((n_rows, 3)), dependent])
    return x, x[:, :3].sum(1) + rng.standard_normal(n_rows)


def fit(x, y, seed=0, **options):
    return sf.KnockoffSelector(statistic="linear", random_state=seed, **options).fit(x, y)


def test_the_fdr_is_controlled():
    """The dependent concepts are independent of the label, so they are null given any others."""
    selected = np.array([fit(*scores(seed), seed).get_support() for seed in range(80)])
    false = selected[:, 3:].sum(1) / selected.sum(1).clip(1)
    assert false.mean() <= 0.1 + 2 * false.std(ddof=1) / len(false) ** 0.5
    assert selected[:, :3].mean() >= 0.95


def test_shuffled_labels_seldom_select_anything():
    x, y = scores(0)
    shuffled = (np.random.default_rng(seed).permutation(y) > 0 for seed in range(60))
    assert np.mean([fit(x, y, k).get_support().any() for k, y in enumerate(shuffled)]) <= 0.1


def test_it_finds_what_near_copies_hide():
    x = scores(0, 1500)[0][:, 3:]
    y = x[:, :4].sum(1) + 5 * np.random.default_rng(0).standard_normal(1500)
    selector = fit(x, y)
    assert selector.get_support().sum() >= 3
    assert not (selector.get_support() & ~selector.diagnostics_.passed).any()
    assert selector.diagnostics_.likeness.max() < 0.98
    summary = " ".join(selector.summary().split())
    assert "that the other screened concepts do not" in summary
    assert "a third of the rows screened them" in summary
    with pytest.warns(UserWarning, match="Linearly dependent"):
        assert fit(x, y, sampler="copula").diagnostics_.passed is None


def test_knockoffs_are_their_originals_on_the_rows_that_screened():
    x, y = scores(0)
    seen = []

    def statistic(augmented, labels):
        seen.append(augmented.reshape(900, 6, -1))
        return np.ones(augmented.shape[1])

    selector = sf.KnockoffSelector(statistic=statistic, random_state=0).fit(x, y)
    is_recycled = np.isclose(seen[0], x[:, None, selector.diagnostics_.passed]).all((1, 2))
    assert is_recycled.sum() == 300
    other = np.where(is_recycled, y, np.random.default_rng(0).standard_normal(900))
    assert (selector.diagnostics_.passed == selector.fit(x, other).diagnostics_.passed).all()


def test_nothing_passes_for_a_label_of_noise():
    selector = fit(scores(0)[0], np.arange(900) % 3, per_class=True)
    assert not selector.diagnostics_.passed.any()
    assert "no concept predicted y better than noise" in " ".join(selector.summary().split())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_class_screens_for_itself(n_classes):
    x, _ = scores(0)
    x[:, 5], x[:, 6] = 1, x[:, 0]
    with pytest.warns(UserWarning, match="Constant|Duplicate"):
        selector = fit(x, x[:, :n_classes].argmax(1), per_class=True, n_draws=2)
    passed = selector.diagnostics_.passed
    assert passed.shape == selector.statistics_.shape == (n_classes, 80)
    assert not passed[:, 5].any()
    for label in range(n_classes):
        assert selector.get_support(label=label)[[*range(n_classes), 6]].all()
    assert selector.select(0.2).summary()


def test_rows_on_a_gpu(gpu):
    x, y = (torch.tensor(part, device="cuda") for part in scores(0, 400))
    assert fit(x, y, backend="reference").get_support()[:3].all()


def test_groups_pass_whole():
    x, y = scores(0)
    groups = np.r_[0, 1, 2, 0, 1, 2, 3:77]
    selector = fit(x, y, groups=groups)
    assert selector.diagnostics_.passed[:6].all()
    assert selector.get_support()[:6].all()


def test_correlated_concepts_and_grouped_near_copies_are_not_screened():
    x = make_columns(400, 64, rho=0.9)
    assert fit(x, x[:, 0], n_copies=1).diagnostics_.passed is None
    doubled = np.hstack([x, x + 0.02 * make_columns(400, 64, seed=1)])
    assert fit(doubled, x[:, 0], n_copies=1, groups=[*range(64)] * 2).diagnostics_.passed is None
