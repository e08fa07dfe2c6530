"""The folder in which a job keeps what it has done, so that a rerun does only the rest."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from senn_fast import __version__
from senn_fast._core import files
from senn_fast._core.batches import progress
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.shards import Shard
from senn_fast._tables.source import PathLike, local_path
from senn_fast.jobs._runners import Runner

MANIFEST = "_manifest.json"
PROBE = "_probe.shard"
"""The logits of the first rows, if the job's head is not stored."""

ELSEWHERE = "Write somewhere else, or remove it"

_FORMAT, _FORMAT_VERSION, _SHARD_VERSION = "senn_fast.job", 2, 1
_WORK = re.compile(r"[0-9a-f]{24}\.shard|part-\d{8}\.parquet|_merged-\w+\.(scores|weights|csv)")
"""The names of what a job writes in its folder, beside the manifest, the probe and drafts."""


Result: TypeAlias = tuple[dict[str, Any], dict[str, np.ndarray]]
"""A shard's plain values, and its arrays."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def resolved(out: PathLike) -> Path:
    path = local_path(out).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    return path


def destination(out: PathLike, inputs: Inputs, *also_read: Any) -> Path:
    """Return an output's path, checked before any work is done."""
    path = resolved(out)
    read: list[str | Path] = [stamp.path for stamp in inputs.stamps]
    read += [file for file in also_read if isinstance(file, str | Path)]
    if any(Path(file).resolve().is_relative_to(path) for file in read):
        raise ValueError(f"{path} is an input of this job, or holds one; write somewhere else")
    return path


def check_file_is_ours(path: Path, kind: str) -> None:
    """Raise if the path holds anything but an earlier result of this kind."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            opening = file.read(2**16)
        # It is JSON, or safetensors, which has eight bytes before its JSON.
        ours = rf'(.{{8}})?\{{.*"format": ?"senn_fast\.{kind}"'
        if not re.match(ours.encode(), opening, re.DOTALL):
            raise FileExistsError(f"{path} exists and is not a {kind}; write somewhere else")


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def manifest_of(command: str, inputs: Inputs, settings: dict[str, Any]) -> dict[str, Any]:
    manifest = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "command": command}
    settings = settings | inputs.settings
    return json.loads(json.dumps(manifest | {"inputs": inputs.files, "settings": settings}))


def read_manifest(path: Path) -> dict[str, Any] | None:
    """Return ``None`` if there is no such file. Raise if it holds something else."""
    if not path.exists():
        return None
    with contextlib.suppress(ValueError, TypeError, KeyError):
        found = json.loads(path.read_text("utf-8"))
        if found["format"] == _FORMAT and isinstance(found["settings"], dict):
            if found["format_version"] == 1:  # which has the same keys
                found["format_version"] = _FORMAT_VERSION
            return found
    raise FileExistsError(f"{path} is not a job's manifest. {ELSEWHERE}")


def manifest_in(folder: Path) -> dict[str, Any] | None:
    """Return that of the job in a folder, if any. Raise if it has visible files and no job."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, where the job needs a folder. {ELSEWHERE}")
    found = read_manifest(folder / MANIFEST)
    if found is None and any(folder.glob("[!.]*")):
        raise FileExistsError(f"{folder} holds files that no job wrote. {ELSEWHERE}")
    return found


def write_manifest(path: Path, manifest: dict[str, Any]) -> None:
    with files.replacing(path) as file:
        file.write(json.dumps(manifest, indent=1).encode())


def check_same_job(path: Path, found: dict[str, Any], manifest: dict[str, Any]) -> None:
    """Raise unless the manifest that was found at a path has all the values of this one."""
    if differing := [key for key in manifest if found.get(key) != manifest[key]]:
        if differing[0] == "settings":
            own, other = manifest["settings"], found["settings"]
            differing = [key for key in own | other if other.get(key) != own.get(key)]
        raise FileExistsError(f"{path} holds another job, with other {differing[0]}. {ELSEWHERE}")


class Workspace:
    """A job's checkpoint folder. Whatever else is put in it is never touched.

    Args:
        mode: that of a new folder. Shards may hold rows, so by default it is private.

    Attributes:
        n_reused: counts the shards whose results were there.
    """

    def __init__(
        self, folder: Path, manifest: dict[str, Any], runner: Runner, mode: int = 0o700
    ) -> None:
        self.folder, self._runner, self.n_reused = folder, runner, 0
        found = manifest_in(folder)
        self._existed = found.get("folder existed", False) if found else folder.exists()
        folder.mkdir(mode, exist_ok=True)
        if not found or not self._files(_WORK):
            self.clear()  # a job that finished no shard may be replaced
        elif found.get("release") == __version__:
            check_same_job(folder, found, manifest)
        else:  # another release has other settings, and may give other results
            check_same_job(folder, found, {"command": manifest["command"]})
            if "input sizes or times" in found or _paths_in(found) != _paths_in(manifest):
                raise FileExistsError(f"{folder} holds another job. {ELSEWHERE}")
            self.clear()
        own = {"release": __version__, "folder existed": self._existed}
        write_manifest(folder / MANIFEST, manifest | own)

    def run(
        self,
        task: Callable[[Any, Shard], Any],
        shared: Any,
        shards: Sequence[Shard],
        is_done: Callable[[Shard], bool],
        title: str,
    ) -> Iterator[tuple[Shard, Any]]:
        """Yield the result of each shard that is not done yet."""
        missing = [shard for shard in shards if not is_done(shard)]
        self.n_reused += len(shards) - len(missing)
        with progress(sum(shard.stop - shard.start for shard in missing), title, "row") as advance:
            for shard, result in self._runner.map(task, shared, missing):
                yield shard, result
                advance(shard.stop - shard.start)

    def results(
        self,
        task: Callable[[Any, Shard], Result],
        shared: Any,
        shards: Sequence[Shard],
        title: str,
        key: Any = None,
    ) -> list[Path]:
        """Return the file of each shard's result. ``key`` is all else that the task depends on."""
        paths = {
            shard.number: self.folder / f"{digest([title, key, shard.stamp()])}.shard"
            for shard in shards
        }

        def is_done(shard: Shard) -> bool:
            return _is_result(paths[shard.number])

        for shard, result in self.run(task, shared, shards, is_done, title):
            write_result(paths[shard.number], *result)
        return list(paths.values())

    def clear(self, but: Sequence[Path] = ()) -> None:
        """Remove what jobs have written, except for the manifest."""
        written = {*self._files(_WORK), *self._files(files.DRAFT), self.folder / PROBE}
        for path in written - set(but):
            path.unlink(missing_ok=True)

    def remove(self) -> None:
        """Remove what the job has written, and the folder if the job made it and it is empty."""
        self.clear()
        (self.folder / MANIFEST).unlink()
        if not self._existed:
            with contextlib.suppress(OSError):
                self.folder.rmdir()

    def _files(self, name: re.Pattern[str]) -> list[Path]:
        return [path for path in self.folder.iterdir() if name.fullmatch(path.name)]


def _paths_in(manifest: dict[str, Any]) -> dict[str, set[str]]:
    return {name: set(paths) for name, paths in manifest["inputs"].items()}


def write_result(path: Path, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    files.write(path, "shard", _SHARD_VERSION, facts, arrays)


def _is_result(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return bool(read_result(path, mapped=True))
    return False


def read_result(path: Path, *, mapped: bool = False) -> Result:
    return files.read(path, "shard", _SHARD_VERSION, mapped=mapped)
