"""Folds a torch module into a plain stack of layers, only where that is certain to be right."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as torch_module

from senn_fast._heads.stack import NotAStackError
from senn_fast._inputs.arrays import real_array

_Affine = tuple[np.ndarray, np.ndarray]
"""A weight and a bias in float64. A 1-D weight is a diagonal matrix."""


def fold(module: nn.Module) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Return the weights, biases and link of the module's eval-mode function."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    layers = list(_effective_layers(module))
    link = "sigmoid" if layers and type(layers[0]) is nn.Sigmoid else None
    runs: list[list[nn.Module]] = [[]]
    for layer in layers[1 if link else 0 :]:
        if type(layer) is nn.ReLU:
            runs.append([])
        else:
            runs[-1].append(layer)
    maps = [_compose(run) for run in runs]
    is_double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    dtype = np.float64 if is_double else np.float32
    return [w.astype(dtype) for w, _ in maps], [b.astype(dtype) for _, b in maps], link


def _effective_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the layers that change their input. Types match exactly: a subclass may do anything."""
    hooked = (
        module._forward_hooks
        or module._forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
    )
    if hooked or "forward" in vars(module):
        raise NotAStackError(f"{type(module).__name__} has a hook or a replaced forward")
    if type(module) is nn.Sequential:
        for child in module:
            yield from _effective_layers(child)
        return
    keeps_rows = type(module) is nn.Flatten and module.start_dim in (1, -1)
    if not keeps_rows and type(module) not in (nn.Identity, nn.Dropout, nn.AlphaDropout):
        yield module


def _compose(run: list[nn.Module]) -> _Affine:
    """Multiply out the affine layers that stand between two ReLUs."""
    maps = [_affine(layer) for layer in run]
    if not any(weight.ndim == 2 for weight, _ in maps):
        raise NotAStackError("a plain stack has a Linear layer before and after each ReLU")
    weight, bias = maps[0]
    for outer, offset in maps[1:]:
        if outer.shape[-1] != len(bias):
            raise NotAStackError(f"a layer of {len(bias)} outputs feeds {outer.shape[-1]} inputs")
        if outer.ndim == 1:
            weight, bias = (weight.T * outer).T, outer * bias + offset
        else:
            weight = outer * weight if weight.ndim == 1 else outer @ weight
            bias = outer @ bias + offset
    return weight, bias


def _affine(layer: nn.Module) -> _Affine:
    if type(layer) is nn.Linear:
        weight = _values(layer.weight, 1.0)
        return weight, _values(layer.bias, 0.0) + np.zeros(len(weight))
    if type(layer) is nn.BatchNorm1d and layer.running_var is not None:
        scale = _values(layer.weight, 1.0) / np.sqrt(_values(layer.running_var, 1.0) + layer.eps)
        return scale, _values(layer.bias, 0.0) - scale * _values(layer.running_mean, 0.0)
    raise NotAStackError(f"{type(layer).__name__} cannot be folded into a plain stack there")


def _values(tensor: torch.Tensor | None, absent: float) -> np.ndarray:
    if tensor is None:
        return np.array(absent)
    if type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.layout != torch.strided:
        raise NotAStackError("a layer's weights are sparse or of a tensor subclass")
    return real_array(tensor, "the head's weights").astype(np.float64)
