"""A model's task as a head on concept logits, in the fastest form that is exact.

The form depends on the types of the layers alone, so that every call on one model gives the same.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch_concepts import nn as pyc

from senn_fast._heads.per_row_module import PerRowHead
from senn_fast.integrations.pytorch_concepts._categorical import Renormalise
from senn_fast.integrations.pytorch_concepts._task_layer import TaskLayer

ContextOf = Callable[..., tuple[Tensor, ...]]
"""Maps the embeddings that a task's layer reads, if any, to the head's context."""


class HeadWithContext(nn.Module):
    """A sigmoid, the renormalisation, and then a module that also reads side inputs."""

    link = "sigmoid"

    def __init__(self, renormalise: nn.Module, top: nn.Module) -> None:
        super().__init__()
        self.renormalise, self.top = renormalise, top

    def forward(self, activations: Tensor, *context: Tensor) -> Tensor:
        return self.after_link(activations.sigmoid(), *context)

    def after_link(self, probabilities: Tensor, *context: Tensor) -> Tensor:
        """Return the logits, given the sigmoid of the activations."""
        return self.top(self.renormalise(probabilities), *context)


def build_head(task: TaskLayer, widths: Sequence[int]) -> tuple[nn.Module, ContextOf]:
    """Return the head for concepts with these numbers of columns, and how to get its context."""
    renormalise = [Renormalise(widths).to(task.dtype)] if max(widths) > 1 else []
    kind = type(task.layer)
    has_linear_top = type(getattr(task.layer, "predictor", None)) is nn.Linear
    if not task.reads_embeddings:
        top = _linear(task) if kind is pyc.LinearConceptToConcept and has_linear_top else task
        return nn.Sequential(nn.Sigmoid(), *renormalise, top), lambda: ()
    if kind is pyc.MixConceptEmbeddingToConcept and has_linear_top:
        context_of = partial(_mixture_weights, task)
    elif kind is pyc.HyperlinearConceptEmbeddingToConcept:
        context_of = partial(_hypernetwork_weights, task)
    else:
        return HeadWithContext(nn.Sequential(*renormalise), task), lambda embeddings: (embeddings,)
    head = HeadWithContext(renormalise[0], PerRowHead()) if renormalise else PerRowHead("sigmoid")
    return head, context_of


def _linear(task: TaskLayer) -> nn.Linear:
    """Return the task's part of a linear layer, on the schema's columns."""
    weight = _in_schema_columns(task, task.layer.predictor.weight[task.outputs])
    bias = task(weight.new_zeros(1, task.n_columns))[0]
    linear = nn.utils.skip_init(nn.Linear, task.n_columns, len(bias), dtype=task.dtype)
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear.requires_grad_(False)


def _mixture_weights(task: TaskLayer, embeddings: Tensor) -> tuple[Tensor, ...]:
    """Return ``theta`` and ``bias`` for a linear layer on a mixture of embeddings.

    A categorical concept's mixture is the sum of probability times embedding over its states. A
    binary concept's runs in a straight line between its values at 0 and at 1.
    """
    layer, zeros = task.layer, embeddings.new_zeros(embeddings.shape[:2])
    sizes = torch.tensor(layer.mixture.in_concepts.cardinalities)
    concept = torch.repeat_interleave(sizes)  # of each column
    absent, present = layer.mixture(zeros, embeddings), layer.mixture(zeros + 1, embeddings)
    slopes = torch.where(sizes[concept, None] == 1, (present - absent)[:, concept], embeddings)
    weight = layer.predictor.weight[task.outputs].unflatten(1, (len(sizes), -1))
    theta = _in_schema_columns(task, torch.einsum("nce,mce->nmc", slopes, weight[:, concept]))
    return theta.mT.contiguous(), layer.predictor(absent.flatten(1))[:, task.outputs]


def _hypernetwork_weights(task: TaskLayer, embeddings: Tensor) -> tuple[Tensor, ...]:
    """Return ``theta`` for a layer that predicts each row's weights from its embeddings."""
    weights = task.layer.hypernet(embeddings)[:, task.outputs]
    return (_in_schema_columns(task, weights).mT.contiguous(),)


def _in_schema_columns(task: TaskLayer, weights: Tensor) -> Tensor:
    """Move the last axis from the layer's order to the schema's, with 0 where it reads nothing."""
    placed = weights.new_zeros(*weights.shape[:-1], task.n_columns)
    placed[..., task.columns] = weights
    return placed
