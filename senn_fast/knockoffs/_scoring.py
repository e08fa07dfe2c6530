"""Scores draws of knockoffs, without letting a statistic know which columns are the originals."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._paths.gram import row_blocks
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._evidence import Evidence, group_sums
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import N_FOLDS, Response
from senn_fast.knockoffs.statistics._base import Draw, Statistic


class ScoredDraw(NamedTuple):
    """``(1 + copies, q)`` importances from ``statistic``, which had the least of ``losses``."""

    importances: np.ndarray
    statistic: str
    losses: dict[str, float]


class Scorer(NamedTuple):
    """Fits each candidate statistic, and uses the one with the least held-out loss."""

    candidates: Mapping[str, Statistic]
    response: Response
    groups: np.ndarray
    solver: LassoSolver

    def batch_size(self, n_copies: int) -> int:
        """Return the draws to score at once: one on a CPU, and about 2 GB of them on a GPU."""
        width, n = (1 + n_copies) * len(self.groups), len(self.response.codes)
        size = width * (2 * n + 5 * N_FOLDS * width)
        return max(1, 2**28 // size) if self.solver.backend.on_gpu else 1

    def score(
        self, batch: Sequence[Tensor], seeds: Sequence[np.random.SeedSequence]
    ) -> list[ScoredDraw]:
        """Score each draw's augmented data, which is permuted in place."""
        draws, permutations, scored = [], [], []
        for augmented, seed in zip(batch, seeds, strict=True):
            own_seed, model_seed = seed.spawn(2)
            stream, n = Stream(own_seed, augmented.device), augmented.shape[2]
            permutations.append(blind_permutation(augmented, self.groups, stream))
            for rows in row_blocks(n, augmented[..., 0].numel(), on_gpu=augmented.is_cuda):
                part = augmented[..., rows]
                part.copy_(part.gather(0, permutations[-1][..., None].expand_as(part)))
            folds = self.response.folds(stream)
            draws.append(Draw(augmented, self.response, folds, self.solver, model_seed))
        fits = {name: statistic(draws) for name, statistic in self.candidates.items()}
        for i, (draw, permutation) in enumerate(zip(draws, permutations, strict=True)):
            n_held_out = int((draw.folds == 0).sum())
            totals = {name: fits[name][i].held_out_loss for name in fits}
            losses = {name: loss / n_held_out for name, loss in totals.items() if loss is not None}
            best = min(fits, key=lambda name: losses.get(name, 0))
            importances = fits[best][i].importances().to(draw.augmented).view_as(permutation)
            scored.append(ScoredDraw(unpermute(importances, permutation), best, losses))
        return scored

    def evidence(self, draws: Sequence[ScoredDraw]) -> Evidence:
        return Evidence(np.stack([draw.importances[:, None] for draw in draws]), self.groups)


def blind_permutation(augmented: Tensor, groups: np.ndarray, stream: Stream) -> Tensor:
    """Return an order of each column's copies, ``(1 + copies, q)``, that only their values decide.

    A group's copies are sorted by a random projection, and equal ones at random. A statistic then
    gets the same input whichever is the original, so W has the flip-sign property exactly, whatever
    the order of coordinates, the tolerance or a network's initial weights.
    """
    projections = augmented @ stream.normal(augmented.shape[2]).to(augmented)
    keys = group_sums(projections.float().cpu().numpy(), groups)
    order = np.lexsort((stream.uniform(*keys.shape).cpu().numpy(), keys), axis=0)
    return torch.as_tensor(order[:, groups], device=augmented.device)


def unpermute(importances: Tensor, permutation: Tensor) -> np.ndarray:
    """Return ``(1 + copies, q)`` importances with the originals' first again."""
    return importances.gather(0, permutation.argsort(0)).numpy(force=True)
