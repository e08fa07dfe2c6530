"""``Ball(max_changes=...)``: every search keeps to it, or refuses it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import senn_fast as sf
from tests.support import (
    BALLS,
    C,
    assert_valid_witness,
    logits_of,
    lp_radius,
    make_deep_module,
    make_module,
    make_rows,
    make_task,
    make_theta,
)

ROWS = make_rows(6)
BALL = sf.Ball(bounds=(-4, 4), max_changes=2)


def assert_keeps_to(head, ball, rows=ROWS, **options):
    """The limit must matter for some pair, and hold for all."""
    radii = sf.label_radius(head, rows, ball=ball, **options)
    unlimited = sf.label_radius(head, rows, ball=replace(ball, max_changes=None), **options)
    assert (radii >= unlimited).all()
    assert (radii > 1.01 * unlimited).any()
    for radius in np.quantile(radii[radii < np.inf], [0.6, 1], method="lower").tolist():
        result = sf.label_search(head, rows, radius, ball=ball, **options)
        assert (result.found == (radii <= radius)).all()
        assert not (result.found & result.ruled_out).any()
    return [
        (row, label, result.witness(row, label)) for row, label in np.argwhere(result.found)
    ], radii


def assert_witnesses_keep_to(module, ball, head=None, rows=ROWS, **options):
    witnesses, radii = assert_keeps_to(head or module, ball, rows, **options)
    for row, label, witness in witnesses:
        assert (witness != rows[row]).sum() <= ball.max_changes
        assert_valid_witness(module, ball, rows[row], label, witness, radii[row, label])


@pytest.mark.parametrize("method", ["exact", "adaptive"])
def test_every_kernel_keeps_to_it(backend, method):
    assert_witnesses_keep_to(
        make_module("linear"), BALL, rows=ROWS[:2], method=method, backend=backend
    )


@pytest.mark.parametrize("ball", ["plain", "all"])
def test_with_a_balls_other_limits(ball):
    assert_witnesses_keep_to(make_module("sigmoid_mlp"), replace(BALLS[ball], max_changes=2))


@pytest.mark.parametrize("has_gradient", [True, False])
def test_the_greedy_searches_keep_to_it(has_gradient):
    module = make_deep_module("sigmoid_tanh")
    head = module if has_gradient else lambda rows: logits_of(module, np.asarray(rows))
    assert_witnesses_keep_to(module, replace(BALL, max_changes=1), head, ROWS[:3])


def test_weights_that_differ_by_row():
    theta, bias = make_theta(6)
    witnesses, _ = assert_keeps_to(sf.PerRowHead(), BALL, context=(theta, bias))
    for row, label, witness in witnesses:
        assert (witness != ROWS[row]).sum() <= 2
        assert (witness @ theta[row] + bias[row]).argmax() == label


def test_it_is_near_the_least_radius_over_all_supports():
    head, ratios = make_module("linear"), []
    radii = sf.label_radius(head, ROWS, ball=replace(BALL, max_changes=1))
    balls = [replace(BALL, cost=np.where(x, 1, np.inf)) for x in np.eye(C)]
    for row, label in itertools.product(range(6), range(5)):
        least = min(lp_radius(*head[0].parameters(), ROWS[row], label, ball) for ball in balls)
        ratios += [radii[row, label] / least] if 0 < least < np.inf else []
    assert min(ratios) > 0.999
    assert np.mean(np.less(ratios, 1.001)) >= 0.9


@pytest.mark.parametrize("class_conditional", [False, True])
def test_a_calibration_keeps_it(tmp_path, class_conditional):
    head, rows, _, labels = make_task(100)
    predictor = sf.ConformalPredictor(
        head, 0.4, ball=BALL, class_conditional=class_conditional, label_rule="radius"
    )
    predictor.calibrate(rows, labels=labels).save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file")
    assert loaded.ball == BALL
    assert (loaded.predict(rows).labels == (predictor.p_values(rows) > 0.4)).all()


def test_the_papers_searches_refuse_it():
    head, rows, concepts, labels = make_task(20)
    steps = {"steps": 1, "step_size": 0.1, "ball": BALL}
    for call in (
        lambda: sf.pgd_search(head, rows, 1, **steps),
        lambda: sf.prototype_score(head, rows, labels, max_loss=0.1, **steps),
        lambda: sf.ConformalPredictor(head, label_rule="transfer", ball=BALL).calibrate(
            rows, concepts=concepts
        ),
    ):
        with pytest.raises(ValueError, match="cannot keep to a ball's max_changes"):
            call()
    with pytest.raises(ValueError, match="max_changes must be at least 1"):
        sf.Ball(max_changes=0)
