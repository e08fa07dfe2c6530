import json
import re
import socket

import pytest

from senn_fast._cli import bench, main


def test_the_demo_runs_without_a_network(capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    coverages = re.search(r"^coverage +(\S+) +(\S+)$", output, re.MULTILINE).groups()
    assert [float(coverage) for coverage in coverages] == pytest.approx([0.95, 0.95], abs=0.035)
    assert len(re.findall(r": predicted from .+: if .+ were (?:present|absent)", output)) == 3
    assert re.search(r"ms on the native backend, and \d+ ms on the reference", output)
    assert float(re.search(r"^coverage +(\S+)$", output, re.MULTILINE)[1]) > 0.91
    assert re.search(r"label set: \{.+,.+\}\n    \w+\? (yes|no): \{", output)
    selected = list(map(int, re.findall(r"^  (\d+) .* favours", output, re.MULTILINE)))
    assert sum(concept < 10 for concept in selected) >= max(5, len(selected) - 2)


def test_no_command_prints_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: senn-fast" in capsys.readouterr().err


@pytest.fixture
def quick_bench(monkeypatch):
    """Every workload, on few rows."""
    quick = [
        one._replace(inputs=[x[:1000] for x in one.inputs], reference_rows=one.reference_rows and 4)
        for one in bench.workloads()
    ]
    monkeypatch.setattr(bench, "_SECONDS_EACH", 0)
    monkeypatch.setattr(bench, "workloads", lambda: quick)
    return quick


def test_bench_times_every_operation_on_every_backend(quick_bench, capsys):
    assert main(["bench", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    timed = {(one["operation"], one["backend"]) for one in report["results"] if one["seconds"] > 0}
    for one in quick_bench:
        names = {"reference", "native"} | (set() if one.needs else {"numba"})
        assert {backend for name, backend in timed if name == one.name} - {"cuda"} == names
    assert re.search(r"^topk_score +native +1,000 ", bench.as_text(report), re.MULTILINE)


def test_bench_reports_no_time_for_a_wrong_answer(quick_bench, capsys):
    quick_bench[:] = [quick_bench[0]._replace(run=lambda _, x, backend: x + len(backend))]
    assert main(["bench"]) == 1
    assert "topk_score on 'numba' differs from the reference" in capsys.readouterr().err
