"""A head in .npz or safetensors: ``W0, b0[, W1, b1]`` and ``sigmoid``, or a ``state_dict``."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from senn_fast._core.devices import to_numpy
from senn_fast._heads.stack import Head
from senn_fast._inputs.targets import Names, as_names
from senn_fast._tables.formats.arrays import framework_for
from senn_fast._tables.formats.table import reading
from senn_fast._tables.report import LOGGER

_WANTED = re.compile(r"[wb]\d+|sigmoid|activation|concept_names|label_names", re.IGNORECASE)
_PARAMETER = re.compile(r"(.*\.)?(weight|bias)")
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_ADVICE = "Pass any other head as package.module:factory"


class HeadFile(NamedTuple):
    head: Head
    concept_names: Names
    label_names: Names


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".npz", ".safetensors"):
        raise ValueError(
            f"{path} cannot be read: a head must be .npz or .safetensors, or a function's name as "
            "package.module:factory; a pickle, such as .pt, is never read"
        )


def read_head(path: Path, sigmoid: bool | None = None, relu: bool = False) -> HeadFile:
    """Read a head, given what a ``state_dict`` cannot say.

    Args:
        sigmoid: whether one comes first.
        relu: whether a ReLU stands between each two layers.
    """
    with reading(path):
        keys, arrays = _arrays(path)
        if "sigmoid" in arrays:
            flag = str(np.ravel(arrays["sigmoid"])[0]).lower()
            if flag not in _FLAGS:
                raise ValueError(f"its sigmoid must be true or false, got {flag!r}")
            if sigmoid not in (None, _FLAGS[flag]):
                raise ValueError(f"its sigmoid is {flag}, but the job was told otherwise")
            sigmoid = _FLAGS[flag]
        if "activation" in arrays:
            if (name := np.ravel(arrays["activation"]).astype(str)[0].lower()) != "relu":
                raise ValueError(f"its activation is {name!r}, where a file's is ReLU. {_ADVICE}")
            relu = True
        if "w0" not in arrays and any(key.endswith("weight") for key in arrays):
            layers = _layers_of_state_dict(keys, arrays)
            _check_steps_are_known(layers, sigmoid, relu)
            steps = " -> ReLU -> ".join(layer + "weight" for layer in layers)
            first = "sigmoid -> " if sigmoid else ""
            LOGGER.info(f"head: a state_dict, read as {first}{steps}")
            weights, biases = (
                [arrays.get(x + kind) for x in layers] for kind in ("weight", "bias")
            )
        else:
            depth = next(i for i in itertools.count() if f"w{i}" not in arrays)
            expected = {f"{kind}{i}" for kind in "wb" for i in range(depth)}
            if not depth or any(key[1:].isdecimal() and key not in expected for key in arrays):
                raise ValueError(
                    f"a head is W0, b0[, W1, b1] and sigmoid, or a state_dict, but it holds "
                    f"{keys!r:.200}"
                )
            weights, biases = ([arrays.get(f"{kind}{i}") for i in range(depth)] for kind in "wb")
        head = Head(weights, biases, link="sigmoid" if sigmoid else None)
        names = (
            as_names(arrays[key].astype(str), key) if key in arrays else None
            for key in ("concept_names", "label_names")
        )
        return HeadFile(head, *names)


def _layers_of_state_dict(keys: list[str], arrays: dict[str, np.ndarray]) -> list[str]:
    """Return the prefixes of the linear layers, in order."""
    layers = [key.removesuffix("weight") for key in arrays if key.endswith("weight")]
    expected = {layer + kind for layer in layers for kind in ("weight", "bias")}
    for key in keys:
        is_matrix = not key.endswith("weight") or np.ndim(arrays.get(key.lower(), 0)) == 2
        if not _WANTED.fullmatch(key) and not (key.lower() in expected and is_matrix):
            raise ValueError(f"a state_dict must hold linear layers alone, not {key!r}. {_ADVICE}")
    parts = {layer: re.fullmatch(r"(.*?)(\d*)\.?", layer) for layer in layers}
    numbers = {layer: int(match[2]) for layer, match in parts.items() if match and match[2]}
    stems = {match[1] for match in parts.values() if match}
    if len(layers) > 1 and (len(stems) > 1 or len(numbers) < len(layers)):
        raise ValueError(f"the names {layers!r:.200} do not say which layer comes first. {_ADVICE}")
    is_sequential = all(stem[-1:] in ("", ".") for stem in stems)
    if is_sequential and any(number + 1 in numbers.values() for number in numbers.values()):
        raise ValueError(f"its layers {layers!r:.200} have no ReLU between them. {_ADVICE}")
    return sorted(layers, key=lambda layer: numbers.get(layer, 0))


def _check_steps_are_known(layers: list[str], sigmoid: bool | None, relu: bool) -> None:
    """A step without weights leaves no trace in a ``state_dict``, so the user must name it."""
    questions = []
    starts_with_layer = layers[0] in ("", "0.")  # a Linear, or a Sequential that opens with one
    if sigmoid is None and not starts_with_layer:
        questions.append(
            "what comes before its first layer. Pass --sigmoid if that is a sigmoid, or "
            "--no-sigmoid if it is nothing or a step such as Dropout"
        )
    if len(layers) > 1 and not relu:
        questions.append("which activation stands between its layers. Pass --relu if that is ReLU")
    if questions:
        unknown = ". Nor does it say ".join(questions)
        raise ValueError(f"a state_dict does not say {unknown}. {_ADVICE}")


def _is_wanted(key: str) -> bool:
    return bool(_WANTED.fullmatch(key) or _PARAMETER.fullmatch(key))


def _arrays(path: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return all the names in the file, and the arrays that belong to a head."""
    if path.suffix.lower() == ".npz":
        with path.open("rb") as handle, np.lib.npyio.NpzFile(handle) as archive:
            return list(archive), {k.lower(): archive[k] for k in archive if _is_wanted(k)}
    with safetensors.safe_open(path, "numpy") as file:
        dtypes = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
    arrays = {key: np.array(metadata[key]) for key in ("sigmoid", "activation") if key in metadata}
    for key in filter(_is_wanted, dtypes):
        with safetensors.safe_open(path, framework_for(dtypes[key])) as file:
            arrays[key.lower()] = to_numpy(file.get_tensor(key))
    return list(dtypes), arrays
