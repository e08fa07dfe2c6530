"""A batch's true concepts and labels, in the columns of a ``Schema``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_concepts import AnnotatedTensor

from senn_fast._collect import copied_truth
from senn_fast._core.arrays import Array, check_real
from senn_fast._core.devices import to_numpy
from senn_fast.integrations.pytorch_concepts._schema import Schema


def read_together(truth: Any, schema: Schema) -> tuple[Tensor | None, Tensor | None]:
    """Return the concepts and the labels from one matrix of every annotation."""
    if truth is None:
        return None, None
    columns = _by_name(truth, tuple(schema.states), schema, "the truth")
    return _concepts(columns, schema), _labels(columns, schema)


def read_concepts(concepts: Any, schema: Schema) -> Tensor | None:
    """Return ``(N, C)`` with a column for each state, which is NaN where ``concepts`` is."""
    if concepts is None:
        return None
    return _concepts(_by_name(concepts, schema.concepts, schema, "the concepts"), schema)


def read_labels(labels: Any, schema: Schema) -> Array | None:
    """Return ``(N,)`` indices of the task's states, or their names if given so."""
    if labels is None:
        return None
    if (array := _array(labels)).dtype.kind in "UO" and array.ndim == 1:
        return array
    return _labels(_by_name(labels, [schema.task], schema, "the labels"), schema)


def _array(values: Any) -> np.ndarray:
    return to_numpy(copied_truth(values))


def _by_name(values: Any, names: Sequence[str], schema: Schema, what: str) -> dict[str, Tensor]:
    """Split a matrix by its annotations, or else into ``names``: by state index, or one-hot."""
    array = _array(values)
    check_real(array, what)
    matrix = torch.tensor(array[:, None] if array.ndim == 1 else array, dtype=torch.float32)
    widths = [len(schema.states[name]) for name in names]
    if isinstance(values, AnnotatedTensor) and array.ndim == 2:
        _check_annotations(values.annotations, names, schema, what)
        names, widths = values.annotations.labels, values.annotations.cardinalities
    elif matrix.shape[1:] == (len(names),):
        widths = [1] * len(names)
    elif matrix.shape[1:] != (sum(widths),):
        one_hot = f", or {sum(widths)} if one-hot" if sum(widths) > len(names) else ""
        raise ValueError(
            f"{what} of a batch must have a column for each of {list(names)!s:.200}{one_hot}; "
            f"got shape {array.shape}. Pass an AnnotatedTensor to have its columns read by name"
        )
    return dict(zip(names, matrix.split(list(widths), 1), strict=True))


def _check_annotations(given: Any, names: Sequence[str], schema: Schema, what: str) -> None:
    shared = [concept for concept in given.concepts if concept.name in names]
    if not shared:
        raise ValueError(
            f"the annotations of {what} name {list(given.labels)!s:.200}, but none of the model's "
            f"{list(names)!s:.200}"
        )
    for concept in shared:
        states, own = tuple(map(str, concept.states)), schema.states[concept.name]
        is_reordered = states != own and sorted(states) == sorted(own)
        if is_reordered or len(states) not in (1, len(own)):
            raise ValueError(
                f"{concept.name!r} has the states {list(states)} in {what}, but {list(own)} in "
                "the model"
            )


def _concepts(columns: dict[str, Tensor], schema: Schema) -> Tensor | None:
    missing = [name for name in schema.concepts if name not in columns]
    if len(missing) == len(schema.concepts):
        return None
    if missing:
        raise ValueError(f"a batch has some of the true concepts, but not {missing!s:.200}")
    parts = []
    for name, width in zip(schema.concepts, schema.widths, strict=True):
        values = columns[name]
        unknown = values.isnan()
        if values.shape[1] < width:
            _check_indices(values[~unknown], width, name)
            values = (values == torch.arange(width)).float()
        parts.append(values.masked_fill(unknown, torch.nan))
    return torch.cat(parts, 1)


def _labels(columns: dict[str, Tensor], schema: Schema) -> Tensor | None:
    if (values := columns.get(schema.task)) is None:
        return None
    if values.shape[1] == 1:
        _check_indices(values[:, 0], len(schema.label_names), schema.task)
        return values[:, 0].long()
    if not (((values == 0) | (values == 1)).all() and (values.sum(1) == 1).all()):
        raise ValueError(f"the truth of {schema.task!r} has a column per state, but is not one-hot")
    return values.argmax(1)


def _check_indices(values: Tensor, n_states: int, name: str) -> None:
    wrong = values[~torch.isin(values, torch.arange(n_states))]
    if len(wrong):
        raise ValueError(
            f"the truth of {name!r} holds {wrong[0].item():g}, but must be the index of one of its "
            f"{n_states} states. Check the order of the batch's columns"
        )
