import pytest

import senn_fast as sf
from senn_fast._report import page
from tests.reports import Page


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def words_of(out, monkeypatch):
    """Writes a report without its pictures, which take most of its time, and reads it."""
    monkeypatch.setattr(page, "drawn", lambda *_, **__: "data:,")

    def write(*arguments, **options):
        sf.report(*arguments, out=out, **options)
        return Page(out)

    return write
