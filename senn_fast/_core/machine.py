"""The cores and memory that this process may use, which in a container are not the machine's.

Linux sets such limits on a control group, and a group is bound by those above it too. joblib and
Dask read some of them, but only of one group, and are slow to import.
"""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_HIERARCHIES = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return the number of cores that this process may run on, or its quota if that is lower."""
    if sys.platform == "linux":
        return within_quota(len(os.sched_getaffinity(0)))
    return os.cpu_count() or 1


def within_quota(n_threads: int) -> int:
    """Return ``n_threads``, or as many as the quota of processor time can keep busy."""
    return min((n_threads, *_quotas()))


def usable_memory() -> int:
    """Return the bytes of memory that this process may have in all."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group / "memory.max")
        limits += _numbers(group / "memory.limit_in_bytes")
    return min(limits)


@functools.cache
def _quotas() -> list[int]:
    """Return each quota in whole cores. Every call that has batches asks, so they are kept."""
    quotas = []
    for group in _groups("cpu"):
        time_and_period = _numbers(group / "cpu.max")
        if not time_and_period:
            time_and_period = _numbers(group / "cpu.cfs_quota_us")
            time_and_period += _numbers(group / "cpu.cfs_period_us")
        if len(time_and_period) == 2:
            time, period = time_and_period
            quotas.append(math.ceil(time / period))
    return quotas


def _groups(controller: str) -> list[Path]:
    """Return the folders of this process's control group and those above it, in both versions.

    A container may see only its own group, as the root. The folders below that do not exist then.
    """
    groups = []
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2, which has one hierarchy for all
            root = _HIERARCHIES
        elif controller in controllers.split(","):
            root = _HIERARCHIES / controller
        else:
            continue
        own = Path(path.lstrip("/"))
        groups += [root / group for group in (own, *own.parents)]
    return groups


def _numbers(path: Path) -> list[int]:
    """Return a file's numbers, without the ``max`` or -1 that stands for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
