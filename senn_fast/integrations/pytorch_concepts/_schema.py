"""A model's concepts and one of its tasks: their names, their columns, and what is not served."""

from dataclasses import dataclass
from typing import Any

from torch_concepts import nn as pyc

_BIPARTITE = pyc.ConceptBottleneckModel, pyc.ConceptEmbeddingModel
_GRAPHS = pyc.GraphConceptBottleneckModel, pyc.CausallyReliableConceptBottleneckModel


@dataclass(frozen=True)
class Schema:
    """The concepts in annotation order. A binary one has one column, a categorical one per state.

    Attributes:
        states: for every annotation in order, its states; one if it is binary.
        concepts: the annotations that are not tasks.
        task: the one whose states are the labels.
    """

    states: dict[str, tuple[str, ...]]
    concepts: tuple[str, ...]
    task: str

    @classmethod
    def of(cls, model: Any, task: str | None) -> "Schema":
        """Read a model's annotations, and raise if it cannot be served."""
        task = _chosen_task(model, task)
        states = {c.name: tuple(map(str, c.states)) for c in model.concept_annotations.concepts}
        tasks = model.task_names if isinstance(model, _BIPARTITE) else [task]
        concepts = tuple(name for name in states if name not in tasks)
        for name in *concepts, task:
            _check_variable(model, name)
        if not isinstance(
            engine := getattr(model, "eval_inference", None), pyc.DeterministicInference
        ):
            raise ValueError(
                f"the model's inference is {type(engine).__name__}, but its task must be "
                "a fixed function of its concepts' probabilities. Call "
                "model.setup_inference(torch_concepts.nn.DeterministicInference) first"
            )
        return cls(states, concepts, task)

    @property
    def widths(self) -> list[int]:
        """Each concept's number of columns."""
        return [len(self.states[name]) for name in self.concepts]

    @property
    def column_groups(self) -> tuple[str, ...]:
        """Each column's concept."""
        return tuple(name for name in self.concepts for _ in self.states[name])

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(
            f"{name}={state}" if len(self.states[name]) > 1 else name
            for name in self.concepts
            for state in self.states[name]
        )

    @property
    def label_names(self) -> tuple[str, ...]:
        states = self.states[self.task]
        return states if len(states) > 1 else (f"not {self.task}", self.task)


def factor_of(model: Any, name: str) -> Any:
    """Return the ``ParametricCPD`` that predicts a concept or a task, and its whole plate."""
    return model.pgm.factors[model.pgm.resolve(name).name]


def _chosen_task(model: Any, task: str | None) -> str:
    if isinstance(model, _BIPARTITE):
        allowed = defaults = list(model.task_names)
    elif isinstance(model, _GRAPHS):
        allowed = list(model.internal_nodes)
        defaults = [name for name in allowed if not model.graph.get_successors(name)]
    else:
        served = ", ".join(kind.__name__ for kind in (*_BIPARTITE, *_GRAPHS))
        raise TypeError(
            f"model must predict a task from concepts, as these of pytorch-concepts do: {served}. "
            f"Got {type(model).__name__}. For a module of your own, use senn_fast.collect"
        )
    if task is None and len(defaults) == 1:
        return defaults[0]
    if task is None or task not in allowed:
        raise ValueError(
            f"task= must name one of those that the model predicts from concepts, {allowed}; "
            f"got {task!r}"
        )
    return task


def _check_variable(model: Any, name: str) -> None:
    if model.concept_annotations.concept(name).is_continuous:
        raise ValueError(
            f"{name!r} is continuous, but sets need binary or categorical concepts and tasks"
        )
    if (parameters := list(factor_of(model, name).parametrization)) != ["logits"]:
        raise ValueError(
            f"the model gives {parameters} for {name!r}, and must give logits. Build it with "
            "param_for_discrete_var = 'logits'"
        )
