import re
import runpy
from pathlib import Path

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from matplotlib import pyplot

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def output_of(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    yield output_of
    pyplot.close("all")


def assert_covers(output):
    for coverage in re.search(r"^coverage +(\S+) +(\S+)", output, re.MULTILINE).groups():
        assert float(coverage) >= 0.85
    assert ": predicted" in output


def test_own_model(run):
    assert_covers(run("own_model"))
    assert Path("own_model.png").stat().st_size


def test_select_concepts(run):
    assert "Found 10 of the 10" in run("select_concepts")
    assert Path("select_concepts.png").stat().st_size


def test_pretrained_backbone(run):
    try:
        assert_covers(run("pretrained_backbone"))
    except LocalEntryNotFoundError:
        pytest.skip("the weights cannot be downloaded from here")
