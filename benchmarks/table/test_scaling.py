"""Ten times the rows, concepts, labels, groups or files take at most 15 times as long."""

import shutil
from functools import partial

import numpy as np
import pytest

import senn_fast as sf
from benchmarks.table.workloads import Rows, truth_for
from benchmarks.test_shapes import make_task
from benchmarks.timing import in_turns

SIZES = {"rows": 10_000, "concepts": 100, "labels": 20, "groups": 100, "files": 10}


def sets(sizes, folder, rule=None, has_groups=False, **options):
    head, rows, labels = make_task(sizes["rows"], sizes["concepts"], sizes["labels"])
    truth = {"labels": labels}
    if rule:
        truth = {"concepts": truth_for(rule, Rows(rows, rows > 2.5, labels))}
    groups = np.arange(len(rows)) % sizes["groups"] if has_groups else None
    predictor = sf.ConformalPredictor(head, concept_rule=rule or "recall", **options)
    return lambda: predictor.calibrate(rows, **truth, groups=groups).evaluate(
        rows, **truth, groups=groups
    )


def dialogues(sizes, folder):
    head, rows, labels = make_task(sizes["rows"] // 5, sizes["concepts"], sizes["labels"])
    truth, asker = {"concepts": rows > 0, "labels": labels}, sf.InteractivePredictor(head)
    return lambda: asker.calibrate(rows, **truth).simulate(rows, **truth)


def abstention(sizes, folder):
    head, rows, labels = make_task(sizes["rows"], sizes["concepts"], sizes["labels"])
    return lambda: sf.SelectivePredictor(head).calibrate(rows, labels=labels).predict(rows)


def monitor(sizes, folder):
    _, rows, _ = make_task(sizes["rows"] // 5, sizes["concepts"], sizes["labels"])
    return lambda: sf.DriftMonitor(random_state=0).fit(rows).update(rows)


def job(sizes, folder):
    head, rows, labels = make_task(sizes["rows"] // 10, sizes["concepts"], sizes["labels"])
    (folder / "rows").mkdir(parents=True)
    for number in range(sizes["files"]):
        np.save(folder / "rows" / f"{number}.npy", rows)
    sf.ConformalPredictor(head).calibrate(rows, labels=labels).save(folder / "saved")

    def run():
        shutil.rmtree(folder / "sets", ignore_errors=True)
        sf.jobs.predict(folder / "rows", calibration=folder / "saved", out=folder / "sets")

    return run


SHAPE = "rows", "concepts", "labels"
CONCEPT_RULES = "recall", "per_concept", "exclusive", "weighted_l1", "three_way", "interval"
WORK = {
    "label sets": (sets, SHAPE),
    "label sets by radius": (partial(sets, label_rule="radius"), SHAPE),
    "class_conditional": (partial(sets, class_conditional=True), SHAPE),
    "label sets in groups": (partial(sets, has_groups=True), ("rows", "groups")),
    **{rule: (partial(sets, rule=rule), SHAPE[:2]) for rule in CONCEPT_RULES},
    "dialogues": (dialogues, SHAPE),
    "abstention": (abstention, SHAPE),
    "monitor": (monitor, SHAPE[:2]),
    "job": (job, (*SHAPE, "files")),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("work", "axis"), [(x, y) for x, (_, axes) in WORK.items() for y in axes])
def test_tenfold(report, tmp_path, work, axis):
    make, _ = WORK[work]
    larger = SIZES | {axis: 10 * SIZES[axis]}
    small, large = in_turns(make(SIZES, tmp_path / "small"), make(larger, tmp_path / "large"))
    report("times as long", large / small, at_most=15)
