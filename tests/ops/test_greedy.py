"""The greedy searches, with gradients and without, against the LP, brute force and the adaptive."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import senn_fast as sf
from senn_fast._kernels import _native, native
from senn_fast._search import walk
from tests.support import (
    BALLS,
    HEADS,
    C,
    HiddenSigmoid,
    M,
    assert_valid_witness,
    linear_case,
    logits_of,
    make_deep_module,
    make_module,
    make_rows,
    make_theta,
)

every_ball = pytest.mark.parametrize("ball", BALLS.values(), ids=BALLS)
DEEP = "deep", "gelu", "sigmoid_tanh", "mish"


def on_arrays(module):
    return lambda rows: module(torch.from_numpy(rows)).numpy()


def on_tensors(module):
    return lambda rows: module(rows)


both_searches = pytest.mark.parametrize("wrapped", [on_tensors, on_arrays])


@every_ball
@both_searches
def test_it_never_undercuts_the_linear_program_and_mostly_comes_close(wrapped, ball):
    module, rows, expected = linear_case(ball)
    radii = sf.label_radius(wrapped(module), rows, ball=ball)
    ratios = radii[expected > 0] / expected[expected > 0]
    assert ((radii == 0) == (expected == 0)).all()
    assert 1 - 1e-5 < ratios.min() <= np.median(ratios) < 1.1
    reached = np.isfinite(ratios)  # without gradients, nothing takes over a pair that stalls
    assert reached.mean() >= (1 if wrapped is on_tensors else 0.95)
    assert ratios[reached].max() < 3


@both_searches
def test_it_finds_the_nearest_boundary_that_brute_force_finds(wrapped):
    module, rows = make_module("mlp", 2, 3, n_hidden=6, seed=3), make_rows(30, 2, scale=1)
    axis = np.linspace(-6, 6, 601, dtype=np.float32)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    winners, distances = logits_of(module, grid).argmax(1), np.abs(rows[:, None] - grid).sum(2)
    expected = np.stack([distances.min(1, where=winners == m, initial=np.inf) for m in range(3)], 1)
    radii = sf.label_radius(wrapped(module), rows, ball=sf.Ball(bounds=(-6, 6)))
    assert (radii >= expected - 0.06).all()
    assert np.isclose(np.sort(radii)[:, 1], np.sort(expected)[:, 1], atol=0.1).mean() >= 0.7
    assert np.isfinite(np.sort(radii)[:, 1]).all()


@pytest.mark.parametrize("kind", DEEP)
def test_auto_picks_it_for_a_head_that_is_not_fused_and_it_nears_the_adaptive_search(kind):
    module, rows = make_deep_module(kind), make_rows(30)
    radii, adaptive = (sf.label_radius(module, rows, method=m) for m in ("auto", "adaptive"))
    assert (radii == sf.label_radius(module, rows, method="greedy")).all()
    reached = (adaptive > 0) & np.isfinite(adaptive)
    assert np.isfinite(radii[reached]).all()
    assert np.median(radii[reached] / adaptive[reached]) < 1.3


@every_ball
@pytest.mark.parametrize(
    ("kind", "wrapped"), [*((kind, nn.Sequential) for kind in DEEP), ("gelu", on_arrays)]
)
def test_found_is_radius_within_threshold_and_has_witnesses(kind, wrapped, ball):
    module, rows = make_deep_module(kind), make_rows(12)
    radii = sf.label_radius(wrapped(module), rows, ball=ball)
    threshold = np.quantile(radii[(radii > 0) & np.isfinite(radii)], 0.6, method="lower")
    for radius in 0, np.nextafter(threshold, np.float32(0)), threshold:
        result = sf.label_search(wrapped(module), rows, radius, ball=ball)
        assert (result.found == (radii <= radius)).all()
    assert result.backend == ("reference" if kind == "mish" or wrapped is on_arrays else "native")
    assert not result.ruled_out.any()
    for row, label in np.argwhere(result.found):
        witness = result.witness(row, label)
        assert_valid_witness(module, ball, rows[row], label, witness, threshold)


def test_sets_agree_across_batches_and_threads(set_threads):
    module, rows = make_deep_module("mish"), make_rows(1000)
    set_threads(1)
    whole = sf.label_search(module, rows, 2.0).found
    set_threads(2)
    parts = [sf.label_search(module, part, 2.0).found for part in np.split(rows[::-1], [1, 8, 333])]
    assert (np.vstack(parts)[::-1] == whole).all(axis=1).mean() >= 0.999


def test_it_runs_on_torchs_threads_and_drops_finished_pairs(set_threads):
    module, calls = make_deep_module("mish"), []

    def head(rows):
        if rows.requires_grad and len(rows) != 192:  # the size of the trial calls
            calls.append((len(rows), torch.get_num_threads()))
        return module(rows)

    set_threads(2)
    sf.label_search(head, make_rows(100), 2.0)
    sizes, threads = zip(*calls, strict=True)
    assert (sizes[0], set(threads)) == (100 * (M - 1), {2})
    assert list(sizes) == sorted(sizes, reverse=True)
    assert sum(sizes) < 3 * sizes[0]


@pytest.mark.parametrize("scale", [2, 50, 1e4])
def test_labels_are_reached_behind_a_hidden_sigmoid(scale):
    rows, theta = make_rows(20, scale=scale), make_theta(20)[0]
    radii = sf.label_radius(HiddenSigmoid(), rows, context=(theta,))
    adaptive = sf.label_radius(sf.PerRowHead("sigmoid"), rows, context=(theta,))
    assert np.isfinite(radii[np.isfinite(adaptive)]).all()
    assert np.median(radii[adaptive > 0] / adaptive[adaptive > 0]) < 1.2


@pytest.mark.parametrize("scale", [1e-4, 1e4])
@both_searches
def test_radii_follow_the_scale_of_the_activations(wrapped, scale):
    module, rows = make_module("mlp"), make_rows(20)
    rescaled = sf.label_radius(wrapped(lambda a: module(a / scale)), rows * np.float32(scale))
    expected = sf.label_radius(wrapped(module), rows)
    assert np.median(rescaled[expected > 0] / expected[expected > 0]) == pytest.approx(scale, 0.02)


@pytest.mark.parametrize("kind", ["deep", "sigmoid_mish"])
def test_a_pair_that_stalls_goes_to_the_adaptive_search(monkeypatch, kind):
    module, rows = make_deep_module(kind), make_rows(10)
    reached = np.isfinite(sf.label_radius(module, rows, method="adaptive"))
    one_move = walk.GREEDY._replace(moves=1)
    monkeypatch.setattr(walk, "GREEDY", one_move)
    monkeypatch.setattr(native, "_GREEDY", _native.GreedySettings(*one_move, walk.ROUNDING))
    radii = sf.label_radius(module, rows)
    assert np.isfinite(radii[reached]).all()
    result = sf.label_search(module, rows, np.median(radii))
    assert (result.found == (radii <= np.median(radii))).all()
    for row, label in np.argwhere(result.found):
        witness = result.witness(row, label)
        assert_valid_witness(module, sf.Ball(), rows[row], label, witness, radii[row, label])


def test_a_witness_is_found_even_if_the_search_takes_another_turn_in_another_batch():
    """This head's rounding is absurdly coarse: its scale follows the size of its batch."""
    module, rows = make_deep_module("mish"), make_rows(30)

    def head(activations):
        return module(activations) * (0.2 if len(activations) % 2 else 5.0)

    result = sf.label_search(head, rows, 3.0)
    for row, label in np.argwhere(result.found)[::-1]:
        assert_valid_witness(module, sf.Ball(), rows[row], label, result.witness(row, label), 3.0)


@pytest.fixture(scope="module", params=itertools.product(HEADS, ["plain", "costs", "all"]), ids=str)
def in_torch(request):
    kind, ball = request.param
    module, rows, options = (
        make_module(kind),
        make_rows(30),
        {"method": "greedy", "ball": BALLS[ball]},
    )
    return module, rows, options, sf.label_radius(module, rows, **options, backend="reference")


def test_its_kernels_follow_torch_and_have_witnesses(in_torch, greedy_backend):
    module, rows, options, expected = in_torch
    radii = sf.label_radius(module, rows, **options, backend=greedy_backend)
    assert np.isclose(radii, expected, rtol=0.02, atol=1e-4).mean() >= 0.95
    radius = float(np.median(radii[radii < np.inf]))
    result = sf.label_search(module, rows, radius, **options, backend=greedy_backend)
    np.testing.assert_array_equal(result.found, radii <= radius)
    for row, label in np.argwhere(result.found):
        witness = result.witness(row, label)
        assert_valid_witness(module, options["ball"], rows[row], label, witness, radius)


@pytest.mark.parametrize("patience", [1, 3])
@pytest.mark.parametrize("ball", ["plain", "all"])
@pytest.mark.parametrize("kind", HEADS)
def test_a_kernels_sets_hold_the_labels_whose_score_is_within_the_radius(
    greedy_backend, kind, ball, patience
):
    """Stalls are common with so few concepts."""
    module, rows = make_module(kind, n_labels=19), make_rows(40)
    options = {"label_rule": sf.rules.Radius("greedy", patience), "ball": BALLS[ball]}
    predictor = sf.ConformalPredictor(module, 0.5, **options, backend=greedy_backend)
    predictor.calibrate(
        rows, labels=logits_of(module, rows).argsort()[range(40), -1 - np.arange(40) % 4]
    )
    np.testing.assert_array_equal(predictor.predict(rows).labels, predictor.p_values(rows) > 0.5)


def test_a_kernels_sets_name_a_row_whose_logits_overflow(greedy_backend):
    head, rows = sf.Head([np.float32(1e30) * np.eye(M, C)], [None]), make_rows(20)
    predictor = sf.ConformalPredictor(
        head, label_rule=sf.rules.Radius("greedy"), backend=greedy_backend
    )
    predictor.calibrate(rows, labels=np.arange(20) % M)
    rows[7] = 1e12
    with pytest.raises(ValueError, match="logits are NaN or infinite in row 7"):
        predictor.predict(rows)


def test_numba_has_no_kernel_for_it():
    with pytest.raises(ValueError, match="has no kernel for method='greedy'"):
        sf.label_search(make_module("mlp"), make_rows(3), 1, method="greedy", backend="numba")


@both_searches
def test_no_rows_or_nothing_that_may_move(wrapped):
    head = wrapped(make_module("mlp"))
    assert sf.label_radius(head, make_rows(0)).shape == (0, M)
    frozen = sf.label_radius(head, make_rows(3), ball=sf.Ball(cost=[np.inf] * 11))
    assert np.sort(frozen).tolist() == [[0, *[np.inf] * (M - 1)]] * 3
