"""The label search of Qian et al. (2024): their Eq. 10 and 23."""

from typing import Any

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._inputs.activations import Activations
from senn_fast._ops.label_search import SearchResult
from senn_fast._search.call import prepare
from senn_fast._search.pgd import Pgd


def pgd_search(
    head: Any,
    activations: Array,
    radius: float,
    *,
    steps: int,
    step_size: float,
    margin: float = 0.0,
    context: Array | None = None,
    ball: Ball | None = None,
    backend: str = "auto",
) -> SearchResult:
    """Search for each label by projected gradient at a fixed radius.

    From no change, it descends on ``max(best rival's logit - label's logit, -margin)`` and
    projects each step onto the ball. A label is found if it wins at any step. What is found
    depends on ``steps`` and ``step_size``; ``label_search`` needs neither. At a radius of ``inf``,
    the threshold of too few rows, every label counts as found.

    Args:
        steps: the most steps to take.
        step_size: the factor of the gradient in each step.
        margin: the paper's beta, the margin at which the descent and so the witness stops.

    The other arguments are those of ``label_search``.
    """
    search, rows = Pgd(steps, step_size, margin), Activations(activations, context)
    prepared = prepare(head, rows, ball, backend)
    search.check(prepared.given, prepared.ball)
    return SearchResult(prepared, search, rows, radius)
