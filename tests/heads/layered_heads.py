"""Modules that the tracer reads as lists of layers."""

import numpy as np
import torch
from torch import nn

ACTIVATIONS = (
    nn.ReLU,
    lambda: nn.LeakyReLU(0.2),
    nn.GELU,
    lambda: nn.GELU("tanh"),
    nn.SiLU,
    nn.Tanh,
    nn.Sigmoid,
)
N_CONCEPTS, N_LABELS = 12, 5


class Forward(nn.Module):
    """Calls ``function(parts, activations, *context)``."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(self.parts, *inputs)


def _residual(parts, x):
    return x + parts[0](x)


def _gate(parts, x):
    return x * parts[0](x)


def random_head(seed):
    """Return a list of layers of random kinds and widths, and its number of concepts."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)

    def activation():
        return ACTIVATIONS[rng.integers(len(ACTIVATIONS))]()

    def new_width():
        return int(rng.choice([3, 7, 8, 16, 17, 33, 70]))

    n_concepts = width = new_width()
    layers = [nn.Sigmoid()] if rng.random() < 0.3 else []
    for _ in range(rng.integers(1, 5)):
        inner = new_width()
        block = nn.Sequential(nn.Linear(width, inner), activation(), nn.Linear(inner, width))
        match rng.integers(5):
            case 0:
                layers.append(Forward(_residual, block))
            case 1:
                layers.append(Forward(_gate, block))
            case 2 if width > 3:
                layers += [nn.LayerNorm(width), activation()]
            case 3:
                layers += [nn.BatchNorm1d(width), nn.Dropout()]
            case _:
                layers += [nn.Linear(width, inner), activation()]
                width = inner
    layers += [nn.Linear(width, 9), nn.GELU(), nn.Linear(9, int(rng.choice([1, 2, 5, 20])))]
    head = nn.Sequential(*layers).eval().requires_grad_(False)
    head[-1].bias -= 2  # a single output that stays within 0 and 1 is read as a probability
    for norm in head.modules():
        if isinstance(norm, nn.LayerNorm | nn.BatchNorm1d):
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.normal_(0, 0.2)
    return head, n_concepts


def _top(width):
    return nn.Sequential(nn.Linear(width, 20), nn.GELU(), nn.Linear(20, N_LABELS))


def _embeddings(parts, a, both):
    present = a.sigmoid()[..., None]
    return parts[0]((present * both[:, 0] + (1 - present) * both[:, 1]).flatten(1))


def _embeddings_in_a_loop(parts, a, both):
    mixed = []
    for concept, present in enumerate(a.sigmoid().split(1, dim=1)):
        mixed.append(both[:, 0, concept] * present + both[:, 1, concept] * (1 - present))
    return parts[0](torch.cat(mixed, dim=1))


def _film(parts, a, side):
    scale, shift = parts[1](side).chunk(2, dim=1)
    return parts[2](parts[0](a).tanh() * scale + shift)


C, M = N_CONCEPTS, N_LABELS

WITH_CONTEXT = {
    "senn by einsum": (lambda p, a, t: torch.einsum("nc,ncm->nm", a.sigmoid(), t), [], (C, M)),
    "senn by bmm": (lambda p, a, t: torch.bmm(t, a[:, :, None]).squeeze(-1), [], (M, C)),
    "senn by a sum": (lambda p, a, t: (a.tanh().unsqueeze(2) * t).sum(1), [], (C, M)),
    "hybrid": (lambda p, a, x: p[0](torch.cat([a.sigmoid(), x], 1)), [_top(C + 3)], (3,)),
    "added": (
        lambda p, a, x: p[2](p[0](a) + p[1](x).relu()),
        [nn.Linear(C, 9), nn.Linear(3, 9), _top(9)],
        (3,),
    ),
    "masked": (lambda p, a, x: p[0](a * x), [_top(C)], (C,)),
    "film": (_film, [nn.Linear(C, 9), nn.Linear(3, 18), _top(9)], (3,)),
    "embeddings": (_embeddings, [_top(4 * C)], (2, C, 4)),
    "embeddings in a loop": (_embeddings_in_a_loop, [_top(4 * C)], (2, C, 4)),
    "mean of embeddings": (
        lambda p, a, x: p[0]((a[..., None] * x).mean(1)),
        [_top(4)],
        (C, 4),
    ),
}
"""For each, a function for ``Forward``, its parts, and the shape of a row of its context."""

COMPUTING_ON_CONTEXT = {
    "sine": (lambda p, a, x: p[0](torch.cat([a, x.sin().to(a)], 1)), [_top(C + 3)], (3,)),
    "attention": (lambda p, a, t: (a[:, None] @ t.softmax(1))[:, 0] + t.amax(1), [], (C, M)),
    "table": (
        lambda p, a, x: p[0](a + p[1]((x[:, 0] > 0).long())),
        [_top(C), nn.Embedding(2, C)],
        (3,),
    ),
}


def with_context(name, n_rows=40):
    """Return a head, activations and their context."""
    torch.manual_seed(0)
    function, parts, shape = (WITH_CONTEXT | COMPUTING_ON_CONTEXT)[name]
    head = Forward(function, *parts).eval().requires_grad_(False)
    for part in head.modules():
        if hasattr(part, "reset_parameters"):
            part.reset_parameters()
    return head, 2 * torch.randn(n_rows, C), (torch.randn(n_rows, *shape),)
