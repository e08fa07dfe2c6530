"""Runs a function over batches of rows: threads, a progress bar and Ctrl-C for every operation.

Kernels are single-threaded and release the GIL. Threads start with each call and end with it, so
a forked child, such as a DataLoader's worker, inherits no pool to hang on. They are not a
``ThreadPoolExecutor``'s, which refuses work from any thread once the main one has returned.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from senn_fast._core.machine import usable_cores, within_quota

_VALUES_PER_BATCH = 2**18
_OPERATIONS_PER_BATCH = 2**33
_GPU_SCALE = 128


def thread_count() -> int:
    """Follow torch if it is loaded, else ``OMP_NUM_THREADS``, else use every usable core."""
    if ask_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return within_quota(ask_torch())  # torch counts the machine's cores, not a container's
    setting = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return usable_cores()


def batch_size(width: int, operations_per_row: int = 1, *, on_gpu: bool = False) -> int:
    """Return how many rows fit the cache, or fill a GPU, and at worst take about a second."""
    scale = _GPU_SCALE if on_gpu else 1
    by_time = scale * _OPERATIONS_PER_BATCH // operations_per_row
    return max(1, min(scale * _VALUES_PER_BATCH // width, by_time))


def for_each_batch(
    work: Callable[[slice], None], n_rows: int, size: int, *, title: str | None, threaded: bool
) -> None:
    """Call ``work`` on slices of at most ``size`` rows that cover ``range(n_rows)``.

    If several batches fail, the error raised is that of the earliest rows.
    """
    if n_rows <= size:
        if n_rows:
            work(slice(0, n_rows))
        return
    n_batches = -(-n_rows // size)
    n_threads = min(thread_count(), n_batches) if threaded else 1
    n_batches = min(n_rows, n_batches + -n_batches % n_threads)  # the same number for each thread
    pending = iter(range(n_batches))
    lock, stop = threading.Lock(), threading.Event()
    errors: dict[int, Exception] = {}

    def drain(advance: Callable[[int], object]) -> None:
        finished = 0
        while not stop.is_set():
            with lock:
                advance(finished)
                index = next(pending, None)
            if index is None:
                return
            rows = slice(index * n_rows // n_batches, (index + 1) * n_rows // n_batches)
            try:
                work(rows)
            except Exception as error:
                errors[index] = error
                stop.set()
            finished = rows.stop - rows.start

    with progress(n_rows, title, "row") as advance:
        helpers = [threading.Thread(target=drain, args=(advance,)) for _ in range(n_threads - 1)]
        try:
            for helper in helpers:
                helper.start()
            drain(advance)
        finally:  # on Ctrl-C too: the helpers end the batch that they hold, and no more
            stop.set()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
    if errors:
        raise errors[min(errors)]


@contextlib.contextmanager
def progress(total: int | None, title: str | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Yield a function that counts finished work. On a terminal, a bar shows after a second."""
    if title is None or sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    large = total is not None and total >= 1000
    with tqdm(total=total, desc=title, unit=unit, unit_scale=large, delay=1, leave=False) as bar:
        yield bar.update
