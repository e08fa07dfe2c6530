"""The answers that a person has given about some rows, in a file that is whole at all times."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from senn_fast._core import files
from senn_fast.jobs._sets_csv import check_not_edited

KIND, FORMAT_VERSION = "answers", 2


class AnswerLog:
    """Answers belong to the rows, so any calibration and any ``alpha`` may use them.

    Attributes:
        lines: int64 ``(answers, 4)``: the question's number, the row, the concept and the code.
    """

    def __init__(self, folder: Path, activations: np.ndarray) -> None:
        self._path, self.lines = folder / "_answers.safetensors", np.empty((0, 4), np.int64)
        self._rows = files.digest({}, {"rows": activations.astype(np.float32)})
        self._written: list[str] = []  # the digests of the tables
        if self._path.exists():
            settings, arrays = files.read(self._path, KIND, FORMAT_VERSION)
            if settings["activations"] != self._rows:
                raise FileExistsError(
                    f"{folder} holds answers about other rows, or about these in another order. "
                    "Write somewhere else"
                )
            self.lines, self._written = arrays["answers"], settings.get("tables", [])
        elif folder.is_file() or any(folder.glob("[!.]*")):
            raise FileExistsError(f"{folder} exists and holds no answers; name a new folder")
        folder.mkdir(exist_ok=True)
        for path in folder.iterdir():
            if files.DRAFT.fullmatch(path.name):
                path.unlink()

    def add(self, row: int, concepts: np.ndarray, codes: np.ndarray) -> None:
        """Keep the answers to one question."""
        number = self.lines[:, 0].max(initial=-1) + 1
        added = np.column_stack(np.broadcast_arrays(number, row, concepts, codes))
        self.lines = np.vstack([self.lines, added])
        self.save()

    def undo(self) -> None:
        """Drop the answers to the last question."""
        self.lines = self.lines[self.lines[:, 0] < self.lines[:, 0].max(initial=0)]
        self.save()

    def save(self) -> None:
        settings = {"activations": self._rows, "tables": self._written}
        files.write(self._path, KIND, FORMAT_VERSION, settings, {"answers": self.lines})

    def claim_tables(self, tables: Mapping[Path, bytes]) -> None:
        """Raise if a file was edited. Else note that it may hold what it does, or its new table."""
        new = [hashlib.sha256(table).hexdigest() for table in tables.values()]
        old = [check_not_edited(path, self._written + new) for path in tables]
        self._written = [digest for digest in dict.fromkeys(old + new) if digest]
        self.save()
