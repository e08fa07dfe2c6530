"""A small task, in memory and cut into files."""

import contextlib
import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import senn_fast as sf
from senn_fast._core.arrays import unless_positions
from senn_fast._core.files import digest, read
from senn_fast.conformal import storage
from senn_fast.jobs import _workspace
from tests.support import make_task

N_ROWS, CUTS = 600, (0, 0, 1, 90, 90, 200, 201, 330, 410, 520, 599, 600)
LAC = {"label_rule": "lac"}


def save(path, array, name):
    array = np.ascontiguousarray(array)
    column = {name.removesuffix("s"): array if array.ndim == 1 else array.tolist()}
    frame = pd.DataFrame(array if array.ndim == 2 else column)
    write = {
        ".npy": lambda: np.save(path, array),
        ".npz": lambda: np.savez_compressed(path, **{name: array, "other": [1]}),
        ".safetensors": lambda: save_file({name: array}, path),
        ".parquet": lambda: frame.rename(columns=str).to_parquet(path, row_group_size=50),
        ".csv": lambda: frame.to_csv(path, index=False),
    }
    write[path.suffix]()
    return path


def cut(folder, array, cuts=CUTS, suffix=".npy"):
    folder.mkdir(exist_ok=True)
    for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
        save(folder / f"part-{number}{suffix}", array[start:stop], folder.name)
    return folder


def make_job(folder, kind="sigmoid_mlp"):
    module, activations, concepts, labels = make_task(N_ROWS, kind)
    head, arrays = sf.Head.from_module(module), {"sigmoid": kind.startswith("sigmoid")}
    for i, (weight, bias) in enumerate(zip(head.weights, head.biases, strict=True)):
        arrays |= {f"W{i}": weight, f"b{i}": bias}
    np.savez(folder / "head.npz", **arrays)
    values = {"activations": activations, "concepts": concepts, "labels": labels}
    paths = {name: cut(folder / name, array) for name, array in values.items()}
    heads = {"head": head, "head_file": folder / "head.npz"}
    return SimpleNamespace(**values, **heads, paths=paths, folder=folder, side={}, side_paths={})


def add(job, name, array, suffix=".npy", cuts=(0, 7, 250, N_ROWS)):
    """Give the job groups, weights, or one more array of context."""
    folder = job.folder / f"{name}-{len(list(job.folder.glob(f'{name}-*')))}"
    folder.mkdir()
    path = cut(folder / name, array, cuts, suffix)
    if name == "context":
        array, path = (*job.side.get(name, ()), array), (*job.side_paths.get(name, ()), path)
    job.side[name], job.side_paths[name] = array, path


def in_memory(job, **options):
    predictor = sf.ConformalPredictor(job.head, random_state=0, **options)
    truth = {"concepts": job.concepts, "labels": job.labels}
    return predictor.calibrate(job.activations, **truth, **job.side)


def calibrate(job, **options):
    options = job.paths | {"head": job.head_file, "out": job.folder / "cal.safetensors"} | options
    return sf.jobs.calibrate(**job.side_paths | options)


def predict(job, **options):
    paths = {"calibration": job.folder / "cal.safetensors", "out": job.folder / "sets"}
    inputs = {"activations": job.paths["activations"], **job.side_paths}
    return sf.jobs.predict(**inputs | paths | options)


def evaluate(job, **options):
    saved = {"calibration": job.folder / "cal.safetensors"}
    return sf.jobs.evaluate(**job.paths | job.side_paths | saved | options)


def assert_same_calibration(job, **options):
    in_memory(job, **options).save(job.folder / "expected.safetensors")
    saved, expected = (stored(job.folder / f"{name}.safetensors") for name in ("cal", "expected"))
    assert saved == expected


def stored(path):
    """Return what a calibration holds, but for the numbers that a table gives its columns."""
    settings, arrays = read(path, "calibration", storage.VERSIONS["calibration"])
    headers = [settings.pop("columns"), *settings.pop("context_columns")]
    names = [unless_positions(x and tuple(x)) for x in headers]
    return settings, names[0], list(filter(None, names[1:])), digest({}, arrays)


def assert_same_sets(job, ids=(), **options):
    table, sets = pd.read_parquet(job.folder / "sets"), in_memory(job, **options)
    sets = sets.predict(job.activations, **job.side)
    assert list(table) == [*ids, "labels", "concepts"]
    for name in "labels", "concepts":
        expected = [np.flatnonzero(row).tolist() for row in getattr(sets, name)]
        assert [row.tolist() for row in table[name]] == expected


def check_all_jobs(job, shared=None, **options):
    """``shared`` are arguments that all three jobs take, and ``options`` the predictor's."""
    shared = shared or {}
    assert calibrate(job, **shared, **options)["n_rows"] == N_ROWS
    assert_same_calibration(job, **options)
    predict(job, **shared)
    assert_same_sets(job, **options)
    expected = in_memory(job, **options).evaluate(
        job.activations, concepts=job.concepts, labels=job.labels, **job.side
    )
    assert evaluate(job, **shared) == expected
    assert not list(job.folder.glob("*.partial"))


@contextlib.contextmanager
def stopped_after(n_shards):
    """Interrupt the job inside, as Ctrl-C would."""
    counter = itertools.count(1)

    def advance(_):
        if next(counter) == n_shards:
            raise KeyboardInterrupt

    with (
        mock.patch.object(_workspace, "progress", return_value=contextlib.nullcontext(advance)),
        pytest.raises(KeyboardInterrupt),
    ):
        yield
