"""Tables of text, for a terminal and for a notebook."""

import html
from collections.abc import Sequence
from typing import TypeAlias

from senn_fast._core.text import printable_name

Table: TypeAlias = Sequence[Sequence[str]]
"""Lines of cells. The first is the header."""


def as_text(table: Table) -> str:
    """Cells stay text: a control character is shown as its escape."""
    lines = [[printable_name(cell) for cell in line] for line in table]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_html(table: Table, caption: str = "") -> str:
    """Cells stay text. The two classes keep MathJax 2 and 3 from reading dollars as maths."""
    lines = (
        "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in line)
        for line, tag in zip(table, ["th"] + ["td"] * len(table), strict=False)
    )
    title = f"<caption>{html.escape(caption)}</caption>" if caption else ""
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{body}</table>'
