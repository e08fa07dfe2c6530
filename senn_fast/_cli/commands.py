"""Each command returns its result for ``--json``, and the same in words."""

import dataclasses
import re
from pathlib import Path
from typing import Any, TypeAlias

from senn_fast import jobs
from senn_fast._tables.formats.table import reading

_Outcome: TypeAlias = tuple[Any, str]

_NUMBERED_NAME = re.compile(r"([0-9]{1,9})[\s,;:]+(.+)")


def demo() -> _Outcome:
    from senn_fast._cli.demo import run

    run()
    return None, ""


def bench() -> _Outcome:
    from senn_fast._cli.bench import as_text, measure

    report = measure()
    return report, as_text(report)


def _with_names(options: dict[str, Any]) -> dict[str, Any]:
    """Read any names that are given as a file."""
    for noun in "concept", "label":
        names = options.get(f"{noun}_names", ())
        if len(names) == 1 and (path := Path(names[0])).is_file():
            encoding = options.get("encoding", {}).get(f"{noun}s")
            options[f"{noun}_names"] = _names_in(path, encoding)
    return options


def calibrate(**options: Any) -> _Outcome:
    pairs = options.get("alpha_by_label", ())
    options["alpha_by_label"] = dict(pairs)
    if len(options["alpha_by_label"]) < len(pairs):
        raise ValueError("--alpha-by-label names one label twice")
    report = jobs.calibrate(**_with_names(options))
    return report, f"Calibrated on {_rows(report)}"


def predict(**options: Any) -> _Outcome:
    report = jobs.predict(**options)
    if "max_error" in report:
        return report, f"Decided, at max_error={report['max_error']}, on {_rows(report)}"
    return report, f"Built the sets, at alpha={report['alpha']}, of {_rows(report)}"


def evaluate(**options: Any) -> _Outcome:
    evaluation = jobs.evaluate(**options)
    return dataclasses.asdict(evaluation), repr(evaluation)


def monitor(**options: Any) -> _Outcome:
    report = jobs.monitor(**_with_names(options))
    return report, report["summary"]


def select(**options: Any) -> _Outcome:
    report = jobs.select(**options)
    rows = f"The statistic was fitted on {report['n_rows_fitted']} of {report['n_rows']} rows."
    return report, f"{report['summary']}\n\n{rows}"


def ask(**options: Any) -> _Outcome:
    from senn_fast._cli.ask import run

    report = run(**options)
    rest = ". Run this again to go on" * (report["n_done"] < report["n_rows"])
    return report, (
        f"{report['n_done']} of {report['n_rows']} rows are done, after {report['n_questions']} "
        f"questions: {report['out']}{rest}"
    )


def _names_in(path: Path, encoding: str | None) -> list[str]:
    """Return a file's lines. If they are numbered, as in CUB's ``classes.txt``, their rest."""
    from senn_fast._tables.formats.records import opened

    with reading(path), opened(path, encoding) as file:
        lines = [line.strip() for line in file.read().removeprefix("\ufeff").split("\n")]
    lines = list(filter(None, lines))
    numbered = {int(x[1]): x[2] for x in map(_NUMBERED_NAME.fullmatch, lines) if x}
    for first in 0, 1:
        if sorted(numbered) == list(range(first, first + len(lines))):
            return [name for _, name in sorted(numbered.items())]
    return lines


def _rows(report: dict[str, Any]) -> str:
    reused = f", {report['n_reused']} of them done before" * bool(report["n_reused"])
    return f"{report['n_rows']} rows in {report['n_shards']} shards{reused}: {report['out']}"
