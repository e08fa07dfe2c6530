"""Runs a user's model over its data, and records what goes into and out of its head."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._core.arrays import Array, column_names, header, joined, unwrapped
from senn_fast._core.batches import progress
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import to_numpy
from senn_fast._core.sparse import is_sparse
from senn_fast._heads.agreement import agrees

_FIRST = "those of the first batch"


@dataclass(frozen=True)
class Collected:
    """What ``collect`` returns. Its tensors are on the CPU, with rows in the loader's order.

    Attributes:
        activations: the head's first argument; in COO layout, if it is sparse.
        logits: what the head returned.
        concepts, labels: the loader's, or ``None``.
        context: the head's other arguments.
        concept_names: the names that the activations carried, if any.
    """

    activations: Tensor
    logits: Tensor
    concepts: Array | None
    labels: Array | None
    context: tuple[Tensor, ...]
    concept_names: tuple[str, ...] | None


def collect(
    model: nn.Module,
    loader: Iterable[Any],
    *,
    head: nn.Module | str,
    unpack: Callable[[Any], tuple[Any, ...]] | None = None,
) -> Collected:
    """Run a model in eval mode, and return what its head received and returned, with the targets.

    The model is left as it was found. It is an error if it goes on after its head, other than by a
    softmax or a sigmoid.

    Args:
        loader: yields ``(inputs, labels)`` or ``(inputs, concepts, labels)``. Inputs are moved to
            the model's device. A tuple or a dict of them is passed as several arguments.
        head: a submodule, or its dotted name, that the model calls once for each batch.
        unpack: turns any other batch into one of those forms. Concepts or labels may be ``None``.
    """
    head = _submodule(model, head)
    device, headers = model_device(model), list[Names]()

    def run(batch: Any) -> tuple[Any, ...]:
        inputs, *targets = _read(batch := unpack(batch) if unpack else batch)
        outputs = _call(model, inputs, device)
        activations, *context, logits = recorder.take()
        _check_head_is_last(outputs, logits, activations)
        _check_labels_follow_head(unwrapped(outputs), logits)
        if len(batch) == 3 and (names := header(batch[1])):
            check_columns(names, recorder.names, "the loader's concepts", "the activations")
            headers.append(names)
            check_columns(names, headers[0], "a batch's concepts", _FIRST, same_input=True)
        return activations, logits, *targets, *context

    with _HeadRecorder(head) as recorder:
        activations, logits, concepts, labels, *context = run_batches(model, loader, run)
    return Collected(activations, logits, concepts, labels, tuple(context), recorder.names)


def run_batches(
    model: nn.Module, loader: Iterable[Any], run: Callable[[Any], tuple[Any, ...]]
) -> list[Any]:
    """Call ``run`` on each batch with the model in eval mode, and concatenate what it returns.

    It returns a batch's activations, logits, concepts, labels and then any side inputs.
    """
    parts: list[tuple[Any, ...]] = []
    total = None
    with contextlib.suppress(TypeError):  # a loader of a stream has a __len__ that raises
        total = len(loader) if isinstance(loader, Sized) else None
    with in_eval_mode(model), progress(total, "collect", "batch") as advance:
        for index, batch in enumerate(loader):
            parts.append(run(batch))
            shapes = [tuple(x.shape) for x in parts[-1] if x is not None]
            if len({shape[:1] for shape in shapes}) > 1:
                raise ValueError(
                    f"in batch {index}, the activations, logits, targets and side inputs do not "
                    f"have the same number of rows: their shapes are {shapes}"
                )
            if [x is None for x in parts[-1][2:4]] != [x is None for x in parts[0][2:4]]:
                raise ValueError(
                    f"of batches 0 and {index}, only one has the true concepts or labels. Give "
                    "them for every batch, or for none"
                )
            advance(1)
    if not parts:
        raise ValueError("the loader gave no batch")
    return [_concatenated(column) for column in zip(*parts, strict=True)]


def model_device(model: nn.Module) -> torch.device | None:
    return next((x.device for x in (*model.parameters(), *model.buffers())), None)


def _submodule(model: nn.Module, head: nn.Module | str) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for name, module in model.named_modules(remove_duplicate=False):
        if head is module or head == name:
            return module
    names = ", ".join(name for name, _ in model.named_children())
    raise ValueError(f"head is not one of the model's submodules, which start with: {names}")


@contextlib.contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    """Turn off training and gradients, then give each submodule its own mode back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


class _HeadRecorder(contextlib.ExitStack):
    """Copies the head's arguments and result at each call: either may be overwritten later."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.names: tuple[str, ...] | None = None
        self._calls: list[list[Tensor]] = []
        self.enter_context(
            head.register_forward_pre_hook(self._before, with_kwargs=True, prepend=True)
        )
        self.enter_context(head.register_forward_hook(self._after))

    def _before(self, head: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        bound = inspect.signature(head.forward).bind(*args, **kwargs)
        if bound.kwargs or not bound.args:
            raise TypeError(
                f"the head is called with the keywords {list(bound.kwargs)}, which cannot be "
                "passed by position. Wrap it in a module that takes (activations, *context)"
            )
        names = column_names(bound.args[0])
        check_columns(names, self.names, "a batch's activations", _FIRST, same_input=True)
        self.names = self.names or names
        self._calls.append([_copied(x, f"argument {i}") for i, x in enumerate(bound.args)])

    def _after(self, head: nn.Module, args: Any, output: Any) -> None:
        self._calls[-1].append(_copied(output, "result"))

    def take(self) -> list[Tensor]:
        if len(self._calls) != 1:
            raise ValueError(
                f"the model called its head {len(self._calls)} times for one batch, and must call "
                "it once, as head(...) and not as head.forward(...)"
            )
        return self._calls.pop()


def _copied(value: Any, what: str) -> Tensor:
    value = unwrapped(joined(value))
    if not isinstance(value, Tensor) or not value.ndim:
        raise TypeError(f"the head's {what} must be a tensor of rows, got {type(value).__name__}")
    if is_sparse(value):  # the one layout that torch concatenates
        return value.detach().to_sparse_coo().to("cpu", copy=True).coalesce()
    return value.as_subclass(Tensor).detach().to("cpu", copy=True)


def _read(batch: Any) -> tuple[Any, Array | None, Array | None]:
    if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
        size = f" of {len(batch)}" if isinstance(batch, list | tuple) else ""
        raise ValueError(
            "a batch must be (inputs, labels) or (inputs, concepts, labels), got a "
            f"{type(batch).__name__}{size}. Pass unpack= to bring it into that form"
        )
    concepts, labels = copied_truth(batch[1] if len(batch) == 3 else None), copied_truth(batch[-1])
    if labels is not None and labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels is not None and labels.ndim != 1:
        raise ValueError(
            f"a batch's last entry must be one label for each row, got {tuple(labels.shape)}. "
            "If the concepts come last, pass unpack=lambda batch: (batch[0], batch[2], batch[1])"
        )
    return batch[0], concepts, labels


def copied_truth(values: Any) -> Array | None:
    """Return a batch's concepts or labels as one array on the CPU."""
    values = unwrapped(values)
    if isinstance(values, list | tuple) and all(isinstance(x, Tensor) for x in values):
        values = torch.column_stack(list(values))  # how a loader collates a list for each row
    if isinstance(values, Tensor):
        return values.to("cpu", copy=True)  # a worker's shared memory holds a file open
    return None if values is None else np.array(values)


def _call(model: nn.Module, inputs: Any, device: torch.device | None) -> Any:
    def to_device(value: Any) -> Any:
        return value.to(device) if device and hasattr(value, "to") else value

    if isinstance(inputs, Mapping):
        return model(**{name: to_device(value) for name, value in inputs.items()})
    if isinstance(inputs, list | tuple) and not isinstance(inputs[0], str):
        return model(*map(to_device, inputs))
    return model(to_device(inputs))


def _check_head_is_last(outputs: Any, logits: Tensor, activations: Tensor) -> None:
    """Raise if the model returns tensors of the logits' shape, and none of them is the logits."""
    items = outputs.values() if isinstance(outputs, Mapping) else outputs
    tensors = map(unwrapped, items if isinstance(outputs, Mapping | list | tuple) else [outputs])
    own = to_numpy(logits).reshape(len(logits), -1)
    candidates = [
        to_numpy(x).reshape(own.shape)
        for x in tensors
        if isinstance(x, Tensor) and x.is_floating_point() and x.numel() == own.size
    ]
    inputs = to_numpy(activations.values() if is_sparse(activations) else activations)
    matches = [agrees(own, x, inputs).all() for x in candidates]
    is_alone = isinstance(unwrapped(outputs), Tensor) and unwrapped(outputs).is_floating_point()
    if np.isfinite(own).all() and not any(matches) and (matches or (is_alone and own.shape[1] > 1)):
        raise ValueError(
            "the model's output is not its head's, so it goes on after the head: with another "
            "layer, a scale or an added term. Pass as head= a submodule that holds all of that"
        )


def _check_labels_follow_head(outputs: Any, logits: Tensor) -> None:
    """Raise if the model returns labels alone, and they are not those that its head ranks first."""
    if not isinstance(outputs, Tensor) or outputs.is_floating_point():
        return
    own, labels = to_numpy(logits).reshape(len(logits), -1), to_numpy(outputs).ravel()
    if len(labels) != len(own) or not np.isfinite(own).all():
        return
    if own.shape[1] == 1:  # a logit, or a probability
        is_probability = ((own >= 0) & (own <= 1)).all() and not labels.all()
        own = np.hstack([np.full_like(own, 0.5 if is_probability else 0), own])
    is_chosen = labels[:, None] == np.arange(own.shape[1])
    if not (is_chosen & (own == own.max(axis=1, keepdims=True))).any(axis=1).all():
        raise ValueError(
            "the model's labels are not those that its head ranks first, so it goes on after the "
            "head: with a threshold, a prior or other numbers for the labels. Pass as head= a "
            "submodule that holds all of that"
        )


def _concatenated(parts: tuple[Any, ...]) -> Any:
    if parts[0] is None:
        return None
    return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
