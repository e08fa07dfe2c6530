"""Coverage and set size against ``alpha``."""

from collections.abc import Iterator, Sequence

import numpy as np

from senn_fast.conformal.metrics import Evaluation, Metrics, size_in_words
from senn_fast.plots._axes import Axes, axes_or_new, in_percent
from senn_fast.plots._words import rule_in_words, sets_in_words

_ALPHA = "misses allowed"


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
    ax.plot(alphas, 1 - alphas, ":", color="black", label="target")
    ax.set(xlabel=_ALPHA, ylabel="coverage")
    in_percent(ax.xaxis)
    in_percent(ax.yaxis)
    ax.legend(fontsize="small")
    return ax


def set_size(evaluations: Sequence[Evaluation], *, ax: Axes | None = None) -> Axes:
    """Draw the mean size, or width, against ``alpha``. It takes what ``coverage`` takes."""
    curves, ax = list(_curves(evaluations)), axes_or_new(ax)
    for name, alphas, metrics in curves:
        ax.plot(alphas, [m.mean_size for m in metrics], "o-", label=name)
    sizes = dict.fromkeys(size_in_words(metrics[0].gives_intervals) for *_, metrics in curves)
    ax.set(xlabel=_ALPHA, ylabel=f"mean {' or '.join(sizes)}", ylim=(0, None))
    in_percent(ax.xaxis)
    ax.legend(fontsize="small")
    return ax


def _curves(evaluations: Sequence[Evaluation]) -> Iterator[tuple[str, np.ndarray, list[Metrics]]]:
    given = [evaluations] if isinstance(evaluations, Evaluation) else list(evaluations)
    if not given or not all(isinstance(part, Evaluation) for part in given):
        raise TypeError("pass a list such as [cp.evaluate(..., alpha=a) for a in (0.05, 0.1, 0.2)]")
    for kind in "concepts", "labels":
        own = sorted((part for part in given if getattr(part, kind)), key=lambda part: part.alpha)
        rules = dict.fromkeys(getattr(part, kind).rule for part in own)
        for rule in rules:
            parts = [part for part in own if getattr(part, kind).rule == rule]
            alphas = np.array([part.alpha for part in parts])
            metrics = [getattr(part, kind) for part in parts]
            name = sets_in_words(kind, metrics[0].gives_intervals)
            yield f"{name} by {rule_in_words(rule)}" if len(rules) > 1 else name, alphas, metrics
