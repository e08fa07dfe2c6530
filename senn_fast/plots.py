"""Plots of results. Each draws on the matplotlib axes ``ax``, or on new ones, and returns them.

They need the ``plots`` extra. Users' names are drawn as they are, never as maths.
"""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import real_array
from senn_fast._core.extras import needs_extra
from senn_fast._inputs.targets import as_names
from senn_fast.conformal._explain import name_of
from senn_fast.conformal._metrics import Evaluation, Metrics
from senn_fast.conformal._sets import PredictionSets

with needs_extra("plots"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes

__all__ = ["coverage", "knockoffs", "path", "row", "set_size"]

_CHOSEN, _OTHER = "#9ecae1", "#d9d9d9"
_ARROWS = "#d55e00", "#009e73", "#7b3294", "#e69f00", "#0072b2", "#cc79a7"
_MOST_NAMED, _LONGEST_NAME = 10, 32


def coverage(evaluations: Sequence[Evaluation], *, ax: Axes | None = None) -> Axes:
    """Draw the coverage with its 95% interval against ``alpha``, beside the guarantee.

    Args:
        evaluations: what ``evaluate`` returned at each of several ``alpha``.
    """
    curves, ax = list(_curves(evaluations)), _axes(ax)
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
    curves, ax = list(_curves(evaluations)), _axes(ax)
    for name, alphas, metrics in curves:
        ax.plot(alphas, [m.mean_size for m in metrics], "o-", label=name)
    ax.set(xlabel="alpha", ylabel="mean set size", ylim=(0, None))
    ax.legend()
    return ax


def row(sets: PredictionSets, row: int, *, n_concepts: int = 10, ax: Axes | None = None) -> Axes:
    """Draw a row's concepts as bars, and for each label of its set the change that gives it.

    It shows the six likeliest labels, and ``n_concepts`` concepts: first those that change most,
    then those of the concept set, then the most active.
    """
    n_concepts, explanation = options.count(n_concepts, "n_concepts"), sets._account(row)
    values, reasons = explanation.values, explanation.reasons[: len(_ARROWS)]
    moves = np.abs([values, *(r.changed for r in reasons if r.changed is not None)] - values)
    shares = (moves / np.maximum(moves.max(axis=1, keepdims=True), 1e-300)).max(axis=0)
    shown = np.lexsort((-values, ~explanation.in_set, -shares))[:n_concepts]
    shown, places = shown[np.argsort(-values[shown], kind="stable")], np.arange(len(shown))

    ax, inside, handles = _axes(ax), explanation.in_set[shown], dict[str, Any]()
    outside = "not in it" if sets.concepts is not None else None
    for members, colour, name in (
        (inside, _CHOSEN, "in the concept set"),
        (~inside, _OTHER, outside),
    ):
        if members.any():
            bars = ax.barh(places[members], values[shown][members], color=colour)
            handles.update({name: bars} if name else {})
    n_moved = sum(reason.changed is not None for reason in reasons)
    lanes = zip(_ARROWS, 0.7 * (np.arange(1, n_moved + 1) / (n_moved + 1) - 0.5), strict=False)
    for label, _, changed in reasons:
        if changed is not None:
            colour, lane = next(lanes)
            for place in np.flatnonzero(changed[shown] != values[shown]):
                start, end = values[shown[place]], changed[shown[place]]
                ax.plot([start, end], [place + lane] * 2, color=colour, linewidth=2)
                ax.plot(end, place + lane, ">" if end > start else "<", color=colour)
            handles[f"gives {_short(label)}"] = ax.plot([], [], ">-", color=colour)[0]

    names = [_short(name_of(j, "concept", explanation.names)) for j in shown]
    ax.set_yticks(places, names, parse_math=False)
    ax.set(xlabel="probability" if explanation.as_probabilities else "activation")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    labels = [f"{_short(r.label)}{' (predicted)' * (r.text == 'predicted')}" for r in reasons]
    if sets.labels is not None:
        n_hidden = len(explanation.reasons) - len(reasons)
        more = [f"{n_hidden} more"] if n_hidden else []
        title = f"Label set: {', '.join(labels + more) or 'empty'}"
        ax.set_title(textwrap.fill(title, 64), parse_math=False, fontsize="medium")
    _legend(ax, list(handles.values()), list(handles))
    return ax


def knockoffs(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted ``KnockoffSelector``'s statistics, by absolute value, and its threshold.

    A bar below 0 is a concept less important than a knockoff. Up to 40 concepts are named.
    """
    support, statistics, ax = selector.get_support(), selector.statistics_, _axes(ax)
    order = np.argsort(-np.abs(statistics), kind="stable")
    kinds = (
        (support, "#3182bd", f"selected ({support.sum()})"),
        (~support, "#a0a0a0", "not selected"),
    )
    for members, colour, name in kinds:
        (places,) = members[order].nonzero()
        if len(places):
            ax.bar(places, statistics[order][places], color=colour, label=name)
    if np.isfinite(selector.threshold_):
        name = f"threshold at fdr {selector.diagnostics_.fdr:g}"
        ax.axhline(selector.threshold_, color="black", linestyle=":", label=name)
        if statistics.min() < 0:
            ax.axhline(-selector.threshold_, color="black", linestyle=":")
    if len(order) <= 40:
        names = getattr(selector, "feature_names_in_", np.arange(len(order)))[order]
        ax.set_xticks(range(len(order)), map(_short, names), rotation=90, parse_math=False)
    is_pooled = len(selector.diagnostics_.models) > 1
    ax.set(xlabel="concept", ylabel="mean e-value" if is_pooled else "knockoff statistic W")
    ax.legend()
    return ax


def path(result: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw the coefficients of ``lasso_path`` or ``logistic_path`` as the penalty falls.

    The first ten concepts to enter are named. With several targets or classes, a line is the norm
    of a concept's coefficients.
    """
    alphas, coefs = real_array(result[0], "alphas"), real_array(result[1], "coefs")
    lines = np.linalg.norm(coefs, axis=0) if coefs.ndim == 3 else coefs
    known = as_names(names, "names")
    if known is not None and len(known) != len(lines):
        raise ValueError(f"names has {len(known)} names, but the path has {len(lines)} concepts")
    order = np.lexsort((-np.abs(lines[:, -1]), (lines != 0).argmax(axis=1)))
    order, ax = order[lines[order].any(axis=1)], _axes(ax)
    ax.plot(alphas, lines[order[_MOST_NAMED:]].T, color=_OTHER, linewidth=1)
    handles = ax.plot(alphas, lines[order[:_MOST_NAMED]].T)
    ax.set(xscale="log", xlabel="penalty", ylabel="coefficient" + " norm" * (coefs.ndim == 3))
    ax.xaxis.set_inverted(True)
    _legend(ax, handles, [_short(name_of(j, "concept", known)) for j in order[:_MOST_NAMED]])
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


def _axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    if handles:
        # matplotlib would drop a name that starts with an underscore, so names are set afterwards.
        legend = ax.legend(
            handles,
            ["name"] * len(names),
            fontsize="small",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)


def _short(name: object) -> str:
    text = str(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}..."
