"""Threads, the progress bar, Ctrl-C and memory: what long calls owe their users."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._core.batches import for_each_batch, thread_count
from tests.support import make_module, make_rows


@pytest.fixture(autouse=True)
def no_quota(monkeypatch):
    """These tests count on the threads that they ask for, in a container too."""
    monkeypatch.setattr("senn_fast._core.machine._quotas", list)


@pytest.mark.parametrize("n_rows", [0, 1, 7, 8, 100])
@pytest.mark.parametrize("size", [1, 7])
def test_batches_cover_each_row_once(n_rows, size, set_threads):
    set_threads(3)
    batches = []
    for_each_batch(batches.append, n_rows, size, title="", threaded=True)
    assert [row for rows in sorted(batches) for row in range(n_rows)[rows]] == list(range(n_rows))
    assert all(0 < rows.stop - rows.start <= size for rows in batches)


def test_as_many_threads_as_torch_work_at_once(set_threads):
    set_threads(3)
    barrier, arrivals = threading.Barrier(3, timeout=30), []
    for_each_batch(lambda rows: arrivals.append(barrier.wait()), 3, 1, title="", threaded=True)
    assert sorted(arrivals) == [0, 1, 2]


def test_the_earliest_rows_error_wins_and_ends_the_work(set_threads):
    set_threads(3)
    later_has_failed, started = threading.Event(), []

    def work(rows):
        started.append(rows)
        if rows.start == 0:
            assert later_has_failed.wait(30)
            time.sleep(0.05)
        later_has_failed.set()
        raise ValueError(f"row {rows.start}")

    with pytest.raises(ValueError, match="row 0"):
        for_each_batch(work, 10_000, 1, title="", threaded=True)
    assert len(started) < 100


def test_unthreaded_work_stays_on_the_callers_thread(set_threads):
    set_threads(3)
    threads = set()
    for_each_batch(lambda _: threads.add(threading.get_ident()), 9, 1, title="", threaded=False)
    assert threads == {threading.get_ident()}


AFTER_THE_MAIN_THREAD = """
import threading
from senn_fast._core.batches import for_each_batch

def serve():
    threading.main_thread().join()
    for_each_batch((batches := []).append, 4, 1, title=None, threaded=True)
    print(len(batches))

threading.Thread(target=serve).start()
"""


def test_a_thread_that_outlives_the_main_one_can_run_batches():
    command, two = (sys.executable, "-c", AFTER_THE_MAIN_THREAD), {"OMP_NUM_THREADS": "2"}
    assert subprocess.check_output(command, env=os.environ | two, text=True).strip() == "4"


def test_without_torch_threads_follow_the_environment(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert thread_count() == 5


@pytest.mark.parametrize("n_threads", [1, 3])
def test_ctrl_c_stops_the_work_and_its_threads(n_threads, set_threads, request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    set_threads(n_threads)
    before, started = threading.active_count(), []

    def work(rows):
        started.append(rows)
        if rows.start == 5:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        for_each_batch(work, 10_000, 1, title="", threaded=True)
    assert len(started) < 1000
    assert threading.active_count() == before


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_call_shows_a_bar_on_a_terminal_only(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    for_each_batch(lambda rows: time.sleep(0.3), 5, 1, title="predict", threaded=False)
    assert ("predict: " in stream.getvalue()) == is_terminal


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["native", "numba"])
def test_threads_work_after_a_fork(name, set_threads):
    set_threads(2)
    head, rows = sf.Head.from_module(make_module("mlp")), make_rows(60_000)
    expected = sf.label_search(head, rows, 0.1, backend=name).found
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(sf.label_search, (head, rows, 0.1), {"backend": name}).get(120)
    assert (result.found == expected).all()


def test_memory_grows_with_the_sum_of_the_rows_and_not_their_product(set_threads):
    set_threads(2)
    module, rows = make_module("linear", 60), make_rows(100_000, 60).astype(np.float16)
    labels = np.arange(100_000) % 5
    predictor = sf.ConformalPredictor(module, label_rule="radius").calibrate(
        rows[:50], labels=labels[:50]
    )
    tracemalloc.start()
    try:
        predictor.calibrate(rows, concepts=labels, labels=labels).p_values(rows, labels)
        predictor.predict(rows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * rows.size  # less than one float32 copy of the input
