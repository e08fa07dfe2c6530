"""The check that a head is the whole of what a model does with its activations."""

import numpy as np

from senn_fast._core.arrays import Array, check_real, sliceable
from senn_fast._core.devices import to_numpy
from senn_fast._heads.agreement import agrees
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._search.prepared import PreparedHead


def check_logits(head: PreparedHead, rows: Activations, given: Array) -> None:
    """Raise unless the head reproduces the model's own outputs in every row."""
    outputs, n_labels = sliceable(given, "logits"), head.n_labels
    check_real(to_numpy(outputs[:0] if outputs.ndim else outputs), "logits")
    shapes = [(n_labels,), (1,), ()] if n_labels == 2 else [(n_labels,)]
    if tuple(outputs.shape) not in [(rows.n_rows, *shape) for shape in shapes]:
        raise ValueError(
            f"logits has shape {tuple(outputs.shape)}, but the head gives {n_labels} labels for "
            f"{rows.n_rows} rows. Is it this model's head?"
        )
    rows.kind.check_same_index(given, "logits")

    def check(batch: Batch) -> None:
        batch = batch.on_host()
        own = to_numpy(outputs[batch.rows]).reshape(len(batch.values), -1)
        if not (close := _reproduces(head, batch, own)).all():
            raise ValueError(
                f"the head does not reproduce logits in row {batch.rows.start + close.argmin()}, "
                f"nor in {1 - close.mean():.0%} of the rows around it: {_cause(head, batch, own)}"
            )

    head.for_each_batch(check, rows, 1, "check logits")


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
