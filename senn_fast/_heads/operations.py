"""The torch functions that a layered head may call."""

import functools
import math
import string
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from senn_fast._core.arrays import unwrapped
from senn_fast._heads.folding import Folded
from senn_fast._heads.graph import UntraceableError
from senn_fast._kernels.program import ABSENT

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "true_divide"}
_MOST_PRODUCTS = 2**22
_MIXES_ROWS = "it mixes its rows"


@dataclass(frozen=True)
class Traced:
    """An operand that depends on the head's inputs. ``shape`` is that of one of its rows."""

    folded: Folded
    shape: tuple[int, ...]

    @property
    def columns(self) -> np.ndarray:
        """Where each value of a row is among the outputs of ``folded``."""
        return np.arange(self.folded.width).reshape(self.shape)

    def axis(self, dim: int) -> int:
        """Return the axis of a row that a dimension of the tensor is."""
        if dim % (1 + len(self.shape)) == 0:
            raise UntraceableError(_MIXES_ROWS)
        return dim % (1 + len(self.shape)) - 1


def apply(
    func: Any, name: str, operands: list[Any], options: dict[str, Any], shape: tuple[int, ...]
) -> Folded:
    """Return the result of a torch function, which has rows of ``shape``."""
    if name in _ARITHMETIC and len(operands) == 2 and not options:
        return _arithmetic(name, operands[0], operands[1], shape)
    if name in ("cat", "concat", "concatenate", "stack", "hstack"):
        return _joined(name, *operands, **options)
    if name == "einsum" and isinstance(operands[0], str):
        return _einsum(*operands)
    if not operands or not isinstance(operands[0], Traced):
        raise UntraceableError(f"it calls {name}")
    first, *rest = operands
    if name in ("matmul", "mm", "bmm") and len(rest) == 1:
        return _matmul(first, rest[0])
    if any(isinstance(x, Traced) for x in (*rest, *options.values())):
        raise UntraceableError(f"it calls {name} on two of its values")
    folded = first.folded
    match name:
        case "dropout" | "alpha_dropout" if not options.get("training", True):
            return folded
        case "linear" if func is functional.linear:
            return _linear(folded, *rest, **options)
        case "batch_norm" if func is functional.batch_norm:
            return _batch_norm(folded, *rest, **options)
        case "layer_norm" if func is functional.layer_norm:
            return _layer_norm(first, *rest, **options)
        case "sum" | "mean":
            return _reduced(name, first, *rest, **options)
        case "neg":
            return folded.scaled(-1.0)
        case "relu" | "silu" | "tanh" | "sigmoid":
            return folded.activated(name)
        case "leaky_relu":
            return folded.activated(
                "relu", options.get("negative_slope", rest[0] if rest else 0.01)
            )
        case "gelu":
            return folded.activated("tanh_gelu" if options.get("approximate") == "tanh" else name)
        case "softmax" | "log_softmax":
            dim = rest[0] if rest else options.get("dim", options.get("axis"))
            dim = int(len(shape) == 1) if dim is None else dim % (1 + len(shape))
            if not (folded.moves and dim and 1 < shape[dim - 1] == folded.width):
                raise UntraceableError(f"its {name} is not over its labels")
            return folded.squashed(name)
    raise UntraceableError(f"it calls {name}")


def _arithmetic(name: str, left: Any, right: Any, shape: tuple[int, ...]) -> Folded:
    if name == "rsub":
        name, left, right = "sub", right, left
    left, right = _broadcast(left, shape), _broadcast(right, shape)
    if name in ("div", "true_divide"):
        if isinstance(right, Folded) or not right.all():
            raise UntraceableError("it divides by one of its values, or by 0")
        name, right = "mul", 1 / right
    if name == "sub":
        name, right = "add", right.scaled(-1.0) if isinstance(right, Folded) else -right
    if not isinstance(left, Folded):
        left, right = right, left
    if isinstance(right, Folded):
        return left.plus(right) if name == "add" else left.times(right)
    return left.scaled(1.0, right) if name == "add" else left.scaled(right)


def _broadcast(operand: Any, shape: tuple[int, ...]) -> Any:
    """Return a ``Folded``, or a constant's flat array, with a value for each of a row's."""
    if isinstance(operand, Traced):
        if len(operand.shape) != len(shape):
            raise UntraceableError(_MIXES_ROWS)
        return operand.folded.broadcast(np.broadcast_to(operand.columns, shape).ravel())
    values = _values(operand)
    if values.ndim > len(shape) and len(values) > 1:
        raise UntraceableError("it treats its rows differently")
    return np.broadcast_to(values, (1, *shape)).ravel()


def _joined(name: str, tensors: list[Any], dim: int = 0, axis: int | None = None) -> Folded:
    if not all(isinstance(x, Traced) for x in tensors):
        raise UntraceableError(f"it calls {name} on a constant")
    dim = 1 if name == "hstack" else dim if axis is None else axis
    if name == "stack":
        own = Traced(tensors[0].folded, (*tensors[0].shape, 1)).axis(dim)
    else:
        own = tensors[0].axis(dim)
    starts = np.cumsum([0] + [x.folded.width for x in tensors])
    join = np.stack if name == "stack" else np.concatenate
    places = join([x.columns + starts[i] for i, x in enumerate(tensors)], own).ravel()
    parts = (
        x.folded.selected(np.where((places >= start) & (places < end), places - start, ABSENT))
        for x, start, end in zip(tensors, starts, starts[1:], strict=False)
    )
    return functools.reduce(Folded.plus, parts)


def _reduced(name: str, operand: Traced, dim: Any = None, *_: Any, **options: Any) -> Folded:
    dims = options.get("axis") if dim is None else dim
    if dims is None or not np.size(dims):
        raise UntraceableError(_MIXES_ROWS)
    axes = [operand.axis(x) for x in np.atleast_1d(dims)]
    count = math.prod(operand.shape[axis] for axis in axes)
    columns = np.moveaxis(operand.columns, axes, range(len(axes))).reshape(count, -1)
    return operand.folded.summed(columns).scaled(1 / count if name == "mean" else 1.0)


def _matmul(left: Traced, right: Any) -> Folded:
    if not isinstance(right, Traced) and right.ndim <= 2:
        return _linear(left.folded, right.t())
    if isinstance(right, Traced) and len(left.shape) == len(right.shape) == 2:
        return _einsum("nij,njk->nik", left, right)
    raise UntraceableError("it calls matmul on other than a matrix for each row")


def _einsum(equation: str, *operands: Any) -> Folded:
    """Multiply two operands at every combination of their indices, and sum."""
    operands = tuple(operands[0]) if isinstance(operands[0], list | tuple) else operands
    inputs, _, output = equation.replace(" ", "").partition("->")
    if len(operands) != 2 or not output or not set(inputs + output) <= {*string.ascii_letters, ","}:
        raise UntraceableError(f"it calls einsum with {equation!r}")
    rows, kept, given = output[0], output[1:], inputs.split(",")
    for letters, operand in zip(given, operands, strict=True):
        if letters.rfind(rows) != (0 if isinstance(operand, Traced) else -1):
            raise UntraceableError(_MIXES_ROWS)
    given = [letters.removeprefix(rows) for letters in given]
    summed = "".join(sorted(set("".join(given)) - set(kept)))
    tables = [x.columns if isinstance(x, Traced) else _values(x) for x in operands]
    sizes = dict(zip("".join(given), tables[0].shape + tables[1].shape, strict=True))
    if math.prod(sizes.values()) > _MOST_PRODUCTS:
        raise UntraceableError(f"its einsum takes over {_MOST_PRODUCTS:,} products a row")
    ones = [np.ones_like(table, int) for table in tables]
    subscripts = f"{given[0]},{given[1]}->{summed}{kept}"
    spread = np.einsum(subscripts, tables[0], ones[1]), np.einsum(subscripts, ones[0], tables[1])
    left, right = (
        x.folded.broadcast(table.ravel()) if isinstance(x, Traced) else table.ravel()
        for x, table in zip(operands, spread, strict=True)
    )
    if not isinstance(left, Folded):
        left, right = right, left
    product = left.times(right) if isinstance(right, Folded) else left.scaled(right)
    n_outputs = math.prod(spread[0].shape[len(summed) :])
    return product.summed(np.arange(product.width).reshape(-1, n_outputs))


def _linear(folded: Folded, weight: Tensor, bias: Tensor | None = None) -> Folded:
    matrix = np.atleast_2d(_values(weight))
    if matrix.shape[1:] != (folded.width,):
        raise UntraceableError("it applies a linear layer to several parts of each row")
    return folded.linear(matrix, _values(bias))


def _batch_norm(
    folded: Folded,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Folded:
    if training or running_var is None or len(running_var) != folded.width:
        raise UntraceableError("it normalises by its batch")
    scale = _values(weight, 1.0) / np.sqrt(_values(running_var) + eps)
    return folded.scaled(scale, _values(bias) - scale * _values(running_mean))


def _layer_norm(
    operand: Traced,
    normalized_shape: tuple[int, ...],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Folded:
    is_whole_row = math.prod(normalized_shape) == operand.folded.width
    if not is_whole_row or len(normalized_shape) > len(operand.shape):
        raise UntraceableError("its layer_norm is not over a whole row")
    normalized = operand.folded.activated("normalize", eps)
    return normalized.scaled(_values(weight, 1.0).ravel(), _values(bias).ravel())


def _values(constant: Any, absent: float = 0.0) -> np.ndarray:
    constant = absent if constant is None else unwrapped(constant)
    if isinstance(constant, Tensor):
        constant = constant.to_dense().to(torch.float64).numpy(force=True)
    values = np.asarray(constant, np.float64)
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0]
        raise ValueError(f"the head's weights have NaN or infinity in row {place[0]}")
    return values
