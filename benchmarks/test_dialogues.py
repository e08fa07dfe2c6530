"""Dialogues with an expert: their coverage, their length, and the cost of replaying them."""

import math

import numpy as np
import pytest
import torch

import senn_fast as sf
from benchmarks import baseline, memory, models
from benchmarks.timing import side_by_side

POLICIES = "expected_change", "uncertain", "margin", "random"
TARGETS = {0.05: (1.1, 0.96), 0.02: (1.6, 0.93)}
"""The most questions a row and the least share of single labels, for the sigmoid CIFAR models."""

N_SPLITS = 3
"""Coverage is judged on random splits, since the synthetic models' spare rows trained them."""


def fallible(model):
    """Return the model with an expert who is wrong 10% of the time, and cannot tell 10%."""
    truth, n_concepts = model.concepts.numpy(), model.activations.shape[1]
    truth = np.eye(n_concepts)[truth] if truth.ndim == 1 else truth
    draws = np.random.default_rng(0).random(truth.shape)
    answers = np.select([draws < 0.1, draws < 0.2], [1 - truth, np.nan], truth)
    return model._replace(concepts=torch.tensor(answers, dtype=torch.float32))


def truth_of(rows):
    return {"concepts": rows.concepts, "labels": rows.labels}


def calibrated_on(model, alpha, **options):
    rows = model.calibration
    asker = sf.InteractivePredictor(model.head, alpha, **options)
    return asker.calibrate(rows.activations, **truth_of(rows))


def simulated(model, alpha, **options):
    """Test on the spare rows too, since the number of questions is noisy."""
    rows = models.Model(model.head, *(values[models.N_CALIBRATION :] for values in model[1:]))
    return calibrated_on(model, alpha, **options).simulate(rows.activations, **truth_of(rows))


def needs_sigmoid(model):
    if not model.kind.startswith("sigmoid"):
        pytest.skip("the target is for heads that read the sigmoid")


@pytest.mark.parametrize("stop", ["single", "any"])
@pytest.mark.parametrize("expert", ["perfect", "fallible"])
def test_coverage(report, model, expert, stop):
    needs_sigmoid(model)
    model, alpha = fallible(model) if expert == "fallible" else model, 0.05
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(model.labels), generator=generator) for _ in range(N_SPLITS)]
    splits = [models.Model(model.head, *(x[order] for x in model[1:])) for order in orders]
    for policy in "auto", *POLICIES:
        result, *others = (simulated(x, alpha, policy=policy, stop=stop) for x in (model, *splits))
        n_scores = 0.8 * models.N_CALIBRATION
        error = 3 * math.sqrt(alpha * (1 - alpha) * (1 / result.n_rows + 1 / n_scores) / N_SPLITS)
        limits = {"at_least": 1 - alpha - error, "at_most": 1 - alpha + error}
        report(f"{policy}: over splits", np.mean([x.coverage for x in others]), **limits)
        report(f"{policy}: coverage", result.coverage)
        report(f"{policy}: questions a row", result.mean_questions)
        report(f"{policy}: one label left", result.singleton_rate)


@pytest.mark.parametrize("alpha", TARGETS)
def test_the_default_policy_is_short(request, report, model, alpha):
    needs_sigmoid(model)
    most, least = TARGETS[alpha] if request.config.getoption("--heads") else (None, None)
    result = simulated(model, alpha)
    report("coverage", result.coverage)
    report("questions a row", result.mean_questions, at_most=most)
    report("one label left", result.singleton_rate, at_least=least)


def compare_policies(report, model, alpha):
    named = {policy: simulated(model, alpha, policy=policy).mean_questions for policy in POLICIES}
    default, best = simulated(model, alpha).mean_questions, min(named.values())
    for policy, questions in named.items():
        report(f"{policy}: questions a row", questions)
    report("default over the best", default / best if default else 0, at_most=1.05)


@pytest.mark.parametrize("alpha", TARGETS)
def test_the_default_policy_is_near_the_best(report, model, alpha):
    compare_policies(report, model, alpha)


@pytest.mark.parametrize("alpha", TARGETS)
def test_the_default_policy_on_a_class_table(report, class_table_model, alpha):
    head, activations, _, labels = class_table_model
    report("accuracy", (head(activations).argmax(1) == labels).double().mean())
    compare_policies(report, class_table_model, alpha)


def test_simulate_speed(benchmark, report, model):
    needs_sigmoid(model)
    asker, rows = calibrated_on(model, 0.05), model.test
    ours, forward = side_by_side(
        benchmark,
        lambda: asker.simulate(rows.activations, **truth_of(rows)),
        lambda: model.head(rows.activations),
    )
    report("µs a row", 1e6 * ours / len(rows.labels))
    report("forward passes", ours / forward, at_most=30)


@pytest.mark.chart
def test_simulate_against_torch(benchmark, report, one_model):
    """The baseline is given our threshold, and computes no curves."""
    options = {"policy": "expected_change", "present": 3.0, "absent": -8.0}
    asker, rows = calibrated_on(one_model, 0.05, **options), one_model.test
    threshold = asker.start(rows.activations[:1])._limits.item()

    def ours():
        return asker.simulate(rows.activations, **truth_of(rows))

    def theirs():
        is_present = rows.concepts[:, None] == torch.arange(rows.activations.shape[1])
        answered = torch.where(is_present, options["present"], options["absent"])
        return baseline.dialogues(one_model.head, rows.activations, answered, threshold)

    result, (n_questions, sets) = ours(), theirs()
    assert result.mean_questions == pytest.approx(n_questions.double().mean().item(), rel=0.01)
    assert result.mean_size == pytest.approx(sets.sum(1).double().mean().item(), rel=0.01)
    seconds, peer = side_by_side(benchmark, ours, theirs)
    report("times a loop in torch", peer / seconds, chart="dialogues, alpha=0.05")


@memory.needs_glibc
def test_simulate_memory(report, one_model):
    """The scores of every step would take 350 MB."""
    asker, rows = calibrated_on(one_model, 0.05), one_model.test
    many = models.Model(rows.head, *(torch.cat([values] * 100) for values in rows[1:]))
    asker.simulate(rows.activations, **truth_of(rows))
    before = memory.reset_peak()
    asker.simulate(many.activations, **truth_of(many))
    report("extra MB, 400,000 rows", memory.resident_megabytes("VmHWM") - before, at_most=25)
