"""Keeps torch and BLAS to one core for a while, and leaves no thread of the process so.

``torch.set_num_threads`` sets OpenMP's and MKL's counts for the calling thread, but also records
the number for the process. Any thread that first uses torch in the meantime takes that number, for
good. So the two counts are set here directly, in the libraries that torch has loaded.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator

from senn_fast._core.lazy import torch
from senn_fast._core.locks import lock_of


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Run torch's operations on the calling thread alone."""
    n_threads = torch.get_num_threads()  # a thread's first call also sets its counts
    _set_for_this_thread(1)
    try:
        yield
    finally:
        _set_for_this_thread(n_threads)


def _set_for_this_thread(n_threads: int) -> None:
    for set_count in _setters():
        set_count(n_threads)
    if torch.get_num_threads() != n_threads:  # another OpenMP was preloaded in place of torch's
        torch.set_num_threads(n_threads)


@functools.cache
def _setters() -> list[Callable[[int], object]]:
    """Return the functions that set the counts. Where they are hidden, only torch's own can."""
    names = ["omp_set_num_threads"]
    if torch.backends.mkl.is_available():
        names.append("MKL_Set_Num_Threads_Local")
    libraries = ctypes.PyDLL(torch._C.__file__)  # but for Windows, this finds what it links to
    if all(hasattr(libraries, name) for name in names):
        return [libraries[name] for name in names]
    return [torch.set_num_threads]


class _OneBlasThread:
    """A context manager that any number of threads may be in.

    BLAS has one count for the process, so the first to enter sets it and the last to leave restores
    it. Each on its own might restore the 1 that it found.
    """

    def __init__(self) -> None:
        self._n_inside = 0
        self._limit = contextlib.ExitStack()

    def __enter__(self) -> None:
        from threadpoolctl import ThreadpoolController

        with lock_of(self):
            if not self._n_inside:
                blas = ThreadpoolController().select(user_api="blas")
                self._limit.enter_context(blas.limit(limits=1))
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with lock_of(self):
            self._n_inside -= 1
            if not self._n_inside:
                self._limit.close()


ONE_BLAS_THREAD = _OneBlasThread()
