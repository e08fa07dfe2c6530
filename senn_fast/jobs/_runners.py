"""Where a job's tasks run: in this process, or on a Dask cluster."""

import contextlib
import functools
import itertools
import logging
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from senn_fast._core import options
from senn_fast._core.extras import needs_extra
from senn_fast._core.machine import usable_cores, usable_memory
from senn_fast._tables.report import LOGGER

_Item = TypeVar("_Item")

MOST_WORKERS = 512
_BYTES_PER_WORKER = 2**29
_MOST_TASKS_AHEAD = 2048
_SECONDS_TO_CONNECT = 20
_SECONDS_BETWEEN_CHECKS, _SECONDS_WITHOUT_WORKERS = 2.0, 60.0
_PATIENCE = "distributed.scheduler.no-workers-timeout"


class Runner(Protocol):
    def map(
        self, task: Callable[[Any, _Item], Any], shared: Any, items: Sequence[_Item]
    ) -> Iterator[tuple[_Item, Any]]:
        """Yield each item with ``task(shared, item)``, in any order. A task may run twice."""

    def run_on_workers(self, question: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return each worker's answer."""

    def pack(self, value: Any) -> Callable[[], Any]:
        """Return a function that gives a task the value, or raise if it cannot be sent."""


class _InProcessRunner:
    def map(
        self, task: Callable[[Any, _Item], Any], shared: Any, items: Sequence[_Item]
    ) -> Iterator[tuple[_Item, Any]]:
        return ((item, task(shared, item)) for item in items)

    def run_on_workers(self, question: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [question(*arguments)]

    def pack(self, value: Any) -> Callable[[], Any]:
        return lambda: value


class _DaskRunner:
    """Runs tasks on Dask, which retries those of a lost worker. A task's own error ends the job."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def map(
        self, task: Callable[[Any, _Item], Any], shared: Any, items: Sequence[_Item]
    ) -> Iterator[tuple[_Item, Any]]:
        from distributed import KilledWorker

        # Scattered data would be lost with its worker; a task's result is computed again.
        held = self._client.submit(_Opaque.open, _Opaque(shared), pure=False)
        waiting, running, finished = iter(items), {}, queue.SimpleQueue[Any]()

        def submit(n_tasks: int) -> None:
            for item in itertools.islice(waiting, n_tasks):
                future = self._client.submit(_run_task, task, held, _Opaque(item), pure=False)
                running[future] = item
                future.add_done_callback(finished.put)

        try:
            submit(min(8 + 4 * sum(self._client.nthreads().values()), _MOST_TASKS_AHEAD))
            while running:
                item = running.pop(future := self._next_of(finished))
                try:
                    result = future.result()
                except KilledWorker as error:
                    raise OSError(f"{item} has ended several workers; is memory short?") from error
                if isinstance(result, Exception):
                    raise result
                submit(1)
                yield item, result
        finally:
            self._client.cancel([*running, held])

    def _next_of(self, finished: "queue.SimpleQueue[Any]") -> Any:
        """Wait for a task for as long as there are workers, and a while if there are none."""
        import dask

        patience = dask.utils.parse_timedelta(dask.config.get(_PATIENCE, None))
        patience, since = patience or _SECONDS_WITHOUT_WORKERS, None
        while True:
            with contextlib.suppress(queue.Empty):
                return finished.get(timeout=_SECONDS_BETWEEN_CHECKS)
            lack = f"the Dask scheduler at {self._client.scheduler.address} has no workers"
            if self._client.nthreads():
                since = None
            elif since is None:
                since = time.monotonic()
                LOGGER.warning(f"{lack}; waiting up to {patience:g} s for one")
            elif time.monotonic() - since > patience:
                raise TimeoutError(
                    f"{lack}, after {patience:g} s. Start some, or set Dask's {_PATIENCE} to wait "
                    "longer"
                )

    def run_on_workers(self, question: Callable[..., Any], *arguments: Any) -> list[Any]:
        if not self._client.nthreads():  # a task also makes an adaptive cluster start one
            list(self.map(lambda *_: None, None, [None]))
        return list(self._client.run(question, *arguments).values())

    def pack(self, value: Any) -> Callable[[], Any]:
        import cloudpickle  # type: ignore[import-untyped]  # it comes with Dask

        return functools.partial(cloudpickle.loads, cloudpickle.dumps(value))


class _Opaque:
    """Keeps Dask from looking into a value, and from reading a tuple in it as a task."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def _run_task(task: Callable[[Any, Any], Any], shared: Any, item: _Opaque) -> Any:
    """Run a task, and return an error of bad input as a value, so that no worker logs it."""
    try:
        return task(shared, item.open())
    except (ValueError, TypeError, OSError) as error:
        return error


def _n_workers(asked: int) -> int:
    """Return how many to start. A container kills a job that takes more than its memory."""
    if options.count(asked, "workers") > MOST_WORKERS:
        raise ValueError(f"workers must be at most {MOST_WORKERS}, got {asked}")
    cores, memory = usable_cores(), usable_memory()
    n_workers = max(1, min(asked, cores, memory // _BYTES_PER_WORKER))
    if n_workers < asked:
        LOGGER.info(
            f"starting {n_workers} of {asked} workers, for the {cores} cores and "
            f"{memory / 2**30:.1f} GiB that this process may use"
        )
    return n_workers


@contextlib.contextmanager
def runner(workers: int | None, client: Any) -> Iterator[Runner]:
    if workers is None and client is None:
        yield _InProcessRunner()
        return
    if workers is not None and client is not None:
        raise ValueError("pass workers for a local cluster, or a scheduler of your own; not both")
    with needs_extra("dask"):
        from distributed import Client, LocalCluster
    with contextlib.ExitStack() as stack:
        if workers is not None:
            client = stack.enter_context(
                LocalCluster(
                    n_workers=_n_workers(workers),
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                )
            )
        if not isinstance(client, Client):
            client = Client(client, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            stack.enter_context(contextlib.closing(client))
        yield _DaskRunner(client)
