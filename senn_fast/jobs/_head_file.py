"""A head in a file: ``W0, b0[, W1, b1]`` and ``sigmoid``, as .npz or safetensors."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from senn_fast._core.devices import to_numpy
from senn_fast._heads.stack import Head
from senn_fast._inputs.targets import Names, as_names
from senn_fast.jobs._formats.arrays import framework_for
from senn_fast.jobs._formats.table import reading

_WANTED = re.compile(r"[wb]\d+|sigmoid|concept_names|label_names", re.IGNORECASE)
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class HeadFile(NamedTuple):
    head: Head
    concept_names: Names
    label_names: Names


def read_head(path: Path) -> HeadFile:
    with reading(path):
        keys, arrays = _arrays(path)
        depth = next(i for i in itertools.count() if f"w{i}" not in arrays)
        expected = {f"{kind}{i}" for kind in "wb" for i in range(depth)}
        if not depth or any(key[1:].isdecimal() and key not in expected for key in arrays):
            raise ValueError(f"a head is W0, b0[, W1, b1] and sigmoid, but it holds {keys!r:.200}")
        flag = str(np.ravel(arrays.get("sigmoid", False))[0]).lower()
        if flag not in _FLAGS:
            raise ValueError(f"its sigmoid must be true or false, got {flag!r}")
        weights, biases = ([arrays.get(f"{kind}{i}") for i in range(depth)] for kind in "wb")
        head = Head(weights, biases, link="sigmoid" if _FLAGS[flag] else None)
        names = (
            as_names(arrays[key].astype(str), key) if key in arrays else None
            for key in ("concept_names", "label_names")
        )
        return HeadFile(head, *names)


def _arrays(path: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return all the names in the file, and the arrays that belong to a head."""
    if path.suffix.lower() == ".npz":
        with path.open("rb") as handle, np.lib.npyio.NpzFile(handle) as archive:
            return list(archive), {k.lower(): archive[k] for k in archive if _WANTED.fullmatch(k)}
    if path.suffix.lower() != ".safetensors":
        raise ValueError(
            "a head must be .npz or .safetensors, or a function's name as package.module:factory; "
            "a pickle, such as .pt, is never read"
        )
    with safetensors.safe_open(path, "numpy") as file:
        dtypes = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
        arrays = {
            k.lower(): np.array(x) for k, x in (file.metadata() or {}).items() if k == "sigmoid"
        }
    for key in filter(_WANTED.fullmatch, dtypes):
        with safetensors.safe_open(path, framework_for(dtypes[key])) as file:
            arrays[key.lower()] = to_numpy(file.get_tensor(key))
    return list(dtypes), arrays
