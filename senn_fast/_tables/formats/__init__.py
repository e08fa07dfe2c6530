"""The file formats that a job reads, each through its usual library."""

import importlib
from dataclasses import replace
from pathlib import Path

from senn_fast._tables.formats.table import InputSpec, Stamp, Table, reading

READERS = {
    ".npy": "arrays.Npy",
    ".npz": "arrays.Npz",
    ".safetensors": "arrays.Safetensors",
    ".parquet": "parquet.Parquet",
    ".pq": "parquet.Parquet",
    ".csv": "text.Csv",
    ".tsv": "text.Csv",
    ".txt": "text.Csv",
}
"""For each suffix, a module of this package and its subclass of ``Table``, which has a
class method ``scan(path, spec)`` that reads the header."""

_COMPRESSED = ".gz", ".bz2", ".xz"


def reader_of(path: Path) -> str | None:
    """Return a file's entry in ``READERS``. Text may be compressed."""
    if path.suffix.lower() not in _COMPRESSED:
        return READERS.get(path.suffix.lower())
    reader = READERS.get(path.with_suffix("").suffix.lower())
    return reader if reader == "text.Csv" else None


def scan(path: Path, spec: InputSpec) -> Table:
    """Read a file's header. pyarrow and scipy load only for the files that need them."""
    if (entry := reader_of(path)) is None:
        raise ValueError(
            f"{path} is not in a format that jobs read: {', '.join(READERS)}, or such text "
            f"compressed as {', '.join(_COMPRESSED)}"
        )
    module, name = entry.split(".")
    reader = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    with reading(path):
        stamp = Stamp.of(path)
        if not stamp.size:
            raise ValueError("it is empty, as a failed export is. Write it again, or remove it")
        table = replace(reader.scan(path, spec), stamps=(stamp,))
    if not table.shape or (len(table.shape) > 2 and spec.name != "context"):
        raise ValueError(f"{path} must hold rows of {spec.name}, but has shape {table.shape}")
    return table
