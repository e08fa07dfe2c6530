"""Small ReLU networks with a group-lasso penalty on each column, for labels with interactions.

Several are trained side by side, one for each penalty. Their gradient is written out, since at this
size autograd and ``torch.optim`` would take most of the time.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from senn_fast._core.batches import progress
from senn_fast._paths.losses import Loss
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs.statistics._base import Draw, StatisticFit, per_draw

_UNITS, _BATCH = 32, 256
_PENALTIES, _ROWS_FOR_PENALTIES = (1e-3, 3e-3, 1e-2), 16_000
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 60, 200, 3000
_LEARNING_RATE, _BETA1, _BETA2, _EPSILON = 1e-2, 0.9, 0.999, 1e-8


@per_draw
def network(draw: Draw) -> StatisticFit:
    """Choose the penalty on fold 0. The refit on all rows waits until importances are needed."""
    rows, loss = draw.design.T.contiguous(), draw.response.loss
    stream, held = Stream(draw.seed, rows.device), draw.folds == 0

    def trained(penalties: list[float], mask: Tensor) -> Networks:
        networks = Networks(rows.shape[1], len(loss.targets), penalties, stream)
        networks.train(rows, loss, mask.nonzero()[:, 0], stream)
        return networks

    penalties = penalties_for(len(rows))
    least, best = trained(penalties, ~held).losses(rows, loss, held.nonzero()[:, 0]).min(0)
    all_rows = torch.ones_like(held)
    return StatisticFit(float(least), lambda: trained([penalties[best]], all_rows).importances()[0])


def penalties_for(n_rows: int) -> list[float]:
    """Return the penalties to try, which are larger for fewer rows and so noisier gradients."""
    return [penalty * math.sqrt(max(1, _ROWS_FOR_PENALTIES / n_rows)) for penalty in _PENALTIES]


class Networks:
    """Networks trained in a batch, each on ``mean loss + penalty * (sum_j |W_j|_2 + |V|^2)``.

    Attributes:
        parameters, gradient: flat; the layers ``W, b, V, c`` are views of the first.
    """

    def __init__(
        self, n_columns: int, n_tasks: int, penalties: list[float], stream: Stream
    ) -> None:
        layers = (_UNITS, n_columns), (_UNITS, 1), (n_tasks, _UNITS), (n_tasks, 1)
        shapes = [(len(penalties), *shape) for shape in layers]
        sizes = [math.prod(shape) for shape in shapes]
        self.parameters = 2 * stream.uniform(sum(sizes)) - 1
        self.gradient = torch.zeros_like(self.parameters)
        self._layers, self._gradients = (
            [part.view(shape) for part, shape in zip(flat.split(sizes), shapes, strict=True)]
            for flat in (self.parameters, self.gradient)
        )
        for layer, fan_in in zip(self._layers, (n_columns, n_columns, _UNITS, _UNITS), strict=True):
            layer /= math.sqrt(fan_in)
        self._penalties = self.parameters.new_tensor(penalties)[:, None, None]

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the hidden units and the scores, each ``(networks, ..., rows)``."""
        w, b, v, c = self._layers
        hidden = torch.addmm(b.view(-1, 1), w.flatten(0, 1), rows.T).view(len(w), _UNITS, -1)
        return hidden, torch.baddbmm(c, v, hidden.relu_())

    def backward(self, rows: Tensor, targets: Tensor, loss: Loss) -> None:
        (w, _, v, _), (dw, db, dv, dc) = self._layers, self._gradients
        hidden, scores = self.forward(rows)
        errors = (loss.inverse_link(scores) - targets).div_(len(rows))
        torch.sum(errors, 2, keepdim=True, out=dc)
        torch.bmm(errors, hidden.mT, out=dv).addcmul_(v, self._penalties, value=2)
        errors = torch.bmm(v.mT, errors).mul_(hidden.sign_())
        torch.sum(errors, 2, keepdim=True, out=db)
        torch.mm(errors.flatten(0, 1), rows, out=dw.flatten(0, 1))
        dw.addcmul_(w, (w * w).sum(1, keepdim=True).add_(1e-12).rsqrt_().mul_(self._penalties))

    @torch.inference_mode()
    def train(self, rows: Tensor, loss: Loss, indices: Tensor, stream: Stream) -> None:
        """Run Adam on a cosine schedule, over batches of the rows at ``indices``."""
        steps = min(max(_EPOCHS * len(indices) // _BATCH, _MIN_STEPS), _MAX_STEPS)
        mean, square = torch.zeros_like(self.gradient), torch.zeros_like(self.gradient)
        targets = loss.targets.T.contiguous()
        with progress(steps, "network", "step") as advance:
            for step, batch in enumerate(indices[stream.integers(len(indices), steps, _BATCH)], 1):
                self.backward(rows.index_select(0, batch), targets.index_select(0, batch).T, loss)
                # Keeps a dead unit's gradient out of the denormal range, which is slow on a CPU.
                self.gradient += 1e-15
                mean.lerp_(self.gradient, 1 - _BETA1)
                square.mul_(_BETA2).addcmul_(self.gradient, self.gradient, value=1 - _BETA2)
                rate = _LEARNING_RATE * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
                rate *= math.sqrt(1 - _BETA2**step) / (1 - _BETA1**step)
                self.parameters.addcdiv_(mean, square.sqrt().add_(_EPSILON), value=-rate)
                advance(1)

    def losses(self, rows: Tensor, loss: Loss, indices: Tensor) -> Tensor:
        """Return each network's loss, summed over the rows at ``indices``."""
        scores = self.forward(rows.index_select(0, indices))[1]
        return replace(loss, targets=loss.targets[:, indices]).values(scores).sum(1)

    def importances(self) -> Tensor:
        """Return the norm of each column's weights, each times its unit's output weight."""
        w, _, v, _ = self._layers
        return (w * v.norm(dim=1)[..., None]).norm(dim=1)
