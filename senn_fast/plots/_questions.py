"""Set size and coverage against the number of questions."""

from collections.abc import Sequence
from typing import Any

from senn_fast.conformal.interactive.simulation import Simulation
from senn_fast.plots._axes import Axes, axes_or_new, legend_beside, shortened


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
    names = [
        shortened(part.policy)
        + ", stop='any'" * (part.stop == "any")
        + f", alpha={part.alpha}" * (len(alphas) > 1)
        for part in given
    ]
    ax.set(xlabel="questions, at most", ylabel="mean set size (solid)")
    ax.set_ylim(0, 1.05 * max(1, *(max(part.size_by_questions) for part in given)))
    ax.locator_params("x", integer=True)
    lowest = min(1 - alphas[-1], *(min(part.coverage_by_questions) for part in given))
    second.set(ylabel="coverage (dashed)", ylim=(max(0, lowest - 0.02), 1))
    legend_beside(ax, [*handles, guarantees[0]], [*names, "1 - alpha"], gap=0.15)
    return ax
