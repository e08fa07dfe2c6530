import logging

import pytest

from senn_fast.jobs import _shards
from senn_fast.jobs._formats import table
from tests.jobs.files import make_job


@pytest.fixture
def job(tmp_path):
    return make_job(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    """Shards of 70 rows, in chunks of 16."""
    monkeypatch.setattr(_shards, "VALUES_PER_SHARD", 70 * 16)
    monkeypatch.setattr(table, "VALUES_PER_CHUNK", 16 * 16)


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    places = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": 0}
    with (
        LocalCluster(
            dashboard_address=None, silence_logs=logging.CRITICAL, **places, **sizes
        ) as own,
        Client(own, set_as_default=False) as client,
    ):
        yield client
