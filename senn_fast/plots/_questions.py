"""Set size and coverage against the number of questions."""

import math
from collections.abc import Sequence
from typing import Any

from senn_fast.conformal.interactive.simulation import Simulation
from senn_fast.conformal.metrics import size_in_words
from senn_fast.plots._axes import Axes, axes_or_new, in_percent, legend_beside, shortened
from senn_fast.plots._words import percent, policy_in_words


def questions(simulations: Sequence[Simulation], *, ax: Axes | None = None) -> Axes:
    """Draw the mean set size against the number of questions, and on a second axis the coverage.

    Args:
        simulations: what ``simulate`` returned, such as one for each policy.
    """
    given = [simulations] if isinstance(simulations, Simulation) else list(simulations)
    if not given or not all(isinstance(part, Simulation) for part in given):
        raise TypeError("pass a list such as [asker.simulate(...) for asker in askers]")
    ax, handles = axes_or_new(ax), list[Any]()
    second, alphas = ax.twinx(), sorted({part.alpha for part in given})
    for part in given:
        handles += ax.plot(part.size_by_questions, "o-")
        second.plot(part.coverage_by_questions, "--", color=handles[-1].get_color())
    guarantees = [second.axhline(1 - alpha, color="black", linestyle=":") for alpha in alphas]
    names = [_name_of(part, with_level=len(alphas) > 1) for part in given]
    size = size_in_words(given[0].gives_intervals)
    ax.set(xlabel="questions, at most", ylabel=f"mean {size} (solid)")
    sizes = [x for part in given for x in part.size_by_questions if 0 < x < math.inf]
    ax.set_ylim(0, 1.05 * max(sizes, default=1))
    ax.locator_params("x", integer=True)
    lowest = min(1 - alphas[-1], *(min(part.coverage_by_questions) for part in given))
    second.set(ylabel="coverage (dashed)", ylim=(max(0, lowest - 0.02), 1))
    in_percent(second.yaxis)
    legend_beside(ax, [*handles, guarantees[0]], [*names, "target coverage"], gap=0.22)
    return ax


def _name_of(simulation: Simulation, *, with_level: bool) -> str:
    lines = [shortened(policy_in_words(simulation.policy))]
    if simulation.stop == "any":
        lines.append("free to stop early")
    if with_level:
        lines.append(f"target {percent(1 - simulation.alpha)}")
    return ",\n".join(lines)
