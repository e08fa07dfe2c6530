import contextlib

import dask
import distributed  # noqa: F401  # or undoing QUIET would drop the defaults that this import sets
import pytest

from senn_fast._tables import shards
from senn_fast._tables.formats import table
from senn_fast.jobs import _runners
from tests.jobs.files import make_job

QUIET = {  # an idle cluster otherwise spends CPU time on watching itself
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}


@pytest.fixture
def job(tmp_path):
    return make_job(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    """Shards of 70 rows, in chunks of 16."""
    monkeypatch.setattr(shards, "VALUES_PER_SHARD", 70 * 16)
    monkeypatch.setattr(table, "VALUES_PER_CHUNK", 16 * 16)


@pytest.fixture(scope="package")
def client():
    """One cluster serves all these tests, since its workers take seconds to import torch."""
    with contextlib.ExitStack() as stack:
        with dask.config.set(QUIET):
            tasks = stack.enter_context(_runners.runner(2, None))
        yield tasks._client
