"""A fitted selector in words, for a reader who knows the concepts but not the method."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import tables
from senn_fast.knockoffs._columns import describe_degenerate, join_names

_WIDTH = 96
SCREENED = "other screened concepts"


class Wording(NamedTuple):
    """What a summary says of one method.

    Attributes:
        proviso: ends the sentence that states the guarantee.
        why_none: stands in its place if nothing is selected.
        title, values: the table's figure for each concept, shaped as the support.
        strongest: 1 if the largest value is the strongest, and else -1.
        given: what each concept was tested against.
        chance: what another seed may change, in whole sentences.
    """

    proviso: str
    why_none: str
    title: str
    values: np.ndarray
    strongest: int
    method: str
    cautions: list[str]
    given: str = "other concepts"
    chance: str = ""


class _Report(NamedTuple):
    opening: list[str]
    table: tables.Table
    method: str
    cautions: list[str]


def as_text(selector: Any, wording: Wording) -> str:
    report = _report(selector, wording)
    parts = [textwrap.fill(paragraph, _WIDTH) for paragraph in report.opening]
    if report.table:
        parts.append(textwrap.indent(tables.as_text(report.table), "  "))
    parts.append(textwrap.fill(report.method, _WIDTH))
    cautions = [
        textwrap.fill(f"{caution}.", _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for caution in report.cautions
    ]
    return "\n\n".join([*parts, "\n".join(["Cautions:", *cautions])] if cautions else parts)


def as_html(selector: Any, wording: Wording) -> str:
    report = _report(selector, wording)
    notes = [["Notes"], [report.method], *([f"Caution: {text}."] for text in report.cautions)]
    return tables.as_html(report.table, " ".join(report.opening)) + tables.as_html(notes)


def listed(values: Iterable[object]) -> str:
    return join_names(map(repr, values))


def unit(info: Any) -> str:
    """Return what the rate is over."""
    return "concepts" if info.groups.max() + 1 == (info.groups >= 0).sum() else "groups"


def models(info: Any) -> str:
    """Name the statistic of each fit, with the losses that chose it if there is one fit."""
    if len(info.models) > 1:
        counts = Counter(info.models).most_common()
        fits = "fits" if info.get("per_class") else "draws"
        return ", ".join(f"{name} in {n} of {len(info.models)} {fits}" for name, n in counts)
    losses = ", ".join(f"{name} {loss:.4g}" for name, loss in info.held_out_loss.items())
    return info.models[0] + (f" (held-out loss: {losses})" if len(info.held_out_loss) > 1 else "")


def _report(selector: Any, wording: Wording) -> _Report:
    info, support, classes = selector.diagnostics_, selector.get_support(), selector.classes_
    rate, by_class = f"{100 * info.fdr:.10g}%", wording.values.ndim == 2
    result = f"Selected {support.sum()} of {len(support)} concepts"
    result += f" at a false discovery rate of {rate}{' within each class' * by_class}."
    guarantee = (
        f"Each tells something about {'whether y is its class' if by_class else 'y'} that the "
        f"{wording.given} do not. On average, at most {rate} of the {unit(info)} selected in this "
        f"way{' for a class' * by_class} are false discoveries, {wording.proviso}."
    )
    opening = [result, guarantee if support.any() else wording.why_none]
    if by_class and support.any() and (is_empty := ~selector._support().any(1)).any():
        opening.append(f"Nothing was selected for {join_names(classes[is_empty])}.")
    if wording.chance:
        opening.append(wording.chance)
    target = "numbers" if classes is None else f"{len(classes)} classes"
    method = f"Method: y as {target}{', each against the rest' * by_class}; {wording.method}."
    cautions = describe_degenerate(info.constant, info.duplicates, info.dependent)
    table = _table(selector, wording) if support.any() else []
    return _Report(opening, table, method, cautions + wording.cautions)


def _table(selector: Any, wording: Wording) -> tables.Table:
    info, classes, known = selector.diagnostics_, selector.classes_, selector._names()
    by_class, support = wording.values.ndim == 2, np.atleast_2d(selector._support())
    rows = [("class", "concept", "group", wording.title, "a higher value, with the others fixed")]
    for k, values in enumerate(np.atleast_2d(wording.values)):
        order = np.lexsort((info.groups, -wording.strongest * values))
        for j in order[support[k, order]]:
            if by_class:
                label = str(classes[k])
                effect = "favours it" if info.slopes[k, j] > 0 else "counts against it"
            else:
                label, effect = "", _effect(info.slopes[..., j], classes)
            rows.append((label, str(known[j]), str(info.groups[j]), f"{values[j]:.3g}", effect))
    shown = np.flatnonzero([by_class, True, unit(info) == "groups", True, True])
    return [[row[cell] for cell in shown] for row in rows]


def _effect(slopes: np.ndarray, classes: np.ndarray | None) -> str:
    if classes is None:
        return "raises y" if slopes > 0 else "lowers y"
    if len(classes) == 2:
        return f"favours {classes[int(slopes > 0)]}"
    return f"favours {classes[slopes.argmax()]} most, and {classes[slopes.argmin()]} least"
