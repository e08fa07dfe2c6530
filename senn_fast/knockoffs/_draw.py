"""The draws of the filter: columns and their copies in, the statistics W out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._paths.gram import row_blocks
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs import _filter
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import N_FOLDS, Response
from senn_fast.knockoffs._statistics import Model, Statistic, Task


class Draw(NamedTuple):
    """``statistics`` has one W for each group, from ``model``, the best of those in ``losses``.

    ``importances`` is ``(1 + copies, q)``, with the originals' first.
    """

    statistics: np.ndarray
    importances: np.ndarray
    model: str
    losses: dict[str, float]


def draws_at_once(width: int, q: int, n: int, solver: LassoSolver) -> int:
    """One draw keeps a CPU busy. A GPU takes as many stacks and Gram blocks as fit about 2 GB."""
    values = width * q * (2 * n + 5 * N_FOLDS * width * q)
    return max(1, 2**28 // values) if solver.backend.on_gpu else 1


def contest(
    stacks: Sequence[Tensor],
    groups: np.ndarray,
    response: Response,
    candidates: Mapping[str, Statistic],
    solver: LassoSolver,
    seeds: Sequence[np.random.SeedSequence],
) -> list[Draw]:
    """Let each group compete with its copies, in each of some draws.

    The originals come first in a stack, which is reordered in place.
    """
    tasks, seatings = [], []
    for stack, seed in zip(stacks, seeds, strict=True):
        ours, theirs = seed.spawn(2)
        stream = Stream(ours, stack.device)
        seatings.append(seats(stack, groups, stream))
        for some in row_blocks(stack.shape[2], stack[..., 0].numel(), on_gpu=stack.is_cuda):
            part = stack[..., some]
            part.copy_(part.gather(0, seatings[-1][..., None].expand_as(part)))
        tasks.append(Task(stack, response, response.folds(stream), solver, theirs))
    fitted = {name: fit(tasks) for name, fit in candidates.items()}
    return [
        _judge({name: models[draw] for name, models in fitted.items()}, task, seating, groups)
        for draw, (task, seating) in enumerate(zip(tasks, seatings, strict=True))
    ]


def _judge(models: Mapping[str, Model], task: Task, seating: Tensor, groups: np.ndarray) -> Draw:
    n_held = int((task.folds == 0).sum())
    losses = {
        name: model.held_out_loss / n_held
        for name, model in models.items()
        if model.held_out_loss is not None
    }
    best = min(models, key=lambda name: losses.get(name, 0))
    seated = models[best].importances().to(task.stack).view_as(seating)
    return Draw(*unseated(seated, seating, groups), best, losses)


def unseated(seated: Tensor, seating: Tensor, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a ``Draw``'s statistics and importances, from the importance of each seat."""
    importances = seated.gather(0, seating.argsort(0)).numpy(force=True)
    by_group = np.stack([np.bincount(groups, weights) for weights in importances])
    return _filter.leads(by_group), importances


def seats(stack: Tensor, groups: np.ndarray, stream: Stream) -> Tensor:
    """Return which copy of each column takes each place, ``(1 + copies, q)``.

    A group's copies are ordered by a random projection of their values, and equal ones by lot. So
    the model sees the same input whichever is the original, and nothing in it can favour that one:
    not the order of coordinates, a tie, a loose tolerance or a network's first weights.
    """
    projections = (stack @ stream.normal(stack.shape[2]).to(stack)).float().cpu().numpy()
    keys = np.stack([np.bincount(groups, weights) for weights in projections])
    lots = stream.uniform(*keys.shape).cpu().numpy()
    return torch.as_tensor(np.lexsort((lots, keys), axis=0)[:, groups], device=stack.device)
