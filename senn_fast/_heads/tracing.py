"""Recognises a plain stack of layers in any module, by watching what it does to a tensor.

An operation that is not known here ends the attempt, and so does any look at the values, such as
a branch would take. The stack is then confirmed against the module on other rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from senn_fast._core.arrays import unwrapped
from senn_fast._core.tiles import repeatable
from senn_fast._heads.folding import Folded, NotAStackError
from senn_fast._heads.snapshot import snapshot

_N_TRACED_ROWS = 3
_TOLERANCE = 1e-4
"""Relative to a row's largest logit."""

_METADATA = {"get", "size", "dim", "len", "numel", "is_floating_point", "is_contiguous"}
_COPIES = {"get", "clone", "detach", "contiguous", "to", "type", "type_as", "float", "double"}
_VIEWS = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "getitem"}
_DROPOUTS = {"dropout", "alpha_dropout"}


def trace(
    head: Any, sample: np.ndarray | None = None
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Return the weights, biases and link of a module in eval mode, or of a method of one.

    It is tried at the width of ``sample``, and if that fails at each width of its parameters.
    """
    function, tensors = snapshot(head)
    is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
    device = tensors[0].device if tensors else torch.device("cpu")
    dtype = np.float64 if is_double else np.float32

    def run(rows: np.ndarray, tracer: "_Tracer | None" = None) -> Any:
        inputs = torch.tensor(rows.astype(dtype), device=device)
        return tracer.run(function, inputs) if tracer else unwrapped(function(inputs))

    widths = [] if sample is None else [sample.shape[1]]
    widths += [size for tensor in tensors for size in reversed(tensor.shape)]
    with repeatable(device), torch.no_grad():
        for width in dict.fromkeys(widths):
            try:
                folded = run(np.ones((_N_TRACED_ROWS, width)), _Tracer())
                stack = *folded.weights_and_biases(dtype), folded.link
                for rows in _trials(width, sample):
                    logits = _forward(torch.tensor(rows.astype(dtype)), *stack)
                    _confirm(logits, folded.squash, run(rows))
            except (RuntimeError, IndexError, TypeError, AssertionError):
                continue
            return stack
    raise NotAStackError("it does not run on a matrix of activations alone")


def _trials(width: int, sample: np.ndarray | None) -> Iterator[np.ndarray]:
    yield np.random.default_rng(0).standard_normal((4, width)) * [[0.1], [1], [10], [1000]]
    if sample is not None and len(sample) and sample.shape[1] == width:
        yield sample


def _forward(
    values: Tensor, weights: list[np.ndarray], biases: list[np.ndarray], link: str | None
) -> Tensor:
    values = values.sigmoid() if link else values
    for index, layer in enumerate(zip(weights, biases, strict=True)):
        values = linear(values.relu() if index else values, *map(torch.from_numpy, layer))
    return values


def _confirm(logits: Tensor, squash: str | None, answers: Tensor) -> None:
    tolerance = _TOLERANCE * (1 + logits.abs().amax(1, keepdim=True))
    if squash:
        logits = logits.sigmoid() if squash == "sigmoid" else getattr(logits, squash)(1)
    if not ((logits - answers.cpu().reshape(logits.shape)).abs() <= tolerance).all():
        raise NotAStackError("its answers differ from those of the layers that it was seen to use")


class _Tracer(TorchFunctionMode):
    """Holds what each tensor is, as a function of the input. Views share their base's entry."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: dict[int, tuple[Tensor, Folded]] = {}  # the tensor keeps its address taken

    def run(self, function: Callable[[Tensor], Any], inputs: Tensor) -> Folded:
        self._store(inputs, Folded.identity(inputs.shape[1]))
        with self:
            outputs = function(inputs)
        folded = self._find(unwrapped(outputs))
        if folded is None or unwrapped(outputs).ndim > 2:
            raise NotAStackError("it returns something else than its last layer's output")
        return folded

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.__name__.strip("_")
        traced = [x for x in _flattened([args, list(kwargs.values())]) if self._find(x)]
        result = func(*args, **kwargs)
        if not traced or (name in _METADATA and not isinstance(result, Tensor)):
            return result
        if len(traced) > 1 or not isinstance(result, Tensor):
            raise NotAStackError(f"it calls {name}")
        folded = self._find(traced[0])
        assert folded is not None
        operands = [folded if unwrapped(x) is traced[0] else x for x in args]
        options = {key: folded if x is traced[0] else x for key, x in kwargs.items()}
        self._store(result, _apply(name, operands, options))
        return result

    def _find(self, value: Any) -> Folded | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        entry = self._entries.get(value.untyped_storage().data_ptr())
        return entry[1] if entry else None

    def _store(self, tensor: Tensor, folded: Folded) -> None:
        keeps_rows = tensor.shape[:1] == (_N_TRACED_ROWS,) and tensor.is_floating_point()
        if not keeps_rows or tensor.numel() != _N_TRACED_ROWS * folded.width:
            raise NotAStackError("it rearranges its rows")
        self._entries[tensor.untyped_storage().data_ptr()] = tensor, folded


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(item)
    else:
        yield unwrapped(value)


def _apply(name: str, operands: list[Any], options: dict[str, Any]) -> Folded:
    """Return the result of a torch function, one of whose operands is traced."""
    if name in ("add", "sub", "rsub", "mul", "div", "true_divide") and not options:
        return _arithmetic(name, *operands)
    folded, *rest = operands or [None]
    if not isinstance(folded, Folded):
        raise NotAStackError(f"it calls {name}")
    if name in _COPIES | _VIEWS or (name in _DROPOUTS and not options.get("training", True)):
        return folded
    match name:
        case "linear":
            return _linear(folded, *rest, **options)
        case "matmul" | "mm":
            return _linear(folded, rest[0].t())
        case "batch_norm":
            return _batch_norm(folded, *rest, **options)
        case "neg":
            return folded.scaled(-1.0)
        case "relu":
            return folded.relu()
        case "leaky_relu":
            return folded.leaky_relu(options.get("negative_slope", rest[0] if rest else 0.01))
        case "sigmoid" | "softmax" | "log_softmax":
            return folded.squashed(name)
    raise NotAStackError(f"it calls {name}")


def _arithmetic(name: str, left: Any, right: Any) -> Folded:
    if name == "rsub":
        name, left, right = "sub", right, left
    comes_first = isinstance(left, Folded)
    folded, other = (left, _values(right)) if comes_first else (right, _values(left))
    if other.size not in (1, folded.width) or other.size not in (*other.shape[-1:], 1):
        raise NotAStackError("it treats its rows differently")
    other = other.ravel()
    if name == "add":
        return folded.scaled(1.0, other)
    if name == "sub":
        return folded.scaled(1.0, -other) if comes_first else folded.scaled(-1.0, other)
    if name == "mul":
        return folded.scaled(other)
    if not comes_first or not other.all():
        raise NotAStackError("it divides by the activations, or by 0")
    return folded.scaled(1 / other)


def _linear(folded: Folded, weight: Tensor, bias: Tensor | None = None) -> Folded:
    matrix = np.atleast_2d(_values(weight))
    if matrix.shape[1:] != (folded.width,):
        raise NotAStackError("it rearranges its rows")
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
        raise NotAStackError("it normalises by its batch")
    scale = _values(weight, 1.0) / np.sqrt(_values(running_var) + eps)
    return folded.scaled(scale, _values(bias) - scale * _values(running_mean))


def _values(constant: Any, absent: float = 0.0) -> np.ndarray:
    constant = absent if constant is None else unwrapped(constant)
    values = torch.as_tensor(constant, dtype=torch.float64).to_dense().numpy(force=True)
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0]
        raise ValueError(f"the head's weights have NaN or infinity in row {place[0]}")
    return values
