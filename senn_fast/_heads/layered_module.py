"""A layered head in torch: the reference for the kernel, and what other backends and export run."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from senn_fast._kernels.program import ABSENT, Program, Step


class ProgramModule(nn.Module):
    """Takes the features and the side inputs, and holds its own copy of the weights."""

    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        super().__init__()
        self._context, self._dtype = program.context, dtype
        self.steps = nn.ModuleList(_StepModule(step, dtype) for step in program.steps)

    def forward(self, features: Tensor, context: Sequence[Tensor] = ()) -> Tensor:
        values = [features]
        values += [context[i].reshape(-1, width).to(self._dtype) for i, width in self._context]
        for step in self.steps:
            values.append(step(values))
        return values[-1]


class _StepModule(nn.Module):
    weight: Tensor
    bias: Tensor
    columns: Tensor

    def __init__(self, step: Step, dtype: torch.dtype) -> None:
        super().__init__()
        self._step = step._replace(weight=None, bias=None, columns=None)
        for name, own in ("weight", dtype), ("bias", dtype), ("columns", torch.int64):
            array = getattr(step, name)
            self.register_buffer(name, None if array is None else torch.tensor(array, dtype=own))
        self._slices = [] if step.columns is None else [*map(_as_slice, step.columns)]

    def forward(self, values: list[Tensor]) -> Tensor:
        step = self._step
        source = values[step.source]
        match step.operation:
            case "linear" if step.addend == ABSENT:
                return functional.linear(source, self.weight, self.bias)
            case "linear":
                return values[step.addend] + functional.linear(source, self.weight)
            case "picks":
                return self._picks(
                    source, self.bias if step.addend == ABSENT else values[step.addend]
                )
            case "row_linear":
                gates = values[step.factor].unflatten(1, (source.shape[1], -1))
                if self.weight is None:
                    return (source[:, None] @ gates)[:, 0]
                return functional.linear((source[:, :, None] * gates).flatten(1), self.weight)
            case "product":
                return source * values[step.factor]
            case "normalize":
                return functional.layer_norm(source, (step.width,), eps=step.number)
            case "relu" if step.number:
                return functional.leaky_relu(source, step.number)
            case "tanh_gelu":
                return functional.gelu(source, approximate="tanh")
        return getattr(functional, step.operation)(source)

    def _picks(self, source: Tensor, total: Tensor) -> Tensor:
        for index, columns in enumerate(self._slices):
            picked = source[:, columns] if columns else source.index_select(1, self.columns[index])
            total = total + picked * self.weight[index]
        return total


def _as_slice(columns: np.ndarray) -> slice | None:
    """A slice copies nothing."""
    start = int(columns[0])
    return slice(start, start + len(columns)) if (np.diff(columns) == 1).all() else None
