"""One draw of the filter: columns and their copies in, the statistics W out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._backends import LassoBackend
from senn_fast.knockoffs import _filter
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._statistics import Model, Task


class Draw(NamedTuple):
    """``statistics`` has one W for each group, from ``model``, the best of those in ``losses``."""

    statistics: np.ndarray
    model: str
    losses: dict[str, float]


def contest(
    stack: Tensor,
    groups: np.ndarray,
    response: Response,
    candidates: Mapping[str, Callable[[Task], Model]],
    kernels: LassoBackend,
    seed: np.random.SeedSequence,
) -> Draw:
    """Let each group compete with its copies. The originals come first in ``stack``.

    The stack is reordered in place.
    """
    ours, theirs = seed.spawn(2)
    stream = Stream(ours, stack.device)
    codes = torch.as_tensor(groups, device=stack.device)
    seats = _seats(stack, codes, stream)
    for j, order in enumerate(seats.T):
        stack[:, j] = stack[order, j]
    task = Task(stack, response, response.folds(stream), kernels, theirs)
    models = {name: fit(task) for name, fit in candidates.items()}
    n_held = int((task.folds == 0).sum())
    losses = {
        name: model.held_out_loss / n_held
        for name, model in models.items()
        if model.held_out_loss is not None
    }
    best = min(models, key=lambda name: losses.get(name, 0))
    seated = models[best].importances().to(stack).view_as(seats)
    importances = seated.gather(0, seats.argsort(0)).numpy(force=True)
    by_group = np.stack([np.bincount(groups, weights) for weights in importances])
    return Draw(_filter.leads(by_group), best, losses)


def _seats(stack: Tensor, groups: Tensor, stream: Stream) -> Tensor:
    """Return which copy of each column takes each place, ``(1 + copies, q)``.

    A group's copies are ordered by a random projection of their values, and equal ones by lot. So
    the model sees the same input whichever is the original, and nothing in it can favour that one:
    not the order of coordinates, a tie, a loose tolerance or a network's first weights.
    """
    projections = (stack @ stream.normal(stack.shape[2]).to(stack)).float().cpu().numpy()
    keys = np.stack([np.bincount(groups.cpu().numpy(), weights) for weights in projections])
    lots = stream.uniform(*keys.shape).cpu().numpy()
    return torch.as_tensor(np.lexsort((lots, keys), axis=0), device=stack.device)[:, groups]
