import io
import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

import senn_fast as sf
from senn_fast._cli import main

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
GUIDE = sorted(DOCS.glob("guide/*.md"))
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text("utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def run_commands(script):
    """Other commands than ours install, build or serve, and have tests of their own."""
    for line in script.replace("\\\n", "").splitlines():
        if line.startswith("senn-fast "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:(torch|knockpy|mapie).*",
    "ignore:The 'temperature'",
    "ignore:invalid escape sequence",
)
@pytest.mark.parametrize(
    "page", [page for page in (ROOT / "README.md", *PAGES) if "```py" in read(page)], ids=name_of
)
def test_a_page_runs_by_itself_in_an_empty_folder(page, tmp_path, monkeypatch, capsys):
    """Later examples carry on from the page's first, and many assert what they claim."""
    examples = EXAMPLE.findall(read(page))
    assert len(examples) == len(re.findall("```(py|sh|bash)", read(page)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nq\n"))  # the expert of `senn-fast ask`
    names = {}
    for language, code in examples:
        capsys.readouterr()  # or an earlier example's output would pass for this one's
        if language == "sh":
            run_commands(code)
        else:
            exec(code, names)
        pyplot.close("all")
        if "print(" in code:
            assert capsys.readouterr().out.strip() not in ("", "None")


@pytest.mark.parametrize("page", GUIDE, ids=name_of)
def test_a_page_of_the_guide_opens_with_an_example(page):
    first = EXAMPLE.search(read(page))
    introduction = read(page)[: first.start()]
    assert "\n## " not in introduction
    assert len(introduction.split()) <= 70
    assert not first[2].startswith("senn-fast "), "a command needs its input files made first"


def test_the_readme_shows_what_its_example_prints(capsys):
    code = next(
        code for language, code in EXAMPLE.findall(read(ROOT / "README.md")) if language == "python"
    )
    exec(code, {})
    printed = capsys.readouterr().out
    shown = code.rpartition("# ")[2].strip()
    assert [part for part in shown.split(" ... ") if part not in printed] == []


def test_every_page_is_in_the_readme_and_on_the_site():
    readme, site = read(ROOT / "README.md"), read(ROOT / "mkdocs.yml")
    names = [page.relative_to(DOCS).as_posix() for page in PAGES]
    assert [x for x in names if f"(docs/{x})" not in readme or f"- {x}\n" not in site] == []


def test_every_public_name_is_in_the_reference():
    text = read(DOCS / "reference" / "api.md")
    assert all(getattr(sf, name).__doc__ for name in sf.__all__)
    modules = sf, sf.rules, sf.jobs, sf.models, sf.datasets, sf.plots
    names = [name for module in modules for name in module.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []
