"""A label-free bottleneck at ImageNet's size: 4,750 concepts, 1,000 classes, a linear head."""

import timeit

import pytest
import torch
from torch import nn

import senn_fast as sf
from benchmarks.memory import needs_glibc, reset_peak, resident_megabytes

N_ROWS, N_CONCEPTS, N_LABELS = 25_000, 4750, 1000


class Head(nn.Module):
    """A sparse one has 30 weights for each class."""

    def __init__(self, kind, generator):
        super().__init__()
        self.mean, self.std = torch.rand(2, N_CONCEPTS, generator=generator) + 0.5
        self.final = nn.Linear(N_CONCEPTS, N_LABELS).requires_grad_(False)
        self.final.bias.zero_()
        if kind == "dense":  # with logits of the same scale
            self.final.weight.normal_(0, 1.5 / N_CONCEPTS**0.5, generator=generator)
            return
        used = torch.rand(N_LABELS, N_CONCEPTS, generator=generator).topk(30).indices
        values = torch.empty(used.shape).exponential_(5, generator=generator)
        self.final.weight.zero_().scatter_(1, used, values)

    def forward(self, activations):
        return self.final((activations - self.mean) / self.std)


def make_task(kind):
    """Each row is its class's weights plus noise, at about the accuracy of the real models."""
    generator = torch.Generator().manual_seed(0)
    head, labels = Head(kind, generator), torch.arange(2 * N_ROWS) % N_LABELS
    rows = torch.randn(2 * N_ROWS, N_CONCEPTS, generator=generator)
    signals = {"sparse": 4.3, "dense": 3.65}[kind] * nn.functional.normalize(head.final.weight)
    for part in rows.split(N_LABELS):
        part.add_(signals).mul_(head.std).add_(head.mean)
    return head, rows, labels


@pytest.fixture(scope="module", params=["sparse", "dense"])
def imagenet(request):
    return make_task(request.param)


@needs_glibc
def test_calibrate_and_predict(benchmark, report, imagenet, instruction_set):
    head, rows, labels = imagenet

    def run():
        predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(
            rows[:N_ROWS], labels=labels[:N_ROWS]
        )
        return predictor.predict(rows[N_ROWS:]).labels

    before = reset_peak()
    sets = benchmark.pedantic(run)
    report("MB beyond the input", resident_megabytes("VmHWM") - before, at_most=2000)
    forward = min(timeit.repeat(lambda: list(map(head, rows.split(1000))), number=1, repeat=2))
    report("accuracy", (head(rows[:5000]).argmax(1) == labels[:5000]).float().mean())
    report("coverage", sets[range(N_ROWS), labels[N_ROWS:]].float().mean(), at_least=0.89)
    report("labels in a set", sets.sum() / N_ROWS)
    report("seconds", benchmark.stats["median"])
    report("times the forward pass", benchmark.stats["median"] / forward, at_most=2.5)
