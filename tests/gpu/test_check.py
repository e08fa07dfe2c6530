"""The command that checks a GPU: what it selects, its time limits and its summary."""

import ast
import json
import re
import sys
import time
import tomllib
from types import SimpleNamespace

import pytest

from benchmarks import gpu_check
from tests.conftest import check_gpu_tests_are_selected


def test_the_parts_end_within_eight_minutes():
    assert gpu_check._SECONDS_TO_START + sum(gpu_check.SECONDS.values()) < 8 * 60


def test_its_files_import_only_what_the_package_needs():
    project = tomllib.loads((gpu_check.ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    allowed = {re.split("[>=]", requirement)[0] for requirement in project["dependencies"]}
    allowed |= {"sklearn", "pytest", "senn_fast", "tests", "benchmarks", *sys.stdlib_module_names}
    for path in gpu_check.files_with_gpu_tests():
        for statement in ast.parse(path.read_text("utf-8")).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                module = getattr(statement, "module", statement.names[0].name)
                assert module.split(".")[0] in allowed, f"{path}: import {module} in its test"


@pytest.mark.parametrize(
    "mark", [pytest.mark.gpu.mark, pytest.mark.skipif(False, reason="needs CUDA").mark]
)
def test_a_test_that_it_would_pass_over_is_an_error(mark, tmp_path):
    item = SimpleNamespace(
        nodeid="lost",
        path=tmp_path / "test_elsewhere.py",
        get_closest_marker=lambda name: name == mark.name,
        iter_markers=lambda name: [mark],
    )
    with pytest.raises(pytest.UsageError, match="would not run lost"):
        check_gpu_tests_are_selected([item])


def test_a_part_that_hangs_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_SECONDS_TO_SUM_UP", 0.1)
    command = "sh", "-c", "trap '' INT; sleep 600"
    outcome = gpu_check.run(command, tmp_path / "log", time.monotonic() + 0.3)
    assert outcome.verdict == "OUT OF TIME"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("echo '== ERROR SUMMARY: 0 errors'", "passed"),
        ("echo '== ERROR SUMMARY: 2 errors'; exit 1", "FAILED"),
        ("echo '== Error: Device not supported'; exit 1", "not run"),
    ],
)
def test_the_sanitizers_verdict(tmp_path, monkeypatch, script, verdict):
    check, log = gpu_check.Check(tmp_path), tmp_path / "log"
    monkeypatch.setenv("PATH", str(tmp_path))
    assert check.sanitizer(log, time.monotonic() + 600).verdict == "not run"
    (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    assert check.sanitizer(log, time.monotonic() + 600).verdict == verdict


def test_the_summary_comes_last_with_each_target_beside_its_figures(tmp_path, capsys):
    class Measured(gpu_check.Check):
        def job(self, log, deadline):
            shared = {"work": "sets", "name": "ms", "target": "at most 0.3"}
            figures = [{"model": "a", "value": 0.2, "met": True}]
            figures += [{"model": "b", "value": 0.5, "met": False}]
            self.figures.write_text("\n".join(json.dumps(shared | own) for own in figures))
            return gpu_check.Outcome("FAILED", "1 failed")

    assert Measured(tmp_path, on_emulator=True).run_parts(["job", "benchmarks"]) == 1
    summary = (tmp_path / "summary.txt").read_text("utf-8")
    assert summary.endswith("For a, b:\n  sets, ms: 0.2  0.5  (target: at most 0.3, MISSED)\n")
    assert re.search("no GPU was used.*job +FAILED.*benchmarks +not run", summary, re.DOTALL)
    assert summary in capsys.readouterr().out
