"""Puts a report together, from its words, its tables and its pictures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from senn_fast import __version__, plots
from senn_fast._core.text import printable_name
from senn_fast._core.warn import warn
from senn_fast._report import basis, findings
from senn_fast._report.examples import Example
from senn_fast._report.own_rows import RowSource, has_calibration_rows
from senn_fast._report.pictures import drawn
from senn_fast._report.promises import promise_of
from senn_fast._report.subject import Subject
from senn_fast.plots import _rates
from senn_fast.plots._breakdown import MOST_NAMED
from senn_fast.plots._rates import Result
from senn_fast.plots._row import LABELS_DRAWN
from senn_fast.plots._words import counted

_MOST_CURVES, _CONCEPTS_DRAWN = 10, 6
_ANSWERS = {False: "a set of possible answers", True: "an interval"}


class Picture(NamedTuple):
    address: str
    caption: str


def html_of(
    subject: Subject,
    result: Result,
    rows: RowSource,
    examples: Sequence[Example],
    title: str | None = None,
) -> str:
    is_test = not has_calibration_rows(subject.calibration.summary, rows)
    if not is_test:
        warn(
            "these rows include the calibration's own, so the report says that it is no test. "
            "Pass rows that the predictor has not seen"
        )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["thousands"] = "{:,}".format
    has_guarantee = any(subject.rule(target)._guaranteed for target in subject.targets)
    return templates.get_template("page.html.jinja").render(
        title=title or ("Abstention report" if subject.gate else "Coverage report"),
        version=__version__,
        subject=subject,
        schema=subject.calibration.schema,
        answers=dict.fromkeys(_ANSWERS[subject.rule(x)._gives_intervals] for x in subject.targets),
        rows=counted(result.n_rows, "row"),
        is_test=is_test,
        parts=[_part(subject, result, target, is_test) for target in subject.targets],
        assumptions=list(basis.assumptions(subject)) if has_guarantee else [],
        calibration_rows=list(basis.calibration_rows(subject)),
        pictures=_pictures(subject, result),
        examples=[(example, _picture_of_row(example)) for example in examples],
        settings=list(basis.settings(subject)),
    )


def _printable(value: Any) -> Any:
    """What a macro returns is markup already, whose line ends must stay."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable_name(value) if is_text else value


def _part(subject: Subject, result: Result, target: str, is_test: bool) -> dict[str, Any]:
    """Return all that is said of label sets, of concept sets, or of a gate."""
    verdict, falls_short = findings.verdict(subject, result, target, is_test=is_test)
    is_measured = bool(subject.gate or _rates.of_all_rows(result, target))
    breakdowns = []
    if is_measured:
        for plot, table in (
            (plots.by_class, findings.by_class(subject, result, target)),
            (plots.by_group, findings.by_group(subject, result, target)),
        ):
            if table:
                n_lines = table.n_counted
                height = 0.9 + 0.17 * n_lines if n_lines <= MOST_NAMED else 2.9
                breakdowns.append((table, drawn(plot, height, result, concepts=target != "labels")))
    return {
        "title": basis.title_of(subject, target),
        "promise": promise_of(subject, target),
        "is_guaranteed": subject.rule(target)._guaranteed,
        "infinite": list(basis.infinite_thresholds(subject, target, list(result.groups or ()))),
        "definition": findings.definition(subject, target),
        "verdict": verdict,
        "falls_short": falls_short,
        "overall": list(findings.overall(result, target)) if is_measured else [],
        "breakdowns": breakdowns,
    }


def _pictures(subject: Subject, result: Result) -> list[Picture]:
    """Return those that only one kind of predictor has."""
    if asker := subject.asker:
        caption = "The results if every dialogue were cut off after so many questions."
        if asker._dialogues().stop == "single":
            caption += " Only the last point has the guarantee."
        return [Picture(drawn(plots.questions, 2.7, result), caption)]
    if subject.gate and len(subject.calibration.groups) <= _MOST_CURVES:
        caption = (
            "How the threshold was chosen: the errors among the accepted calibration rows, as more "
            "of them are accepted. This is no test."
        )
        return [Picture(drawn(plots.abstention, 2.7, subject.gate), caption)]
    if subject.online and subject.online.coverage:
        caption = "The coverage of the rows that were fed back, which the guarantee is about."
        return [Picture(drawn(plots.running_coverage, 2.7, subject.online), caption)]
    return []


def _picture_of_row(example: Example) -> str | None:
    """It is as high as its legend may be, which has up to three lines for each label."""
    if (sets := example.sets) is None:
        return None

    def without_title(ax: Any) -> None:  # the table above it has the set
        plots.row(sets, 0, n_concepts=_CONCEPTS_DRAWN, ax=ax).set_title("")

    n_labels = sets._schema.n_labels if sets.labels is None else int(sets.labels.sum())
    return drawn(without_title, 1.5 + 0.45 * min(n_labels, LABELS_DRAWN))
