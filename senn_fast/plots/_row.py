"""One row's concepts, and why each label is in its set."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.text import printable_name
from senn_fast.conformal.explain.text import Reason, RowExplanation, name_of
from senn_fast.conformal.sets import PredictionSets
from senn_fast.plots._axes import GREY, Axes, axes_or_new, legend_beside, shortened

_CHOSEN, _UNSURE = "#9ecae1", "#fee391"
_OF_LABELS = "#252525", "#d55e00", "#009e73", "#7b3294", "#e69f00", "#0072b2"
LABELS_DRAWN = len(_OF_LABELS)
_EVIDENCE_WIDTH, _LEGEND_WIDTH = 0.5, 26


def row(sets: PredictionSets, row: int, *, n_concepts: int = 10, ax: Axes | None = None) -> Axes:
    """Draw a row's concepts as bars, and for each label of its set the change that gives it.

    A second panel has each concept's evidence for those labels. It shows the six likeliest labels,
    and ``n_concepts`` concepts: first those that change most, then the leading evidence, then
    those of the concept set, then the most active.
    """
    n_concepts = options.count(n_concepts, "n_concepts")
    explanation = sets._account(row, LABELS_DRAWN)
    reasons, ax = explanation.reasons, axes_or_new(ax)
    shown = _shown(explanation, reasons, n_concepts)
    handles = _draw_concepts(ax, explanation, shown, sets.concepts is not None)
    has_evidence = bool(reasons) and all(np.isfinite(x.evidence).all() for x in reasons)
    lanes = 0.8 * ((np.arange(len(reasons)) + 0.5) / max(1, len(reasons)) - 0.5)
    for reason, colour, lane in zip(reasons, _OF_LABELS, lanes, strict=False):
        _draw_change(ax, explanation.values[shown], reason.changed[shown], colour, lane)
        words = f"{shortened(reason.name)}: {printable_name(reason.verdict)}"
        name = textwrap.fill(words, _LEGEND_WIDTH, max_lines=3, placeholder=" ...")
        style = ">-" if (reason.changed != explanation.values).any() else "-"
        handles.append((ax.plot([], [], style, color=colour)[0], name))
    panel = _panel_beside(ax) if has_evidence else ax
    if has_evidence:
        _draw_evidence(panel, [reason.evidence[shown] for reason in reasons], lanes)

    names = [shortened(name_of(j, "concept", explanation.names)) for j in shown]
    ax.set_yticks(range(len(shown)), names, parse_math=False)
    ax.set(xlabel="probability" if explanation.as_probabilities else "activation")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    if sets.labels is not None:
        labels = [shortened(x.name) for x in reasons]
        if explanation.n_labels > len(reasons):
            labels.append(f"{explanation.n_labels - len(reasons)} more")
        title = f"Label set: {', '.join(labels) or 'empty'}"
        ax.set_title(textwrap.fill(title, 48), parse_math=False, fontsize="medium")
    legend_beside(panel, [x for x, _ in handles], [name for _, name in handles])
    return ax


def _shown(explanation: RowExplanation, reasons: Sequence[Reason], n_concepts: int) -> np.ndarray:
    """Return the concepts to draw, the most active first."""
    values, is_evidence = explanation.values, np.zeros(len(explanation.values), bool)
    for reason in reasons:
        is_evidence[reason.named[reason.named >= 0]] = True
    moves = np.abs([values, *(x.changed for x in reasons)] - values)
    shares = (moves / np.maximum(moves.max(axis=1, keepdims=True), 1e-300)).max(axis=0)
    shown = np.lexsort((-values, ~explanation.in_set, ~is_evidence, -shares))[:n_concepts]
    return shown[np.argsort(-values[shown], kind="stable")]


def _draw_concepts(
    ax: Axes, explanation: RowExplanation, shown: np.ndarray, has_sets: bool
) -> list[tuple[Any, str]]:
    inside, present, handles = explanation.in_set, explanation.present, []
    kinds = [(inside, _CHOSEN, "in the concept set"), (~inside, GREY, "not in it" * has_sets)]
    if present is not None:
        unsure = inside & ~present, _UNSURE, "unsure"
        kinds = [(present, _CHOSEN, "present"), unsure, (~inside, GREY, "absent")]
    for members, colour, name in kinds:
        if len(places := np.flatnonzero(members[shown])):
            bars = ax.barh(places, explanation.values[shown[places]], color=colour)
            handles += [(bars, name)] * bool(name)
    return handles


def _draw_change(ax: Axes, before: np.ndarray, after: np.ndarray, colour: str, lane: float) -> None:
    for place in np.flatnonzero(after != before):
        start, end = before[place], after[place]
        ax.plot([start, end], [place + lane] * 2, color=colour, linewidth=2)
        ax.plot(end, place + lane, ">" if end > start else "<", color=colour)


def _panel_beside(ax: Axes) -> Axes:
    """Return new axes, which take their room from ``ax`` if that is in a grid."""
    if (place := ax.get_subplotspec()) is None:
        return ax.inset_axes((1.04, 0, _EVIDENCE_WIDTH, 1), sharey=ax)
    grid = place.subgridspec(1, 2, width_ratios=[1, _EVIDENCE_WIDTH], wspace=0.04)
    ax.set_subplotspec(grid[0])
    return ax.figure.add_subplot(grid[1], sharey=ax)


def _draw_evidence(panel: Axes, evidence: list[np.ndarray], lanes: np.ndarray) -> None:
    for values, colour, lane in zip(evidence, _OF_LABELS, lanes, strict=False):
        height = min(0.4, 0.8 / len(lanes))
        panel.barh(np.arange(len(values)) + lane, values, height, color=colour)
    panel.axvline(0, color="black", linewidth=0.5)
    panel.tick_params(left=False, labelleft=False)
    panel.set(xlabel="evidence")
