"""Each command returns its result for ``--json``, and the same in words."""

import dataclasses
from typing import Any, TypeAlias

from senn_fast import jobs

_Outcome: TypeAlias = tuple[Any, str]


def demo() -> _Outcome:
    from senn_fast._cli.demo import run

    run()
    return None, ""


def bench() -> _Outcome:
    from senn_fast._cli.bench import as_text, measure

    report = measure()
    return report, as_text(report)


def calibrate(**options: Any) -> _Outcome:
    report = jobs.calibrate(**options)
    return report, f"Calibrated on {_rows(report)}"


def predict(**options: Any) -> _Outcome:
    report = jobs.predict(**options)
    return report, f"Built the sets, at alpha={report['alpha']}, of {_rows(report)}"


def evaluate(**options: Any) -> _Outcome:
    evaluation = jobs.evaluate(**options)
    return dataclasses.asdict(evaluation), repr(evaluation)


def select(**options: Any) -> _Outcome:
    report = jobs.select(**options)
    rows = f"The statistic was fitted on {report['n_rows_fitted']} of {report['n_rows']} rows."
    return report, f"{report['summary']}\n\n{rows}"


def _rows(report: dict[str, Any]) -> str:
    reused = f", {report['n_reused']} of them done before" * bool(report["n_reused"])
    return f"{report['n_rows']} rows in {report['n_shards']} shards{reused}: {report['out']}"
