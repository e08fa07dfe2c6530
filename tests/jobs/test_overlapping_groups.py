"""A file of several columns of 0 and 1 gives the in-memory result of groups that overlap."""

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from tests.jobs import files
from tests.jobs.files import LAC, N_ROWS, calibrate, evaluate, predict

MEMBERS = np.random.default_rng(0).random((N_ROWS, 3)) < 0.5
GROUPS = pd.DataFrame(MEMBERS, columns=["streaks", "veil", "dots"])
JOINT = {"concept_rule": "joint", **LAC}


def written(job, frame, **options):
    frame.to_csv(path := job.folder / "typed.csv", index=False, **options)
    return path


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(("suffix", "dtype"), [(".npy", bool), (".csv", int)])
def test_all_jobs_give_the_in_memory_result(job, suffix, dtype):
    files.add(job, "groups", MEMBERS.astype(dtype), suffix)
    files.check_all_jobs(job, **JOINT)


def test_named_columns_are_found_however_they_are_written(job):
    job.side["groups"] = GROUPS
    calibrate(job, groups=written(job, GROUPS), **JOINT)
    files.assert_same_calibration(job, **JOINT)
    truth = {"concepts": job.concepts, "labels": job.labels}
    expected = files.in_memory(job, **JOINT).evaluate(job.activations, groups=GROUPS, **truth)
    words = GROUPS.replace({True: "Yes", False: "no"}).iloc[:, ::-1].assign(age=40)
    assert evaluate(job, groups=written(job, words, sep=";")) == expected
    upper = GROUPS.astype(float).rename(columns=str.upper)
    predict(job, groups=written(job, upper, sep=";", decimal=","))
    files.assert_same_sets(job, **JOINT)
    report = sf.jobs.monitor(
        job.paths["activations"],
        reference=job.paths["activations"],
        calibration=job.folder / "cal.safetensors",
        labels=job.paths["labels"],
        groups=written(job, GROUPS),
    )
    assert f"missed {1 - expected.labels.coverage:.1%} of 600" in report["summary"]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_evaluate_reports_columns_that_the_calibration_did_not_have(job, is_weighted):
    if is_weighted:
        files.add(job, "weights", 1 + 20 * (np.arange(N_ROWS) % 10 == 0))
    calibrate(job, **LAC)
    report = evaluate(job, groups=written(job, GROUPS))
    assert report.labels == evaluate(job).labels
    assert {name: x.n_rows for name, x in report.groups.items()} == GROUPS.sum().to_dict()


def test_a_bad_file_is_named(job):
    with_gap = GROUPS.astype(object)
    with_gap.iloc[300, 1] = None
    for frame, message in [
        (with_gap, "typed.csv: groups has no number in column 'veil' of row 300"),
        (GROUPS.assign(age=40), "has 4 columns.*columns of 0 and 1 alone"),
        (pd.DataFrame(np.ones((N_ROWS, 501), int)).add_prefix("c"), "at most 500"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrate(job, groups=written(job, frame), **JOINT)
