import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import senn_fast as sf

ROOT = Path(__file__).parent.parent


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:(torch|knockpy|mapie).*",
    "ignore:The 'temperature'",
    "ignore:invalid escape sequence",
)
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_readme_and_each_page_run(page, tmp_path, monkeypatch, capsys):
    """Every page carries on from the README's example."""
    monkeypatch.chdir(tmp_path)
    exec("\n".join(snippets(ROOT / "README.md") + snippets(page)), {})
    pyplot.close("all")
    assert ": predicted" in capsys.readouterr().out


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert all(getattr(sf, name).__doc__ for name in sf.__all__)
    modules = sf, sf.rules, sf.jobs, sf.models, sf.datasets, sf.plots
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if f"`{name}" not in text] == []
