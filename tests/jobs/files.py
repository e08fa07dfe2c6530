"""A small task, in memory and cut into files."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
from safetensors.numpy import save_file

import senn_fast as sf
from tests.support import make_task

N_ROWS, CUTS = 600, (0, 0, 1, 90, 90, 200, 201, 330, 410, 520, 599, 600)


def save(path, array, name):
    array = np.ascontiguousarray(array)
    frame = pd.DataFrame(array) if array.ndim == 2 else pd.DataFrame({name[:-1]: array})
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
    return SimpleNamespace(
        **values, head=head, paths=paths, head_file=folder / "head.npz", folder=folder
    )


def in_memory(job, **options):
    predictor = sf.ConformalPredictor(job.head, random_state=0, **options)
    return predictor.calibrate(job.activations, concepts=job.concepts, labels=job.labels)


def calibrate(job, **options):
    options = job.paths | {"head": job.head_file, "out": job.folder / "cal.safetensors"} | options
    return sf.jobs.calibrate(**options)


def predict(job, **options):
    paths = {"calibration": job.folder / "cal.safetensors", "out": job.folder / "sets"}
    return sf.jobs.predict(**{"activations": job.paths["activations"]} | paths | options)


def assert_same_calibration(job, **options):
    in_memory(job, **options).save(job.folder / "expected.safetensors")
    saved, expected = (job.folder / f"{name}.safetensors" for name in ("cal", "expected"))
    assert saved.read_bytes() == expected.read_bytes()


def assert_same_sets(job, **options):
    table, sets = pd.read_parquet(job.folder / "sets"), in_memory(job, **options)
    sets = sets.predict(job.activations)
    assert list(table) == ["labels", "concepts"]
    for name in table:
        expected = [np.flatnonzero(row).tolist() for row in getattr(sets, name)]
        assert [row.tolist() for row in table[name]] == expected
