"""Any small module built from the traced operations matches its fused form, or is not fused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import senn_fast as sf


def exact_steps(rng, width):
    """Return steps that fold, each with the width that it leaves."""
    vector, out = torch.tensor(rng.standard_normal(width)), int(rng.integers(2, 7))
    weight, order = torch.tensor(rng.standard_normal((out, width))), rng.permutation(width)
    picked, mask = torch.tensor(rng.integers(0, width, out)), torch.tensor(order != 0)
    return [
        (lambda x: functional.linear(x, weight, weight[:, 0]), out),
        (lambda x: x @ weight.T, out),
        (lambda x: (x - vector) / (1 + vector.abs()), width),
        (lambda x: 2 - x * vector, width),
        (lambda x: functional.batch_norm(x, vector, 1 + vector.abs(), -vector), width),
        (lambda x: functional.dropout(-x, training=False), width),
        (torch.relu, width),
        (lambda x: x + functional.gelu(x), width),
        (lambda x: torch.cat([x, functional.silu(x[:, :1])], 1), width + 1),
        (lambda x: (x[:, :, None] * vector).mean(1), width),
        (lambda x: functional.leaky_relu(x, 0.3), width),
        (lambda x: x[:, order.tolist()], width),
        (lambda x: x[..., picked], out),
        (lambda x: x.index_select(1, picked), out),
        (lambda x: x.gather(1, picked.expand(len(x), -1)), out),
        (lambda x: x.flip(-1).roll(1, 1), width),
        (lambda x: x[:, None].transpose(1, 2).reshape(len(x), -1), width),
        (lambda x: (y := x.clone(), y[:, None].mul_(vector), y)[2], width),
        *[(lambda x: x[:, 1:], width - 1), (lambda x: x[:, mask], width - 1)] * (width > 2),
        *[(lambda x: x[:, ::2].clone().add_(1), (width + 1) // 2)] * (width > 2),
        *[(lambda x: x.unflatten(1, (2, -1)).mT.flatten(1), width)] * (width % 2 == 0),
    ]


def doubtful_steps(rng, width):
    """Return steps that fold in some places or for some widths, or never."""
    steps = (
        torch.sigmoid,
        lambda x: x.softmax(0),
        lambda x: x.log_softmax(-1),
        lambda x: x.flip(0),
        lambda x: x.roll(1),
        lambda x: x.T.reshape(x.shape),
        lambda x: x[[0] * len(x)],
        lambda x: x.gather(1, torch.arange(x.numel()).view(x.shape) // 2 % width),
        lambda x: (y := x.clone(), y[:, :1].neg_(), y)[2],
        lambda x: (y := x.clone(), y[1:].relu_(), y)[2],
        lambda x: x / len(x),
        lambda x: x + torch.arange(len(x))[:, None] * torch.arange(width),
        lambda x: x.half().double(),
    )
    return [(step, width) for step in steps]


class Steps(nn.Module):
    def __init__(self, rng, has_doubtful_step):
        super().__init__()
        width = int(rng.integers(2, 7))  # 3 is also the number of rows that are traced
        self.register_buffer("like_a_row", torch.zeros(width, dtype=torch.float64))
        self.steps = [torch.sigmoid] * int(rng.integers(2))
        kinds = [exact_steps] * int(rng.integers(1, 5)) + [doubtful_steps] * has_doubtful_step
        for kind in rng.permutation(kinds):
            choices = kind(rng, width)
            step, width = choices[rng.integers(len(choices))]
            self.steps.append(step)
        disguises = [(1, 0), (1, 1e4), (1e-5, 0), (1, -1e9 * (torch.arange(width) == 0))]
        self.disguise = disguises[rng.integers(len(disguises))]

    def forward(self, rows):
        for step in self.steps:
            rows = step(rows)
        return rows * self.disguise[0] + self.disguise[1]


@pytest.mark.parametrize("is_confirmed", [True, False])
@pytest.mark.parametrize("has_doubtful_step", [False, True])
def test_a_module_matches_its_fused_form_or_is_not_fused(
    has_doubtful_step, is_confirmed, monkeypatch
):
    """The fold is right on its own: only what reads the number of rows needs the confirmation."""
    if not is_confirmed:
        monkeypatch.setattr("senn_fast._heads.tracing._confirm", lambda *_: None)
    n_fused = 0
    for seed in range(150):
        rng = np.random.default_rng([seed, has_doubtful_step, is_confirmed])
        module = Steps(rng, has_doubtful_step)
        rows = torch.tensor(
            3 * rng.standard_normal((50 if is_confirmed else 3, len(module.like_a_row)))
        )
        try:
            head = sf.Head.from_module(module)
        except ValueError:
            assert has_doubtful_step, seed
            continue
        n_fused += 1
        logits, outputs = head(rows), module(rows)
        if torch.allclose(logits.sigmoid(), outputs, 1e-12, 0):  # a last sigmoid is left out
            logits = logits.sigmoid()
        margins = [x - x[:, -1:] for x in (logits, outputs)]
        np.testing.assert_allclose(*margins, 1e-9, 1e-9 * module.disguise[0], err_msg=str(seed))
    assert n_fused
