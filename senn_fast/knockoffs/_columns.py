"""The user's columns, standardised, less those that are constant or repeat another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from senn_fast._core import categories, tensors
from senn_fast._core.arrays import Array, column_names
from senn_fast._core.warn import warn
from senn_fast._paths.gram import gram

MAX_COLUMNS = 10_000
_SAME = 1 - 1e-12
_SINGULAR = 1e-10
_MAX_NAMES = 12


@dataclass(frozen=True)
class Columns:
    """``q`` distinct, varying columns that stand for the user's ``p``.

    Attributes:
        values: ``(q, n)`` float64, each of mean 0 and variance 1.
        correlation: theirs, ``(q, q)``.
        groups: ``(q,)`` codes.
        kept: ``(q,)``, the user's column that each one is.
        source: ``(p,)``, the one that stands for each of the user's, or -1 for a constant.
        mean, scale: ``(p,)``; the user's column is ``mean + scale * values[source]``.
        names: ``(p,)``, a data frame's names or else the positions.
    """

    values: Tensor
    correlation: Tensor
    groups: np.ndarray
    kept: np.ndarray
    source: np.ndarray
    mean: Tensor
    scale: Tensor
    names: Sequence[str | int]

    @classmethod
    def of(cls, array: Array, groups: Array | None) -> "Columns":
        x = tensors.finite(array, "X", 2)
        n, p = x.shape
        if p > MAX_COLUMNS:
            raise ValueError(f"X has {p} columns, and knockoffs take at most {MAX_COLUMNS}")
        codes = categories.group_codes(groups, p)
        values = x.T.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        mean, scale = standardise(values)
        varying = np.flatnonzero(scale.numpy(force=True))
        if not len(varying):
            raise ValueError(f"every column of X is constant over its {n} row(s)")
        correlation = gram(values) / n
        original = (correlation.abs() >= _SAME).byte().argmax(1).numpy(force=True)
        while (original[original] != original)[varying].any():
            original = original[original]
        kept, source = np.unique(original[varying]), np.full(p, -1)
        source[varying] = kept.searchsorted(original[varying])
        scale *= correlation[np.arange(p), original].sign()
        # A duplicate joins its own group to its original's.
        links = np.ones(len(varying)), (codes[varying], codes[original[varying]])
        joined = connected_components(coo_array(links, shape=(p, p)), directed=False)[1]
        codes = categories.by_first_appearance(joined[codes[kept]])
        if len(kept) < p:
            values, correlation = values[kept], correlation[kept][:, kept]
        names = column_names(array) or range(p)
        return cls(values, correlation, codes, kept, source, mean, scale, names)

    def named(self, chosen: np.ndarray) -> list[str | int]:
        """Return the names of the user's columns for which the marked ones of ours stand."""
        return [self.names[j] for j in np.flatnonzero(self.spread(chosen)).tolist()]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., q)`` values for each of the user's columns, with 0 for a constant."""
        return np.where(self.source >= 0, values[..., self.source], values.dtype.type(0))

    def restored(self, copies: Tensor) -> Tensor:
        """Return ``(copies, q, n)`` as ``(copies, n, p)``, in the user's columns and units."""
        return (copies[:, self.source].mT * self.scale).add_(self.mean)

    def flaws(self) -> dict[str, list]:
        """Name the ``constant``, ``duplicate`` and ``dependent`` columns, and warn of them."""
        constant = [self.names[j] for j in np.flatnonzero(self.source < 0).tolist()]
        repeated = np.flatnonzero(np.bincount(self.source[self.source >= 0]) > 1)
        duplicates = [self.named(np.arange(len(self.kept)) == one) for one in repeated]
        dependent = self._dependent()
        for message in describe_flaws(constant, duplicates, dependent):
            warn(message)
        return {"constant": constant, "duplicates": duplicates, "dependent": dependent}

    def _dependent(self) -> list[str | int]:
        """Name the columns of any linear dependence that reaches across groups."""
        q, n = self.values.shape
        floor = _SINGULAR * torch.eye(q).to(self.correlation)
        if n <= q or not torch.linalg.cholesky_ex(self.correlation - floor).info:
            return []
        values, vectors = torch.linalg.eigh(self.correlation)
        null = vectors[:, values <= _SINGULAR].numpy(force=True)
        across = self.groups[:, None] != self.groups
        return self.named((across & (np.abs(null @ null.T) > 1e-6)).any(1))


def standardise(values: Tensor) -> tuple[Tensor, Tensor]:
    """Standardise each row in place, and return its mean and scale. A constant becomes 0."""
    lowest, highest = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    span = highest - lowest
    values.sub_(lowest).div_(torch.where(span > 0, span, 1))
    mean = values.mean(1, keepdim=True)
    scale = values.sub_(mean).norm(dim=1, keepdim=True) / values.shape[1] ** 0.5
    values.div_(torch.where(span > 0, scale, 1))
    return (lowest + span * mean)[:, 0], (span * scale)[:, 0]


def describe_flaws(constant: list, duplicates: list, dependent: list) -> list[str]:
    messages = []
    if constant:
        messages.append(f"Constant columns can never be selected: {listed(constant)}")
    if duplicates:
        sets = listed(" = ".join(map(str, names)) for names in duplicates)
        messages.append(f"Duplicate columns are treated as one group, all selected or none: {sets}")
    if dependent:
        messages.append(
            f"Linearly dependent columns cannot be told apart: {listed(dependent)}. Drop one of "
            "them, or pass them as one of the groups"
        )
    return messages


def listed(names: Iterable[object]) -> str:
    words = list(map(str, names))
    rest = len(words) - _MAX_NAMES
    return ", ".join(words[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
