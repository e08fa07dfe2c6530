"""Watches what a module does to its inputs, and folds each operation or gives up.

An operation that is not known ends the attempt, and so does any look at the values, such as a
branch would take. Views and indexing are followed element by element. If an unknown operation reads
the context alone, its result is *computed context*: the attempt goes on, and the module will be
asked for that.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor
from torch.overrides import TorchFunctionMode

from senn_fast._core.arrays import unwrapped
from senn_fast._heads import operations
from senn_fast._heads.folding import Folded
from senn_fast._heads.graph import ACTIVATIONS, Graph, UntraceableError
from senn_fast._heads.operand_reader import Operand, operands_of
from senn_fast._heads.operations import Traced

N_ROWS = 3

_METADATA = {"get", "size", "dim", "len", "numel", "is_floating_point", "is_contiguous"}
_COPIES = {"clone", "detach", "contiguous", "to", "type", "type_as", "float", "double"}
_INDEXING = {
    *("get", "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute"),
    *("transpose", "getitem", "index_select", "gather", "narrow", "select", "flip", "roll"),
    *("expand", "repeat", "repeat_interleave", "movedim"),
}
_SPLITS = {"chunk", "split", "unbind"}


class _Storage(NamedTuple):
    """The memory behind a traced tensor and its views.

    Attributes:
        owner: keeps the address taken.
        places: for each element of the memory, ``row * folded.width + column``, or else -1.
        folded: ``None`` for computed context.
    """

    owner: Tensor
    places: np.ndarray | None = None
    folded: Folded | None = None

    @property
    def moves(self) -> bool:
        return self.folded is not None and self.folded.moves


class _Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "an unknown function").strip("_")

    def with_operands(self, replace: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return its arguments, replaced one by one in the order of ``operands_of``."""

        def replaced(value: Any) -> Any:
            if isinstance(value, list | tuple):
                items = [*map(replaced, value)]
                return items if isinstance(value, list) else tuple(items)
            return replace(unwrapped(value))

        return [*map(replaced, self.args)], {k: replaced(x) for k, x in self.kwargs.items()}


class Tracer(TorchFunctionMode):
    """Holds what each tensor is, as a function of the inputs.

    Attributes:
        computed_operands: where computed context met the activations. Each is a side input.
    """

    def __init__(self) -> None:
        super().__init__()
        self.computed_operands: list[Operand] = []
        self._storages: dict[int, _Storage] = {}
        self._error: Exception | None = None
        self._n_calls = 0

    def run(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Folded:
        """Return what ``function`` makes of ``N_ROWS`` rows of activations and their context."""
        activations, *context = inputs
        self._graph, self._n_given = Graph(activations.shape[1]), len(context)
        self._store(activations, Folded.of_value(self._graph, ACTIVATIONS))
        for index, values in enumerate(context):
            self._store(values, self._side_input(index, values))
        try:
            with self:
                outputs = function(*inputs)
        finally:
            if self._error:  # which the module, or torch's operators, may have caught
                raise self._error
        storage = self._storage_of(outputs)
        if not (storage and storage.moves) or outputs.ndim > 2:
            raise UntraceableError("it returns something else than its last layer's output")
        return self._value_of(outputs)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        call = _Call(func, args, kwargs or {})
        self._n_calls += 1
        # These two take only the dtype and the device of their other operand.
        read = args[:1] if call.name in ("to", "type_as") else operands_of(args, call.kwargs)
        storages = [*filter(None, map(self._storage_of, map(unwrapped, read)))]
        result = func(*args, **call.kwargs)
        if storages and not self._error:
            try:
                self._watch(call, storages, result)
            except Exception as error:
                self._error = error
        if self._error:
            raise self._error
        return result

    def _watch(self, call: _Call, storages: list[_Storage], result: Any) -> None:
        if call.name in _METADATA and not isinstance(result, Tensor):
            return
        if any(storage.moves for storage in storages):
            self._follow(call, result)
            return
        if all(storage.folded for storage in storages):
            with contextlib.suppress(UntraceableError):
                self._follow(call, result)
                return
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
                raise UntraceableError(f"it calls {call.name} on its context")
            self._storages[tensor.untyped_storage().data_ptr()] = _Storage(tensor)

    def _follow(self, call: _Call, result: Any) -> None:
        name = call.name
        if name in _SPLITS and isinstance(result, tuple):
            for view in result:
                self._value_of(view)
            return
        if not isinstance(result, Tensor) or call.kwargs.get("out") is not None:
            raise UntraceableError(f"it calls {name}")
        storage = self._storage_of(result)
        if name in _COPIES | _INDEXING:
            self._check_reads_one(call)
            if storage:
                self._value_of(result)  # a view, whose strides say what it holds
                return
        if result.layout != torch.strided or result.dtype not in (torch.float32, torch.float64):
            raise UntraceableError(f"it calls {name}, which gives no dense float32 or float64")
        if name in _COPIES:
            folded = self._value_of(unwrapped(call.args[0]))
        elif name in _INDEXING:
            folded = self._indexed(call)
        else:
            shape = tuple(result.shape[1:])
            folded = operations.apply(call.function, name, *self._traced_arguments(call), shape)
        if storage and not _is_all_of(storage, result):
            raise UntraceableError(f"it calls {name} in place on some of its columns")
        self._store(result, folded)

    def _check_reads_one(self, call: _Call) -> None:
        """Raise unless a copy or an index takes its values from its first argument alone."""
        first, *others = operands_of(call.args, call.kwargs)
        is_index_traced = call.name in _INDEXING and any(map(self._storage_of, others))
        if is_index_traced or not self._storage_of(first):
            raise UntraceableError(f"it calls {call.name}")
        if call.name == "getitem":
            _check_keeps_all_rows(call.args[1], first.ndim)

    def _indexed(self, call: _Call) -> Folded:
        """Make the same call on a tensor of places."""
        source = operands_of(call.args, call.kwargs)[0]
        places = torch.arange(source.numel(), dtype=torch.float64, device=source.device)
        args, kwargs = call.with_operands(lambda x: places.view(source.shape) if x is source else x)
        picked = call.function(*args, **kwargs).long().numpy(force=True)
        folded = self._value_of(source)
        return folded.selected(_columns(picked, folded.width))

    def _traced_arguments(self, call: _Call) -> tuple[list[Any], dict[str, Any]]:
        places = itertools.count()

        def traced(operand: Any) -> Any:
            place = next(places)
            if not (storage := self._storage_of(operand)):
                return operand
            shape = tuple(operand.shape[1:])
            if storage.folded:
                return Traced(self._value_of(operand), shape)
            index = self._n_given + len(self.computed_operands)
            self.computed_operands.append(Operand(self._n_calls, place, shape))
            return Traced(self._side_input(index, operand), shape)

        return call.with_operands(traced)

    def _side_input(self, index: int, tensor: Tensor) -> Folded:
        if tensor.shape[:1] != (N_ROWS,) or not tensor.numel():
            raise UntraceableError("what it makes of its context has no values for each row")
        value = self._graph.add_side_input(index, tensor.numel() // N_ROWS)
        return Folded.of_value(self._graph, value)

    def _storage_of(self, value: Any) -> _Storage | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        return self._storages.get(value.untyped_storage().data_ptr())

    def _value_of(self, tensor: Tensor) -> Folded:
        owner, places, folded = self._storages[tensor.untyped_storage().data_ptr()]
        assert folded is not None
        assert places is not None
        if tensor.dtype != owner.dtype:
            raise UntraceableError("it reads its numbers as another type")
        return folded.selected(_columns(_view(places, tensor), folded.width))

    def _store(self, tensor: Tensor, folded: Folded) -> None:
        if tensor.shape[:1] != (N_ROWS,) or math.prod(tensor.shape[1:]) != folded.width:
            raise UntraceableError("it rearranges its rows")
        memory = tensor.untyped_storage()
        places = np.full(memory.nbytes() // tensor.itemsize, -1)
        _view(places, tensor)[...] = np.arange(tensor.numel()).reshape(tensor.shape)
        self._storages[memory.data_ptr()] = _Storage(tensor, places, folded)


def _is_all_of(storage: _Storage, tensor: Tensor) -> bool:
    """Whether a tensor holds all that its memory does."""
    if storage.places is None or storage.folded is None:
        return tensor.untyped_storage().nbytes() == tensor.nbytes
    return np.unique(_view(storage.places, tensor)).size == N_ROWS * storage.folded.width


def _view(places: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Return the view of ``places`` that ``tensor`` is of its own memory."""
    strides = [stride * places.itemsize for stride in tensor.stride()]
    return as_strided(places[int(tensor.storage_offset()) :], tuple(tensor.shape), strides)


def _columns(places: np.ndarray, width: int) -> np.ndarray:
    """Return the columns in ``places``, if each row has the same ones and keeps to its own."""
    if places.shape[:1] == (N_ROWS,) and places.size:
        rows, columns = np.divmod(places.reshape(N_ROWS, -1), width)
        if (rows == np.arange(N_ROWS)[:, None]).all() and (columns == columns[0]).all():
            return columns[0]
    raise UntraceableError("it rearranges its rows")


def _check_keeps_all_rows(index: Any, ndim: int) -> None:
    """``x[:1000]`` keeps all of a few rows, but not of every batch."""
    items = [x for x in (index if isinstance(index, tuple) else [index]) if x is not None]
    if len(items) > ndim and items[0] is ...:
        items = items[1:]
    if (
        items
        and isinstance(rows := items[0], slice)
        and (rows.start or rows.stop not in (None, N_ROWS))
    ):
        raise UntraceableError("it slices its rows")
