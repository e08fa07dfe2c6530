"""Coverage and set size against ``alpha``."""

from collections.abc import Iterator, Sequence

import numpy as np

from senn_fast.conformal.metrics import Evaluation, Metrics
from senn_fast.plots._axes import Axes, axes_or_new


def coverage(evaluations: Sequence[Evaluation], *, ax: Axes | None = None) -> Axes:
    """Draw the coverage with its 95% interval against ``alpha``, beside the guarantee.

    Args:
        evaluations: what ``evaluate`` returned at each of several ``alpha``.
    """
    curves, ax = list(_curves(evaluations)), axes_or_new(ax)
    for name, alphas, metrics in curves:
        (line,) = ax.plot(alphas, [m.coverage for m in metrics], "o-", label=name)
        low, high = zip(*(m.interval for m in metrics), strict=True)
        ax.fill_between(alphas, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.plot(alphas, 1 - alphas, ":", color="black", label="1 - alpha")
    ax.set(xlabel="alpha", ylabel="coverage")
    ax.legend()
    return ax


def set_size(evaluations: Sequence[Evaluation], *, ax: Axes | None = None) -> Axes:
    """Draw the mean size of the sets against ``alpha``. It takes what ``coverage`` takes."""
    curves, ax = list(_curves(evaluations)), axes_or_new(ax)
    for name, alphas, metrics in curves:
        ax.plot(alphas, [m.mean_size for m in metrics], "o-", label=name)
    ax.set(xlabel="alpha", ylabel="mean set size", ylim=(0, None))
    ax.legend()
    return ax


def _curves(evaluations: Sequence[Evaluation]) -> Iterator[tuple[str, np.ndarray, list[Metrics]]]:
    given = [evaluations] if isinstance(evaluations, Evaluation) else list(evaluations)
    if not given or not all(isinstance(part, Evaluation) for part in given):
        raise TypeError("pass a list such as [cp.evaluate(..., alpha=a) for a in (0.05, 0.1, 0.2)]")
    for kind in "concepts", "labels":
        own = sorted((part for part in given if getattr(part, kind)), key=lambda part: part.alpha)
        for rule in dict.fromkeys(getattr(part, kind).rule for part in own):
            parts = [part for part in own if getattr(part, kind).rule == rule]
            alphas = np.array([part.alpha for part in parts])
            yield f"{kind}, {rule}", alphas, [getattr(part, kind) for part in parts]
