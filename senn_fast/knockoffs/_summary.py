"""A fitted selector in words, for a reader who knows the concepts but not the method."""

import textwrap
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import tables
from senn_fast._core.quantile import as_fraction
from senn_fast.knockoffs._columns import describe_degenerate, join_names
from senn_fast.knockoffs._decisions import min_discoveries

HIGH_MISMATCH, HIGH_LIKENESS, HIGH_SHRINKAGE = 1.5, 0.98, 0.1
_WIDTH = 96


class _Report(NamedTuple):
    opening: list[str]
    table: tables.Table
    method: str
    cautions: list[str]


def as_text(selector: Any) -> str:
    report = _report(selector)
    parts = [textwrap.fill(paragraph, _WIDTH) for paragraph in report.opening]
    if report.table:
        parts.append(textwrap.indent(tables.as_text(report.table), "  "))
    parts.append(textwrap.fill(report.method, _WIDTH))
    cautions = [
        textwrap.fill(f"{caution}.", _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for caution in report.cautions
    ]
    return "\n\n".join([*parts, "\n".join(["Cautions:", *cautions])] if cautions else parts)


def as_html(selector: Any) -> str:
    report = _report(selector)
    notes = [["Notes"], [report.method], *([f"Caution: {text}."] for text in report.cautions)]
    return tables.as_html(report.table, " ".join(report.opening)) + tables.as_html(notes)


def _report(selector: Any) -> _Report:
    info, support = selector.diagnostics_, selector.get_support()
    names = np.array(getattr(selector, "feature_names_in_", np.arange(len(support))), object)
    rate = f"{100 * info.fdr:.10g}%"
    unit = "concepts" if info.groups.max() + 1 == (info.groups >= 0).sum() else "groups"
    result = (
        f"Selected {support.sum()} of {len(support)} concepts at a false discovery rate of {rate}."
    )
    guarantee = (
        "Each tells something about y that the other concepts do not. On average, at most "
        f"{rate} of the {unit} selected in this way are false discoveries, provided that the "
        "knockoffs (each concept's synthetic negative controls) are accurate."
    )
    opening = [result, guarantee if support.any() else _why_none(selector, unit)]
    table = _table(selector, names, unit == "groups") if support.any() else []
    return _Report(opening, table, _method(selector), _cautions(info, names))


def _table(selector: Any, names: np.ndarray, grouped: bool) -> tables.Table:
    groups = selector.diagnostics_.groups
    order = np.lexsort((groups, -selector.statistics_))[: selector.get_support().sum()]
    rows = [("concept", "group", "statistic", "a higher value, with the others fixed")]
    for j in order:
        effect = _effect(selector.diagnostics_.slopes[..., j], selector.classes_)
        rows.append((str(names[j]), str(groups[j]), f"{selector.statistics_[j]:.3g}", effect))
    return [row if grouped else (row[0], *row[2:]) for row in rows]


def _effect(slopes: np.ndarray, classes: np.ndarray | None) -> str:
    if classes is None:
        return "raises y" if slopes > 0 else "lowers y"
    if len(classes) == 2:
        return f"favours {classes[int(slopes > 0)]}"
    return f"favours {classes[slopes.argmax()]} most, and {classes[slopes.argmin()]} least"


def _why_none(selector: Any, unit: str) -> str:
    info = selector.diagnostics_
    n_positive = len(np.unique(info.groups[selector.statistics_ > 0]))
    minimum = min_discoveries(as_fraction(info.fdr), selector.n_copies_)
    if not n_positive:
        return (
            "No concept predicted y better than its knockoffs did. Either none "
            "matters, or the effects are too weak to show: more rows would help."
        )
    advice = (
        "More rows would help, or a higher fdr. So would more n_copies, if few concepts matter."
    )
    if n_positive < minimum:
        return (
            f"Only {n_positive} of the {unit} scored above their knockoffs, and at this rate "
            f"and n_copies={selector.n_copies_} no fewer than {minimum} can be selected. {advice}"
        )
    return (
        f"{n_positive} of the {unit} scored above their knockoffs, but too many knockoffs scored "
        f"as high for any {minimum} or more of them to be selected. {advice}"
    )


def _method(selector: Any) -> str:
    info = selector.diagnostics_
    target = "numbers" if selector.classes_ is None else f"{len(selector.classes_)} classes"
    models, n_draws = Counter(info.models).most_common(), len(info.models)
    used = ", ".join(
        name if n_draws == 1 else f"{name} in {n} of {n_draws} draws" for name, n in models
    )
    losses = ", ".join(f"{name} {loss:.4g}" for name, loss in info.held_out_loss.items())
    compared = f" (held-out loss: {losses})" if len(info.held_out_loss) > 1 else ""
    return (
        f"Method: y as {target}; {info.sampler} knockoffs, {selector.n_copies_} of each concept; "
        f"statistic {used}{compared}."
    )


def _cautions(info: Any, names: np.ndarray) -> list[str]:
    cautions = describe_degenerate(info.constant, info.duplicates, info.dependent)
    if info.mismatch > HIGH_MISMATCH:
        cautions.append(
            f"The knockoffs can be told from the real concepts (mismatch {info.mismatch:.1f}, "
            "where exact ones give 1). The FDR is then controlled only as far as the "
            "statistic's model fits y, which is what statistic='auto' is for"
        )
    if info.discrete and info.sampler != "custom":
        cautions.append(
            "The knockoffs are approximate for concepts with many equal values, such as 0/1: "
            + join_names(info.discrete)
        )
    if info.shrinkage > HIGH_SHRINKAGE:
        cautions.append(
            "There are few rows for so many concepts, so the knockoffs rest on correlations that "
            f"were shrunk by {info.shrinkage:.0%}, and are approximate"
        )
    if (alike := info.likeness > HIGH_LIKENESS).any():
        cautions.append(
            "Some concepts are so well predicted by the others that they may be missed even if "
            f"they matter: {join_names(names[alike])}. Pass near-copies as groups"
        )
    return cautions
