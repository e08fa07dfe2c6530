"""Reads a loader's batches: the model's evidence, and the truth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_concepts import AnnotatedTensor

from senn_fast._core.arrays import Array, unwrapped
from senn_fast.integrations.pytorch_concepts._schema import Schema
from senn_fast.integrations.pytorch_concepts._truth import read_concepts, read_labels, read_together

_FORMS = (
    "a batch must be inputs, (inputs,), (inputs, labels), (inputs, concepts, labels) or "
    "{'inputs': {'x': inputs}, 'concepts': {'c': truth}}, where inputs is a tensor of rows"
)


def read_batch(
    batch: Any, model: Any, schema: Schema
) -> tuple[dict[str, Tensor], Tensor | None, Array | None]:
    """Return the evidence, the true concepts and the true labels."""
    if isinstance(batch, Mapping):
        evidence, truth = _read_mapping(batch, model)
        return evidence, *read_together(truth, schema)
    inputs, *truth = batch if isinstance(batch, list | tuple) and batch else [batch]
    if len(truth) > 2:
        raise ValueError(f"{_FORMS}. Got {len(truth) + 1} entries; pass unpack=")
    evidence = {"input": _rows(inputs)}
    if len(truth) == 1 and isinstance(truth[0], AnnotatedTensor):
        return evidence, *read_together(truth[0], schema)
    concepts, labels = [None, None, *truth][-2:]
    return evidence, read_concepts(concepts, schema), read_labels(labels, schema)


def _read_mapping(batch: Mapping, model: Any) -> tuple[dict[str, Tensor], Any]:
    """Prepare a batch of the package's own data sets as its Lightning steps do."""
    inputs, concepts = batch.get("inputs"), batch.get("concepts", {"c": None})
    if not (_has_key(inputs, "x") and _has_key(concepts, "c")):
        raise ValueError(f"{_FORMS}. Got a dict of {list(batch)}; pass unpack=")
    inputs = {**batch["inputs"], "x": _rows(batch["inputs"]["x"])}
    if (scalers := batch.get("scalers") or {}).get("input") is not None:
        if not hasattr(model, "maybe_scale_inputs"):
            raise ValueError(
                "the batch carries a scaler of its inputs, which only a model with lightning=True "
                "applies by itself. Pass unpack= to give the inputs as they were in training"
            )
        inputs = model.maybe_scale_inputs(inputs, scalers)
    return model.prepare_evidence({**batch, "inputs": inputs}, "test"), concepts["c"]


def _has_key(part: Any, key: str) -> bool:
    return isinstance(part, Mapping) and key in part


def _rows(inputs: Any) -> Tensor:
    inputs = torch.tensor(inputs.copy()) if isinstance(inputs, np.ndarray) else unwrapped(inputs)
    if not isinstance(inputs, Tensor):
        raise TypeError(f"{_FORMS}. Its inputs are a {type(inputs).__name__}; pass unpack=")
    if inputs.ndim < 2 or not len(inputs):
        raise ValueError(f"{_FORMS}. Its inputs have shape {tuple(inputs.shape)}")
    return inputs
