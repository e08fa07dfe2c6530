import re
import runpy
from pathlib import Path

import pytest
from huggingface_hub.errors import LocalEntryNotFoundError
from matplotlib import pyplot

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def output_of(name, **settings):
        runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**settings)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    yield output_of
    pyplot.close("all")


def assert_covers(output, n_kinds=2):
    coverages = re.search(r"^coverage +(.+)", output, re.MULTILINE)[1].split()
    assert len(coverages) >= n_kinds
    assert min(map(float, coverages[:n_kinds])) >= 0.85
    assert ": predicted" in output


def test_own_model(run):
    assert_covers(run("own_model"))
    assert Path("own_model.png").stat().st_size


def test_senn(run):
    output = run("senn", epochs=1, n_held=150, alpha=0.05)
    assert_covers(output, n_kinds=1)
    assert re.search(r": if c\d+ \(like \d\) ", output)


def test_concept_embeddings(run):
    output = run("concept_embeddings", epochs=2, n_held=150, alpha=0.1)
    assert_covers(output)
    assert re.search(r": if (loop=|top=|stem|flat base)", output)


def test_select_concepts(run):
    assert "Found 10 of the 10" in run("select_concepts")
    assert Path("select_concepts.png").stat().st_size


def test_pretrained_backbone(run):
    try:
        assert_covers(run("pretrained_backbone"))
    except LocalEntryNotFoundError:
        pytest.skip("the weights cannot be downloaded from here")
