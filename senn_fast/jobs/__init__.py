"""Calibration, prediction, evaluation, monitoring and selection over files too large for memory.

An input is a path, a folder, a glob or a list of them, and ``PATH:NAME`` chooses an array or a
column. Files, such as ``.npy``, safetensors, Parquet or CSV, are read in the order given, and those
of a folder or a glob in natural order: ``part-2`` before ``part-10``. A sparse matrix in memory is
an input too. Inputs are joined on a key that they share, or by position if one has none. A job that
was stopped goes on where it was when it is run again. It logs what it has read to the logger
``senn_fast.jobs``, at level ``INFO``.

Every job takes these options, and detects those that are left out. Each is one value, or a dict
such as ``{"labels": False}`` for some of the inputs:

- ``id_column``: the column of ids, or several as ``"a,b"``, or ``False`` to go by position.
- ``sep``: one character, or ``"space"``, or ``"none"`` if each line is one value.
- ``decimal``: ``"."`` or ``","``.
- ``header``: whether there is one, or the number of lines above it.
- ``encoding``: UTF-8 unless it is given.

``context``, ``groups`` and ``weights`` are inputs too. ``head`` is a file, any head, or
``"package.module:factory"``: a function that returns one.

By default a job streams in this process. ``workers=N`` starts a local Dask cluster for it, and
``client=`` takes a Dask client or a scheduler's address; their workers must see the same paths.
"""

from senn_fast.jobs._ask import ask
from senn_fast.jobs._calibrate import calibrate
from senn_fast.jobs._evaluate import evaluate
from senn_fast.jobs._monitor import monitor
from senn_fast.jobs._predict import predict
from senn_fast.jobs._select import select

__all__ = ["ask", "calibrate", "evaluate", "monitor", "predict", "select"]
