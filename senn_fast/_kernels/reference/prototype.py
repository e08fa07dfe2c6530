"""The prototype score: Algorithm 2 of Qian et al. (2024)."""

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.problem import Pairs
from senn_fast._kernels.reference.contest import Contest, gradient_of, run_in_tiles
from senn_fast._kernels.reference.model import Model


def prototype(
    model: Model, pairs: Pairs, max_loss: float, steps: int, step_size: float
) -> np.ndarray:
    """Descend on ``|cross-entropy - max_loss|`` inside the box; return how far each row went."""

    def search(contest: Contest) -> tuple[Tensor, Tensor]:
        box = contest.box
        change = torch.zeros_like(box.start)
        for _ in range(steps):
            activations = box.activations(change)
            features = model.features(activations).detach().requires_grad_()
            logits = contest.model.logits(features)
            loss = torch.nn.functional.cross_entropy(logits, contest.labels, reduction="none")
            gradient = gradient_of((loss - max_loss).abs(), features) * box.slope(activations)
            change = (change - step_size * box.cost**2 * gradient).clamp(box.down, box.up)
        return change.abs().sum(1), change

    return run_in_tiles(search, model, pairs, None)
