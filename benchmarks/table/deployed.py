"""Dialogues, abstention, drift and online calibration."""

from functools import partial

import senn_fast as sf
from benchmarks.table.case import DENSE, EVERY, MANY, SMALL, Case
from benchmarks.table.floors import PREDICT, RADIUS
from benchmarks.table.workloads import BIRDS, IMAGENET, TINY, USUAL


def dialogues(w, method, **options):
    def calibrate():
        predictor, (rows, concepts, labels) = sf.InteractivePredictor(w.head, **options), w.held
        return predictor.calibrate(rows, concepts=concepts, labels=labels)

    if method == "calibrate":
        return calibrate
    predictor = w.once(calibrate, "dialogues", options)
    if method == "simulate":
        return partial(predictor.simulate, w.rows, concepts=w.new.concepts, labels=w.new.labels)
    return lambda: predictor.start(w.rows).answer(w.new.concepts)


def gate(w, method, **options):
    def calibrate():
        predictor = sf.SelectivePredictor(w.head, **options)
        return predictor.calibrate(w.held.activations, labels=w.held.labels)

    if method == "calibrate":
        return calibrate
    predictor = w.once(calibrate, "gate", options)
    if method == "module":
        return partial(predictor.as_module(), w.tensor)
    return partial(predictor.predict, w.rows)


def monitor(w, method):
    def fit():
        return sf.DriftMonitor(predictor=w.for_labels(), random_state=0).fit(w.held.activations)

    if method == "fit":
        return fit
    return partial(w.once(fit, "monitor").update, w.rows, labels=w.new.labels)


def online(w):
    predictor = sf.OnlinePredictor(w.for_labels())
    return lambda: (predictor.predict(w.rows), predictor.update(w.rows, labels=w.new.labels))


def dialogue_cases(rule, floor):
    calls = partial(dialogues, label_rule=rule)
    return [
        Case(
            f"dialogues by {rule}: calibrate",
            partial(calls, method="calibrate"),
            floor,
            SMALL,
            MANY,
        ),
        Case(
            f"dialogues by {rule}: simulate", partial(calls, method="simulate"), floor, SMALL, MANY
        ),
        Case(f"dialogues by {rule}: start and answer", partial(calls, method="answer"), floor),
    ]


def gate_by_radius(method):
    return partial(gate, method=method, score="radius")


CASES = [
    *dialogue_cases("logit_gap", PREDICT),
    *dialogue_cases("radius", RADIUS),
    Case("abstention: calibrate", partial(gate, method="calibrate"), PREDICT, EVERY, MANY),
    Case("abstention: predict", partial(gate, method="predict"), PREDICT, EVERY),
    Case("abstention: module", partial(gate, method="module"), PREDICT, DENSE),
    Case("abstention, max_miss", partial(gate, method="predict", max_miss={0: 0.3}), PREDICT),
    Case(
        "abstention by radius: calibrate",
        gate_by_radius("calibrate"),
        RADIUS,
        (TINY, USUAL, IMAGENET),
        MANY,
    ),
    Case(
        "abstention by radius: calibrate",
        gate_by_radius("calibrate"),
        RADIUS,
        (BIRDS,),
        MANY,
        at_most=3,
    ),
    Case("abstention by radius: predict", gate_by_radius("predict"), RADIUS, DENSE, at_most=3),
    Case("monitor: fit", partial(monitor, method="fit"), PREDICT, EVERY, MANY),
    Case("monitor: update", partial(monitor, method="update"), PREDICT, EVERY),
    Case("online: predict and update", online, PREDICT, EVERY),
]
