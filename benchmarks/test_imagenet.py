"""A label-free bottleneck at ImageNet's size: 4,750 concepts, 1,000 classes, a linear head."""

import timeit

import pytest

import senn_fast as sf
from benchmarks import models
from benchmarks.memory import needs_glibc, reset_peak, resident_megabytes

N_ROWS = 25_000


@pytest.fixture(scope="module", params=["sparse", "dense"])
def imagenet(request):
    return models.label_free(request.param, N_ROWS)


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
