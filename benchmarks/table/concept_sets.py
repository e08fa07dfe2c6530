"""Concept sets by each rule, and the concept score."""

from functools import partial

import numpy as np

import senn_fast as sf
from benchmarks.table.case import DENSE, MANY, SMALL, Case, Floor
from benchmarks.table.floors import READ, read_of
from benchmarks.table.workloads import IMAGENET, LATENTS, LONG, truth_for

RULES = "recall", "joint", "per_concept", "exclusive", "weighted_l1", "three_way", "interval"
WIDE = LONG, IMAGENET


def calibrate(w, rule):
    predictor, truth = sf.ConformalPredictor(concept_rule=rule), truth_for(rule, w.held)
    return partial(predictor.calibrate, w.held.activations, concepts=truth)


def predict(w, rule):
    return partial(w.for_concepts(rule).predict, w.rows)


def evaluate(w, rule):
    return partial(w.for_concepts(rule).evaluate, w.rows, concepts=truth_for(rule, w.new))


def by_module(w, rule):
    return partial(w.for_concepts(rule).as_module(), w.tensor)


def read_with_truth(rule):
    return Floor("a read of the input", lambda w: read_of(w.rows, truth_for(rule, w.new)))


def floor_of_calibrate(rule):
    """Intervals need each concept's errors sorted, and three answers each row's concepts."""
    if rule == "interval":
        return Floor("a sort", lambda w: partial(np.sort, w.rows.astype(np.float64), axis=0)), 1.5
    if rule == "three_way":
        return Floor("a sort", lambda w: partial(np.argsort, w.rows, axis=1)), 1.5
    return read_with_truth(rule), 10


def cases_of(rule):
    floor, target = floor_of_calibrate(rule)
    own = Floor("predict", partial(predict, rule=rule))
    return [
        Case(f"calibrate, {rule}", partial(calibrate, rule=rule), floor, WIDE, MANY, target),
        Case(f"predict, {rule}", partial(predict, rule=rule), READ, WIDE, MANY, 10),
        Case(f"evaluate, {rule}", partial(evaluate, rule=rule), read_with_truth(rule), WIDE, MANY),
        Case(f"module, {rule}", partial(by_module, rule=rule), own, WIDE, at_most=3),
    ]


def topk(w, has_truth):
    return partial(sf.topk_score, w.rows, w.new.concepts if has_truth else None, k=5)


def scipy_threshold(w):
    """The least that gives a dense table of sets, as ``predict`` must."""
    return lambda: (w.rows > 2).toarray()


def scipy_rows_max(w):
    return partial(w.rows.max, axis=1)


WITH_TRUTH = read_with_truth("recall")
SPARSE_READ = Floor("SciPy's max of each row", scipy_rows_max)

CASES = [
    *(case for rule in RULES for case in cases_of(rule)),
    Case("predict, recall", partial(predict, rule="recall"), READ, SMALL),
    Case(
        "predict, recall",
        partial(predict, rule="recall"),
        Floor("SciPy's comparison", scipy_threshold),
        (LATENTS,),
        at_most=3,
    ),
    Case("calibrate, recall", partial(calibrate, rule="recall"), SPARSE_READ, (LATENTS,), MANY),
    Case("evaluate, recall", partial(evaluate, rule="recall"), SPARSE_READ, (LATENTS,), MANY),
    Case("topk_score", partial(topk, has_truth=False), READ, DENSE),
    Case("topk_score", partial(topk, has_truth=False), SPARSE_READ, (LATENTS,), at_most=3),
    Case("topk_score, bool matrix", partial(topk, has_truth=True), WITH_TRUTH, WIDE, at_most=2),
    Case(
        "topk_score, bool matrix", partial(topk, has_truth=True), SPARSE_READ, (LATENTS,), MANY, 3
    ),
]
