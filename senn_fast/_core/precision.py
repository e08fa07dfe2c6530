"""Keeps torch's float32 products in float32, where users allow TF32 or bfloat16 in their place.

Those settings belong to the process, so threads share one change: the first to enter makes it, and
the last to leave undoes it. torch 2.9 added a setting for each operation beside the older ones, and
some of its code raises if the two disagree, so both are changed.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

from senn_fast._core.lazy import torch
from senn_fast._core.locks import lock_of


class _FullPrecision:
    """A context manager that any number of threads may be in.

    Args:
        read, write, full: the older setting's getter and setter, and its value for full precision.
        operations: where the newer settings are, under ``torch.backends``.
    """

    def __init__(
        self, read: Callable[[], Any], write: Callable[[Any], None], full: Any, *operations: str
    ) -> None:
        self._read, self._write, self._full, self._names = read, write, full, operations
        self._n_inside = 0
        self._before: tuple[Any, list[str]] | None = None

    @functools.cached_property
    def _operations(self) -> list[Any]:
        if not hasattr(torch.backends, "fp32_precision"):
            return []
        return [operator.attrgetter(name)(torch.backends) for name in self._names]

    def __enter__(self) -> None:
        with lock_of(self):
            if not self._n_inside:
                self._change()
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with lock_of(self):
            self._n_inside -= 1
            if not self._n_inside and self._before:
                self._restore(*self._before)

    def _change(self) -> None:
        older, newer = None, [operation.fp32_precision for operation in self._operations]
        is_full = bool(newer) and set(newer) <= {"none", "ieee"}
        if not is_full:
            with contextlib.suppress(RuntimeError):  # if a newer one departs from it
                is_full = (older := self._read()) == self._full and not newer
        self._before = None if is_full else (older, newer)
        if not is_full:
            if older is not None:
                self._write(self._full)
            for operation in self._operations:
                operation.fp32_precision = "ieee"

    def _restore(self, older: Any, newer: list[str]) -> None:
        if older is not None:
            self._write(older)
        for operation, value in zip(self._operations, newer, strict=True):
            operation.fp32_precision = "none"  # which inherits, as it may have done before
            if operation.fp32_precision != value:
                operation.fp32_precision = value


FULL_PRODUCTS = _FullPrecision(
    lambda: torch.get_float32_matmul_precision(),
    lambda value: torch.set_float32_matmul_precision(value),
    "highest",
    *("cuda.matmul", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"),
)
FULL_CUDNN = _FullPrecision(
    lambda: torch.backends.cudnn.allow_tf32,
    lambda value: setattr(torch.backends.cudnn, "allow_tf32", value),
    False,
    *("cudnn.conv", "cudnn.rnn"),
)
"""For a GPU's convolutions, which take TF32 by default."""
