import dataclasses

import numpy as np
import pytest
import torch

import senn_fast as sf


def test_a_ball_is_a_frozen_value():
    cost = np.array([1.0, 2.0])
    ball = sf.Ball(cost=cost, bounds=[np.float32(0), torch.ones(2)])
    cost[0] = 7
    assert {ball} == {sf.Ball(cost=[1, 2], bounds=(0, [1, 1]))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        ball.k = 1


def test_an_infinite_tail_weight_freezes_all_but_the_leading_concepts():
    head, ball = sf.Head([[[1.0, 2.0, 10.0]]], [None]), sf.Ball(k=1, tail_weight=np.inf)
    assert sf.label_radius(head, [[2.0, 2.0, 0.0]], [0], ball=ball).tolist() == [6]


@pytest.mark.parametrize(
    "fields",
    [
        {"space": "logit"},
        {"k": 0},
        {"tail_weight": 0, "k": 1},
        {"tail_weight": 2},
        {"cost": [1, 0]},
        {"cost": [1, np.nan]},
        {"cost": [[1]]},
        {"bounds": 0},
        {"bounds": (1, 0)},
        {"bounds": (np.nan, None)},
        {"bounds": ([0, 0], [1, 1, 1])},
    ],
)
def test_bad_fields(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        sf.Ball(**fields)
