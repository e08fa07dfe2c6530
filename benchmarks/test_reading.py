"""Reading a job's files: CSV beside pandas at any width, and the memory of a join by id."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.memory import needs_glibc
from benchmarks.test_jobs import MEASURED
from benchmarks.timing import side_by_side
from senn_fast._tables.formats import scan
from senn_fast._tables.formats.table import InputSpec

N_VALUES = 2_000_000
STYLES = {"plain": {"index": False}, "ids and decimal commas": {"sep": ";", "decimal": ","}}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("width", [100, 1000, 10_000])
def test_csv_against_pandas(benchmark, report, tmp_path, width, style):
    """We find the layout, count the rows and parse them. pandas is told the layout."""
    values = np.random.default_rng(0).standard_normal((N_VALUES // width, width), np.float32)
    frame = pd.DataFrame(values, [f"{row}.jpg" for row in range(len(values))]).add_prefix("c")
    frame.to_csv(path := tmp_path / "rows.csv", **STYLES[style])
    told = {} if style == "plain" else STYLES[style] | {"index_col": 0}

    def ours():
        table = scan(path, InputSpec("activations"))
        return np.concatenate(list(table.chunks(0, table.shape[0])))

    def theirs():
        return pd.read_csv(path, **told).to_numpy(np.float32)

    assert np.array_equal(ours(), values)
    assert np.array_equal(theirs(), values)
    seconds, peer = side_by_side(benchmark, ours, theirs, rounds=5)
    report("seconds", seconds)
    report("time over pandas.read_csv's", seconds / peer, at_most=3)


@needs_glibc
def test_memory_of_a_join(report, tmp_path):
    """The labels are shuffled, and both sides have text ids."""
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "head.npz", W0=np.eye(4), b0=np.zeros(4))
    flags = "--activations=x.parquet --labels=y.parquet --head=head.npz --label-rule=lac --out=c"

    def measure(n_rows):
        ids = pd.Index(np.char.add(np.arange(n_rows).astype(str), ".jpg"), name="image")
        rows = pd.DataFrame(rng.standard_normal((n_rows, 4), np.float32), ids, list("abcd"))
        rows.to_parquet(tmp_path / "x.parquet")
        labels = pd.DataFrame({"label": rows.to_numpy().argmax(1)}, ids)
        labels.iloc[rng.permutation(n_rows)].to_parquet(tmp_path / "y.parquet")
        command = [sys.executable, "-c", MEASURED, "calibrate", "--json", *flags.split()]
        result, figures = subprocess.check_output(command, cwd=tmp_path).splitlines()
        assert json.loads(result)["accuracy"] == 1
        return json.loads(figures)

    (_, small), (seconds, large) = measure(1_000_000), measure(4_000_000)
    report("seconds", seconds)
    report("MB", large, at_most=1000)
    report("MB over a quarter's", large / small, at_most=1.2)
