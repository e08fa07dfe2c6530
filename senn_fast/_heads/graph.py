"""The steps that a head has been seen to take, and the program that is left of them."""

import numpy as np

from senn_fast._kernels.program import ABSENT, Program, Step

ACTIVATIONS = 0
"""The number of the value that a head is given first."""


class UntraceableError(ValueError):
    """A module is not certain to compute a list of layers. The argument says what is in the way."""

    def __str__(self) -> str:
        return f"the module is not a plain stack of layers: {self.args[0]}"


class DoesNotRunError(UntraceableError):
    """The module itself failed, as it does on rows of another width than its own."""


class Graph:
    """Values, by number: the activations, side inputs, and the results of steps.

    Attributes:
        moves: marks the values that depend on the activations.
    """

    def __init__(self, n_concepts: int) -> None:
        self.widths, self.moves = [n_concepts], [True]
        self.steps: dict[int, Step] = {}
        self._side_inputs: dict[int, int] = {}
        self._link: int | None = None

    def add_side_input(self, index: int, width: int) -> int:
        self._side_inputs[len(self.widths)] = index
        return self._add_value(width, False)

    def add(self, step: Step) -> int:
        self.steps[len(self.widths)] = step
        return self._add_value(step.width, any(self.moves[x] for x in step.operands))

    def sigmoid_of_activations(self) -> int:
        """Return the value that will be the link, if no other step reads the activations."""
        if self._link is None:
            self._link = self.add(Step("sigmoid", self.widths[ACTIVATIONS], ACTIVATIONS))
        return self._link

    def program(self, output: int) -> tuple[Program, str | None]:
        """Return the steps that lead to a value, and the link that comes before them."""
        needed = {output}
        for value, step in reversed(self.steps.items()):
            if value in needed:
                needed.update(step.operands)
        results = [value for value in self.steps if value in needed]
        readers = [value for value in results if ACTIVATIONS in self.steps[value].operands]
        features, link = ACTIVATIONS, None
        if readers == [self._link]:
            features, link = readers[0], "sigmoid"
            results.remove(features)

        sides = [value for value in self._side_inputs if value in needed]
        numbers = {value: number for number, value in enumerate([features, *sides, *results])}
        numbers[ABSENT] = ABSENT
        steps = tuple(
            step._replace(
                source=numbers[step.source],
                addend=numbers[step.addend],
                factor=numbers[step.factor],
            )
            for step in map(self.steps.__getitem__, results)
        )
        context = tuple((self._side_inputs[value], self.widths[value]) for value in sides)
        return Program(self.widths[ACTIVATIONS], context, steps), link

    def _add_value(self, width: int, moves: bool) -> int:
        self.widths.append(width)
        self.moves.append(moves)
        return len(self.widths) - 1


def as_relu_stack(program: Program) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
    """Return the weights and biases of a program that has only ReLUs between linear layers.

    A leaky one is ``relu(x) - slope * relu(-x)``, on twice as many units.
    """
    for value, step in enumerate(program.steps):
        if step.operands != (value,) or step.operation not in ("linear", "picks", "relu"):
            return None
    weights, biases = [], []
    weight, bias = None, np.zeros(program.n_concepts)  # the layer so far; None is the identity
    for step in program.steps:
        if step.operation != "relu":
            own = step.weight if step.operation == "linear" else _dense(step, len(bias))
            assert own is not None
            weight, bias = own if weight is None else own @ weight, own @ bias + step.bias
            continue
        weight = np.eye(step.width) if weight is None else weight
        weights.append(np.vstack([weight, 0 - weight]) if step.number else weight)
        biases.append(np.hstack([bias, 0 - bias]) if step.number else bias)
        weight, bias = None, np.zeros(step.width)
        if step.number:
            weight = np.hstack([np.eye(step.width), -step.number * np.eye(step.width)])
    assert weight is not None  # a traced program ends in a linear step
    return [*weights, weight], [*biases, bias]


def _dense(step: Step, n_inputs: int) -> np.ndarray:
    assert step.columns is not None
    assert step.weight is not None
    return picks_as_matrix(step.columns, step.weight, n_inputs)


def picks_as_matrix(columns: np.ndarray, factors: np.ndarray, n_inputs: int) -> np.ndarray:
    matrix = np.zeros((columns.shape[1], n_inputs))
    np.add.at(matrix, (np.arange(len(matrix)), columns), factors)
    return matrix
