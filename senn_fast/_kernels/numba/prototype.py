"""The prototype score: gradient descent on ``|cross-entropy - max_loss|`` inside the box."""

import numpy as np

from senn_fast._kernels.numba.contest import (
    Contest,
    Job,
    begin_pair,
    move_to,
    new_contest,
    new_job,
)
from senn_fast._kernels.numba.functions import (
    ZERO,
    Float,
    add_row,
    argmax,
    clamp,
    exp_negative,
    f32,
    fill,
    log,
    size_of,
)
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.numba.network import Model, Network, finish_backward
from senn_fast._kernels.problem import Pairs


def prototype(
    model: Model, pairs: Pairs, max_loss: float, steps: int, step_size: float
) -> np.ndarray:
    job = new_job(pairs, None)
    _prototype(new_contest(model), job, f32(max_loss), steps, f32(step_size))
    return job.sizes


@kernel
def _prototype(contest: Contest, job: Job, max_loss: Float, steps: int, step_size: Float) -> None:
    net, box, change = contest.net, contest.box, contest.change
    for pair in range(len(job.sizes)):
        label = begin_pair(contest, job, pair)
        fill(change, ZERO)
        for _ in range(steps):
            move_to(contest, change)
            stride = step_size * np.sign(_loss_and_gradient(net, label) - max_loss)
            for j in range(len(change)):
                step = stride * contest.metric[j] * net.gradient[j] * contest.slope[j]
                change[j] = clamp(change[j] - step, box.down[j], box.up[j])
        job.sizes[pair] = size_of(change)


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
