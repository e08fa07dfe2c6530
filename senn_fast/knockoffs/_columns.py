"""The user's columns, standardised, less those that are constant or repeat another."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from senn_fast._core import categories
from senn_fast._core.arrays import Array, column_names
from senn_fast._core.text import printable_name
from senn_fast._core.warn import warn
from senn_fast._paths.gram import gram
from senn_fast.knockoffs import _limits, _matrices

_DUPLICATE_CORRELATION = 1 - 1e-12
_SINGULAR = 1e-10
_MAX_NAMES = 12


class ColumnMap(NamedTuple):
    """Takes results for the ``q`` distinct columns back to the user's ``p``.

    Attributes:
        source: ``(p,)``, as in ``BaseColumns``.
        signs: ``(p,)``; -1 for a column that mirrors its source.
    """

    source: np.ndarray
    signs: np.ndarray

    def expand(self, values: np.ndarray, constant: float = 0) -> np.ndarray:
        """Return ``(..., q)`` values as ``(..., p)``."""
        return np.where(self.source >= 0, values[..., self.source], values.dtype.type(constant))

    def expand_slopes(self, slopes: np.ndarray) -> np.ndarray:
        return self.expand(slopes) * self.signs


@dataclass(frozen=True)
class BaseColumns(ABC):
    """The ``q`` distinct, varying columns among the user's ``p``, each of mean 0 and variance 1.

    Attributes:
        groups: ``(q,)`` codes.
        kept: ``(q,)``, the index of each among the user's columns.
        source: ``(p,)``, the index of each of the user's columns among these, or -1 for a constant.
        mean, scale: ``(p,)``; the user's column is ``mean + scale *`` its source.
        names: ``(p,)``, a data frame's names or else the positions.
    """

    groups: np.ndarray
    kept: np.ndarray
    source: np.ndarray
    mean: Tensor
    scale: Tensor
    names: Sequence[str | int]

    @abstractmethod
    def dense(self, indices: np.ndarray) -> Tensor:
        """Return some of the columns, as ``(k, n)`` float64."""

    @abstractmethod
    def augment(self, copies: Any) -> Any:
        """Return the columns followed by the copies that a sampler drew of them."""

    @abstractmethod
    def is_binary(self) -> bool:
        """Return whether every column is seen to take just two values."""

    @property
    def map(self) -> ColumnMap:
        return ColumnMap(self.source, self.scale.sign().numpy(force=True))

    def names_of(self, mask: np.ndarray) -> list[str | int]:
        """Return the user's names for the columns in a ``(q,)`` mask, with their duplicates."""
        return [self.names[j] for j in np.flatnonzero(self.map.expand(mask)).tolist()]

    def check_degenerate(self, *, with_dependent: bool = True) -> dict[str, list]:
        """Warn of constant, duplicate and linearly dependent columns, and return their names."""
        by_source: dict[int, list[str | int]] = {}
        for name, source in zip(self.names, self.source.tolist(), strict=True):
            by_source.setdefault(source, []).append(name)
        constant = by_source.pop(-1, [])
        dependent = self._dependent() if with_dependent else []
        duplicates = [names for names in by_source.values() if len(names) > 1]
        for message in describe_degenerate(constant, duplicates, dependent):
            warn(message)
        return {"constant": constant, "duplicates": duplicates, "dependent": dependent}

    def with_dependent_grouped(self) -> Self:
        """Return the columns with each linearly dependent set as one group.

        Alone, each of them is null, since the others hold all that it tells.
        """
        if self._links is None:
            return self
        sets = connected_components(coo_array(self._links), directed=False)[1]
        return replace(self, groups=categories.by_first_appearance(sets))

    def _dependent(self) -> list[str | int]:
        """Name the columns of any linear dependence that reaches across groups."""
        if self._links is None:
            return []
        across = self.groups[:, None] != self.groups
        return self.names_of((across & self._links).any(1))

    @cached_property
    def _links(self) -> np.ndarray | None:
        return self._linear_dependence()

    def _linear_dependence(self) -> np.ndarray | None:
        """Mark the ``(q, q)`` pairs that share a linear dependence, if any is known."""
        return None


def distinct(
    original: np.ndarray, varying: np.ndarray, groups: Array | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``groups``, ``kept`` and ``source``, given the first column that each repeats."""
    p = len(original)
    codes = categories.group_codes(groups, p)
    kept, source = np.unique(original[varying]), np.full(p, -1)
    source[varying] = kept.searchsorted(original[varying])
    # A duplicate joins its own group to its original's.
    links = np.ones(len(varying)), (codes[varying], codes[original[varying]])
    joined = connected_components(coo_array(links, shape=(p, p)), directed=False)[1]
    return categories.by_first_appearance(joined[codes[kept]]), kept, source


def varying_columns(scale: np.ndarray, n_rows: int) -> np.ndarray:
    if not scale.any():
        raise ValueError(f"every column of X is constant over its {n_rows} row(s)")
    return np.flatnonzero(scale)


@dataclass(frozen=True)
class Columns(BaseColumns):
    """Dense columns: ``(q, n)`` float64 ``values``, and their ``(q, q)`` ``correlation``."""

    values: Tensor
    correlation: Tensor

    @classmethod
    def of(cls, array: Array, groups: Array | None) -> "Columns":
        n, p = _matrices.shape(array)
        _limits.check_dense(n, p, on_gpu=_matrices.on_gpu(array))
        x = _matrices.dense(array)
        values = x.T.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        mean, scale = standardise(values)
        varying = varying_columns(scale.numpy(force=True), n)
        correlation = gram(values) / n
        original = (correlation.abs() >= _DUPLICATE_CORRELATION).byte().argmax(1).numpy(force=True)
        while (original[original] != original)[varying].any():
            original = original[original]
        scale *= correlation[np.arange(p), original].sign()
        codes, kept, source = distinct(original, varying, groups)
        if len(kept) < p:
            values, correlation = values[kept], correlation[kept][:, kept]
        names = column_names(array) or range(p)
        return cls(codes, kept, source, mean, scale, names, values, correlation)

    def dense(self, indices: np.ndarray) -> Tensor:
        return self.values[indices]

    def augment(self, copies: Tensor) -> Tensor:
        return torch.cat([self.values[None], copies])

    def is_binary(self) -> bool:
        ends = (end(self.values, 1, keepdim=True) for end in (torch.amin, torch.amax))
        return bool(torch.logical_or(*(self.values == end for end in ends)).all())

    def to_user_units(self, copies: Tensor) -> Tensor:
        """Return ``(copies, q, n)`` as ``(copies, n, p)``, in the user's columns and units."""
        return (copies[:, self.source].mT * self.scale).add_(self.mean)

    def _linear_dependence(self) -> np.ndarray | None:
        q, n = self.values.shape
        floor = _SINGULAR * torch.diag(self.correlation.new_ones(q))
        if n <= q or not torch.linalg.cholesky_ex(self.correlation - floor).info:
            return None
        values, vectors = torch.linalg.eigh(self.correlation)
        null = vectors[:, values <= _SINGULAR].numpy(force=True)
        return np.abs(null @ null.T) > 1e-6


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
            f"Linearly dependent columns cannot be told apart: {join_names(dependent)}. Unless "
            "groups are given, a selector takes each set of them as one group. To test the others "
            "singly, drop one of each set"
        )
    return messages


def join_names(names: Iterable[object]) -> str:
    words = [printable_name(str(name)) for name in names]
    rest = len(words) - _MAX_NAMES
    return ", ".join(words[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")
