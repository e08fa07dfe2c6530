"""The concept models that the benchmarks run on: trained here, or read from a folder."""

import functools
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

KINDS = "linear", "sigmoid_linear", "mlp", "sigmoid_mlp"
N_CALIBRATION, N_TEST = 6000, 4000

_N_CONCEPTS, _N_LABELS, _N_FEATURES, _N_TRAINING, _N_SPARE = 100, 20, 48, 40_000, 6000
_N_PHRASES, _N_CLASSES = 4750, 1000


class Model(NamedTuple):
    """A head, and the activations and truth of rows that it was not trained on.

    Its rows calibrate, test or are spare. With fewer than 16,000, each part shrinks in proportion.
    """

    head: nn.Sequential
    activations: torch.Tensor
    concepts: torch.Tensor
    labels: torch.Tensor

    @property
    def kind(self):
        sigmoid = isinstance(self.head[0], nn.Sigmoid)
        return KINDS[sigmoid + 2 * any(isinstance(layer, nn.ReLU) for layer in self.head)]

    @property
    def calibration(self):
        return self._part(0, N_CALIBRATION)

    @property
    def test(self):
        return self._part(N_CALIBRATION, N_CALIBRATION + N_TEST)

    @property
    def spare(self):
        """The rows that neither calibrate nor test, on which to train other heads."""
        return self._part(N_CALIBRATION + N_TEST, None)

    def _part(self, start, stop):
        share = min(1, len(self.labels) / (N_CALIBRATION + N_TEST + _N_SPARE))
        rows = slice(round(share * start), None if stop is None else round(share * stop))
        return Model(self.head, *(values[rows] for values in self[1:]))


def thorough_method(model, space="activation"):
    """Return what ``label_radius`` picks on the CPU."""
    is_linear = model.kind == ("sigmoid_linear" if space == "probability" else "linear")
    return "exact" if is_linear else "adaptive"


@functools.cache
def load(source):
    """Read a file, or train one of ``KINDS``."""
    return read(source) if isinstance(source, Path) else train(source)


def read(path: Path):
    """Read ``activations``, ``concepts``, ``labels``, ``sigmoid`` and ``W0, b0[, W1, b1]``."""
    with np.load(path) as stored:
        arrays = {name: stored[name] for name in stored}
    weights = [arrays[name] for name in ("W0", "W1") if name in arrays]
    head = stack(arrays["sigmoid"], [weights[0].shape[1], *map(len, weights)])
    for index, layer in enumerate(layer for layer in head if isinstance(layer, nn.Linear)):
        layer.weight.data = torch.tensor(arrays[f"W{index}"]).float()
        layer.bias.data = torch.tensor(arrays[f"b{index}"]).float()
    truth = (torch.tensor(arrays[name]).long() for name in ("concepts", "labels"))
    return Model(head.requires_grad_(False), torch.tensor(arrays["activations"]).float(), *truth)


def train(kind):
    """Train a bottleneck jointly on noisy clusters: 100 concepts, five to each of 20 labels.

    The noise is set for an accuracy near 0.8, which such models get on CIFAR-100's super-classes.
    """
    torch.manual_seed(0)
    groups = torch.randn(_N_LABELS, _N_FEATURES).repeat_interleave(5, dim=0)
    centres = 0.35 * groups + 0.42 * torch.randn(_N_CONCEPTS, _N_FEATURES)
    concepts = torch.randint(_N_CONCEPTS, (_N_TRAINING + N_CALIBRATION + N_TEST,))
    inputs, labels = centres[concepts] + torch.randn(len(concepts), _N_FEATURES), concepts // 5

    encoder = nn.Linear(_N_FEATURES, _N_CONCEPTS)
    hidden = [64] if kind.endswith("mlp") else []
    head = stack(kind.startswith("sigmoid"), [_N_CONCEPTS, *hidden, _N_LABELS])
    optimiser = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 3000)
    for rows in torch.randint(_N_TRAINING, (schedule.T_max, 256)):
        activations, present = encoder(inputs[rows]), torch.eye(_N_CONCEPTS)[concepts[rows]]
        loss = _N_CONCEPTS * nn.functional.binary_cross_entropy_with_logits(activations, present)
        loss += nn.functional.cross_entropy(head(activations), labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    rows = torch.arange(_N_TRAINING, len(inputs) + _N_SPARE) % len(
        inputs
    )  # the held-out ones first
    return Model(
        head.requires_grad_(False), encoder(inputs[rows]).detach(), concepts[rows], labels[rows]
    )


def stack(sigmoid, sizes):
    layers = [nn.Sigmoid()] if sigmoid else []
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def on_class_table(table):
    """Rows whose concepts are their class's, read with noise. On CUB's the accuracy is 0.85."""
    torch.manual_seed(0)
    table = torch.tensor(table).float()
    labels = torch.randint(len(table), (28_000,))
    concepts, signal = table[labels], 0.77
    readings = signal * (2 * concepts - 1) + torch.randn(concepts.shape)
    activations = 2 * signal * readings + table.mean(0).logit(1e-3)  # the true log-odds
    head = nn.Sequential(nn.Sigmoid(), nn.Linear(*table.T.shape))
    optimiser = torch.optim.Adam(head.parameters(), 0.03)
    for rows in torch.randint(16_000, len(labels), (1000, 256)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(activations[rows]), labels[rows]).backward()
        optimiser.step()
    held_out = (values[:16_000] for values in (activations, concepts, labels))
    return Model(head.requires_grad_(False), *held_out)


class LabelFreeHead(nn.Module):
    """At ImageNet's size. A sparse one has 30 weights for each class."""

    def __init__(self, kind, generator):
        super().__init__()
        self.mean, self.std = torch.rand(2, _N_PHRASES, generator=generator) + 0.5
        self.final = nn.Linear(_N_PHRASES, _N_CLASSES).requires_grad_(False)
        self.final.bias.zero_()
        if kind == "dense":  # with logits of the same scale
            self.final.weight.normal_(0, 1.5 / _N_PHRASES**0.5, generator=generator)
            return
        used = torch.rand(_N_CLASSES, _N_PHRASES, generator=generator).topk(30).indices
        values = torch.empty(used.shape).exponential_(5, generator=generator)
        self.final.weight.zero_().scatter_(1, used, values)

    def forward(self, activations):
        return self.final((activations - self.mean) / self.std)


def label_free(kind, n_rows):
    """Return twice so many rows: each its class's weights plus noise, at a real accuracy."""
    generator = torch.Generator().manual_seed(0)
    head, labels = LabelFreeHead(kind, generator), torch.arange(2 * n_rows) % _N_CLASSES
    rows = torch.randn(2 * n_rows, _N_PHRASES, generator=generator)
    signals = {"sparse": 4.3, "dense": 3.65}[kind] * nn.functional.normalize(head.final.weight)
    for part in rows.split(_N_CLASSES):
        part.add_(signals).mul_(head.std).add_(head.mean)
    return head, rows, labels
