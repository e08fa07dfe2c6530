"""Small models in the shape of those that users bring. Each calls its ``head`` once."""

import torch
from torch import nn

N_INPUTS, C, M, E = 12, 8, 4, 3


class Bottleneck(nn.Module):
    """Koh et al. (2020): one small layer for each concept, and a sigmoid outside the head."""

    def __init__(self):
        super().__init__()
        self.concepts = nn.ModuleList(nn.Linear(N_INPUTS, 1) for _ in range(C))
        self.head = nn.Sequential(nn.Linear(C, 16), nn.ReLU(), nn.Linear(16, M))

    def h(self, x):
        return [layer(x) for layer in self.concepts]

    def forward(self, x):
        concepts = self.h(x)
        return [self.head(torch.cat(concepts, 1).sigmoid()), *concepts]


class TwoSteps(nn.Module):
    def __init__(self, h, head):
        super().__init__()
        self.h, self.head = h, head

    def forward(self, x):
        return self.head(self.h(x))


class Standardised(nn.Module):
    """The head of a label-free bottleneck."""

    def __init__(self):
        super().__init__()
        self.mean, self.std = torch.linspace(-1, 1, C), torch.linspace(1, 3, C)
        self.final = nn.Linear(C, M)

    def forward(self, concepts):
        return self.final((concepts - self.mean) / self.std)


class WithSideInputs(nn.Module):
    """Its head is a module that computes ``rule(layer, activations, side)``."""

    class Head(nn.Module):
        def __init__(self, layer, rule):
            super().__init__()
            self.layer, self.rule = layer, rule

        def forward(self, activations, side):
            return self.rule(self.layer, activations, side)

    def __init__(self, side_shape, layer, rule):
        super().__init__()
        self.h, self.head = nn.Linear(N_INPUTS, C), self.Head(layer, rule)
        size = torch.Size(side_shape).numel()
        self.side = nn.Sequential(nn.Linear(N_INPUTS, size), nn.Unflatten(1, side_shape))

    def forward(self, x):
        return self.head(self.h(x), side=self.side(x))


def mix_embeddings(layer, activations, embeddings):
    present = activations.sigmoid()[..., None]
    return layer((present * embeddings[:, 0] + (1 - present) * embeddings[:, 1]).flatten(1))


class Distances(nn.Module):
    def __init__(self, as_similarities):
        super().__init__()
        self.prototypes, self.as_similarities = (
            nn.Parameter(torch.empty(C, N_INPUTS)),
            as_similarities,
        )

    def forward(self, x):
        squares = torch.cdist(x, self.prototypes).square()
        return (
            20 * ((squares + 1) / (squares + 1e-4)).log() if self.as_similarities else squares / 9
        )


MODELS = {
    "bottleneck": Bottleneck,
    "label-free": lambda: TwoSteps(nn.Linear(N_INPUTS, C), Standardised()),
    "post-hoc hybrid": lambda: WithSideInputs(
        (M,), nn.Linear(C, M), lambda fc, a, rest: fc(a) + rest
    ),
    "concept embedding": lambda: WithSideInputs(
        (2, C, E),
        nn.Sequential(nn.Linear(C * E, 9), nn.LeakyReLU(), nn.Linear(9, M)),
        mix_embeddings,
    ),
    "SENN": lambda: WithSideInputs(
        (C, M), nn.LogSoftmax(1), lambda last, h, theta: last(torch.einsum("nc,ncm->nm", h, theta))
    ),
    "ProtoPNet": lambda: TwoSteps(Distances(True), nn.Linear(C, M, bias=False)),
    "prototypes": lambda: TwoSteps(Distances(False), nn.Sequential(nn.Linear(C, M), nn.Softmax(1))),
    "one logit": lambda: TwoSteps(
        nn.Linear(N_INPUTS, C), nn.Sequential(nn.Linear(C, 1), nn.Flatten(0))
    ),
    "one probability": lambda: TwoSteps(
        nn.Linear(N_INPUTS, C), nn.Sequential(nn.Linear(C, 1), nn.Sigmoid())
    ),
}
