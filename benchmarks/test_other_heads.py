"""Label sets of heads that are not fused: speed, size, one row, evaluations and memory."""

import functools
import statistics

import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

import senn_fast as sf
from benchmarks import other_heads
from benchmarks.baseline import adaptive_search, fixed_radius_search
from benchmarks.equal_coverage import CalibratedBaseline
from benchmarks.memory import needs_glibc, reset_peak, resident_megabytes
from benchmarks.timing import side_by_side

ALPHAS = 0.1, 0.02
TARGETS = {
    **dict.fromkeys(other_heads.KINDS, (1000, 350)),
    "two_layers_of_128": (700, 250),
    "three_layers_of_256": (500, 200),
}
TARGETS_IN_TORCH = 80, 20
BARS = {
    "two_hidden_layers": "two hidden layers",
    "concept_embeddings": "concept embeddings",
    "senn": "PerRowHead",
}
every_kind = pytest.mark.parametrize("kind", TARGETS)
every_alpha = pytest.mark.parametrize("alpha", ALPHAS)


@pytest.fixture(scope="session")
def trained(one_model):
    return functools.cache(lambda kind: other_heads.train(kind, one_model))


@pytest.fixture(scope="session")
def baseline(trained):
    return functools.cache(lambda kind: CalibratedBaseline(*trained(kind)))


def calibrate(head, rows, alpha=0.1, rule="radius"):
    predictor = sf.ConformalPredictor(head, alpha, label_rule=rule)
    return predictor.calibrate(rows.activations, labels=rows.labels, context=rows.context)


def predict(predictor, rows):
    return predictor.predict(rows.activations, context=rows.context)


def untraced(head):
    """A function is never traced, so it runs through autograd."""
    return lambda *inputs: head(*inputs)


def times_the_baseline(benchmark, report, predictor, head, rows, steps=60):
    few = rows.at(slice(64))  # the baseline's time per row is lowest near this batch size
    sets = predict(predictor, few)

    def theirs():
        if steps == 20:
            return fixed_radius_search(head, few.activations, sets.radius, few.context)
        return adaptive_search(head, few.activations, few.context) <= sets.radius

    seconds, baseline = side_by_side(benchmark, lambda: predict(predictor, rows), theirs, rounds=5)
    report("microseconds a row", 1e6 * seconds / len(rows.labels))
    return (baseline / len(few.labels)) / (seconds / len(rows.labels))


@every_alpha
@every_kind
def test_predict_against_torch(benchmark, report, trained, instruction_set, kind, alpha):
    head, calibration, test = trained(kind)
    predictor = calibrate(head, calibration, alpha)
    assert "head=layered" in repr(predictor)
    ratio = times_the_baseline(benchmark, report, predictor, head, test)
    report("times 60 steps in torch", ratio, at_least=TARGETS[kind][ALPHAS.index(alpha)])


@every_alpha
@every_kind
def test_sets_against_the_calibrated_baseline(report, trained, baseline, kind, alpha):
    head, calibration, test = trained(kind)
    baseline(kind).compare(report, predict(calibrate(head, calibration, alpha), test).labels, alpha)


@every_alpha
@every_kind
def test_sets_against_the_same_search_in_torch(report, trained, kind, alpha):
    head, calibration, test = trained(kind)
    ours, in_torch = (
        predict(calibrate(own, calibration, alpha), test).labels for own in (head, untraced(head))
    )
    report("share of equal sets", (ours == in_torch).all(1).float().mean(), at_least=0.98)


@every_alpha
def test_a_head_that_is_not_traced(benchmark, report, trained, alpha):
    head, calibration, test = trained("layer_norm_gelu")
    predictor = calibrate(untraced(head), calibration, alpha)
    ratio = times_the_baseline(benchmark, report, predictor, head, test)
    report("times 60 steps in torch", ratio, at_least=TARGETS_IN_TORCH[ALPHAS.index(alpha)])


def test_per_row_head_against_torch(benchmark, report, trained, instruction_set):
    head, calibration, test = trained("senn")
    predictor = calibrate(sf.PerRowHead("sigmoid"), calibration)
    ratio = times_the_baseline(benchmark, report, predictor, head, test)
    report("times 60 steps in torch", ratio, at_least=500)


@pytest.mark.chart
@pytest.mark.parametrize("kind", BARS)
def test_against_the_faster_baseline(benchmark, report, trained, instruction_set, kind):
    head, calibration, test = trained(kind)
    predictor = calibrate(sf.PerRowHead("sigmoid") if kind == "senn" else head, calibration)
    ratio = times_the_baseline(benchmark, report, predictor, head, test, steps=20)
    report("times 20 steps in torch", ratio, chart=f"{BARS[kind]}, alpha=0.1")


@every_alpha
def test_set_sizes_against_lac(report, trained, alpha):
    ratios = []
    for kind in other_heads.KINDS:
        head, calibration, test = trained(kind)
        ours, lac = (
            calibrate(head, calibration, alpha, rule)
            .evaluate(test.activations, labels=test.labels, context=test.context)
            .labels
            for rule in ("radius", "lac")
        )
        ratios.append(ours.mean_size / lac.mean_size)
        report(f"{kind}: coverage", ours.coverage)
        report(f"{kind}: mean size", ours.mean_size)
        report(f"{kind}: over LAC's", ratios[-1], at_most=1.15)
    report("mean size over LAC's, on average", statistics.mean(ratios), at_most=1)


@every_kind
def test_one_row_against_the_forward_pass(benchmark, report, trained, kind):
    head, calibration, test = trained(kind)
    predictor = calibrate(head, calibration)
    singles = [test.at(slice(i, i + 1)) for i in range(200)]

    def ours():
        return [predict(predictor, row).labels for row in singles]

    def forward():
        return [head(row.activations, *row.context) for row in singles]

    alike = (torch.cat(ours()) == predict(predictor, test).labels[: len(singles)]).all(1)
    report("share of sets as in a batch", alike.float().mean(), at_least=0.999)
    seconds, theirs = side_by_side(benchmark, ours, forward, rounds=5)
    report("time over the forward pass's", seconds / theirs)
    limit = max(100, 5 * 1e6 * theirs / len(singles))
    report("microseconds", 1e6 * seconds / len(singles), at_most=limit)


def test_evaluations_of_gradient_boosting(report, one_model, monkeypatch):
    spare, held, test = one_model.spare, one_model.calibration, one_model.test
    boosting = HistGradientBoostingClassifier(max_iter=40, max_depth=4, l2_regularization=1)
    boosting.fit(spare.activations.numpy(), spare.labels.numpy())
    ours, lac = (
        sf.ConformalPredictor(boosting, label_rule=rule).calibrate(
            held.activations[:1000], labels=held.labels[:1000]
        )
        for rule in ("radius", "lac")
    )
    rows, sizes, predict_proba = test.activations[:500], [], type(boosting).predict_proba
    size_of_lac = lac.predict(rows).labels.sum()
    monkeypatch.setattr(
        type(boosting),
        "predict_proba",
        lambda own, x: sizes.append(len(x)) or predict_proba(own, x),
    )
    report("mean size over LAC's", ours.predict(rows).labels.sum() / size_of_lac)
    report("evaluations a row", sum(sizes) / len(rows), at_most=1000)


@needs_glibc
@pytest.mark.parametrize("kind", ["layer_norm_gelu", "concept_embeddings"])
def test_a_million_rows(report, trained, kind):
    """All rows share one context, as a million of them would take up to 13 GB."""
    head, _, test = trained(kind)
    activations = torch.cat([test.activations] * (1_000_000 // len(test.labels)))
    context = tuple(x[:1].expand(len(activations), *x.shape[1:]) for x in test.context)
    first = head(test.activations, *(x[: len(test.labels)] for x in context))
    labels = torch.where(torch.arange(len(first)) % 5 > 0, first.argmax(1), first.topk(2)[1][:, 1])
    rows = other_heads.Rows(activations, context, labels.repeat(len(activations) // len(labels)))
    before = reset_peak()
    output = predict(calibrate(head, rows), rows).labels.nbytes / 1e6
    report("MB beyond input and output", resident_megabytes("VmHWM") - before - output, at_most=300)
