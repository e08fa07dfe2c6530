"""The prototype score: gradient descent on ``|cross-entropy - max_loss|`` inside the box."""

import numpy as np

from senn_fast._kernels.numba.functions import (
    ZERO,
    Float,
    add_row,
    argmax,
    clamp,
    exp_negative,
    f32,
    fill,
    l1_norm,
    log,
)
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.numba.network import Network, NumbaModel, finish_backward
from senn_fast._kernels.numba.objective import (
    MarginObjective,
    SearchTask,
    begin_pair,
    move_to,
    new_objective,
    new_task,
)
from senn_fast._kernels.problem import Pairs


def prototype(
    model: NumbaModel, pairs: Pairs, max_loss: float, steps: int, step_size: float
) -> np.ndarray:
    task = new_task(pairs, None)
    _prototype(new_objective(model), task, f32(max_loss), steps, f32(step_size))
    return task.sizes


@kernel
def _prototype(
    objective: MarginObjective, task: SearchTask, max_loss: Float, steps: int, step_size: Float
) -> None:
    net, box, change = objective.net, objective.box, objective.change
    for pair in range(len(task.sizes)):
        label = begin_pair(objective, task, pair)
        fill(change, ZERO)
        for _ in range(steps):
            move_to(objective, change)
            stride = step_size * np.sign(_loss_and_gradient(net, label) - max_loss)
            for j in range(len(change)):
                step = stride * objective.metric[j] * net.gradient[j] * objective.slope[j]
                change[j] = clamp(change[j] - step, box.down[j], box.up[j])
        task.sizes[pair] = l1_norm(change)


@helper
def _loss_and_gradient(net: Network, label: int) -> Float:
    """Return the cross-entropy, and leave its gradient in the network."""
    values, total = net.logits, ZERO
    own, top = values[label], values[argmax(values)]
    for m in range(len(values)):
        values[m] = exp_negative(values[m] - top)
        total += values[m]
    out = net.hidden if net.layers.has_hidden else net.gradient
    fill(out, ZERO)
    for m in range(len(values)):
        add_row(out, values[m] / total - f32(m == label), net.layers.last, m)
    if net.layers.has_hidden:
        finish_backward(net)
    return log(total) + (top - own)
