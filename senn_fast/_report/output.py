"""A report's file, which takes the place of nothing but an earlier report."""

import tempfile
from pathlib import Path

from senn_fast._core import files

OPENING = "<!DOCTYPE html>\n<!-- senn_fast.report -->\n"


def check_can_write(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    if path.exists() and not (path.is_file() and _is_empty_or_ours(path)):
        raise FileExistsError(f"{path} exists and is not a report; write somewhere else")
    with files.writing(path), tempfile.TemporaryFile(dir=path.resolve().parent):
        pass


def _is_empty_or_ours(path: Path) -> bool:
    with path.open(encoding="latin-1") as file:  # which reads any bytes, and either line end
        return file.read(len(OPENING)) in ("", OPENING)


def write(path: Path, html: str) -> None:
    check_can_write(path)  # another file may have come since the work began
    with files.replacing(path) as file:
        file.write((OPENING + html).encode())
