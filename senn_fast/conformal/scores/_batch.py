"""What a score is given."""

from __future__ import annotations

import functools

import numpy as np

from senn_fast._core.devices import Values, device_of
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._search.prepared import PreparedHead


class ScoreBatch:
    """Some rows, as tensors on the activations' device. Each is a copy, made on first use."""

    def __init__(self, rows: Batch, head: PreparedHead | None, seed: int) -> None:
        self._rows, self._prepared, self._seed = rows, head, seed

    def __len__(self) -> int:
        return len(self._rows.values)

    @functools.cached_property
    def logits(self) -> torch.Tensor:
        """The head's ``(N, M)`` logits. Only a label score has them."""
        return self._tensor(self._head.logits(self._rows))

    @functools.cached_property
    def activations(self) -> torch.Tensor:
        """``(N, C)``."""
        return self._tensor(self._rows.values)

    @functools.cached_property
    def context(self) -> tuple[torch.Tensor, ...]:
        """The side inputs."""
        return tuple(map(self._tensor, self._rows.context))

    @functools.cached_property
    def uniform(self) -> torch.Tensor:
        """``(N,)`` float64 draws from [0, 1]: a hash of the row and of ``random_state``."""
        return self._tensor(self._uniform())

    @property
    def _head(self) -> PreparedHead:
        if self._prepared is None:
            raise TypeError("concept sets need no head, so a concept score's batch has no logits")
        return self._prepared

    def _uniform(self) -> np.ndarray:
        return fingerprints(self._rows.values, self._seed) * 2.0**-64

    def _tensor(self, values: Values) -> torch.Tensor:
        dtype = np.dtype(np.float64 if values.itemsize >= 8 else np.float32)
        return as_tensor(values, dtype, device_of(self._rows.values) or torch.device("cpu"))
