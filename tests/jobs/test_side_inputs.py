"""Groups, weights and context give the in-memory result, however they are stored."""

import shutil
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import senn_fast as sf
from senn_fast._tables.formats import table
from senn_fast._tables.inputs import Inputs
from senn_fast.conformal.calibrators import on_disk
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.jobs._runners import runner
from tests.jobs import files
from tests.jobs.files import LAC, N_ROWS, calibrate, check_all_jobs, evaluate, predict

CODES = np.random.default_rng(0).integers(3, size=N_ROWS)
NAMES = np.array(["North", "São Paulo", "7"])[CODES]
WEIGHTS = np.random.default_rng(1).lognormal(0, 0.4, N_ROWS) * (np.arange(N_ROWS) % 9 > 0)


def written(job, cells, header="group", name="typed.csv"):
    lines = [header] * bool(header) + list(map(str, cells))
    (path := job.folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return path


def messages_of(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(warning.message) for warning in caught]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("suffix", "groups", "weights", "options"),
    [
        (".npy", NAMES, None, {}),
        (".npy", CODES > 0, WEIGHTS.astype(np.float32), {"concept_rule": "joint", **LAC}),
        (".npz", None, WEIGHTS, {"concept_rule": "per_concept"}),
        (".safetensors", CODES * 1.0, WEIGHTS, {"label_rule": "aps"}),
        (".parquet", NAMES, CODES + 1, {"class_conditional": True, "alpha": 0.4, **LAC}),
        (".csv", NAMES, WEIGHTS, {"concept_rule": "weighted_l1", **LAC}),
        (".csv", CODES + 2**60, None, {"concept_rule": "per_concept", **LAC}),
    ],
)
def test_groups_and_weights(job, monkeypatch, suffix, groups, weights, options):
    monkeypatch.setattr(on_disk, "VALUES_AT_ONCE", 256)
    if groups is not None:
        files.add(job, "groups", groups, suffix)
    if weights is not None:
        files.add(job, "weights", weights, suffix, (0, 0, 333, N_ROWS))
    check_all_jobs(job, **options)


def test_workers_warn_once_as_memory_does(job, client):
    files.add(job, "groups", np.where(np.arange(N_ROWS) % 200 == 5, "rare", NAMES))
    files.add(job, "weights", WEIGHTS)
    expected = messages_of(lambda: files.in_memory(job))
    assert len(expected) == 2
    for run in calibrate, predict, evaluate:
        assert messages_of(lambda run=run: run(job, client=client)) == expected
    with warnings.catch_warnings(action="ignore"):
        files.assert_same_calibration(job)
        files.assert_same_sets(job)


@pytest.mark.parametrize("unseen", [9, "other"])
def test_an_unseen_group_gets_full_sets_and_a_warning(job, unseen):
    files.add(job, "groups", CODES)
    calibrate(job, **LAC)
    path = written(job, [*CODES[:-2], unseen, unseen])
    messages = messages_of(lambda: predict(job, groups=path))
    assert [text.partition(",")[0] for text in messages] == [f"in group {unseen!r}"] * 2
    expected = files.in_memory(job, **LAC).predict(job.activations[:-2], groups=CODES[:-2])
    sizes = pd.read_parquet(job.folder / "sets")["labels"].map(len).tolist()
    assert sizes == [*expected.labels.sum(1), 5, 5]
    with pytest.warns(UserWarning, match="in group"):
        assert evaluate(job, groups=path).groups[unseen].labels.coverage == 1


@pytest.mark.parametrize("is_weighted", [False, True])
def test_an_evaluation_by_groups_that_the_calibration_lacks(job, is_weighted):
    if is_weighted:
        files.add(job, "weights", WEIGHTS)
    calibrate(job, **LAC)
    truth = {"concepts": job.concepts, "labels": job.labels, "groups": job.labels}
    expected = files.in_memory(job, **LAC).evaluate(job.activations, **truth, **job.side)
    assert evaluate(job, groups=written(job, job.labels, "label")) == expected


@pytest.mark.filterwarnings("ignore:in group")
def test_many_groups_and_shards_without_a_true_concept(job):
    job.concepts[:90] = False
    files.cut(job.paths["concepts"], job.concepts)
    files.add(job, "groups", np.arange(N_ROWS) // 4)
    check_all_jobs(job, alpha=0.3, **LAC)


def test_no_rows(job):
    files.add(job, "groups", NAMES)
    files.add(job, "weights", WEIGHTS)
    calibrate(job, **LAC)
    nothing = files.save(job.folder / "nothing.npy", job.activations[:0], "activations")
    predict(job, activations=nothing, groups=written(job, []), weights=nothing)
    assert pd.read_parquet(job.folder / "sets").shape == (0, 2)


def test_new_rows_need_what_the_calibration_had(job):
    files.add(job, "groups", CODES)
    calibrate(job, **LAC)
    for run in predict, evaluate:
        with pytest.raises(ValueError, match="the calibration rows had groups"):
            run(job, groups=None)
        with pytest.raises(ValueError, match="the calibration rows had no weights"):
            run(job, weights=job.side_paths["groups"])
    with pytest.raises(ValueError, match=r"label_rule='naive' is not conformal"):
        calibrate(job, label_rule="naive")


def test_each_job_resumes(job):
    files.add(job, "groups", NAMES)
    files.add(job, "weights", WEIGHTS)
    for run in calibrate, predict:
        with files.stopped_after(3):
            run(job)
        with pytest.raises(FileExistsError, match="other inputs"):
            run(job, groups=written(job, NAMES))
        assert run(job)["n_reused"] == 3
    files.assert_same_calibration(job)
    files.assert_same_sets(job)
    with files.stopped_after(3):
        evaluate(job, work=job.folder / "work")
    assert evaluate(job, work=job.folder / "work") == evaluate(job)
    files.add(job, "weights", WEIGHTS[::-1])
    calibrate(job)
    with pytest.raises(FileExistsError, match="other calibration"):
        predict(job, weights=job.folder / "weights-0")


def test_shards_are_done_again_if_another_file_turns_their_numbers_into_names(job):
    paths = [written(job, CODES[:330], name="1.csv"), written(job, CODES[330:], name="2.csv")]
    with files.stopped_after(3):
        calibrate(job, groups=paths, **LAC)
    job.side["groups"] = np.array([*CODES[:500], *["other"] * 100])
    written(job, job.side["groups"][330:], name="2.csv")
    calibrate(job, groups=paths, **LAC)
    files.assert_same_calibration(job, **LAC)


def test_a_number_is_one_group_in_every_file(job):
    (folder := job.folder / "mixed").mkdir()
    np.save(folder / "1.npy", CODES[:100].astype(">i2"))
    np.save(folder / "2.npy", CODES[100:200] * 1.0)
    np.savetxt(folder / "3.txt", CODES[200:300])
    pd.DataFrame({"x": CODES[300:400]}).to_parquet(folder / "4.parquet")
    written(job, [f" 0{code} " for code in CODES[400:]], name="mixed/5.csv")
    job.side["groups"], job.side_paths["groups"] = CODES, folder
    check_all_jobs(job, **LAC)

    job.side["groups"] = np.array([*CODES[:500], *["other"] * 100])
    written(job, job.side["groups"][400:], name="mixed/5.csv")
    shutil.rmtree(job.folder / "sets")
    check_all_jobs(job, **LAC)
    numbers = files.save(job.folder / "numbers.npy", CODES, "groups")
    assert list(evaluate(job, groups=numbers).groups) == ["0", "1", "2"]


FRAME = pd.DataFrame({"group": NAMES, "weight": WEIGHTS})
TABLES = {
    "pandas": FRAME.to_csv(),
    "R": FRAME.set_axis(np.arange(1, N_ROWS + 1).astype(str)).to_csv(quoting=2, index_label=False),
    "a spreadsheet": "\ufeffSites;\r\n\r\n" + FRAME.to_csv(sep=";", decimal=",", index=False),
    "titles and spaces": FRAME.set_axis(["Groups", "Weights"], axis=1)
    .to_csv(index=False)
    .replace(",", " , "),
}


@pytest.mark.parametrize("form", TABLES)
def test_groups_and_weights_in_one_table(job, form):
    (path := job.folder / "rows.csv").write_bytes(TABLES[form].encode())
    calibrate(job, groups=path, weights=path, **LAC)
    job.side = {"groups": NAMES, "weights": WEIGHTS}
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize("header", ["", "Site"])
def test_a_column_of_groups_and_one_of_weights_with_decimal_commas(job, header):
    weights = written(job, [str(x).replace(".", ",") for x in WEIGHTS], "ratio", "w.csv")
    calibrate(job, groups=written(job, NAMES, header), weights=weights, **LAC)
    job.side = {"groups": NAMES, "weights": WEIGHTS}
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_column_is_a_concept_unless_the_job_reads_it_as_something_else(job, suffix):
    job.activations = pd.DataFrame(job.activations, columns=["weight", *"abcdefghij"])
    frame = job.activations.assign(label=job.labels, site=NAMES, ratio=WEIGHTS)
    path = job.folder / f"all{suffix}"
    frame.to_csv(path) if suffix == ".csv" else frame.to_parquet(path)
    side = {"groups": f"{path}:site", "weights": f"{path}:ratio"}
    calibrate(job, activations=path, labels=path, **side, **LAC)
    job.side = {"groups": NAMES, "weights": WEIGHTS}
    files.assert_same_calibration(job, **LAC)
    with pytest.raises(ValueError, match=r"needs one column named 'region', but has .*'site'"):
        calibrate(job, groups=f"{path}:region")
    with pytest.raises(ValueError, match=rf"all\{suffix}.*('site'|name its column 'group')"):
        calibrate(job, groups=path)


def test_spacing_makes_no_group_of_its_own(job):
    spellings = np.array([["North", "Sa\u0303o\xa0Paulo", "7"], [" North ", "São  Paulo", "7.0"]])
    calibrate(job, groups=written(job, spellings[np.arange(N_ROWS) % 2, CODES]), **LAC)
    job.side["groups"] = NAMES
    files.assert_same_calibration(job, **LAC)


def test_typed_names_are_matched_to_the_calibrations(job):
    files.add(job, "groups", NAMES)
    calibrate(job, **LAC)
    spellings = np.array([["north", "SA\u0303O  PAULO", "7.0"], ["North\xa0", "São Paulo", "07"]])
    path = written(job, spellings[np.arange(N_ROWS) % 2, CODES])
    assert evaluate(job, groups=path) == evaluate(job)


@pytest.mark.parametrize(
    ("groups", "cell", "cause"),
    [
        (NAMES, "north", r"'North' in row \d+, and .*'north' in row 400\. They differ only"),
        (NAMES, "", "nothing in row 400"),
        (NAMES, "\xa0", "nothing in row 400"),
        (CODES, "NA", "'NA' in row 400, so it has no group"),
        (CODES, "1.5", "'1.5' in row 400, but a group is a name or a whole number"),
    ],
)
def test_a_group_that_cannot_be_right(job, groups, cell, cause):
    cells = [*groups[:400], cell, *groups[401:]]
    path = written(job, [f"{row},{x}" for row, x in enumerate(cells)], "id,group")
    with pytest.raises(ValueError, match=rf"typed\.csv: groups has {cause}"):
        calibrate(job, groups=path)


def test_na_among_names_is_a_name_with_a_warning(job):
    job.side["groups"] = np.array(["EU", "NA", "SA"])[CODES]
    with pytest.warns(UserWarning, match=r"'NA' in row \d+, which is taken as a group's name"):
        calibrate(job, groups=written(job, job.side["groups"]), **LAC)
    files.assert_same_calibration(job, **LAC)


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("groups", np.where(np.arange(N_ROWS) == 300, np.nan, 1), r"2\.npy: .* nan in row 50"),
        ("groups", CODES.astype("M8[ns]"), "but a group is a name or a whole number"),
        ("groups", CODES[:-1], "groups has 599 rows, but activations has 600"),
        ("weights", np.where(np.arange(N_ROWS) == 300, -1, 1), r"2\.npy: .* -1.0 in row 50"),
        ("weights", NAMES, "weights must hold real numbers"),
        ("weights", np.ones((N_ROWS, 2)), "has 2 columns. Pass one weight for each row"),
        ("context", NAMES, r"part-0\.npy .*context\[0\] must hold real numbers"),
    ],
)
def test_a_bad_array_is_placed_in_its_file(job, name, array, cause):
    files.add(job, name, array)
    with pytest.raises(ValueError, match=cause):
        calibrate(job)


def test_too_many_groups(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.arange(10_001.0) % 2)
    np.save(tmp_path / "groups.npy", np.arange(10_001))
    with pytest.raises(ValueError, match=r"groups\.npy: there may be at most 10000 groups"):
        sf.jobs.calibrate(path, concepts=path, groups=tmp_path / "groups.npy", out=tmp_path / "c")


def test_a_context_of_arrow_tensors(job):
    theta = np.random.default_rng(0).random((N_ROWS, 3, 2), np.float32)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(theta)
    parquet.write_table(pa.table({"theta": column}), path := job.folder / "theta.parquet")
    with runner(None, None) as tasks:
        inputs = Inputs(tasks, {"activations": job.paths["activations"], "context[0]": path}, {})
    np.testing.assert_array_equal(inputs.first_rows().context.arrays[0], theta[:256])


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_a_wide_context_is_never_held_whole(job, monkeypatch, suffix):
    monkeypatch.setattr(table, "VALUES_PER_CHUNK", 2**15)
    context = np.ones((N_ROWS, 100, 50), np.float32)
    files.add(job, "context", context, suffix, (0, N_ROWS))
    path = files.save(job.folder / "whole.npy", job.activations, "activations")
    calibrate(job, activations=path, labels=None, head=None)  # imports what it needs
    tracemalloc.start()
    calibrate(job, activations=path, labels=None, head=None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < context.nbytes / 4


@pytest.mark.parametrize("seed", range(6))
def test_a_window_of_scores_gives_the_thresholds_of_all(monkeypatch, seed):
    monkeypatch.setattr(on_disk, "VALUES_AT_ONCE", 7)
    rng = np.random.default_rng(seed)
    bins = rng.choice(4, 2000, p=[0.9, 0.095, 0.005, 0])
    entries = BinnedScores(rng.standard_normal(2000).round(2), bins, bins, 4)
    scores = SortedScores.of(entries, rng.exponential(size=2000).round(seed % 3))
    new = np.linspace(0, 4, 41)
    for alpha in 0.001, 0.1, 0.5, 0.999:
        window = on_disk.weighted_window(scores, alpha, 4.0)
        assert len(window.values) < 100
        expected = scores.weighted_thresholds(alpha, new)
        np.testing.assert_array_equal(window.weighted_thresholds(alpha, new), expected)
