"""From the arguments that the label operations share to a prepared head, and to radii."""

from collections.abc import Callable
from typing import Any

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball, check_ball_names
from senn_fast._core.arrays import Array
from senn_fast._core.columns import check_columns
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import label_indices
from senn_fast._search import latest_head
from senn_fast._search.base import Search
from senn_fast._search.labels import radii_of
from senn_fast._search.latest_head import CapturedHead
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import kernel_request, radius_search


def capture_for(
    head: Any, rows: Activations, capturing: Callable[[Any, Batch], BaseHead]
) -> BaseHead:
    """Return a snapshot of the user's head that is known to take these rows."""
    captured = capturing(head, rows.sample())
    _check_columns(captured, rows)
    return captured


def _check_columns(captured: BaseHead, rows: Activations) -> None:
    fitted = "those that fitted the head"
    check_columns(rows.header, captured.columns, "activations", fitted, same_input=True)
    check_columns(rows.header, captured.weight_columns, "activations", "the head's weights")


def prepare(head: Any, rows: Activations, ball: Ball | None, backend: str) -> PreparedHead:
    """Prepare for logits, or for a search that every backend has."""
    captured, ball = _checked(head, rows, ball)
    chosen = _kernels.resolve(backend, kernel_request(captured.head, rows.device))
    return captured.prepared(ball, chosen, rows, tiled=True)


def prepare_for_radii(
    head: Any, rows: Activations, ball: Ball | None, method: str, backend: str
) -> tuple[PreparedHead, Search]:
    captured, ball = _checked(head, rows, ball)
    chosen = _kernels.resolve(backend, kernel_request(captured.head, rows.device, method))
    search = radius_search(method, captured.head, ball, chosen)
    return captured.prepared(ball, chosen, rows, tiled=search.is_repeatable), search()


def _checked(head: Any, rows: Activations, ball: Ball | None) -> tuple[CapturedHead, Ball]:
    captured, ball = latest_head.captured(head, rows), as_ball(ball)
    _check_columns(captured.head, rows)
    check_ball_names(ball, rows.columns or captured.head.columns or rows.header, "activations")
    if captured.head.link or ball.space == "probability":
        rows.check_not_probabilities()
    return captured, ball


def label_radii(
    head: Any,
    activations: Array,
    labels: Array | None = None,
    context: Array | None = None,
    ball: Ball | None = None,
    method: str = "auto",
    backend: str = "auto",
) -> Array:
    """Compute ``label_radius``, outside any compiler."""
    rows = Activations(activations, context)
    prepared, search = prepare_for_radii(head, rows, ball, method, backend)
    n_labels, classes = prepared.n_labels, prepared.given.classes
    wanted = None if labels is None else label_indices(labels, rows, n_labels, None, classes)
    radii = rows.new(n_labels if wanted is None else None, prepared.dtype)

    def measure(batch: Batch) -> None:
        own = None if wanted is None else wanted[batch.rows]
        radii[batch.rows] = radii_of(prepared, search, batch, own)

    passes = search.passes * (n_labels if wanted is None else 1)
    prepared.for_each_batch(measure, rows, passes, "label_radius")
    return rows.kind.rows(radii)
