"""Calibration, prediction, evaluation and selection over files that do not fit in memory.

An input is a path, a folder, a glob or a list of them. Files, such as ``.npy``, safetensors,
Parquet or CSV, are read in natural order: ``part-2`` before ``part-10``. Rows are matched by
position. A job that was stopped goes on where it was when it is run again.

``context``, ``groups`` and ``weights`` are inputs too. ``head`` is a file, any head, or
``"package.module:factory"``: a function that returns one.

By default a job streams in this process. ``workers=N`` starts a local Dask cluster for it, and
``client=`` takes a Dask client or a scheduler's address; their workers must see the same paths.
"""

from senn_fast.jobs._calibrate import calibrate
from senn_fast.jobs._evaluate import evaluate
from senn_fast.jobs._predict import predict
from senn_fast.jobs._select import select

__all__ = ["calibrate", "evaluate", "predict", "select"]
