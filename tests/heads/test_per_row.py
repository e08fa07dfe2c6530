"""``PerRowHead`` against the same rows taken one at a time, each as a plain linear head."""

import functools

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.support import (
    BALLS,
    C,
    M,
    assert_valid_witness,
    lp_radius,
    make_rows,
    make_theta,
    noisy_labels,
    without_levels,
)

ROWS, (THETA, BIAS) = make_rows(12), make_theta(12)
every_link = pytest.mark.parametrize("link", [None, "sigmoid"])


def head_of_row(row, link):
    return sf.Head([THETA[row].T], [BIAS[row]], link=link)


@functools.cache
def lp_radii(ball):
    return [
        [lp_radius(theta.T, bias, row, label, ball) for label in range(M)]
        for theta, bias, row in zip(THETA, BIAS, ROWS, strict=True)
    ]


@pytest.mark.parametrize("ball", BALLS.values(), ids=BALLS)
def test_radii_equal_the_linear_program(per_row_backend, ball):
    head = sf.PerRowHead("sigmoid" if ball.space == "probability" else None)
    options = {"context": (THETA, BIAS), "ball": ball, "method": "exact"}
    radii = sf.label_radius(head, ROWS, **options, backend=per_row_backend)
    np.testing.assert_allclose(radii, lp_radii(ball), rtol=1e-5, atol=1e-5)


@every_link
@pytest.mark.parametrize("method", ["auto", "adaptive"])
@pytest.mark.parametrize("ball", [BALLS["plain"], BALLS["all"]], ids=["plain", "all"])
def test_sets_are_radii_within_the_threshold_and_have_witnesses(
    per_row_backend, link, method, ball
):
    head = sf.PerRowHead(link)
    options = {"context": (THETA, BIAS), "ball": ball, "method": method, "backend": per_row_backend}
    radii = sf.label_radius(head, ROWS, **options)
    radius = np.quantile(radii[radii > 0], 0.3, method="lower")
    result = sf.label_search(head, ROWS, radius, **options)
    assert (result.found == (radii <= radius)).all()
    if (per_row_backend, method) != ("reference", "auto"):  # which is the greedy search
        assert result.ruled_out[~result.found].mean() > 0.5
    for row, label in np.argwhere(result.found):
        witness, own = result.witness(row, label), head_of_row(row, link)
        assert_valid_witness(own, ball, ROWS[row], label, witness, radii[row, label])


@every_link
def test_the_kernels_give_each_row_the_radii_of_its_own_linear_head(link):
    radii = sf.label_radius(sf.PerRowHead(link), ROWS, context=(THETA, BIAS))
    expected = [sf.label_radius(head_of_row(i, link), ROWS[[i]])[0] for i in range(len(ROWS))]
    np.testing.assert_array_equal(radii, expected)


def masked_bias(value):
    """Every other row has its last label masked."""
    bias = BIAS.copy()
    bias[::2, -1] = value
    return bias


@pytest.mark.parametrize("method", ["greedy", "adaptive"])
def test_a_mask_changes_no_other_labels_radius(per_row_backend, method):
    head, labels = sf.PerRowHead("sigmoid"), np.arange(len(ROWS)) % (M - 1)
    options = {"method": method, "backend": per_row_backend}
    found, expected = (
        sf.label_radius(head, ROWS, labels, context=(THETA, masked_bias(value)), **options)
        for value in (-1e9, -500)
    )
    assert np.isfinite(expected).mean() > 0.9  # behind a sigmoid, a label may be out of reach
    np.testing.assert_allclose(found, expected, rtol=0.02, atol=0.01)


def test_a_calibration_keeps_whether_it_counted_masked_labels(monkeypatch, tmp_path):
    context, labels = (THETA, masked_bias(-1e5)), np.arange(len(ROWS)) % (M - 1)

    loaded = []
    for skips_masked in False, True:
        with monkeypatch.context() as patch:
            patch.setattr("senn_fast._heads.base.BaseHead.skips_masked", skips_masked)
            predictor = sf.ConformalPredictor(sf.PerRowHead("sigmoid"), 0.4, label_rule="radius")
            predictor.calibrate(ROWS, labels=labels, context=context).save(tmp_path / "file")
            expected = predictor.p_values(ROWS + 1, context=context)
        loaded.append(sf.ConformalPredictor.load(tmp_path / "file"))
        assert (loaded[-1].p_values(ROWS + 1, context=context) == expected).all()
    with pytest.raises(ValueError, match="differ in the room for masked labels"):
        loaded[0].merge(loaded[1])


def test_the_papers_searches(per_row_backend):
    head, options = sf.PerRowHead("sigmoid"), {"steps": 5, "step_size": 0.5}
    options |= {"backend": per_row_backend}
    found = sf.pgd_search(head, ROWS, 3.0, context=(THETA, BIAS), **options).found
    labels = np.arange(len(ROWS)) % M
    scores = sf.prototype_score(head, ROWS, labels, max_loss=0.1, context=(THETA, BIAS), **options)
    for i in range(len(ROWS)):
        own = head_of_row(i, "sigmoid"), ROWS[[i]]
        assert (found[i] == sf.pgd_search(*own, 3.0, **options).found).all()
        expected = sf.prototype_score(*own, labels[[i]], max_loss=0.1, **options)
        assert scores[i] == pytest.approx(expected[0], rel=1e-3)


@pytest.mark.parametrize(
    "form", [np.float16, np.float64, np.asfortranarray, torch.tensor, lambda x: x.astype(int)]
)
def test_theta_in_any_form_and_without_a_bias(form):
    theta = (4 * THETA).round()
    expected = sf.label_radius(sf.PerRowHead(), ROWS, context=(theta, 0 * BIAS))
    assert (sf.label_radius(sf.PerRowHead(), ROWS, context=(form(theta),)) == expected).all()


def test_one_logit_is_two_labels(per_row_backend):
    theta, bias = np.array([[[2.0], [0.0]]] * 2), np.array([[-1.0]] * 2)
    options = {"context": (theta, bias), "method": "exact", "backend": per_row_backend}
    radii = sf.label_radius(sf.PerRowHead(), [[2.0, 7.0], [-1.0, 7.0]], **options)
    np.testing.assert_allclose(radii, [[1.5, 0], [0, 1.5]])


def test_a_calibration_runs_natively_shows_probabilities_and_stores_the_head(tmp_path):
    head, rows, context = sf.PerRowHead("sigmoid"), make_rows(200), make_theta(200)
    logits = head(*map(torch.tensor, (rows, *context))).numpy()
    predictor = sf.ConformalPredictor(head, 0.2, label_rule="radius")
    predictor.calibrate(rows, labels=noisy_labels(logits), context=context, logits=logits)
    predictor.save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file")
    sets, again = (x.predict(ROWS, context=(THETA, BIAS)) for x in (predictor, loaded))
    assert (sets.backend, loaded.head.link) == ("native", "sigmoid")
    assert (sets.labels == again.labels).all()
    sets = without_levels(predictor).predict(ROWS, context=(THETA, BIAS))
    assert " 0." in sets.explain(int(sets.labels.sum(1).argmax()))
    with pytest.raises(ValueError, match="context has 0 arrays"):
        predictor.predict(ROWS[:1])


def test_a_subclass_or_a_hook_runs_through_autograd():
    class Negated(sf.PerRowHead):
        def forward(self, *inputs):
            return -super().forward(*inputs)

    hooked = sf.PerRowHead()
    hooked.register_forward_hook(lambda module, inputs, logits: -logits)
    expected = sf.label_radius(sf.PerRowHead(), ROWS, context=(-THETA,)) == 0
    for head in Negated(), hooked:
        assert (sf.label_search(head, ROWS, 0, context=(THETA,)).found == expected).all()


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "got none"),
        ((THETA.swapaxes(1, 2),), rf"\(N, {C}, labels\).*got \(N, {M}, {C}\)"),
        ((THETA, BIAS[:, 1:]), r"got \(N, 11, 5\), \(N, 4\)"),
        ((THETA[1:],), "but activations has 12 rows"),
        ((THETA * np.nan,), "NaN or infinity in row 0"),
        ((THETA * 0, BIAS), "no change of the activations moves"),
    ],
)
def test_bad_context(context, message):
    with pytest.raises(ValueError, match=message):
        sf.label_radius(sf.PerRowHead(), ROWS, context=context)


def test_numba_has_no_kernel_for_it():
    with pytest.raises(ValueError, match=r"'native' .*also run a PerRowHead"):
        sf.label_radius(sf.PerRowHead(), ROWS, context=(THETA,), backend="numba")
