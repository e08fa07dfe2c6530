"""What a score is given."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from senn_fast._core.devices import Values, device_of
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._search.prepared import PreparedHead

_NO_LOGITS = "concept sets need no head, so a concept score's batch has no logits"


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

    def _fresh(self, rows: slice | np.ndarray = slice(None)) -> ScoreBatch:
        """Return some of its rows, without the tensors that a user may have written to."""
        return ScoreBatch(self._rows.at(rows), self._prepared, self._seed)

    @property
    def _head(self) -> PreparedHead:
        if self._prepared is None:
            raise TypeError(_NO_LOGITS)
        return self._prepared

    def _uniform(self) -> np.ndarray:
        return fingerprints(self._rows.values, self._seed) * 2.0**-64

    def _tensor(self, values: Values) -> torch.Tensor:
        dtype = np.dtype(np.float64 if values.itemsize >= 8 else np.float32)
        return as_tensor(values, dtype, device_of(self._rows.values) or torch.device("cpu"))


class GraphBatch:
    """What a rule is given in a graph, and a user's score in place of a ``ScoreBatch``.

    Args:
        logits: gives the head's, if there is one, and ``(rows, 1)`` how far a margin of them may be
            from the one that ``predict`` computes.

    Attributes:
        _sets_by_op: gives the label sets within thresholds, where no graph can.
        _ranks_by_logits: whether labels whose probabilities underflow are still ranked.
    """

    def __init__(
        self,
        rows: Batch,
        uniform: Callable[[torch.Tensor], torch.Tensor] | None,
        logits: Callable[[Batch], tuple[torch.Tensor, torch.Tensor]] | None = None,
        sets_by_op: Callable[[Batch, torch.Tensor], torch.Tensor] | None = None,
        ranks_by_logits: bool = False,
    ) -> None:
        self._rows, self._hash, self._logits_of = rows, uniform, logits
        self._sets_by_op, self._ranks_by_logits = sets_by_op, ranks_by_logits
        self._computed: tuple[torch.Tensor, torch.Tensor] | None = None

    def _logits_and_rounding(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self._logits_of is None:
            raise TypeError(_NO_LOGITS)
        if self._computed is None:
            self._computed = self._logits_of(self._rows)
        return self._computed

    @property
    def logits(self) -> torch.Tensor:
        return self._logits_and_rounding()[0].clone()

    @property
    def _rounding(self) -> torch.Tensor:
        return self._logits_and_rounding()[1]

    def __len__(self) -> int:
        return self._rows.values.shape[0]

    @property
    def activations(self) -> torch.Tensor:
        return self._rows.values.clone()

    @property
    def context(self) -> tuple[torch.Tensor, ...]:
        return tuple((x if x.itemsize >= 8 else x.float()).clone() for x in self._rows.context)

    @property
    def uniform(self) -> torch.Tensor:
        """Zeros, unless the rule is random."""
        if self._hash is None:
            return self._rows.values[:, 0].double() * 0
        return self._hash(self._rows.values)

    def _tensor(self, values: torch.Tensor) -> torch.Tensor:
        return values
