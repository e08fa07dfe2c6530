"""Deep knockoffs (Romano et al. 2020), trained on values bounded by a tanh as in Xu et al. (2023).

A network learns to draw copies whose joint distribution with the columns is swap-invariant. It
starts as the copula sampler and learns a correction, which takes far fewer steps. To their loss of
MMD, covariance and decorrelation we add the covariances of the squares, since in so few steps the
MMD alone is too noisy to learn from.
"""

import math

import torch
from torch import Tensor

from senn_fast._core.batches import progress
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs.samplers._base import SamplerOptions
from senn_fast.knockoffs.samplers._copula import CopulaSampler

_UNITS, _BATCH, _LEARNING_RATE = 256, 256, 1e-3
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 100, 200, 1000
_BANDWIDTHS = 0.1, 0.5
"""Of the Gaussian kernels, as fractions of the mean squared distance between two rows."""
_SATURATION, _CEILING = 3.0, 3.3
_MOMENTUM, _DECORRELATION = 0.8, 0.2


class DeepSampler(CopulaSampler):
    """The copula sampler's one copy, corrected by a network."""

    single_copy = True

    def __init__(self, columns: Columns, options: SamplerOptions, stream: Stream) -> None:
        with torch.inference_mode(False), torch.enable_grad():
            super().__init__(columns, options, stream)
            q = len(self._scores)
            shapes = (_UNITS, 2 * q), (_UNITS, _UNITS), (q, _UNITS)
            self._weights = [stream.normal(*shape) * math.sqrt(2 / shape[1]) for shape in shapes]
            self._weights[-1].zero_()
            self._biases = [weight.new_zeros(len(weight), 1) for weight in self._weights]
            self._train(torch.as_tensor(columns.groups, device=self._scores.device), stream)

    @torch.no_grad()
    def _sample_scores(self, stream: Stream) -> Tensor:
        parts = [self._draw(part, stream) for part in self._scores.split(4096, 1)]
        return torch.cat(parts, 1).double()[None]

    def _draw(self, values: Tensor, stream: Stream) -> Tensor:
        start = self._gaussian.sample(values, stream)[0].float()
        hidden = torch.cat([values.float(), start])
        for depth, (weight, bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            inputs = torch.nn.functional.silu(hidden) if depth else hidden
            hidden = torch.addmm(bias, weight, inputs)
        return start + hidden

    def _train(self, groups: Tensor, stream: Stream) -> None:
        n = self._scores.shape[1]
        steps = min(max(_EPOCHS * n // _BATCH, _MIN_STEPS), _MAX_STEPS)
        parameters = [part.requires_grad_() for part in self._weights + self._biases]
        optimiser = torch.optim.Adam(parameters, _LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        s, same_group, running = (
            self._gaussian.s.float(),
            groups[:, None] == groups,
            torch.zeros((), device=groups.device),
        )
        with progress(steps, "deep knockoffs", "step") as advance:
            for batch in stream.integers(n, steps, _BATCH):
                values = self._scores.index_select(1, batch)
                swapped = (stream.uniform(len(groups)) < 0.5)[groups]
                x, copy = _bounded(values.float()), _bounded(self._draw(values, stream))
                errors = moment_errors(x, copy, same_group, s)
                # The square of one batch's errors would reward copies that repeat the columns.
                moment_loss = 2 * (running * errors).sum() / len(x)
                running = _MOMENTUM * running + (1 - _MOMENTUM) * errors.detach()
                optimiser.zero_grad()
                (swap_mmd(x, copy, swapped) + moment_loss).backward()
                optimiser.step()
                schedule.step()
                advance(1)


def _bounded(scores: Tensor) -> Tensor:
    """Squash outliers, which would dominate the loss. Normal scores keep a variance near 1."""
    return _CEILING * (scores / _SATURATION).tanh()


def swap_mmd(x: Tensor, copy: Tensor, swapped: Tensor) -> Tensor:
    """Return the squared MMD that swapping all columns makes, plus that of swapping some.

    Each row is compared with every other one, plain and swapped. That is unbiased, and much less
    noisy than comparing two halves of the batch.
    """
    joint, n = torch.cat([x, copy]), x.shape[1]
    lengths, differences = joint.square().sum(0), x - copy
    plain = lengths[:, None] + lengths - 2 * joint.T @ joint
    # Swapping columns in one of two rows adds this to their squared distance.
    added = [2 * part.T @ part for part in (differences, differences * swapped[:, None])]
    off_diagonal, total = 1 - torch.eye(n, device=x.device), x.new_zeros(())
    for width in _BANDWIDTHS:
        same, *others = (
            (d / (-2 * len(joint) * width)).exp() for d in (plain, *map(plain.add, added))
        )
        total = total + ((2 * same - sum(others)) * off_diagonal).sum()
    return 2 * total / (n * (n - 1))


def moment_errors(x: Tensor, copy: Tensor, same_group: Tensor, s: Tensor) -> Tensor:
    """Return the errors in the means and covariances of the columns and their squares.

    A swap must change none of them, but for a column's covariance with its own group's copies. That
    should be lower by ``s``, or the network would learn to repeat the columns.
    """
    of_x, of_copy = (torch.cat([values, (values.square() - 1) / 2]) for values in (x, copy))
    differences, (q, n) = of_copy - of_x, x.shape
    across = of_x @ differences.T / n
    among = across + across.T + differences @ differences.T / n
    own = _DECORRELATION * (across[:q, :q] + s) * same_group
    parts = differences.mean(1), among, across * ~same_group.repeat(2, 2), own
    return torch.cat([part.flatten() for part in parts])
