"""Large jobs: their memory, their rate beside the in-memory one, and a second worker's gain."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from benchmarks.memory import needs_glibc
from benchmarks.timing import side_by_side
from senn_fast.jobs._runners import runner

ROWS_PER_FILE = 500_000
MEASURED = """
import json, sys, time
from senn_fast._cli import main
start = time.perf_counter()
assert main(sys.argv[1:]) == 0
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(json.dumps([time.perf_counter() - start, int(peak) / 1000]))
"""


@pytest.fixture
def write_rows(model, tmp_path):
    """Return a function that writes so many float16 rows: the model's own, with a little noise."""
    if model.kind.startswith("sigmoid"):
        pytest.skip("a slower head only makes these targets easier")

    def write(n_rows):
        rng = np.random.default_rng(0)
        paths = {name: tmp_path / name for name in ("activations", "concepts", "labels")}
        for number in range(n_rows // ROWS_PER_FILE):
            rows = rng.integers(len(model.labels), size=ROWS_PER_FILE)
            arrays = [getattr(model, name).numpy()[rows] for name in paths]
            arrays[0] = (arrays[0] + 0.01 * rng.random(arrays[0].shape, np.float32)).astype("f2")
            for folder, array in zip(paths.values(), arrays, strict=True):
                folder.mkdir(exist_ok=True)
                np.save(folder / f"part-{number}.npy", array)
        return paths

    yield write
    shutil.rmtree(tmp_path)


def calls(model, paths, folder, **options):
    saved = folder / "cal.safetensors"

    def predict():
        shutil.rmtree(folder / "sets", ignore_errors=True)
        sf.jobs.predict(paths["activations"], calibration=saved, out=folder / "sets", **options)

    return {
        "calibrate": lambda: sf.jobs.calibrate(
            **paths, head=model.head, label_rule="radius", out=saved, **options
        ),
        "predict": predict,
    }


@needs_glibc
def test_memory_of_twenty_million_rows(report, model, write_rows, tmp_path):
    if model.kind != "linear":
        pytest.skip("one head is enough, at 4 GB of files")
    head = sf.Head.from_module(model.head)
    np.savez(tmp_path / "head.npz", W0=head.weights[0], b0=head.biases[0])
    saved = "--calibration=cal.safetensors"
    commands = {
        "calibrate": "--concepts=concepts --labels=labels --head=head.npz --label-rule=radius "
        "--out=cal.safetensors",
        "predict": f"{saved} --out=sets",
        "evaluate": f"{saved} --concepts=concepts --labels=labels",
    }

    def measure(n_rows):
        write_rows(n_rows)
        shutil.rmtree(tmp_path / "sets", ignore_errors=True)
        for name, flags in commands.items():
            command = [sys.executable, "-c", MEASURED, name, "--activations=activations"]
            output = subprocess.check_output([*command, *flags.split()], cwd=tmp_path)
            yield json.loads(output.splitlines()[-1])

    tenth, whole = list(measure(2_000_000)), list(measure(20_000_000))
    for name, (_, small), (seconds, large) in zip(commands, tenth, whole, strict=True):
        report(f"{name}: seconds", seconds)
        report(f"{name}: MB", large, at_most=1000)
        report(f"{name}: MB over a tenth's", large / small, at_most=1.2)


@pytest.mark.parametrize("name", ["calibrate", "predict"])
def test_streaming_against_memory(benchmark, report, model, write_rows, tmp_path, name):
    paths, predictor = write_rows(1_000_000), sf.ConformalPredictor(model.head, label_rule="radius")
    rows, concepts, labels = (
        np.concatenate([np.load(path) for path in sorted(folder.iterdir())])
        for folder in paths.values()
    )
    in_memory = {
        "calibrate": lambda: predictor.calibrate(rows, concepts=concepts, labels=labels),
        "predict": lambda: predictor.predict(rows),
    }
    streaming = calls(model, paths, tmp_path)
    *_, sets = (call() for call in (*streaming.values(), *in_memory.values()))
    written = pd.read_parquet(tmp_path / "sets")["labels"]
    assert np.array_equal(np.concatenate(written), sets.labels.nonzero()[1])
    seconds, least = side_by_side(benchmark, streaming[name], in_memory[name], rounds=3)
    report("million rows a second", len(rows) / seconds / 1e6)
    report("share of the in-memory rate", least / seconds, at_least=0.7)


@pytest.mark.parametrize("name", ["calibrate", "predict"])
def test_two_workers_against_one(benchmark, report, model, write_rows, tmp_path, name):
    """Both clusters are running before the clock starts."""
    paths, outputs = write_rows(8_000_000 if model.kind == "linear" else 2_000_000), []
    with runner(1, None) as one, runner(2, None) as two:
        sides = [calls(model, paths, tmp_path, client=tasks._client) for tasks in (two, one)]
        for side in sides:
            side["calibrate"]()
            side["predict"]()
            outputs.append([path.read_bytes() for path in sorted(tmp_path.glob("sets/part-*"))])
        assert outputs[0] == outputs[1]
        seconds, alone = side_by_side(benchmark, sides[0][name], sides[1][name], rounds=3)
    report("times one worker", alone / seconds, at_least=1.6)
