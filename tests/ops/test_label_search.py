import pickle

import numpy as np
import pytest
from scipy.special import expit, logit

import senn_fast as sf
from tests.conftest import COMPILED
from tests.support import (
    BALLS,
    HEADS,
    M,
    assert_valid_witness,
    in_space,
    limits_of,
    logits_of,
    make_module,
    make_rows,
    weights_of,
)

every_head = pytest.mark.parametrize("kind", HEADS)
every_ball = pytest.mark.parametrize("ball", BALLS.values(), ids=BALLS)

# The reference is slow, so it gets each head in both spaces, and each ball at least once.
REFERENCE_BALLS = {
    "linear": ("bounds", "probability"),
    "sigmoid_linear": ("top_k", "all"),
    "mlp": ("costs", "all"),
    "sigmoid_mlp": ("plain", "probability"),
}
backends_heads_and_balls = pytest.mark.parametrize(
    ("backend", "kind", "ball"),
    [
        pytest.param(backend, kind, BALLS[name], id=f"{backend}-{kind}-{name}")
        for backend in ("reference", *COMPILED)
        for kind in HEADS
        for name in (REFERENCE_BALLS[kind] if backend == "reference" else BALLS)
    ],
    indirect=["backend"],
)


def quantile(radii, share):
    return np.quantile(radii[(radii > 0) & np.isfinite(radii)], share, method="lower")


@backends_heads_and_balls
@pytest.mark.slow
def test_found_is_exactly_radius_within_threshold(backend, kind, ball):
    module, rows = make_module(kind), make_rows(25)
    radii = sf.label_radius(module, rows, ball=ball, backend=backend)
    tie = quantile(radii, 0.3)
    for radius in 0, tie, np.nextafter(tie, np.float32(0)), quantile(radii, 0.9), 1e30, np.inf:
        result = sf.label_search(module, rows, radius, ball=ball, backend=backend)
        assert result.backend == backend
        assert (result.found == (radii <= radius)).all()
        assert not (result.found & result.ruled_out).any()


@every_head
@pytest.mark.parametrize("space", ["activation", "probability"])
@pytest.mark.parametrize("scale", [30, 1e4])
@pytest.mark.slow
def test_the_bound_holds_for_saturated_activations(backend, kind, space, scale):
    module, rows, ball = make_module(kind), make_rows(15, scale=scale), sf.Ball(space)
    radii = sf.label_radius(module, rows, ball=ball, backend=backend)
    for radius in (quantile(radii, share) for share in (0, 0.2, 0.6)):
        found = sf.label_search(module, rows, radius, ball=ball, backend=backend).found
        assert (found == (radii <= radius)).all()


@backends_heads_and_balls
@pytest.mark.slow
def test_no_point_of_the_ball_gives_a_label_that_is_ruled_out(backend, kind, ball):
    """Sparse random changes on the ball's surface, where the winners are, know no gradient."""
    module, rows, rng = make_module(kind), make_rows(12), np.random.default_rng(0)
    radius = quantile(sf.label_radius(module, rows, ball=ball, backend=backend), 0.25)
    ruled_out = sf.label_search(module, rows, radius, ball=ball, backend=backend).ruled_out
    assert ruled_out.any()
    for row, proved in zip(rows, ruled_out, strict=True):
        shares = rng.dirichlet(np.full(len(row), 0.1), 3000) * rng.choice([-1, 1], (3000, len(row)))
        points = in_space(ball, row) + radius * shares / weights_of(ball, row)
        points = points.clip(*(in_space(ball, limit) for limit in limits_of(ball, row)))
        points = logit(points) if ball.space == "probability" else points
        assert not proved[logits_of(module, points.astype(np.float32)).argmax(1)].any()


@every_head
@pytest.mark.slow
def test_most_labels_outside_the_set_are_ruled_out(backend, kind):
    result = sf.label_search(make_module(kind), make_rows(100), 0.5, backend=backend)
    assert result.ruled_out[~result.found].mean() >= 0.9


@every_head
@every_ball
def test_the_bound_matches_the_reference(compiled, kind, ball):
    module, rows = make_module(kind), make_rows(60)
    radius = 0.2 if ball.space == "probability" else 2
    proved, expected = (
        sf.pgd_search(module, rows, radius, steps=1, step_size=1, ball=ball, backend=name).ruled_out
        for name in (compiled, "reference")
    )
    assert (proved == expected).mean() >= 0.98


@backends_heads_and_balls
@pytest.mark.slow
def test_every_witness_wins_in_the_users_head(backend, kind, ball):
    module, rows = make_module(kind), make_rows(40)
    radii = sf.label_radius(module, rows, ball=ball, backend=backend)
    result = sf.label_search(module, rows, quantile(radii, 0.7), ball=ball, backend=backend)
    for row, label in np.argwhere(result.found):
        witness = result.witness(row, label)
        assert_valid_witness(module, ball, rows[row], label, witness, radii[row, label])


@every_head
def test_witnesses_are_sparse_and_keep_float64_values(kind):
    rows = make_rows(20).astype(np.float64) + 1e-11
    result = sf.label_search(make_module(kind), rows, 2)
    changes = [(result.witness(i, m) != rows[i]).sum() for i, m in np.argwhere(result.found)]
    assert 0 < np.mean(changes) < 2


@pytest.mark.parametrize("method", ["exact", "adaptive"])
def test_a_witness_breaks_a_tie_at_the_start(backend, method):
    head, rows = sf.Head([np.eye(2)], [None]), np.array([[3, 3]], np.float32)
    result = sf.label_search(head, rows, 0, method=method, backend=backend)
    assert (result.witness(0, 0) == rows[0]).all()
    assert head(result.witness(0, 1)).argmax() == 1
    assert np.abs(result.witness(0, 1) - rows).sum() < 1e-3


def test_labels_without_a_witness():
    head = sf.Head([[[1.0], [1.0]]], [[0.0, -1.0]])
    with pytest.raises(ValueError, match="not found in row 0"):
        sf.label_search(head, [[2.0]], 5).witness(0, 1)
    with pytest.raises(ValueError, match="no change was found"):
        sf.label_search(head, [[2.0]], np.inf).witness(0, 1)
    with pytest.raises(ValueError, match="row must be at least 0 and below 1"):
        sf.label_search(head, [[2.0]], 5).witness(1, 0)


def test_overwriting_the_input_cannot_give_a_wrong_witness(monkeypatch):
    module, rows = make_module("mlp"), make_rows(4)
    copied = sf.label_search(module, rows, 100)
    monkeypatch.setattr("senn_fast._search.witnesses._MOST_VALUES_COPIED", 10)
    shared = sf.label_search(module, rows, 100)
    rows[2, 5] += 1
    assert (copied.witness(2, 0) == sf.label_search(module, make_rows(4), 100).witness(2, 0)).all()
    assert (shared.witness(3, 1) == copied.witness(3, 1)).all()
    with pytest.raises(ValueError, match="row 2 of activations or context has changed"):
        shared.witness(2, 1)


def test_a_result_can_be_pickled():
    result = sf.label_search(make_module("mlp"), make_rows(4), 100)
    assert (pickle.loads(pickle.dumps(result)).witness(2, 1) == result.witness(2, 1)).all()


def test_no_rows():
    assert sf.label_search(make_module("mlp"), make_rows(0), 1).found.shape == (0, M)


def test_probabilities_are_refused_only_where_a_sigmoid_is_applied():
    sf.label_search(make_module("mlp"), expit(make_rows(9)), 1)
    with pytest.raises(ValueError, match="like probabilities"):
        sf.label_search(make_module("sigmoid_mlp"), expit(make_rows(9)), 1)


@pytest.mark.parametrize("radius", [-1, np.nan, None, [1, 2]])
def test_bad_radius(radius):
    with pytest.raises((ValueError, TypeError), match="radius"):
        sf.label_search(make_module("mlp"), make_rows(2), radius)
