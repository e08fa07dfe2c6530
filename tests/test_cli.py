import re
import socket

import pytest

from senn_fast._cli import main


def test_the_demo_runs_without_a_network(capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    coverages = re.search(r"^coverage +(\S+) +(\S+)$", output, re.MULTILINE).groups()
    assert [float(coverage) for coverage in coverages] == pytest.approx([0.95, 0.95], abs=0.035)
    assert len(re.findall(r": predicted\. \S+: if \w+ 0\.\d+ -> ", output)) == 3
    assert re.search(r"ms on the native backend, and \d+ ms on the reference", output)
    selected = list(map(int, re.findall(r"^  (\d+) .* favours", output, re.MULTILINE)))
    assert sum(concept < 10 for concept in selected) >= max(5, len(selected) - 2)


def test_no_command_prints_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: senn-fast" in capsys.readouterr().err
