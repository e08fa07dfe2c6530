"""Layered heads, trained on a concept model's activations."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn

KINDS = (
    "two_hidden_layers",
    "layer_norm_gelu",
    "concept_embeddings",
    "senn",
    "residual",
    "embeddings_under_mlp",
)
WIDE_KINDS = {"two_layers_of_128": [128] * 2, "three_layers_of_256": [256] * 3}

_N_HIDDEN, _EMBEDDING_SIZE = 64, 16


class Rows(NamedTuple):
    activations: torch.Tensor
    context: tuple[torch.Tensor, ...]
    labels: torch.Tensor

    def at(self, rows):
        return Rows(self.activations[rows], tuple(x[rows] for x in self.context), self.labels[rows])


class Trained(NamedTuple):
    head: nn.Module
    calibration: Rows
    test: Rows


class EmbeddingHead(nn.Module):
    """Mixes each concept's two embeddings by its probability (Espinosa Zarlenga et al. 2022)."""

    def __init__(self, top):
        super().__init__()
        self.top = top

    def forward(self, activations, embeddings):
        present = activations.sigmoid()[..., None]
        return self.top((present * embeddings[:, 0] + (1 - present) * embeddings[:, 1]).flatten(1))


class SennHead(nn.Module):
    def forward(self, activations, theta):
        return torch.einsum("nc,ncm->nm", activations.sigmoid(), theta)


class Residual(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, values):
        return values + super().forward(values)


def train(kind, model):
    """Train a head, and the network that gives its context, on the model's spare rows."""
    torch.manual_seed(0)
    _, activations, concepts, labels = model.spare
    head, context_networks = _untrained(kind, activations.shape[1], int(labels.max()) + 1)

    def context_of(activations):
        return tuple(network(activations) for network in context_networks)

    parameters = nn.ModuleList([head, *context_networks]).parameters()
    optimiser = torch.optim.AdamW(parameters, lr=0.005, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 600)
    for rows in torch.randint(len(labels), (schedule.T_max, 128)):
        given = activations[rows]
        if isinstance(head, EmbeddingHead):
            given = _with_random_interventions(given, concepts[rows])
        logits = head(given, *context_of(activations[rows]))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        parts = [
            Rows(part.activations, context_of(part.activations), part.labels)
            for part in (model.calibration, model.test)
        ]
    return Trained(head.eval().requires_grad_(False), *parts)


def _with_random_interventions(activations, concepts):
    """Set a quarter of the concepts to their truth, as embedding models are trained."""
    is_true = nn.functional.one_hot(concepts, activations.shape[1]).bool()
    return torch.where(torch.rand(activations.shape) < 0.25, 40.0 * is_true - 20, activations)


def _untrained(kind, n_concepts, n_labels):
    first, last = nn.Linear(n_concepts, _N_HIDDEN), nn.Linear(_N_HIDDEN, n_labels)

    def context_network(*shape):
        top = nn.Linear(_N_HIDDEN, torch.Size(shape).numel())
        return nn.Sequential(nn.Sigmoid(), first, nn.Tanh(), top, nn.Unflatten(1, shape))

    if kind == "two_hidden_layers":
        middle = nn.Linear(_N_HIDDEN, _N_HIDDEN)
        return nn.Sequential(nn.Sigmoid(), first, nn.ReLU(), middle, nn.ReLU(), last), []
    if kind == "layer_norm_gelu":
        return nn.Sequential(first, nn.LayerNorm(_N_HIDDEN), nn.GELU(), last), []
    if kind == "residual":
        return nn.Sequential(first, Residual(_N_HIDDEN), Residual(_N_HIDDEN), last), []
    if kind in WIDE_KINDS:
        layers = []
        for inputs, outputs in pairwise([n_concepts, *WIDE_KINDS[kind], n_labels]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        return nn.Sequential(*layers[:-1]), []
    if "embeddings" in kind:
        embeddings = context_network(2, n_concepts, _EMBEDDING_SIZE)
        width = n_concepts * _EMBEDDING_SIZE
        if kind == "concept_embeddings":
            return EmbeddingHead(nn.Linear(width, n_labels)), [embeddings]
        top = nn.Sequential(nn.Linear(width, _N_HIDDEN), nn.LeakyReLU(), last)
        return EmbeddingHead(top), [embeddings]
    return SennHead(), [context_network(n_concepts, n_labels)]
