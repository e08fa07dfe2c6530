"""What explaining every row costs, as a multiple of the radius rule's ``predict``."""

import shutil

import numpy as np
import pytest

import senn_fast as sf
from benchmarks.timing import side_by_side

MOST_TIMES_PREDICT = 20
pytestmark = pytest.mark.parametrize("rule", ["auto", "radius"])


def test_to_frame(benchmark, report, model, calibrated, rule):
    rows, by_radius = model.test.activations, calibrated(label_rule="radius")
    sets = calibrated(label_rule=rule).predict(rows)
    seconds, theirs = side_by_side(benchmark, sets.to_frame, lambda: by_radius.predict(rows))
    report("µs a row", 1e6 * seconds / len(rows))
    report("time over predict's", seconds / theirs, at_most=MOST_TIMES_PREDICT)


def test_a_job_that_explains(benchmark, report, model, calibrated, tmp_path, rule):
    rows = np.tile(model.test.activations, (10, 1))
    np.save(tmp_path / "rows.npy", rows)
    for name in rule, "radius":
        calibrated(label_rule=name).save(tmp_path / name)

    def predict(name, explain):
        shutil.rmtree(tmp_path / "sets", ignore_errors=True)
        paths = {"calibration": tmp_path / name, "out": tmp_path / "sets"}
        sf.jobs.predict(tmp_path / "rows.npy", **paths, explain=explain)

    calls = lambda: predict(rule, True), lambda: predict("radius", False)
    seconds, theirs = side_by_side(benchmark, *calls, rounds=3)
    report("µs a row", 1e6 * seconds / len(rows))
    report("time over the plain job's", seconds / theirs, at_most=MOST_TIMES_PREDICT)
