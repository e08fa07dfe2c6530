"""Tries a GPU kernel on a tiny case, before its first use."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.devices import Device, Values, to_device, to_numpy
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Batch
from senn_fast._kernels import native_is_built
from senn_fast._kernels.table import ON_TRIAL, REFERENCE, Backend
from senn_fast._search.region import Region

_ROWS = 8


class Trial(NamedTuple):
    """How to try the kernel of one operation.

    Attributes:
        run: is given a prepared head, a region, and the rows and labels of some pairs.
        tolerance, least_share: how closely, and how many of, its results must agree. A search can
            take another turn on a rounding error.
    """

    operation: str
    run: Callable[[Any, Region, Values, Values], Values]
    tolerance: float = 1e-2
    least_share: float = 0.7


@dataclass(frozen=True)
class SelfCheck:
    """A trial on a random head that is like the user's in all that a kernel is compiled for.

    Attributes:
        prepare: makes a prepared head.
        sizes: the numbers of concepts, of any hidden units, and of labels.
    """

    trial: Trial
    prepare: Callable[[MlpHead, Ball, Backend, np.dtype], Any]
    sizes: tuple[int, ...]
    link: str | None
    space: Any

    def __call__(self, device: Device) -> bool:
        on_host = Backend("native")
        if not (native_is_built() and on_host.has(self.trial.operation)):
            on_host = REFERENCE
        ours, expected = self._results(ON_TRIAL, device), self._results(on_host, None)
        agree = np.isclose(ours, expected, self.trial.tolerance, self.trial.tolerance)
        return bool(agree.mean() >= self.trial.least_share)

    def _results(self, backend: Backend, device: Device) -> np.ndarray:
        random = np.random.default_rng(0)
        weights = [random.standard_normal((m, n), np.float32) for n, m in pairwise(self.sizes)]
        weights = [weight * (2 / weight.shape[1] ** 0.5) for weight in weights]
        stack = MlpHead(Head(weights, [weight[:, 0] for weight in weights], link=self.link))
        values = random.standard_normal((_ROWS, self.sizes[0]), np.float32)
        head = self.prepare(stack, Ball(self.space, bounds=(-9, 9)), backend, values.dtype)
        region = head.region(Batch(to_device(values, device), slice(0, _ROWS)))
        rows = to_device(np.arange(_ROWS), device)
        return to_numpy(self.trial.run(head, region, rows, rows % self.sizes[-1]))
