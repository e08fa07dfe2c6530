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
_DUPLICATE_CORRELATION = 1 - 1e-12
_SINGULAR = 1e-10
_MAX_NAMES = 12


@dataclass(frozen=True)
class Columns:
    """The ``q`` distinct, varying columns among the user's ``p``.

    Attributes:
        values: ``(q, n)`` float64, each of mean 0 and variance 1.
        correlation: ``(q, q)``.
        groups: ``(q,)`` codes.
        kept: ``(q,)``, the index of each among the user's columns.
        source: ``(p,)``, the index of each of the user's columns among these, or -1 for a constant.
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
        original = (correlation.abs() >= _DUPLICATE_CORRELATION).byte().argmax(1).numpy(force=True)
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

    def names_of(self, mask: np.ndarray) -> list[str | int]:
        """Return the user's names for the columns in a ``(q,)`` mask, with their duplicates."""
        return [self.names[j] for j in np.flatnonzero(self.expand(mask)).tolist()]

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return ``(..., q)`` values for each of the user's columns, with 0 for a constant."""
        return np.where(self.source >= 0, values[..., self.source], values.dtype.type(0))

    def expand_slopes(self, slopes: np.ndarray, selected: np.ndarray) -> np.ndarray:
        """Return the selected columns' slopes for each of the user's, with 0 for the rest."""
        padded = np.zeros((*slopes.shape[:-1], len(selected)))
        padded[..., selected] = slopes
        return self.expand(padded) * self.scale.sign().numpy(force=True)

    def augment(self, copies: Tensor) -> Tensor:
        return torch.cat([self.values[None], copies])

    def to_user_units(self, copies: Tensor) -> Tensor:
        """Return ``(copies, q, n)`` as ``(copies, n, p)``, in the user's columns and units."""
        return (copies[:, self.source].mT * self.scale).add_(self.mean)

    def check_degenerate(self) -> dict[str, list]:
        """Warn of constant, duplicate and linearly dependent columns, and return their names."""
        constant = [self.names[j] for j in np.flatnonzero(self.source < 0).tolist()]
        repeated = np.flatnonzero(np.bincount(self.source[self.source >= 0]) > 1)
        duplicates = [self.names_of(np.arange(len(self.kept)) == one) for one in repeated]
        dependent = self._dependent()
        for message in describe_degenerate(constant, duplicates, dependent):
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
        return self.names_of((across & (np.abs(null @ null.T) > 1e-6)).any(1))


def standardise(values: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    """Standardise each row in place, and return its mean and scale. A constant becomes 0.

    ``others`` get the same shifts and divisions, so that equal values stay bitwise equal.
    """
    lowest, highest = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    span = highest - lowest
    values.sub_(lowest).div_(unit := torch.where(span > 0, span, 1))
    mean = values.mean(1, keepdim=True)
    scale = values.sub_(mean).norm(dim=1, keepdim=True) / values.shape[1] ** 0.5
    values.div_(divisor := torch.where(span > 0, scale, 1))
    for other in others:
        other.sub_(lowest).div_(unit).sub_(mean).div_(divisor)
    return (lowest + span * mean)[:, 0], (span * scale)[:, 0]


def describe_degenerate(constant: list, duplicates: list, dependent: list) -> list[str]:
    messages = []
    if constant:
        messages.append(f"Constant columns can never be selected: {join_names(constant)}")
    if duplicates:
        sets = join_names(" = ".join(map(str, names)) for names in duplicates)
        messages.append(f"Duplicate columns are treated as one group, all selected or none: {sets}")
    if dependent:
        messages.append(
            f"Linearly dependent columns cannot be told apart: {join_names(dependent)}. Drop one "
            "of them, or pass them as one of the groups"
        )
    return messages


def join_names(names: Iterable[object]) -> str:
    words = list(map(str, names))
    rest = len(words) - _MAX_NAMES
    return ", ".join(words[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
