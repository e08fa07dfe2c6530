"""What was measured on the rows, as sentences and tables."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from senn_fast._report.promises import wording_of
from senn_fast._report.subject import Subject
from senn_fast.conformal.interactive.simulation import Simulation
from senn_fast.conformal.rules.gate import GateEvaluation
from senn_fast.plots import _rates
from senn_fast.plots._breakdown import MOST_NAMED
from senn_fast.plots._rates import Rate, Result
from senn_fast.plots._words import counted, percent

MOST_LINES = 10_000
_WORST_SHOWN = 10


class Line(NamedTuple):
    name: str
    cells: list[str]
    falls_short: bool


class Breakdown(NamedTuple):
    """A table by class or by group. ``rest`` is for the appendix, where ``lines`` are not all."""

    noun: str
    is_of_true_rows: bool
    has_guarantees: bool
    columns: list[str]
    lines: list[Line]
    rest: list[Line]
    n_counted: int
    n_short: int
    n_uncounted: int


def verdict(subject: Subject, result: Result, target: str, *, is_test: bool) -> tuple[str, bool]:
    """Return the main figure in a sentence, and whether it falls short of a guarantee."""
    rate = _rates.of_all_rows(result, target)
    rows = counted(result.n_rows, "test row") if is_test else "rows that are no test"
    if isinstance(result, GateEvaluation):
        if rate is None:
            return f"On {rows}, it accepted none.", False
        text = f"On {rows}, it accepted {_share(result.accepted_rate)}, and was wrong in "
        text += f"{_share(rate.share)} of those (95% interval {_range(rate)})."
    elif rate is None:
        return f"This was not measured, since no true {target} were given.", False
    else:
        text = f"On {rows}, the coverage was {_share(rate.share)} (95% interval {_range(rate)}), "
        size = _size(rate.figures.mean_size)
        if rate.figures.gives_intervals:
            text += f"and the mean width was {size}."
        else:
            width = subject.calibration.schema.width_of(target)
            text += f"and a set held {size} of the {width:,} {target} on average."
    falls_short = is_test and rate.falls_short
    if falls_short and rate.level is not None:
        side = "above" if rate.is_error else "below"
        text += f" The whole 95% interval is {side} the target of {percent(rate.level)}."
    return text, falls_short


def definition(subject: Subject, target: str) -> str:
    if subject.gate:
        return "A row is accepted if the model is sure enough of its choice. The rest get no label."
    return f"Coverage is {wording_of(subject, target).coverage}."


def overall(result: Result, target: str) -> Iterator[tuple[str, str]]:
    """Yield the lines of a table."""
    rate = _rates.of_all_rows(result, target)
    if isinstance(result, GateEvaluation):
        yield "Rows accepted", f"{result.n_accepted:,} ({_share(result.accepted_rate)})"
        yield "Errors among them", _with_range(rate) if rate else "none was accepted"
        yield "Errors if every row were accepted", _share(result.error_of_all)
        return
    assert rate is not None
    figures = rate.figures
    yield "Coverage", _with_range(rate)
    yield _size_title(figures), _size_with_range(figures, "95% interval ")
    if not figures.gives_intervals:
        yield "Empty sets", _share(figures.empty_rate)
    if isinstance(figures, Simulation):
        if not figures.gives_intervals:
            yield "Sets of one label", _share(figures.singleton_rate)
        yield "Questions a row", f"{figures.mean_questions:.2f}"
        if figures.mean_cost != figures.mean_questions:
            yield "Their cost a row", f"{figures.mean_cost:.3g}"
    elif not figures.gives_intervals:
        yield "Sets that are exactly the truth", _share(figures.singleton_hit_rate)
        if figures.unsure_rate is not None:
            yield "False share of those called present", _share(figures.false_discovery_rate)
            yield "Concepts left unsure", _share(figures.unsure_rate)


def by_class(subject: Subject, result: Result, target: str) -> Breakdown | None:
    if (n_classes := subject.calibration.schema.width_of(target)) == 1:
        return None
    rates, noun = list(_rates.of_classes(result, target)), _rates.class_noun(result, target)
    if isinstance(result, GateEvaluation):
        promised, columns = result.max_miss, ["Accepted as another", "Accepted"]
    else:
        figures: Any = _rates.figures_of(result, target)
        promised, columns = figures.alpha_by_class, ["Coverage", _size_title(figures)]
    return _breakdown(subject, target, rates, noun, columns, set(promised), n_classes)


def by_group(subject: Subject, result: Result, target: str) -> Breakdown | None:
    if not (result.groups and (rates := list(_rates.of_groups(result, target)))):
        return None
    if isinstance(result, GateEvaluation):
        columns = ["Errors among accepted", "Accepted"]
    else:
        columns = ["Coverage", _size_title(rates[0].figures)]
    are_promised = subject.calibration.schema.has_groups and subject.rule(target)._guaranteed
    promised = set(result.groups) if are_promised else set()
    return _breakdown(subject, target, rates, "group", columns, promised, len(result.groups))


def _breakdown(
    subject: Subject,
    target: str,
    rates: list[Rate],
    noun: str,
    columns: list[str],
    promised: set[str | int],
    n_all: int,
) -> Breakdown:
    def line(rate: Rate) -> Line:
        figures = rate.figures
        last = _share(figures.accepted_rate) if rate.is_error else _size_with_range(figures)
        cells = [f"{rate.n_rows:,}", _share(rate.share), _range(rate), last]
        if rate.name in promised and rate.level is not None:
            cells.append(f"{'≤' if rate.is_error else '≥'} {percent(rate.level)}")
        elif promised:
            cells.append("no")
        return Line(_rates.name_in_words(rate.name, noun), cells, rate.falls_short)

    titles = ["Rows", columns[0], "95% interval", columns[1]]
    if promised:
        titles.append("In the long run" if subject.online else "Guaranteed")
    shown, rest = rates, list[Rate]()
    if len(rates) > MOST_NAMED:
        worst_first = sorted(rates, key=lambda rate: rate.room)
        shown = worst_first[:_WORST_SHOWN]
        rest = rates if len(rates) <= MOST_LINES else worst_first[:MOST_LINES]
    return Breakdown(
        noun=noun,
        is_of_true_rows=noun != "group" and not subject.rule(target)._gives_intervals,
        has_guarantees=bool(promised),
        columns=titles,
        lines=list(map(line, shown)),
        rest=list(map(line, rest)),
        n_counted=len(rates),
        n_short=sum(rate.falls_short for rate in rates),
        n_uncounted=n_all - len(rates),
    )


def _share(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _range(rate: Rate) -> str:
    return " to ".join(map(_share, rate.interval))


def _with_range(rate: Rate) -> str:
    return f"{_share(rate.share)} (95% interval {_range(rate)})"


def _size_title(figures: Any) -> str:
    return "Mean width" if figures.gives_intervals else "Mean set size"


def _size_with_range(figures: Any, title: str = "") -> str:
    ends = figures.size_interval
    return _size(figures.mean_size) + (f" ({title}{' to '.join(map(_size, ends))})" if ends else "")


def _size(size: float) -> str:
    if size == math.inf:
        return "infinite"
    return f"{size:,.2f}" if size >= 0.1 else f"{size:.2g}"
