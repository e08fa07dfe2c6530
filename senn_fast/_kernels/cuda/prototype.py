"""The prototype score."""

import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda.functions import INF, clamp, largest, total
from senn_fast._kernels.cuda.geometry import activations_of, slope_of
from senn_fast._kernels.cuda.model import CudaModel, backward, features_of, forward
from senn_fast._kernels.cuda.objective import MarginObjective, run
from senn_fast._kernels.problem import Pairs


def prototype(
    model: CudaModel, pairs: Pairs, max_loss: float, steps: int, step_size: float
) -> Tensor:
    return run(_search, model, pairs, None, steps, max_loss, step_size)


@triton.jit
def _search(objective: MarginObjective, steps: tl.tensor, settings: tl.tuple) -> tuple:
    max_loss, step_size = settings
    net, box, is_own = objective.net, objective.box, objective.net.columns == objective.labels
    change = tl.zeros_like(box.start)
    while steps > 0:
        activations = activations_of(net, box, change)
        features = features_of(net, activations)
        logits = tl.where(net.columns < net.n_labels, forward(net, features), -INF)
        logits -= largest(logits)
        mass = total(tl.exp(logits))
        loss = tl.log(mass) - total(tl.where(is_own, logits, 0.0))
        side = (loss > max_loss).to(tl.float32) - (loss < max_loss).to(tl.float32)
        slopes = side * (tl.exp(logits) / mass - is_own.to(tl.float32))
        gradient = backward(net, features, slopes) * slope_of(net, box, activations)
        change = clamp(change - step_size * box.cost * box.cost * gradient, box.down, box.up)
        steps -= 1
    return total(tl.abs(change)), change
