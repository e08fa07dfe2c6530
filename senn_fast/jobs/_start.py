"""What every job does first: it locks its output, starts its workers, and opens its inputs."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from senn_fast._core import files
from senn_fast._inputs.targets import Names
from senn_fast._tables.formats.options import ReadOptions
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.source import PathLike, Paths
from senn_fast.jobs import _workspace
from senn_fast.jobs._runners import Runner, runner

_SCRATCH = ".senn_fast-scratch"


@contextlib.contextmanager
def started(
    out: PathLike | None,
    paths: Mapping[str, Paths | None],
    names: Mapping[str, Names],
    options: Mapping[str, ReadOptions],
    workers: int | None,
    client: Any,
) -> Iterator[tuple[Inputs, Runner]]:
    """Yield a job's inputs, which can be read until it ends, and the runner of its tasks."""
    mode = 0o700 if client is None else 0o777  # a cluster's workers may run as another user
    with claimed(out, mode) as scratch, runner(workers, client) as tasks:
        yield Inputs(tasks, paths, names, options, scratch, own=written_for(out)), tasks


def written_for(out: PathLike | None) -> list[Path]:
    """Return what a job writes that is not hidden, and so could pass for its input."""
    if out is None:
        return []
    path = _workspace.resolved(out)
    return [path, _workspace.partial_of(path)]


@contextlib.contextmanager
def claimed(out: PathLike | None, mode: int = 0o700) -> Iterator[Path]:
    """Keep other jobs from an output, remove what killed ones left, and yield a scratch folder.

    That lies beside the output, where workers see it, or else among the temporary files.
    """
    if out is None:
        temporary, mode = Path(tempfile.gettempdir()), 0o700
        for left in temporary.glob(f".senn_fast-*{_SCRATCH}"):
            with contextlib.suppress(OSError), claimed(temporary / left.stem.removeprefix(".")):
                pass  # which removes it, unless its job is running
        out = temporary / f"senn_fast-{uuid.uuid4().hex}"
    path = _workspace.resolved(out)
    scratch = path.with_name(f".{path.name}{_SCRATCH}")
    with _locked(path):
        files.remove_drafts(path)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """A killed job's lock ends with it, except on a file system without ``flock``."""
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"another job is writing {path}. Wait for it to end, or write somewhere else. If it "
            f"was killed, remove {lock_path}"
        ) from None
    with lock:
        try:
            yield
        finally:
            # Remove it while it is held, or this could remove the next job's lock. One with
            # content is the user's, or stands in for flock and is removed by filelock.
            with contextlib.suppress(OSError):
                if not lock_path.stat().st_size:
                    lock_path.unlink()
