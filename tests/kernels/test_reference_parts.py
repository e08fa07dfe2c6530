"""The two pieces of the reference on which exactness and soundness rest."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit

from senn_fast._search.bound import sigmoid_chord
from senn_fast._search.projection import project


@pytest.mark.parametrize("seed", range(20))
def test_the_projection_solves_its_quadratic_program(seed):
    rng = np.random.default_rng(seed)
    point, metric, radius = 2 * rng.normal(size=7), rng.uniform(0.2, 3, 7), rng.uniform(0.1, 6)
    down, up = rng.choice([0, 0.1, 1, np.inf], (2, 7)) * [[-1], [1]]
    expected = minimize(
        lambda lengths: ((lengths - np.abs(point)) ** 2 / metric).sum(),
        np.zeros(7),
        bounds=[(0, limit) for limit in np.where(point > 0, up, -down)],
        constraints={"type": "ineq", "fun": lambda lengths: radius - lengths.sum()},
        tol=1e-12,
    )
    result = project(*(torch.tensor(x)[None] for x in (point, radius, down, up, metric)))
    np.testing.assert_allclose(result[0], np.sign(point) * expected.x, atol=1e-4)


@pytest.mark.parametrize("length", [1e-3, 0.3, 2, 5, 12, 60])
def test_the_chord_bound_is_sound_and_tight(length):
    start = np.linspace(-40, 8, 961)
    moves = np.geomspace(length * 1e-3, length, 3000)
    rises = expit(start[:, None] + moves) - expit(start[:, None])
    steepest = (rises / moves).max(1)
    reach, chord = sigmoid_chord(
        torch.tensor(start), torch.full((961,), length, dtype=torch.float64)
    )
    assert (reach.numpy() >= rises[:, -1]).all()
    assert (chord.numpy() >= steepest * (1 - 1e-5)).all()
    assert (chord.numpy() <= steepest * 1.07).all()
