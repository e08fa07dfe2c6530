"""A job gives the in-memory result, however its rows are stored."""

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from senn_fast.conformal.calibrators import on_disk
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.calibrators.split import SplitCalibrator
from tests.jobs import files
from tests.jobs.files import N_ROWS, calibrate, check_all_jobs, cut, predict
from tests.support import HEADS

RULES = [
    {"concept_rule": "joint", "label_rule": "lac"},
    {"concept_rule": "per_concept", "label_rule": "aps", "class_conditional": True},
    {"concept_rule": sf.rules.Exclusive([0] * 5 + [1] * 6), "label_rule": "saps"},
    {"concept_rule": sf.rules.WeightedL1(3), "label_rule": "transfer"},
    {"class_conditional": True, "ball": sf.Ball(k=3, tail_weight=2.0), "alpha": 0.2},
]


@pytest.mark.parametrize("kind", HEADS)
def test_each_head(tmp_path, kind):
    check_all_jobs(files.make_job(tmp_path, kind))


@pytest.mark.parametrize("options", RULES)
def test_each_rule(job, options):
    check_all_jobs(job, **options)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("seed", range(5))
def test_each_input_may_be_cut_and_stored_in_its_own_way(job, seed):
    rng, suffixes = (
        np.random.default_rng(seed),
        [".npy", ".npz", ".safetensors", ".parquet", ".csv"],
    )
    (job.folder / "other").mkdir()
    for place, name in enumerate(job.paths):
        cuts = np.sort([0, 0, 1, N_ROWS, *rng.integers(N_ROWS, size=rng.integers(12))])
        suffix = suffixes[(seed + place) % 5]
        job.paths[name] = cut(job.folder / "other" / name, getattr(job, name), cuts, suffix)
    check_all_jobs(job)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, ">f4"])
def test_each_dtype(job, dtype):
    job.activations = job.activations.astype(dtype)
    cut(job.paths["activations"], job.activations)
    check_all_jobs(job)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_three_way_sets(job, is_weighted):
    if is_weighted:
        files.add(job, "weights", np.linspace(0.5, 2, N_ROWS))
    options = {"concept_rule": "three_way", "concept_names": list("abcdefghijk"), **files.LAC}
    calibrate(job, **options)
    files.assert_same_calibration(job, **options)
    predict(job)
    predictor, table = files.in_memory(job, **options), pd.read_parquet(job.folder / "sets")
    present = predictor.predict(job.activations, **job.side).present
    assert table["present"].map(list).tolist() == [np.flatnonzero(x).tolist() for x in present]
    assert table["present_names"].map(len).sum() == present.sum() > 0
    truth = {"concepts": job.concepts, "labels": job.labels}
    assert files.evaluate(job) == predictor.evaluate(job.activations, **truth, **job.side)


def test_one_concept_a_row_and_a_glob(job):
    job.concepts = job.activations.argmax(1)
    job.paths["concepts"] = f"{cut(job.paths['concepts'], job.concepts)}/part-*.npy"
    check_all_jobs(job, concept_rule="weighted_l1")


def test_either_truth_may_be_left_out(job):
    calibrate(job, labels=None, head=None)
    predict(job)
    assert list(pd.read_parquet(job.folder / "sets")) == ["concepts"]
    calibrate(job, concepts=None)
    assert predict(job, out=job.folder / "more", alpha=0.3)["alpha"] == 0.3
    sizes = pd.read_parquet(job.folder / "more")["labels"].map(len)
    expected = files.in_memory(job).predict(job.activations, alpha=0.3).labels
    assert sizes.tolist() == expected.sum(1).tolist()


def test_no_rows_give_an_empty_table_but_no_calibration(job):
    nothing = files.save(job.folder / "nothing.npy", job.activations[:0], "activations")
    calibrate(job)
    predict(job, activations=nothing)
    assert pd.read_parquet(job.folder / "sets").shape == (0, 2)
    with pytest.raises(ValueError, match=r"no rows, in .*nothing\.npy"):
        calibrate(job, activations=nothing, concepts=nothing, labels=None)


def test_a_changed_file_is_done_again(job):
    calibrate(job)
    job.activations[595, 0] = np.nan
    cut(job.paths["activations"], job.activations)
    with pytest.raises(ValueError, match="nan"):
        predict(job)
    job.activations[595, 0], job.activations[100] = 1, -job.activations[100]
    for number, rows in (4, slice(90, 200)), (9, slice(520, 599)):
        np.save(job.paths["activations"] / f"part-{number}.npy", job.activations[rows])
    assert predict(job)["n_reused"] == 6
    expected = sf.ConformalPredictor.load(job.folder / "cal.safetensors").predict(job.activations)
    assert pd.read_parquet(job.folder / "sets")["concepts"].map(len).tolist() == (
        expected.concepts.sum(1).tolist()
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_merge_on_disk_sorts_as_memory_does(tmp_path, monkeypatch, seed, is_weighted):
    monkeypatch.setattr(on_disk, "VALUES_AT_ONCE", 32)
    rng, parts, stored = np.random.default_rng(seed), [], []

    def scores(most):
        size = rng.integers(most) * (rng.random() < 0.8)
        values = rng.standard_normal(size).round(seed % 3).astype(np.float32)
        values[rng.random(size) < 0.2] = np.inf
        weights = rng.random(size).round(seed % 4) if is_weighted else None
        return SortedScores.of(
            BinnedScores(values, np.arange(size), rng.integers(3, size=size), 4), weights
        )

    def mapped(array, name):
        np.save(tmp_path / name, array)
        return np.load(tmp_path / name, mmap_mode="r")

    for number in range(5):
        parts.append({"large": scores(300), f"small {number % 2}": scores(10)})
        values, offsets, weights = on_disk.concatenated(parts[-1])
        weights = mapped(weights, f"w{number}.npy") if is_weighted else None
        values = mapped(values, f"{number}.npy")
        stored.append(on_disk.Binned.of(values, offsets, weights, list(parts[-1])))
    merged = on_disk.merge_to_files(stored, tmp_path / "all")
    expected = SplitCalibrator(None).merged([SplitCalibrator(None, part) for part in parts])
    assert list(merged) == list(expected.scores)
    for own, other in zip(merged.values(), expected.scores.values(), strict=True):
        assert own.values.tobytes() == other.values.tobytes()
        assert own.offsets.tolist() == other.offsets.tolist()
        np.testing.assert_array_equal(own.weights, other.weights)
