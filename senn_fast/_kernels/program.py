"""A layered head as plain data: a list of steps, each of which makes one value of earlier ones."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

ACTIVATIONS = ("relu", "gelu", "tanh_gelu", "silu", "tanh", "sigmoid")
OPERATIONS = ("linear", "picks", "row_linear", "product", "normalize", *ACTIVATIONS)
"""In the order of ``Operation`` in ``csrc/program.h``."""

ABSENT = -1


class Step(NamedTuple):
    """With ``x`` for the source and ``g`` for the factor, a step computes, for each row:

    - ``linear``: ``weight @ x``, plus the addend or the bias.
    - ``picks``: ``(weight * x[columns]).sum(0)``, likewise. Both arrays are ``(k, width)``.
    - ``row_linear``: with ``y = x[:, None] * g.reshape(len(x), -1)``, ``weight @ y.ravel()``, or
      without a weight ``y.sum(0)``. ``g`` depends on the context alone, so this is a linear layer
      whose weights are the row's own.
    - ``product``: ``x * g``.
    - ``normalize``: ``(x - x.mean()) / sqrt(x.var() + number)``.
    - an activation of ``x``. Below 0, ``relu`` has the slope ``number``.
    """

    operation: str
    width: int
    source: int
    addend: int = ABSENT
    factor: int = ABSENT
    weight: np.ndarray | None = None
    bias: np.ndarray | None = None
    columns: np.ndarray | None = None
    number: float = 0.0

    @property
    def operands(self) -> tuple[int, ...]:
        return tuple(x for x in (self.source, self.addend, self.factor) if x != ABSENT)

    def astype(self, dtype: Any) -> "Step":
        weight, bias = (
            None if x is None else x.astype(dtype, "C", copy=False)
            for x in (self.weight, self.bias)
        )
        return self._replace(weight=weight, bias=bias)


@dataclass(frozen=True, eq=False)
class Program:
    """Value 0 is the features. The side inputs come next, and then each step's result.

    The last of those is the logits. A program may come from a file, and the kernel checks nothing,
    so all shapes are checked here.

    Attributes:
        context: for each side input that it reads, which one that is, and its values in a row.
    """

    n_concepts: int
    context: tuple[tuple[int, int], ...]
    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        widths = [self.n_concepts, *(width for _, width in self.context)]
        moves = [True] + [False] * len(self.context)
        for index, step in enumerate(self.steps):
            if not (min(widths) > 0 and _fits(step, widths, moves)):
                raise ValueError(f"step {index} of the layered head does not fit those before it")
            widths.append(step.width)
            moves.append(any(moves[operand] for operand in step.operands))
        if not (self.steps and moves[-1]):
            raise ValueError("the layered head's logits do not depend on the activations")

    @property
    def first_result(self) -> int:
        """The number of the first step's value."""
        return 1 + len(self.context)

    @property
    def n_outputs(self) -> int:
        return self.steps[-1].width

    @property
    def operations(self) -> int:
        """About how many multiplications a forward pass takes."""
        return sum(step.width if step.weight is None else step.weight.size for step in self.steps)

    @property
    def may_hide_sigmoid(self) -> bool:
        """Whether a sigmoid or a tanh reads single features, and so levels each one off."""
        single = {0}
        for value, step in enumerate(self.steps, self.first_result):
            if not single.isdisjoint(step.operands):
                if step.operation in ("sigmoid", "tanh"):
                    return True
                if step.operation not in ("linear", "row_linear"):
                    single.add(value)
        return False

    def astype(self, dtype: Any) -> "Program":
        return replace(self, steps=tuple(step.astype(dtype) for step in self.steps))

    def then(self, operation: str, width: int, **fields: Any) -> "Program":
        """Return it with one more step, which reads its outputs."""
        outputs = self.first_result + len(self.steps) - 1
        return replace(self, steps=(*self.steps, Step(operation, width, outputs, **fields)))


def _fits(step: Step, widths: list[int], moves: list[bool]) -> bool:
    """``moves`` marks the values that depend on the features."""
    if step.width < 1 or step.source == ABSENT:
        return False
    if not all(0 <= operand < len(widths) for operand in step.operands):
        return False
    n_inputs = widths[step.source]
    addend, factor = (None if x == ABSENT else widths[x] for x in (step.addend, step.factor))
    weight, bias, columns = (
        None if x is None else x.shape for x in (step.weight, step.bias, step.columns)
    )
    if step.operation in ("linear", "picks"):
        if (addend, bias) not in ((step.width, None), (None, (step.width,))) or factor:
            return False
    elif addend or bias is not None:
        return False
    match step.operation:
        case "linear":
            return weight == (step.width, n_inputs)
        case "picks" if step.columns is not None and step.columns.dtype == np.int64:
            are_inputs = bool(((step.columns >= 0) & (step.columns < n_inputs)).all())
            return weight == columns and step.columns.shape[1:] == (step.width,) and are_inputs
        case "row_linear" if factor and factor % n_inputs == 0 and not moves[step.factor]:
            if weight is None:
                return factor == n_inputs * step.width
            return weight == (step.width, factor)
        case "product":
            return n_inputs == factor == step.width
    return step.operation in ("normalize", *ACTIVATIONS) and n_inputs == step.width and not factor
