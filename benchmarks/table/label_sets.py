"""Label sets: each rule, option and interface."""

import copy
from functools import partial

import numpy as np
import polars as pl
import torch

import senn_fast as sf
from benchmarks.table.case import DENSE, EVERY, MANY, ONE, SMALL, Case, Floor
from benchmarks.table.floors import FORWARD, PREDICT, RADIUS, predict_by
from benchmarks.table.workloads import BIRDS, IMAGENET, LATENTS, LONG, USUAL, truth_for

N_GROUPS = 2000


def calibrate(w, **options):
    predictor = sf.ConformalPredictor(w.head, **options)
    return partial(predictor.calibrate, w.held.activations, labels=w.held.labels)


def evaluate(w, **options):
    return partial(w.for_labels(**options).evaluate, w.rows, labels=w.new.labels)


def p_values(w, **options):
    return partial(w.for_labels(**options).p_values, w.rows)


def save_and_load(w):
    predictor, path = w.for_labels(), w.folder / "saved"
    return lambda: (predictor.save(path), sf.load(path))


def predict_frame(w, library):
    predictor, frame = w.for_labels(concept_names=w.names), w.frame
    frame = pl.from_pandas(frame) if library == "polars" else frame
    return lambda: predictor.predict(frame).labels


def by_module(w, **options):
    return partial(w.for_labels(**options).as_module(), w.tensor)


def at_own_radius(w, operation):
    radius = float(w.for_labels(label_rule="radius").thresholds()["labels"][0])
    return partial(operation, w.head, w.tensor, radius)


def in_mapie(w):
    from mapie.classification import SplitConformalClassifier

    from senn_fast.integrations.mapie import HeadClassifier, RadiusScore

    def conformalize():
        estimator = HeadClassifier(w.head, w.held.labels.max() + 1)
        peer = SplitConformalClassifier(estimator, 0.9, RadiusScore(), prefit=True)
        return peer.conformalize(w.held.activations, w.held.labels)

    return partial(w.once(conformalize, "mapie").predict_set, w.rows)


def with_groups(w, method, rule, n_groups):
    rows, _, labels = w.held
    groups = np.random.default_rng(0).integers(n_groups, size=len(rows)) if n_groups else None
    predictor = sf.ConformalPredictor(w.head, label_rule=rule)
    predictor.calibrate(rows, labels=labels, groups=groups)
    truth = {} if method == "predict" else {"labels": labels}
    return partial(getattr(predictor, method), rows, groups=groups, **truth)


def with_strata(w, name):
    """20 groups that overlap, or weights."""

    def strata(rows):
        return {name: rows[:, :20] > np.median(rows) if name == "groups" else 1 + rows[:, 0] % 1}

    held = w.held.activations
    predictor = sf.ConformalPredictor(w.head).calibrate(held, labels=w.held.labels, **strata(held))
    return partial(predictor.predict, w.rows, **strata(w.rows))


def after_many_rows(w, updates, weighted=False, **options):
    """Return ``predict`` of one row, and before it an ``update`` if one is wanted."""

    def given(rows):
        truth = {"labels": rows.labels}
        if rule := options.get("concept_rule"):
            truth["concepts"] = truth_for(rule, rows)
        return truth | weights_of(rows)

    def weights_of(rows):
        return {"weights": 1 + rows.activations[:, 0] % 1} if weighted else {}

    def first():
        predictor = sf.ConformalPredictor(w.head, **options)
        return predictor.calibrate(w.held.activations, **given(w.held))

    predictor = copy.copy(w.once(first, "after many", weighted, options))
    stream = iter([(row := w.held.part(i, i + 1)).activations, given(row)] for i in range(6000))

    def step():
        if updates:
            row, truth = next(stream)
            predictor.update(row, **truth)
        return predictor.predict(w.rows, **weights_of(w.new))

    return step


def update_case(title, **options):
    floor = Floor("predict", partial(after_many_rows, updates=False, **options))
    call = partial(after_many_rows, updates=True, **options)
    return Case(f"update and predict, {title}", call, floor, (LONG,), ONE, at_most=20)


def groups_case(method, rule):
    floor = Floor("no groups", partial(with_groups, method=method, rule=rule, n_groups=0))
    call = partial(with_groups, method=method, rule=rule, n_groups=N_GROUPS)
    return Case(f"{method} by {rule}, 2,000 groups", call, floor, (LONG,), MANY, at_most=3)


def explained(w, method):
    def call():
        sets = w.for_labels().predict(w.rows)
        if method == "to_frame":
            return sets.to_frame()
        if method == "explain":
            return str(sets.explain(0))
        return getattr(sets, method)(0, int(np.argmin(sets.labels[0])))

    return call


def for_task(w, task, method):
    """A linear head with one output, or the workload's own with a label for each output."""
    head, held = w.head, w.held.labels
    if task == "multilabel":
        held = held[:, None] == np.arange(held.max() + 1)
    if task == "regression":
        torch.manual_seed(0)
        head = torch.nn.Linear(w.rows.shape[1], 1).requires_grad_(False)
    predictor = sf.ConformalPredictor(head, task=task)
    first = partial(predictor.calibrate, w.held.activations, labels=held)
    calls = {"forward": partial(head, w.tensor), "predict": partial(first().predict, w.rows)}
    return calls.get(method, first)


def task_case(task, method):
    floor = Floor("the forward pass", partial(for_task, task=task, method="forward"))
    sizes = MANY if method == "calibrate" else ("one", "many")
    return Case(
        f"{method}, {task}", partial(for_task, task=task, method=method), floor, SMALL, sizes
    )


def by_radius(call, **options):
    return partial(call, label_rule="radius", **options)


def radius_with(**options):
    return predict_by(label_rule="radius", **options)


SOFTMAX_RULES = "lac", "aps", "raps", "saps", "logit_gap", "naive"
CONCEPT_RULES = "recall", "joint", "per_concept", "exclusive", "three_way", "interval"
SEARCHED = USUAL, BIRDS

CASES = [
    Case("predict", predict_by(), FORWARD, DENSE),
    Case("predict", predict_by(), FORWARD, (LATENTS,), at_most=3),
    Case("predict by radius", radius_with(), FORWARD, DENSE),
    *(Case(f"predict by {x}", predict_by(label_rule=x), FORWARD, EVERY) for x in SOFTMAX_RULES),
    Case("predict, tensor", lambda w: partial(w.for_labels().predict, w.tensor), PREDICT),
    Case("predict, pandas", partial(predict_frame, library="pandas"), PREDICT, DENSE, MANY),
    Case("predict, pandas", partial(predict_frame, library="pandas"), PREDICT, DENSE, ONE, 4),
    Case("predict, polars", partial(predict_frame, library="polars"), PREDICT, DENSE, MANY),
    Case("predict, polars", partial(predict_frame, library="polars"), PREDICT, DENSE, ONE, 4),
    Case("predict, infinite threshold", predict_by(alpha=1e-5), PREDICT, DENSE, ONE, 4),
    Case("the same by radius", radius_with(alpha=1e-5), RADIUS, DENSE, ONE, 4),
    Case("predict, confidence", predict_by(confidence=0.9), PREDICT),
    Case("predict, class_conditional", predict_by(class_conditional=True), PREDICT, at_most=10),
    Case("class_conditional by radius", radius_with(class_conditional=True), RADIUS, at_most=10),
    Case("clustered by radius", radius_with(class_conditional="clustered"), RADIUS, at_most=10),
    Case("alpha_by_label by radius", radius_with(alpha_by_label={0: 0.05}), RADIUS, at_most=10),
    Case("predict, max_changes=3", radius_with(ball=sf.Ball(max_changes=3)), RADIUS, at_most=10),
    Case(
        "calibrate, max_changes=3",
        by_radius(calibrate, ball=sf.Ball(max_changes=3)),
        Floor("calibrate by radius", by_radius(calibrate)),
        sizes=MANY,
    ),
    Case("predict, bounds", radius_with(ball=sf.Ball(bounds=(-8, 8))), RADIUS),
    Case("predict, weights", partial(with_strata, name="weights"), PREDICT),
    Case("predict, overlapping groups", partial(with_strata, name="groups"), PREDICT, SEARCHED),
    Case("calibrate", calibrate, PREDICT, (*SMALL[:2], IMAGENET, LATENTS), MANY),
    Case("calibrate", calibrate, PREDICT, (BIRDS,), MANY, at_most=3),
    Case("calibrate by radius", by_radius(calibrate), RADIUS, (*SMALL[:2], IMAGENET), MANY),
    Case("calibrate by radius", by_radius(calibrate), RADIUS, (BIRDS,), MANY, at_most=3),
    Case("evaluate", evaluate, PREDICT, EVERY, MANY),
    Case("p_values", p_values, PREDICT, EVERY),
    Case("save and load", save_and_load, PREDICT, EVERY, MANY),
    *(groups_case(x, y) for x in ("calibrate", "predict", "evaluate") for y in ("radius", "lac")),
    update_case("labels"),
    update_case("class_conditional", class_conditional=True),
    update_case("alpha_by_label", alpha_by_label={0: 0.05}),
    update_case("clustered", class_conditional="clustered", random_state=0),
    update_case("confidence", confidence=0.9),
    update_case("weights", weighted=True),
    *(update_case(rule, concept_rule=rule) for rule in CONCEPT_RULES),
    Case("module", by_module, PREDICT, DENSE, at_most=3),
    Case("module by radius", by_radius(by_module), RADIUS, DENSE, at_most=3),
    Case(
        "module by aps",
        partial(by_module, label_rule="aps"),
        Floor("predict by aps", predict_by(label_rule="aps")),
        at_most=3,
    ),
    Case("our score in MAPIE", in_mapie, RADIUS, at_most=3),
    Case("label_search", partial(at_own_radius, operation=sf.label_search), RADIUS, DENSE, MANY),
    Case("label_search", partial(at_own_radius, operation=sf.label_search), RADIUS, DENSE, ONE, 4),
    Case("label_radius", lambda w: partial(sf.label_radius, w.head, w.rows, w.new.labels), RADIUS),
    Case("to_frame", partial(explained, method="to_frame"), PREDICT, DENSE),
    *(
        Case(method, partial(explained, method=method), PREDICT, EVERY, ONE)
        for method in ("explain", "why_not", "evidence")
    ),
    *(
        task_case(task, method)
        for task in ("regression", "ordinal", "multilabel")
        for method in ("calibrate", "predict")
    ),
]
