"""Projected gradient at a fixed radius: Eq. 10 of Qian et al. (2024)."""

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.problem import Pairs
from senn_fast._kernels.reference.contest import Contest, run_in_tiles
from senn_fast._kernels.reference.geometry import project
from senn_fast._kernels.reference.model import Model


def pgd(
    model: Model,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    margin: float,
    witnesses: np.ndarray | None,
) -> np.ndarray:
    """Climb each label's lead until it reaches ``margin``; keep the win with the largest lead."""

    def search(contest: Contest) -> tuple[Tensor, Tensor]:
        box = contest.box
        metric = box.cost**2  # makes steps and projections those of the unweighted delta
        change = best = torch.zeros_like(box.start)
        best_lead = torch.full_like(change[:, 0], -torch.inf)
        radii = torch.full_like(best_lead, radius)
        for _ in range(steps + 1):
            activations = box.activations(change)
            lead, gradient = contest.standing(activations)
            better = (lead > best_lead) & (best_lead < margin)
            best = torch.where(better[:, None], change, best)
            best_lead = torch.where(better, lead, best_lead)
            if (best_lead >= margin).all():
                break
            point = change + step_size * metric * gradient * box.slope(activations)
            change = project(point, radii, box.down, box.up, metric)
        return torch.where(best_lead >= 0, best.abs().sum(1).clamp_max(radius), torch.inf), best

    return run_in_tiles(search, model, pairs, witnesses)
