"""Jobs and the command line, beside the libraries that read and write the same files."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import sparse

import senn_fast as sf
from benchmarks.table.case import DENSE, MANY, Case, Floor
from benchmarks.table.workloads import LATENTS, USUAL

_LEAST_VALUES = 3_000_000
"""Rows are repeated until a file has so many, so that starting the job is a small part of it."""


def repeated(w):
    """Return the rows of a job, and their labels."""
    n_times = 1 if sparse.issparse(w.rows) else -(-_LEAST_VALUES // w.rows.size)
    places = np.tile(np.arange(len(w.new.labels)), n_times)
    return w.rows[places], w.new.labels[places]


def written(w, suffix):
    if (path := w.folder / f"rows.{suffix}").exists():
        return path
    rows, _ = repeated(w)
    if suffix == "npz":
        sparse.save_npz(path, rows, compressed=False)
    elif suffix == "npy":
        np.save(path, rows)
    else:
        write = pyarrow.csv.write_csv if suffix == "csv" else pq.write_table
        write(pa.table(dict(zip(w.names, rows.T, strict=True))), path)
    return path


def saved(w):
    w.for_labels().save(path := w.folder / "calibration.safetensors")
    return path


def predict_job(w, suffix, out):
    given = {"calibration": saved(w), "out": w.folder / out}
    path = written(w, suffix)

    def run():
        shutil.rmtree(w.folder / "out", ignore_errors=True)
        (w.folder / "out").mkdir()
        sf.jobs.predict(path, **given)

    return run


def read_by_library(path):
    if path.suffix in (".csv", ".parquet"):
        read = pyarrow.csv.read_csv if path.suffix == ".csv" else pq.read_table
        return np.column_stack(read(path).columns)
    return sparse.load_npz(path) if path.suffix == ".npz" else np.load(path)


def by_libraries(w, suffix, out):
    """Read, predict, and write the first label of each set."""
    path, predictor = written(w, suffix), w.for_labels()
    write = pyarrow.csv.write_csv if out.endswith(".csv") else pq.write_table

    def run():
        first = predictor.predict(read_by_library(path)).labels.argmax(1)
        write(pa.table({"row": np.arange(len(first)), "labels": first}), w.folder / "theirs")

    return run


def job_case(suffix, out, shapes, at_most=None):
    floor = Floor("the libraries and predict", partial(by_libraries, suffix=suffix, out=out))
    title = f"job, {suffix} to {'csv' if out.endswith('.csv') else 'parquet'}"
    return Case(title, partial(predict_job, suffix=suffix, out=out), floor, shapes, MANY, at_most)


def joined(w, by):
    """Calibrate on two CSV files with text ids, of which the labels' is shuffled."""
    rows, labels = repeated(w)
    ids = pd.Index([f"images/{row}.jpg" for row in range(len(rows))], name="image")
    paths = w.folder / "x.csv", w.folder / "y.csv"
    if not paths[0].exists():
        table = pa.table({"image": ids} | dict(zip(w.names, rows.T, strict=True)))
        pyarrow.csv.write_csv(table, paths[0])
        pd.DataFrame({"label": labels}, ids).sample(frac=1, random_state=0).to_csv(paths[1])

    def by_pandas():
        x, y = (pd.read_csv(path, index_col=0) for path in paths)
        sf.ConformalPredictor(w.head).calibrate(x, labels=y.loc[x.index])

    out = w.folder / "joined.safetensors"
    by_job = partial(sf.jobs.calibrate, paths[0], labels=paths[1], head=w.head, out=out)
    return by_pandas if by == "pandas" else by_job


def many_files(w, by):
    """Predict on 200 CSV files of 20 rows."""
    if not (folder := w.folder / "files").exists():
        folder.mkdir()
        for number in range(200):
            w.frame[20 * number :][:20].to_csv(folder / f"{number:03}.csv", index=False)
    predictor, given = w.for_labels(), {"calibration": saved(w), "out": w.folder / "sets"}

    def by_pandas():
        predictor.predict(pd.concat(map(pd.read_csv, sorted(folder.iterdir()))).to_numpy())

    def by_job():
        shutil.rmtree(given["out"], ignore_errors=True)
        sf.jobs.predict(folder, **given)

    return by_pandas if by == "pandas" else by_job


def command(w):
    flags = f"--activations={written(w, 'npy')}", f"--calibration={saved(w)}", "--out=sets"

    def run():
        shutil.rmtree(w.folder / "sets", ignore_errors=True)
        arguments = [sys.executable, "-m", "senn_fast", "predict", *flags]
        subprocess.run(arguments, cwd=w.folder, check=True, capture_output=True)

    return run


def imports_and_job(w):
    job = predict_job(w, "npy", "out/sets")
    arguments = [sys.executable, "-c", "import numpy, pyarrow.parquet"]
    return lambda: (subprocess.run(arguments, check=True), job())


BY_PANDAS = "pandas and the call in memory"

CASES = [
    job_case("npy", "out/sets", DENSE),
    job_case("npz", "out/sets", (LATENTS,)),
    job_case("parquet", "out/sets", DENSE),
    job_case("csv", "out/sets.csv", DENSE, at_most=2),
    Case(
        "job, a join of two CSV files",
        partial(joined, by="job"),
        Floor(BY_PANDAS, partial(joined, by="pandas")),
        DENSE[:3],
        MANY,
        at_most=2,
    ),
    Case(
        "job, 200 small CSV files",
        partial(many_files, by="job"),
        Floor(BY_PANDAS, partial(many_files, by="pandas")),
        (USUAL,),
        MANY,
    ),
    Case(
        "senn-fast predict", command, Floor("imports and the job", imports_and_job), (USUAL,), MANY
    ),
]
