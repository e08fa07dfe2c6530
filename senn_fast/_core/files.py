"""Versioned safetensors files that are written whole or not at all, and checked when read.

An array may be mapped from a file and larger than memory, so files are written and checked a piece
at a time, which the safetensors library cannot do.
"""

import contextlib
import hashlib
import json
import math
import mmap
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors

DRAFT = re.compile(r"\.[0-9a-f]{32}\.part")
"""The name of a file that is being written. Half the digits stand for its target's name."""

_BYTES_AT_ONCE = 2**22


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make an error of the operating system, such as a full disk, name the file."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place and the permissions of ``path``, once it is on the disk."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {path.parent}")
    target = path.resolve()  # write through a link, not over it
    exists = target.exists()
    if exists and not (target.is_file() or target.is_dir()):
        raise FileExistsError(f"cannot save {path}: it is a device or a pipe. Name a file")
    draft = target.with_name(f"{_draft_prefix(target)}{uuid.uuid4().hex[16:]}.part")
    mode = 0o600 if exists else 0o666
    try:
        with writing(path):
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if exists:
                    copy_permissions(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def move(new: Path, target: Path) -> None:
    """Move a file into place, with the permissions of any that it replaces."""
    if target.exists():
        new.chmod(0o600)
        copy_permissions(target, new)
    new.replace(target)


def remove_drafts(target: Path) -> None:
    """Remove those that a killed process left. Nothing else may be writing the target."""
    for draft in target.parent.glob(f"{_draft_prefix(target)}*.part"):
        draft.unlink()


def _draft_prefix(target: Path) -> str:
    return "." + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]


def copy_permissions(old: Path, new: Path) -> None:
    """Open a private file or folder to those who may use ``old``, and to nobody else."""
    status = old.stat()
    if hasattr(os, "chown"):
        for owner in status.st_uid, -1:  # only root may give a file away
            with contextlib.suppress(OSError):
                os.chown(new, owner, status.st_gid)
                break
    mode = stat.S_IMODE(status.st_mode)
    if new.is_dir():
        mode |= stat.S_IRWXU
        if not old.is_dir():
            mode |= (mode & 0o044) >> 2  # who may read the file may enter the folder
    with contextlib.suppress(OSError):  # some file systems have no permissions
        if new.stat().st_gid != status.st_gid:
            mode &= ~stat.S_IRWXG
        elif old.is_dir() == new.is_dir():
            shutil.copystat(old, new)  # for any access control list
            os.utime(new)
        new.chmod(mode)


def write(
    path: Path, kind: str, version: int, settings: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    metadata = {
        "format": f"senn_fast.{kind}",
        "format_version": str(version),
        "settings": json.dumps(settings, allow_nan=False),
        "sha256": digest(settings, arrays),
    }
    header: dict[str, Any] = {"__metadata__": metadata}
    names, end = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name)), 0
    for name in names:  # the widest first, which aligns them all
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.writelines(_pieces(arrays[name]))


def kind_of(path: Path) -> str | None:
    """Return what a file says that it is, or ``None`` if it is not ours. ``read`` says more."""
    with contextlib.suppress(safetensors.SafetensorError, OSError):
        with safetensors.safe_open(path, framework="numpy") as stored:
            found = (stored.metadata() or {}).get("format", "")
        return found.removeprefix("senn_fast.") if found.startswith("senn_fast.") else None
    return None


def read(
    path: Path, kind: str, newest: int, *, mapped: bool = False
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the settings and the arrays, or raise an error that says what the file is instead.

    With ``mapped``, arrays of scores and of their weights stay in the file.
    """
    with path.open("rb") as file:
        opening = file.read(9)  # a safetensors file opens with an 8-byte length, then JSON
    foreign = f"{path} is not a senn_fast {kind}"
    try:
        with safetensors.safe_open(path, framework="numpy") as stored:
            metadata = stored.metadata() or {}
            if (found := metadata.get("format", "")) != f"senn_fast.{kind}":
                if found.startswith("senn_fast."):
                    raise ValueError(f"{foreign}, but a {found.replace('.', ' ', 1):.60}")
                raise ValueError(f"{foreign}, but a safetensors file that holds something else")
            version = metadata.get("format_version", "")
            if version.isdecimal() and int(version) > newest:
                raise ValueError(
                    f"{path} has format version {version}, which is newer than the {newest} that "
                    "this release reads. Upgrade senn_fast"
                )
            arrays = _mapped_scores(path) if mapped else {}
            arrays |= {name: stored.get_tensor(name) for name in set(stored.keys()) - set(arrays)}
    except safetensors.SafetensorError as error:
        if opening[8:] == b"{" or (len(opening) <= 8 and not any(opening[4:])):
            raise ValueError(f"{path} is cut short or damaged; copy or save it again") from error
        raise ValueError(f"{foreign}: it is not a safetensors file") from error
    text = metadata.get("settings", "")
    if not version.isdecimal() or metadata.get("sha256") != _digest(text, arrays):
        raise ValueError(f"{path} is damaged: it fails its checksum. Copy or save it again")
    return json.loads(text), arrays


def digest(settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    return _digest(json.dumps(settings, allow_nan=False), arrays)


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    hashed = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name}{array.dtype.name}{array.shape}".encode())
        for piece in _pieces(array):
            hashed.update(piece)
    return hashed.hexdigest()


def _mapped_scores(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    whole = np.memmap(path, np.uint8, "r")
    return {
        name: part_of(whole, start + x["data_offsets"][0], f"<f{int(x['dtype'][1:]) // 8}", size)
        for name, x in header.items()
        if name.endswith((".scores", ".weights")) and (size := math.prod(x["shape"]))
    }


def part_of(whole: np.memmap, offset: int, dtype: Any, size: int) -> np.ndarray:
    """Return some values of a file that is mapped as bytes. Each map holds a file open."""
    part: Any = whole[offset : offset + size * np.dtype(dtype).itemsize].view(dtype)
    part.offset = offset  # by which it is read from the file
    return part


def _pieces(array: np.ndarray) -> Iterator[bytes]:
    """Yield an array's bytes. The pages of a mapped file are let go, or they stay in memory."""
    mapping = None
    if isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        mapping = array.base
        while isinstance(mapping, np.ndarray):
            mapping = mapping.base
    values, size = np.asarray(array).reshape(-1), _BYTES_AT_ONCE // array.itemsize
    for start in range(0, len(values), size):
        yield np.asarray(values[start : start + size], array.dtype.newbyteorder("<")).tobytes()
        if isinstance(mapping, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)
