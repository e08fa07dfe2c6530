"""Seeded heads, rows and balls, and oracles that share no code with the library."""

import dataclasses
import functools

import numpy as np
import torch
from scipy.optimize import linprog
from scipy.special import expit
from torch import nn

import senn_fast as sf

C, M = 11, 5
HEADS = "linear", "sigmoid_linear", "mlp", "sigmoid_mlp"
BALLS = {
    "plain": sf.Ball(),
    "probability": sf.Ball("probability"),
    "top_k": sf.Ball(k=3, tail_weight=2.5),
    "costs": sf.Ball(cost=[np.inf, 0.2, 5, *np.linspace(0.5, 2, C - 3)]),
    "bounds": sf.Ball(bounds=(-2.0, np.linspace(0, 3, C))),
    "all": sf.Ball("probability", 4, 0.5, [1, np.inf, *np.linspace(0.5, 2, C - 2)], (-3, None)),
}


def make_module(kind, n_concepts=C, n_labels=M, n_hidden=19, seed=0):
    layers = [nn.Sigmoid()] if kind.startswith("sigmoid") else []
    if kind.endswith("mlp"):
        layers += [nn.Linear(n_concepts, n_hidden), nn.ReLU(), nn.Linear(n_hidden, n_labels)]
    else:
        layers += [nn.Linear(n_concepts, n_labels)]
    return randomise(nn.Sequential(*layers), seed)


def randomise(module, seed=0):
    """Give a module seeded weights under which every label wins somewhere."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.requires_grad_(False).parameters():
        parameter.normal_(generator=generator)
        if parameter.ndim == 2 and parameter.shape[1] > 2:
            parameter.sub_(parameter.mean(1, keepdim=True))
    return module


def make_rows(n_rows, n_concepts=C, seed=0, scale=2.0):
    return scale * np.random.default_rng(seed).standard_normal((n_rows, n_concepts), np.float32)


def logits_of(module, rows):
    with torch.no_grad():
        return module(torch.tensor(np.asarray(rows))).numpy()


def make_task(n_rows, kind="sigmoid_mlp", seed=0):
    """Return a head, rows, several true concepts a row, and labels that it gets about half of."""
    rng = np.random.default_rng([seed, 1])
    module, rows = make_module(kind), make_rows(n_rows, seed=seed)
    logits = logits_of(module, rows)
    noise = logits.std(axis=1).mean() * rng.gumbel(size=logits.shape)
    return module, rows, rng.random(rows.shape) < expit(rows - 1), (logits + noise).argmax(1)


def weights_of(ball, row):
    weights = np.ones(len(row)) if ball.cost is None else np.array(ball.cost)
    if ball.k is not None:
        weights[np.argsort(-row, kind="stable")[ball.k :]] *= ball.tail_weight
    return weights


def limits_of(ball, row):
    """Return the lowest and the highest activations that the ball allows."""
    low, high = ball.bounds or (None, None)
    edge = np.log(1e6 - 1) if ball.space == "probability" else np.inf
    low = np.minimum(np.maximum(-edge if low is None else low, -edge), row)
    high = np.maximum(np.minimum(edge if high is None else high, edge), row)
    frozen = np.isinf(weights_of(ball, row))
    return np.where(frozen, row, low), np.where(frozen, row, high)


def in_space(ball, values):
    values = np.asarray(values, np.float64)
    return expit(values) if ball.space == "probability" else values


def cost_of(ball, row, changed):
    distance = np.abs(in_space(ball, changed) - in_space(ball, row))
    return weights_of(ball, row)[distance > 0] @ distance[distance > 0]


def lp_radius(weight, bias, row, label, ball=BALLS["plain"]):
    """The radius of a head that is linear in the ball's space, by SciPy."""
    weight, start = np.asarray(weight, np.float64), in_space(ball, row)
    low, high = (in_space(ball, limit) - start for limit in limits_of(ball, row))
    logits, gains = weight @ start + np.asarray(bias), weight[label] - weight
    result = linprog(
        np.tile(np.nan_to_num(weights_of(ball, row), posinf=1), 2),
        A_ub=np.hstack([-gains, gains]),
        b_ub=logits[label] - logits,
        bounds=[(0, limit) for limit in (*high, *-low)],
    )
    assert result.status in (0, 2)
    return result.fun if result.status == 0 else np.inf


@functools.cache
def linear_case(ball):
    """Return a head that is linear in the ball's space, rows, and their radii by SciPy."""
    module = make_module("sigmoid_linear" if ball.space == "probability" else "linear")
    rows, layer = make_rows(12), (module[-1].weight, module[-1].bias)
    return module, rows, np.array([[lp_radius(*layer, a, m, ball) for m in range(M)] for a in rows])


def assert_valid_witness(module, ball, row, label, witness, radius):
    low, high = limits_of(ball, row)
    assert logits_of(module, witness[None]).argmax() == label
    assert cost_of(ball, row, witness) <= radius * 1.001 + 1e-3
    assert (witness >= low.astype(witness.dtype)).all()
    assert (witness <= high.astype(witness.dtype)).all()


class HiddenSigmoid(nn.Module):
    """A self-explaining network's head, written as a plain module."""

    def forward(self, activations, theta):
        return torch.einsum("nc,ncm->nm", activations.sigmoid(), theta)


def make_deep_module(kind):
    """Return a layered head, or with Mish one that runs through autograd."""
    layers = {
        "deep": [nn.Sigmoid(), nn.Linear(C, 19), nn.ReLU(), nn.Linear(19, 19), nn.ReLU()],
        "gelu": [nn.Linear(C, 19), nn.LayerNorm(19), nn.GELU()],
        "mish": [nn.Linear(C, 19), nn.LayerNorm(19), nn.Mish()],
        "sigmoid_mish": [nn.Sigmoid(), nn.Linear(C, 19), nn.Mish()],
        "sigmoid_tanh": [nn.Sigmoid(), nn.Linear(C, 19), nn.Tanh()],
    }[kind]
    return randomise(nn.Sequential(*layers, nn.Linear(19, M)))


def make_theta(n_rows, seed=0):
    """Return each row's own ``(C, M)`` weights, which are alike, and its biases."""
    rng = np.random.default_rng([seed, 2])
    theta = make_module("linear")[0].weight.numpy().T + 0.3 * rng.standard_normal((n_rows, C, M))
    return theta.astype(np.float32), rng.standard_normal((n_rows, M), np.float32)


def noisy_labels(logits, seed=0):
    """Return labels that a head with these logits gets about half of."""
    noise = np.random.default_rng([seed, 3]).gumbel(size=logits.shape)
    return (logits + logits.std(axis=1).mean() * noise).argmax(1)


def without_levels(predictor):
    """Make a calibration like those of earlier releases, whose explanations show witnesses."""
    calibration = predictor._calibration
    summary = calibration.summary._replace(level_sums=None)
    predictor._calibration = dataclasses.replace(calibration, summary=summary)
    return predictor
