"""MkDocs hooks. They add the README, the examples and the API reference, and set formulas."""

import posixpath
import re
from pathlib import Path

import griffe
from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(ROOT.glob("examples/[!_]*.py"))
MOVED = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "LICENSE": "LICENSE.md",
    "CITATION.cff": "CITATION.md",
    "benchmarks/README.md": "benchmarks.md",
    "examples": "examples/index.md",
    **{f"examples/{path.name}": f"examples/{path.stem}.md" for path in EXAMPLES},
}
"""The page of each file outside docs/."""

SHARED_ENTRY = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)
FORMULA = re.compile(r"^(?P<indent> *)```math\n(?P<latex>.*?)^ *```", re.DOTALL | re.MULTILINE)


class SharedEntries(griffe.Extension):
    """Keeps a docstring's entry ``a, b: text`` whole, where ``b`` would be read as a type."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = SHARED_ENTRY.sub(
                lambda match: match[0].replace(", ", ",\N{NO-BREAK SPACE}"), obj.docstring.value
            )


def on_files(files, config):
    package = griffe.load("senn_fast", search_paths=[ROOT], allow_inspection=False)
    pages = {page: _page_of(source) for source, page in MOVED.items()} | dict(_reference(package))
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """Point the repository's links at the site's pages, and turn formulas into MathML."""
    uri = page.file.src_uri
    source = next((x for x, moved in MOVED.items() if moved == uri), f"docs/{uri}")

    def relinked(match):
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match[0]))
        target = MOVED.get(target, target.removeprefix("docs/"))
        return posixpath.relpath(target, posixpath.dirname(uri) or ".")

    def formula(match):
        indent = "    " if match["indent"] else ""  # what keeps it inside a list
        return indent + convert(match["latex"], display="block")

    if not uri.startswith("examples/"):
        markdown = re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", relinked, markdown)
    return FORMULA.sub(formula, markdown)


def _page_of(source):
    path = ROOT / source
    if path.is_dir():
        lines = (f"- [{x.name}]({x.stem}.md): {_first_line(x)}\n" for x in EXAMPLES)
        return f"# Examples\n\n{''.join(lines)}"
    text, language = path.read_text("utf-8"), "python" if path.suffix == ".py" else "text"
    return text if path.suffix == ".md" else f"# {source}\n\n````{language}\n{text}````\n"


def _first_line(path):
    return path.read_text("utf-8").partition("\n")[0].strip('"')


def _reference(package):
    """Yield a page for the package's own public names, and one for each public module."""
    names = sorted(set(package.imports) - {"lazy_loader"}, key=str.casefold)
    modules = [package[name] for name in names if package[name].is_module]
    own = [f"senn_fast.{name}" for name in names if not package[name].is_module]
    yield "docstrings/senn_fast.md", _listing("senn_fast", "", own)
    for module in modules:
        parts = [x for x in module.modules.values() if not x.is_alias and x.name[0] != "_"]
        paths = [f"{part.path}.{name}" for part in (module, *parts) for name in _public(part)]
        yield f"docstrings/{module.name}.md", _listing(module.path, module.docstring.value, paths)


def _public(module):
    return [x for x in module.exports or () if not module[x].is_module]


def _listing(title, introduction, paths):
    return "\n\n".join([f"# {title}", introduction, *(f"::: {path}" for path in paths)])
