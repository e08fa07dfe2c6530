"""Ordinal, multi-label and regression heads, through the whole product."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import senn_fast as sf
from tests.dialogues import LEVELS, finished

C, CUTS = 8, np.array([-1.5, -0.5, 0.5, 1.5])
WEIGHTS = np.random.default_rng(0).standard_normal((3, C))
BIASES = -WEIGHTS.sum(1) / 2
GRADES = np.arange(5.0)
HEADS = {
    "regression": sf.Head([WEIGHTS], [BIASES], link="sigmoid"),
    "multilabel": sf.Head([2 * WEIGHTS], [2 * BIASES], link="sigmoid"),
    "ordinal": sf.Head(
        [np.outer(GRADES, WEIGHTS[0])],
        [GRADES * BIASES[0] - np.append(0, CUTS).cumsum()],
        link="sigmoid",
    ),
}
CUMULATIVE = sf.Head([np.tile(WEIGHTS[0], (4, 1))], [BIASES[0] - CUTS], link="sigmoid")
EVERY_TASK = pytest.mark.parametrize("task", HEADS)
TABLES = pytest.mark.parametrize("task", ["regression", "multilabel"])


def make(task, n_rows, seed=0):
    """Return activations, and true concepts and labels by name."""
    rng = np.random.default_rng([seed, 5])
    concepts = rng.random((n_rows, C)) < 0.5
    rows = (2 * (2 * concepts - 1 + rng.standard_normal(concepts.shape))).astype("f4")
    values = concepts @ WEIGHTS.T + BIASES + 0.3 * rng.standard_normal((n_rows, 3))
    labels = {
        "regression": values,
        "multilabel": values > 0,
        "ordinal": CUTS.searchsorted(values[:, 0]),
    }
    return rows, {"concepts": concepts, "labels": labels[task]}


def calibrated(task, n_rows=500, seed=0, head=None, extras=None, **options):
    rows, truth = make(task, n_rows, seed)
    predictor = sf.ConformalPredictor(head or HEADS[task], 0.2, task=task, **options)
    return predictor.calibrate(rows, labels=truth["labels"], **extras or {})


def result_of(sets):
    return sets.labels if sets.label_intervals is None else sets.label_intervals


def covered(task, result, labels):
    """Return what the task guarantees of each row, or for regression of each cell."""
    if task == "regression":
        return (result[..., 0] <= labels) & (labels <= result[..., 1])
    if task == "ordinal":
        return result[np.arange(len(labels)), labels]
    some = labels.any(1)
    return (result & labels)[some].sum(1) / labels[some].sum(1)


@EVERY_TASK
def test_coverage(task):
    """With 16 rows, a rank that is off by one moves it by 0.06."""
    new, truth = make(task, 2000, 1)
    results = (result_of(calibrated(task, 16, seed).predict(new)) for seed in range(2, 302))
    coverage = np.mean([covered(task, x, truth["labels"]).mean(0) for x in results], 0)
    assert ((coverage > 0.795) & (coverage < 0.865)).all()


@EVERY_TASK
def test_evaluate_export_a_file_and_an_update_agree_with_predict(task, tmp_path):
    predictor, (new, truth) = calibrated(task), make(task, 400, 1)
    result = result_of(predictor.predict(new))
    figures = predictor.evaluate(new, labels=truth["labels"]).labels
    assert figures.coverage == pytest.approx(covered(task, result, truth["labels"]).mean())
    sizes = np.diff(result).mean() if task == "regression" else result.sum(1).mean()
    assert figures.mean_size == pytest.approx(sizes)
    program = torch.export.export(predictor.as_module(), (torch.tensor(new),))
    np.testing.assert_allclose(program.module()(torch.tensor(new)), result, atol=1e-4)
    rows, held = make(task, 500)
    grown = sf.ConformalPredictor(HEADS[task], 0.2, task=task)
    for own in slice(300), slice(300, None):
        grown.update(rows[own], labels=held["labels"][own])
    grown.save(tmp_path / "file")
    loaded = sf.load(tmp_path / "file", HEADS[task])
    assert f"task={task!r}" in repr(loaded)
    assert np.array_equal(result_of(loaded.predict(new)), result)
    assert np.array_equal(result_of(loaded.predict(torch.tensor(new[:1]))), result[:1])
    assert "<table" in loaded.predict(new)._repr_html_()


@EVERY_TASK
def test_groups_weights_and_confidence(task):
    new, truth = make(task, 3000, 1)
    expected = result_of(calibrated(task).predict(new))
    for name in "groups", "weights":
        predictor = calibrated(task, extras={name: np.ones(500, int)})
        assert np.array_equal(result_of(predictor.predict(new, **{name: [1] * 3000})), expected)

    def failures(confidence):
        runs = (calibrated(task, 150, seed, confidence=confidence) for seed in range(2, 82))
        results = (result_of(predictor.predict(new)) for predictor in runs)
        return np.mean([covered(task, x, truth["labels"]).mean(0) < 0.8 for x in results])

    assert failures(0.9) < 0.15
    assert failures(None) > 0.25


@pytest.mark.parametrize("options", [{"class_conditional": True}, {"alpha_by_label": {1: 0.05}}])
def test_each_label_of_several_keeps_its_own_sensitivity(options, tmp_path):
    new, truth = make("multilabel", 5000, 1)
    calibrated("multilabel", 5000, **options).save(tmp_path / "file")
    found = sf.load(tmp_path / "file").evaluate(new, labels=truth["labels"]).labels.by_class
    expected = [0.8, 0.95 if "alpha_by_label" in options else 0.8, 0.8]
    assert [x.coverage for x in found.values()] == pytest.approx(expected, abs=0.025)


def test_an_interval_is_the_quantile_of_its_outputs_known_errors():
    rows, truth = make("regression", 200)
    labels = pd.DataFrame(truth["labels"], columns=list("abc"))
    labels.loc[:99, "b"] = np.nan
    predictor = sf.ConformalPredictor(
        HEADS["regression"], task="regression", alpha_by_label={"c": 0.5}
    )
    intervals = predictor.calibrate(rows, labels=labels).predict(rows).label_intervals
    errors = (labels - HEADS["regression"](rows)).abs()
    for place, alpha in enumerate([0.1, 0.1, 0.5]):
        half = sf.conformal_quantile(errors.iloc[:, place].dropna(), alpha)
        np.testing.assert_allclose(np.diff(intervals[:, place]), 2 * half, rtol=1e-5)
    shuffled = predictor.evaluate(rows, labels=labels[["c", "a", "b"]])
    assert shuffled == predictor.evaluate(rows, labels=labels)
    assert shuffled.labels.by_class["b"].n_rows == 100


def test_unknown_labels_count_for_nothing():
    rows, truth = make("multilabel", 500)
    labels = np.where(np.arange(500)[:, None] < 200, np.nan, truth["labels"])
    first, second = (sf.ConformalPredictor(HEADS["multilabel"], task="multilabel") for _ in "12")
    first.calibrate(rows, labels=labels)
    second.calibrate(rows[200:], labels=truth["labels"][200:])
    assert np.array_equal(first.thresholds()["labels"], second.thresholds()["labels"])


class Wavy(sf.rules.LabelScore):
    def scores(self, batch):
        return (batch.activations[:, :5] * 3).sin()


@pytest.mark.parametrize("rule", ["auto", "aps", "radius", Wavy()])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_set_of_grades_is_one_run(rule, by_class):
    head = sf.Head([np.random.default_rng(1).standard_normal((5, C))], [None])
    options = {"label_rule": rule, "class_conditional": by_class, "random_state": 0}
    predictor, (new, truth) = (
        calibrated("ordinal", 2000, head=head, **options),
        make("ordinal", 2000, 1),
    )
    sets = predictor.predict(new).labels
    assert (np.diff(sets.astype(int), prepend=0) == 1).sum(1).max() == 1
    assert covered("ordinal", sets, truth["labels"]).mean() > 0.775
    assert (predictor.as_module()(torch.tensor(new)).numpy() != sets).mean() < 0.002
    if not by_class:
        assert np.array_equal(predictor.p_values(new) > 0.2, sets)


def as_module(head, *after):
    layer = nn.Linear(*head.weights[0].shape[::-1]).requires_grad_(False)
    layer.weight[:], layer.bias[:] = torch.tensor(head.weights[0]), torch.tensor(head.biases[0])
    return nn.Sequential(nn.Sigmoid(), layer, *after)


@pytest.mark.parametrize(
    "head",
    [
        CUMULATIVE,
        as_module(CUMULATIVE, nn.Sigmoid()),
        lambda rows: -CUMULATIVE(rows),
        lambda rows: expit(CUMULATIVE(np.asarray(rows))),
    ],
)
def test_cumulative_logits_give_the_sets_of_their_running_sums(head, tmp_path):
    new, _ = make("ordinal", 400, 1)
    calibrated("ordinal", head=head).save(tmp_path / "file")
    sets = sf.load(tmp_path / "file", head).predict(new).labels
    assert (sets != calibrated("ordinal").predict(new).labels).mean() < 0.002
    assert sets[np.arange(400), (CUMULATIVE(new) > 0).sum(1)].all()


ROWS, TRUTH = make("regression", 400)
VALUES = TRUTH["labels"]


def probabilities(model):
    found = model.predict_proba(ROWS)
    return np.stack([x[:, 1] for x in found], 1) if isinstance(found, list) else found


@pytest.mark.parametrize(
    ("model", "values", "kind"),
    [
        (Ridge(), VALUES[:, 0], "fused"),
        (make_pipeline(StandardScaler(), Ridge()), 1e3 + VALUES, "fused"),
        (MLPRegressor(hidden_layer_sizes=8, tol=1, random_state=0), VALUES[:, :2], "fused"),
        (PoissonRegressor(), np.exp(VALUES[:, 0]), "black box"),
        (RandomForestRegressor(3, random_state=0), expit(VALUES[:, 0]), "black box"),
    ],
)
def test_regressors(model, values, kind, tmp_path):
    predictor = sf.ConformalPredictor(model.fit(ROWS, values), task="regression")
    predictor.calibrate(ROWS, labels=values).save(tmp_path / "file")
    assert f"head={kind}" in repr(predictor)
    centres = sf.load(tmp_path / "file", model).predict(ROWS).label_intervals.mean(2)
    np.testing.assert_allclose(centres, model.predict(ROWS).reshape(400, -1), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (MultiOutputClassifier(LogisticRegression()), "fused"),
        (RandomForestClassifier(20, max_depth=2, random_state=0), "black box"),
    ],
)
def test_classifiers_of_several_labels(model, kind, tmp_path):
    predictor = sf.ConformalPredictor(model.fit(ROWS, VALUES > 0), task="multilabel")
    predictor.calibrate(ROWS, labels=VALUES > 0).save(tmp_path / "file")
    assert f"head={kind}" in repr(predictor)
    sets = sf.load(tmp_path / "file", model).predict(ROWS).labels
    assert probabilities(model)[sets].min() > probabilities(model)[~sets].max()


ONE_OUTPUT = sf.Head([WEIGHTS[:1]], [BIASES[:1]], link="sigmoid")


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (as_module(ONE_OUTPUT), ONE_OUTPUT(ROWS)),
        (as_module(ONE_OUTPUT, nn.Sigmoid()), expit(ONE_OUTPUT(ROWS))),
        (as_module(HEADS["regression"], nn.Softmax(1)), softmax(HEADS["regression"](ROWS), 1)),
        (lambda rows: ONE_OUTPUT(rows)[:, 0].sigmoid(), expit(ONE_OUTPUT(ROWS))),
    ],
)
def test_an_interval_is_around_the_heads_own_number(head, expected, tmp_path):
    predictor = sf.ConformalPredictor(head, task="regression")
    predictor.calibrate(ROWS, labels=expected + VALUES[:, :1]).save(tmp_path / "file")
    loaded = sf.load(tmp_path / "file", head)
    for intervals in loaded.predict(ROWS).label_intervals, loaded.as_module()(torch.tensor(ROWS)):
        np.testing.assert_allclose(intervals.mean(2), expected, atol=1e-5)


def test_printed_intervals_have_a_width_and_no_set_size():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    head, truth = sf.Head([np.eye(2)], [None]), {"concepts": rows > 0, "labels": rows.round()}
    ranges = sf.ConformalPredictor(head, task="regression", concept_rule="interval")
    asker = sf.InteractivePredictor(head, task="regression", max_questions=1)
    for result in (
        ranges.calibrate(rows, **truth).evaluate(rows, **truth, groups=rows[:, 0] > 0),
        asker.calibrate(rows, **truth).simulate(rows, **truth, groups=rows[:, 0] > 0),
    ):
        assert "mean width" in repr(result)
        assert not any(word in repr(result) for word in ("size", "empty", "singleton", "left"))


def test_intervals_cover_within_groups_that_overlap():
    def noisy(seed):
        rows = make("regression", 3000, seed)[0]
        noise = np.random.default_rng(seed).standard_normal(3000) * (1 + 2 * (rows[:, 0] > 0))
        return rows, {"labels": ONE_OUTPUT(rows)[:, 0] + noise, "groups": rows[:, :3] > 0}

    (rows, held), (new, truth) = noisy(0), noisy(1)
    predictor = sf.ConformalPredictor(ONE_OUTPUT, 0.2, task="regression").calibrate(rows, **held)
    found = predictor.evaluate(new, **truth).groups.values()
    assert [x.labels.coverage for x in found] == pytest.approx([0.8] * 3, abs=0.04)


def asker(task, n_rows=500, seed=0, **options):
    rows, truth = make(task, n_rows, seed)
    predictor = sf.InteractivePredictor(
        HEADS[task], 0.2, task=task, **{"max_questions": 3, **options}
    )
    return predictor.calibrate(rows, **truth)


@EVERY_TASK
def test_dialogues_cover_and_narrow(task):
    new, truth = make(task, 1000, 1)
    runs = (asker(task, 100, seed, policy="margin", **LEVELS) for seed in range(2, 62))
    found = [predictor.simulate(new, **truth) for predictor in runs]
    assert np.mean([x.coverage for x in found]) > 0.79
    silent = asker(task, 2000, max_questions=0).simulate(new, **truth)
    by_chance = asker(task, 2000, policy="random").simulate(new, **truth)
    assert (
        asker(task, 2000).simulate(new, **truth).mean_size < by_chance.mean_size < silent.mean_size
    )


@EVERY_TASK
def test_a_dialogue_ends_as_it_is_simulated(task, tmp_path):
    new, truth = make(task, 200, 1)
    asker(task).save(tmp_path / "asker")
    dialogue = (loaded := sf.load(tmp_path / "asker")).start(new)
    dialogue.answer(truth["concepts"])
    assert not dialogue.sets.guaranteed
    dialogue.save(tmp_path / "dialogue")
    dialogue = finished(loaded.resume(tmp_path / "dialogue"), truth["concepts"])
    assert dialogue.sets.guaranteed
    assert np.array_equal(result_of(dialogue), result_of(dialogue.sets))
    coverage = covered(task, result_of(dialogue), truth["labels"]).mean()
    assert coverage == pytest.approx(loaded.simulate(new, **truth).coverage)


@TABLES
def test_an_interview_gives_the_calibration_of_all_answers(task):
    rows, truth = make(task, 500)
    options = {"task": task, "max_questions": 3, "policy": "margin", **LEVELS}
    frugal = sf.InteractivePredictor(HEADS[task], 0.2, **options)
    interview = finished(frugal.interview(rows), truth["concepts"])
    frugal.calibrate(rows, concepts=interview, labels=truth["labels"])
    assert frugal.simulate(rows, **truth) == asker(**options).simulate(rows, **truth)


@EVERY_TASK
@pytest.mark.filterwarnings("ignore:some thresholds are inf")
def test_online_calibration_follows_a_shift(task, tmp_path):
    online, (new, truth) = sf.OnlinePredictor(calibrated(task)), make(task, 10_000, 1)
    new += 2 * np.random.default_rng(0).standard_normal(new.shape, np.float32)
    hits = []
    for number, own in enumerate(np.arange(10_000).reshape(-1, 100)):
        sets, labels = online.predict(new[own]), truth["labels"][own]
        hits.append(covered(task, result_of(sets), labels))
        online.update(new[own], labels=labels, sets=sets if number % 2 else None)
        if number == 10:
            online.save(tmp_path / "file")
            online = sf.load(tmp_path / "file")
    assert np.concatenate(hits).mean() == pytest.approx(0.8, abs=0.015)
    assert online.coverage["labels"] == pytest.approx(np.concatenate(hits).mean())
    assert calibrated(task).evaluate(new, labels=truth["labels"]).labels.coverage < 0.76


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        ("classification", VALUES > 0, "or else task='multilabel' or 'regression'"),
        ("classification", VALUES[:, 0], "in row 0, but task='classification' takes whole"),
        ("ordinal", VALUES[:, 0], "but task='ordinal' takes whole numbers"),
        ("multilabel", VALUES, "in row 0, column 0. Labels must be 0 or 1 for task='multilabel'"),
        ("multilabel", np.arange(400) % 3, r"for task='multilabel', .* of shape \(400, 3\)"),
        ("multilabel", np.zeros((400, 3)), "nothing but 0 or NaN"),
        ("regression", VALUES[:, :2], r"for task='regression', .* got \(400, 2\)"),
        ("regression", VALUES.astype(str), "for task='regression', labels"),
        ("regression", VALUES + np.inf, "labels has inf in row 0"),
        ("ranking", VALUES, "task must be"),
    ],
)
def test_labels_that_do_not_suit_the_task(task, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.ConformalPredictor(HEADS["regression"], task=task).calibrate(ROWS, labels=labels)


def test_combinations_that_have_no_meaning():
    words = LogisticRegression().fit(ROWS, np.take(["low", "mid", "high"], np.arange(400) % 3))
    for message, attempt in {
        "compares a row's labels": lambda: calibrated("regression", label_rule="lac"),
        "has no classes": lambda: calibrated("regression", class_conditional=True),
        "not exchangeable": lambda: calibrated("multilabel", class_conditional="clustered"),
        "cannot be made runs": lambda: calibrated("ordinal", label_rule="naive"),
        "a p-value ranks": lambda: calibrated("multilabel").p_values(ROWS),
        "for the last question alone": lambda: asker("regression", stop="any"),
        "several outputs": lambda: calibrated("regression", 400, extras={"groups": ROWS > 0}),
        "pass task='regression'": lambda: sf.ConformalPredictor(Ridge().fit(ROWS, VALUES)),
        "chooses one class": lambda: calibrated("regression", head=words),
        "sorts by spelling": lambda: calibrated("ordinal", head=words),
        "differ in": lambda: calibrated("ordinal").merge(
            sf.ConformalPredictor(HEADS["ordinal"]).calibrate(ROWS, labels=np.arange(400) % 5)
        ),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            attempt()


@pytest.mark.parametrize("kind", [*HEADS, "one output", "dialogues"])
def test_a_monitor_rings_when_the_labels_change(kind, tmp_path):
    task = kind if kind in HEADS else "regression"
    own = 0 if kind == "one output" else ...

    def watched(seed, false_alarm, order):
        (rows, held), (new, truth) = make(task, 300, seed), make(task, 600, 1000 + seed)
        labels, answers = held["labels"].T[own].T, None
        if kind == "dialogues":
            predictor = asker(task, 300, seed)
            answers = finished(predictor.start(new), truth["concepts"]).answers
        else:
            head = ONE_OUTPUT if kind == "one output" else HEADS[task]
            predictor = sf.ConformalPredictor(head, 0.2, task=task).calibrate(rows, labels=labels)
        monitor = sf.DriftMonitor(false_alarm, predictor=predictor, random_state=seed).fit(rows)
        return monitor.update(new, labels=truth["labels"].T[own].T[order], concepts=answers)

    assert np.mean([watched(seed, 0.2, slice(None)).alarm for seed in range(20)]) <= 0.2
    watched(0, 0.01, slice(None, None, -1)).save(tmp_path / "file")
    assert "scores rang the alarm" in sf.load(tmp_path / "file").summary()
