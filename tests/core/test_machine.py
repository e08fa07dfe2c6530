"""What we assume of the machine: a container's limits, and torch's threads."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import senn_fast as sf
from senn_fast._core import machine
from senn_fast._core.batches import thread_count
from senn_fast._core.threads import ONE_BLAS_THREAD, one_thread

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

VERSION_1 = "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n1:name=systemd:/\n0::/\n"
LIMITED = {
    "version 2": ("0::/\n", {"cpu.max": "250000 100000\n", "memory.max": "1000000\n"}),
    "version 2, by a group above": (
        "0::/job/step\n",
        {
            "job/cpu.max": "300000 100000\n",
            "job/memory.max": "1000000\n",
            "job/step/cpu.max": "max 100000\n",
            "job/step/memory.max": "2000000\n",
        },
    ),
    "version 1, which shows a container its group as the root": (
        VERSION_1,
        {
            "cpu/cpu.cfs_quota_us": "150000\n",
            "cpu/cpu.cfs_period_us": "50000\n",
            "memory/memory.limit_in_bytes": "1000000\n",
        },
    ),
}
UNLIMITED = {
    "no groups": ("", {}),
    "version 2": ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}),
    "version 1": (
        VERSION_1,
        {
            "cpu/docker/a1/cpu.cfs_quota_us": "-1\n",
            "cpu/docker/a1/cpu.cfs_period_us": "100000\n",
            "memory/docker/a1/memory.limit_in_bytes": "9223372036854771712\n",
        },
    ),
}


@pytest.fixture
def join_groups(tmp_path, monkeypatch):
    """Return a function that puts this process in made-up groups, on a machine of 64 cores."""

    def join(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        machine._quotas.cache_clear()

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_HIERARCHIES", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    yield join
    machine._quotas.cache_clear()


@pytest.mark.parametrize("name", LIMITED)
def test_a_container_s_limits_are_kept(join_groups, set_threads, name):
    join_groups(*LIMITED[name])
    set_threads(8)
    assert machine.usable_cores() == thread_count() == 3
    assert machine.usable_memory() == 1_000_000
    with pytest.raises(ValueError, match="this process may use"):
        sf.KnockoffSelector().fit(np.zeros((1000, 50)), np.arange(1000) % 2)


@pytest.mark.parametrize("name", UNLIMITED)
def test_without_limits_the_whole_machine_is_usable(join_groups, name):
    join_groups(*UNLIMITED[name])
    assert machine.usable_cores() == 64
    assert machine.usable_memory() == psutil.virtual_memory().total


def thread_counts():
    """Return what torch, OpenMP and any MKL would use on this thread."""
    report = torch.__config__.parallel_info()
    return set(re.findall(r"(?:at::get_num|omp_get_max|mkl_get_max)_threads\(\) : (\d+)", report))


def test_a_thread_that_starts_during_a_call_keeps_all_cores(set_threads):
    set_threads(3)
    with ThreadPoolExecutor(1) as server:
        with one_thread():
            assert thread_counts() == {"1"}
            assert server.submit(thread_counts).result() == {"3"}
        assert thread_counts() == server.submit(thread_counts).result() == {"3"}


def test_jobs_that_overlap_leave_blas_its_threads():
    def counts():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with ONE_BLAS_THREAD:
            with ONE_BLAS_THREAD:
                assert counts() == {1}
            assert counts() == {1}
        assert counts() == {2}
