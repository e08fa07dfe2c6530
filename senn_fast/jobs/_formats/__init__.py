"""The kinds of file that a job reads, each through its usual library."""

import importlib
from pathlib import Path

from senn_fast.jobs._formats.table import InputSpec, Table, reading

_READERS = {
    ".npy": "arrays.Npy",
    ".npz": "arrays.Npz",
    ".safetensors": "arrays.Safetensors",
    ".parquet": "parquet.Parquet",
    ".pq": "parquet.Parquet",
    ".csv": "text.Csv",
    ".tsv": "text.Csv",
    ".txt": "text.Csv",
}
SUFFIXES = tuple(_READERS)


def scan(path: Path, role: InputSpec) -> Table:
    """Read a file's header. pandas and pyarrow load only for the files that need them."""
    if path.suffix.lower() not in _READERS:
        raise ValueError(f"{path} is not a kind of file that is read: {', '.join(SUFFIXES)}")
    module, name = _READERS[path.suffix.lower()].split(".")
    reader = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    with reading(path):
        table = reader.scan(path, role)
    if not table.shape or (len(table.shape) > 2 and role.name != "context"):
        raise ValueError(f"{path} must hold rows of {role.name}, but has shape {table.shape}")
    return table
