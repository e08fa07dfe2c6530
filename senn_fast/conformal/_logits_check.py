"""Checks of a head's logits: against the model's own, and against the labels."""

import numpy as np

from senn_fast._core.arrays import Array, check_real, flattened, header, sliceable
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._heads.agreement import LEAST_ROWS, agrees
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._search.prepared import PreparedHead

_ROWS_TRIED = 256


def check_logits(head: PreparedHead, rows: Activations, given: Array, label_names: Names) -> None:
    """Raise unless the head reproduces the model's own outputs in every row."""
    outputs, n_labels = sliceable(given, "logits"), head.n_labels
    check_real(to_numpy(outputs[:0] if outputs.ndim else outputs), "logits")
    shapes = [(n_labels,), (1,), ()] if n_labels == 2 else [(n_labels,)]
    if tuple(outputs.shape) not in [(rows.n_rows, *shape) for shape in shapes]:
        raise ValueError(
            f"logits has shape {tuple(outputs.shape)}, but the head gives {n_labels} labels for "
            f"{rows.n_rows} rows. Is it this model's head?"
        )
    check_same_rows(rows.kind, given, "logits")
    check_columns(header(given), label_names, "logits", "label_names", may_rename=True)

    def check(batch: Batch) -> None:
        batch = batch.on_host()
        own = to_numpy(outputs[batch.rows]).reshape(len(batch.values), -1)
        if not (close := _reproduces(head, batch, own)).all():
            raise ValueError(
                f"the head does not reproduce logits in row {batch.rows.start + close.argmin()}, "
                f"nor in {1 - close.mean():.0%} of the rows around it: {_cause(head, batch, own)}"
            )

    head.for_each_batch(check, rows, 1, "check logits")
    check(rows.read(slice(0, min(rows.n_rows, 4 * LEAST_ROWS))))  # wide rows come in small batches


def check_not_counted_from_1(head: PreparedHead, rows: Activations, labels: Array) -> None:
    """Raise if labels that lack the last class were read as indices, but fit far better less 1."""
    values = to_numpy(flattened(labels, "labels"))
    if values.dtype.kind not in "iuf" or not values.all():
        return
    first = slice(0, min(rows.n_rows, _ROWS_TRIED))
    predicted = to_numpy(head.logits(rows.read(first))).argmax(1)
    as_read, shifted = (int((predicted + shift == values[first]).sum()) for shift in (0, 1))
    if shifted - as_read > 3 * (shifted + as_read) ** 0.5:  # three standard deviations
        raise ValueError(
            f"labels has no 0, and seems to count from 1: of the first {len(predicted)} rows the "
            f"head gets {as_read} right, and would get {shifted} with labels - 1. Pass that, "
            "or the labels' names"
        )


def _reproduces(head: PreparedHead, batch: Batch, outputs: np.ndarray) -> np.ndarray:
    logits = head.logits(batch)
    if outputs.shape[1] == 1:
        logits = logits[:, 1:] - logits[:, :1]
    return agrees(logits, outputs, batch.values)


def _cause(head: PreparedHead, batch: Batch, outputs: np.ndarray) -> str:
    values = batch.values
    if np.isnan(outputs).any():
        return "logits has NaN"
    missing = (
        "the model applies a {0} first, which the head lacks. Pass nn.Sequential(nn.{1}(), head)"
    )
    guesses = {
        missing.format("sigmoid", "Sigmoid"): sigmoid(values),
        missing.format("ReLU", "ReLU"): np.maximum(values, 0),
    }
    if values.min() >= 0 and values.max() <= 1:
        inner = values.clip(1e-7, 1 - 1e-7)
        twice = "the activations have had their sigmoid, and the head applies it again"
        guesses[twice] = np.log(inner / (1 - inner))
    for cause, changed in guesses.items():
        if _reproduces(head, batch._replace(values=changed), outputs).all():
            return cause
    inputs = "activations, context and logits" if batch.context else "activations and logits"
    return (
        f"either the rows of {inputs} are not in one order, or the head is not all that the model "
        "does in eval mode. Look for a normalisation, a side input or a scale outside it"
    )
