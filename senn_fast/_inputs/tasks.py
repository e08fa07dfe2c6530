"""What a head is for, and the labels of the tasks that have several for each row."""

import numpy as np

from senn_fast._core.arrays import Array, check_real, column_names, flattened, header
from senn_fast._core.columns import Names, check_columns, with_columns
from senn_fast._core.devices import to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.rows import RowError
from senn_fast._core.sparse import by_rows, is_sparse
from senn_fast._inputs.activations import LARGEST_ACTIVATION, Activations

CLASSIFICATION, ORDINAL = "classification", "ordinal"
MULTILABEL, REGRESSION = "multilabel", "regression"
TASKS = CLASSIFICATION, ORDINAL, MULTILABEL, REGRESSION
WITH_LABEL_TABLES = MULTILABEL, REGRESSION

UNKNOWN = -1
"""A multi-label table is int8, with this in place of NaN."""

_ROWS_LOOKED_AT = 1024


def label_table(
    array: Array, rows: Activations, task: str, n_outputs: int, names: Names
) -> np.ndarray:
    """Return ``(N, M)`` labels on the host: float64 for regression, and else int8."""
    check_same_rows(rows.kind, array, "labels")
    array = with_columns(array, names)
    values = by_rows(array, "labels")
    values = to_numpy(values[:] if is_sparse(array) else values)
    given_shape, values = values.shape, values[:, None] if values.ndim == 1 else values
    if values.ndim == 2 and values.shape[1] > n_outputs and (titles := column_names(array)):
        raise ValueError(
            f"for task={task!r}, labels must have a column for each of the head's {n_outputs} "
            f"outputs, but has {list(titles)!r:.200}. Select them, or list them in label_names"
        )
    if values.shape != (rows.n_rows, n_outputs):
        raise ValueError(
            f"for task={task!r}, labels must have a column for each of the head's outputs, of "
            f"shape ({rows.n_rows}, {n_outputs}); got {given_shape}"
        )
    check_real(values, f"for task={task!r}, labels")
    if n_outputs > 1:
        check_columns(header(array), names, "labels", "label_names")
    if task == REGRESSION:
        values = values.astype(np.float64, copy=False)
        _check(~(np.abs(values) > LARGEST_ACTIVATION), values, f"within +-{LARGEST_ACTIVATION:g}")
        return values
    if values.dtype == bool:
        return values.view(np.int8)
    is_true, is_unknown = values == 1, np.isnan(values) if values.dtype.kind == "f" else False
    _check(is_true | is_unknown | (values == 0), values, f"0 or 1 for task={task!r}")
    return is_true.view(np.int8) + np.int8(UNKNOWN) * is_unknown


def _check(is_valid: np.ndarray, values: np.ndarray, what: str) -> None:
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        advice = f", column {column}. Labels must be {what}, or NaN where they are unknown"
        raise RowError("labels", f"labels has {values[row, column]} in row ", row, advice)


def check_are_classes(labels: Array, task: str, has_names: bool) -> None:
    """Raise if labels that should be one class for each row look like those of another task."""
    values = by_rows(labels, "labels") if is_sparse(labels) else flattened(labels, "labels")
    if values.ndim == 2:
        raise ValueError(
            f"for task={task!r}, labels must have shape (rows,), got {tuple(values.shape)}. Pass "
            f"one label per row, or else task={MULTILABEL!r} or {REGRESSION!r}"
        )
    if has_names or values.ndim != 1 or to_numpy(values[:0]).dtype.kind != "f":
        return
    first = to_numpy(values[:_ROWS_LOOKED_AT])
    if len(fractions := np.flatnonzero(np.isfinite(first) & (first != first.round()))):
        advice = f", but task={task!r} takes whole numbers. For a quantity pass task={REGRESSION!r}"
        found = f"labels has {first[fractions[0]]} in row "
        raise RowError("labels", found, fractions[0], advice)


def number_of_grades(labels: Array | None, names: Names) -> int | None:
    """Return how many grades the names show, or else whole numbers that count from 0 or 1."""
    if names or labels is None:
        return len(names) if names else None
    values = to_numpy(flattened(labels, "labels"))
    if values.dtype.kind not in "iuf" or not values.size or values.min() not in (0, 1):
        return None
    return int(min(values.max() - values.min(), 2**31)) + 1
