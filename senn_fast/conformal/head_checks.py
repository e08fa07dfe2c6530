"""Checks of a head: against the model's own logits, against the labels, and of its speed."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from senn_fast._core.arrays import Array, check_real, header, sliceable
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import namespace, to_device_of, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.warn import warn
from senn_fast._heads.agreement import LEAST_ROWS, agrees
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import Rows
from senn_fast._kernels.table import Backend
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.scorer import LabelScorer

FEWEST_ROWS_TO_JUDGE = 30
_CHANCE_WITH_RARE_LABELS = 0.8
_SLOW_SECONDS_A_ROW, _LONGEST_TRIAL_SECONDS = 0.01, 2.0
_SIZES_TIMED = 4, 16, 64, 256


def check_logits(head: PreparedHead, rows: Activations, given: Array, label_names: Names) -> None:
    """Raise unless the head reproduces the model's own outputs in every row."""
    head = head.of_own_scores()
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


class Accuracy(NamedTuple):
    """How a head does on some rows.

    Attributes:
        n_right_less_1: how many it would get right if their labels counted from 1.
        predicted, true: how often it chooses each label, and how often it should.
    """

    n_right: int
    n_right_less_1: int
    predicted: np.ndarray
    true: np.ndarray

    @classmethod
    def of(cls, head: PreparedHead, rows: Rows, taken: slice) -> "Accuracy":
        assert rows.labels is not None
        true, sample = rows.labels[taken], rows.activations.sampled(taken)
        xp = namespace(true)
        predicted = xp.empty_like(true)

        def choose(batch: Batch) -> None:
            predicted[batch.rows] = to_device_of(head.logits(batch).argmax(1), true)

        head.for_each_batch(choose, sample, 1, "accuracy")
        n_right, n_right_less_1 = (int((predicted + shift == true).sum()) for shift in (0, 1))
        counts = (to_numpy(xp.bincount(x, minlength=head.n_labels)) for x in (predicted, true))
        return cls(n_right, n_right_less_1, *counts)

    @classmethod
    def merged(cls, parts: Iterable["Accuracy"]) -> "Accuracy":
        return cls._make(np.sum(own, axis=0) for own in zip(*parts, strict=True))

    @property
    def n_rows(self) -> int:
        return int(self.true.sum())

    @property
    def share(self) -> float:
        return int(self.n_right) / self.n_rows

    def check_not_counted_from_1(self) -> None:
        """Raise if labels that lack the last class were read as indices, but fit better less 1."""
        as_read, shifted = self.n_right, self.n_right_less_1
        if shifted - as_read > 3 * (shifted + as_read) ** 0.5:  # three standard deviations
            raise ValueError(
                f"labels has no 0, and seems to count from 1: of {self.n_rows} rows the head gets "
                f"{as_read} right, and would get {shifted} with labels - 1. Pass that, or the "
                "labels' names"
            )

    def warn_if_near_chance(self) -> None:
        """Warn if labels in any other order would do as well. Sets are then valid, but large."""
        if self.n_rows < FEWEST_ROWS_TO_JUDGE:
            return
        chance = float(self.predicted @ self.true) / self.n_rows**2
        noise = math.sqrt(chance * (1 - chance) / self.n_rows)
        best = 1.0
        if chance > _CHANCE_WITH_RARE_LABELS:  # which a good head may seldom or never choose
            best = int(np.minimum(self.predicted, self.true).sum()) / self.n_rows
        if self.share - chance < min(3 * noise, (best - chance) / 4):
            warn(
                f"the head's accuracy on the calibration rows is {self.share:.1%}, which is near "
                f"chance, {chance:.1%}. Check that the labels have the rows of the activations in "
                "the same order, that they count as the head's do, and that the head is this "
                "model's"
            )


def warn_if_slow(scorer: LabelScorer, rows: Activations, thresholds: np.ndarray) -> None:
    """Time the sets of ever more calibration rows, until their rate is known to be fine or not.

    Args:
        thresholds: those of one row, which stand for all.
    """
    search = scorer.rule._search
    if search is None or Backend(scorer.backend).is_compiled:
        return
    if scorer.head.prepare_kernel and search.is_repeatable:
        return  # the reference was asked for by name, and not for its speed
    for size in _SIZES_TIMED:
        first = rows.read(slice(0, min(size, rows.n_rows))).on_host()
        batch, start = first.at(np.arange(size) % len(first.values)), time.perf_counter()
        scorer.rule._predict(scorer.batch(batch), thresholds)
        if (seconds := time.perf_counter() - start) < size * _SLOW_SECONDS_A_ROW:
            return
        if seconds > _LONGEST_TRIAL_SECONDS:
            break
    advice = "Radius(method='greedy') is far faster, and " if search.method == "adaptive" else ""
    warn(
        f"label sets will be slow: about {1e3 * seconds / size:.0f} ms a row, or "
        f"{3600 * size / seconds:,.0f} rows an hour, as timed on {size} calibration rows. "
        f"For this head {advice}label_rule='lac' needs one forward pass"
    )
