"""Versioned safetensors files that are written whole or not at all, and checked when read."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy


def write(
    path: Path, kind: str, version: int, settings: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    text = json.dumps(settings, allow_nan=False)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {
        "format": f"senn_fast.{kind}",
        "format_version": str(version),
        "settings": text,
        "sha256": _digest(text, arrays),
    }
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    target = path.resolve()  # write through a link, not over it
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(safetensors.numpy.save(arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the settings and the arrays, or raise an error that says what the file is instead."""
    with path.open("rb") as file:
        opening = file.read(9)  # a safetensors file opens with an 8-byte length, then JSON
    foreign = f"{path} is not a senn_fast {kind}"
    try:
        with safetensors.safe_open(path, framework="numpy") as stored:
            metadata = stored.metadata() or {}
            if metadata.get("format") != f"senn_fast.{kind}":
                raise ValueError(f"{foreign}, but a safetensors file that holds something else")
            version = metadata.get("format_version", "")
            if version.isdecimal() and int(version) > newest:
                raise ValueError(
                    f"{path} has format version {version}, which is newer than the {newest} that "
                    "this release reads. Upgrade senn_fast"
                )
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        if opening[8:] == b"{" or (len(opening) <= 8 and not any(opening[4:])):
            raise ValueError(f"{path} is cut short or damaged; copy or save it again") from error
        raise ValueError(f"{foreign}: it is not a safetensors file") from error
    text = metadata.get("settings", "")
    if not version.isdecimal() or metadata.get("sha256") != _digest(text, arrays):
        raise ValueError(f"{path} is damaged: it fails its checksum. Copy or save it again")
    return json.loads(text), arrays


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.name}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
