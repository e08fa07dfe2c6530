"""Scores draws of knockoffs, without letting a statistic know which columns are the originals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.batches import progress
from senn_fast._paths.gram import row_blocks
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._evidence import Evidence, group_sums
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import N_FOLDS, Response
from senn_fast.knockoffs._screening import screen
from senn_fast.knockoffs._sparse_columns import SparseCopies
from senn_fast.knockoffs.statistics._base import Draw, Statistic, StatisticFit

_MOST_SCREENED = 1024

_BestFit: TypeAlias = tuple[Tensor, str, dict[str, float]]


class ScoredDraw(NamedTuple):
    """``(1 + copies, q)`` importances from ``statistic``, which had the least of ``losses``."""

    importances: np.ndarray
    statistic: str
    losses: dict[str, float]


@dataclass(frozen=True)
class Scorer:
    """For each output, fits each candidate statistic and uses that with the least held-out loss."""

    candidates: Mapping[str, Statistic]
    outputs: Sequence[Response]
    groups: np.ndarray
    solver: LassoSolver

    def batch_size(self, n_copies: int) -> int:
        """Return the draws to score at once: one on a CPU, and about 2 GB of them on a GPU."""
        width, n = (1 + n_copies) * len(self.groups), len(self.outputs[0].codes)
        size = width * (2 * n + 5 * N_FOLDS * width)
        return max(1, 2**28 // size) if self.solver.backend.on_gpu else 1

    def score(
        self, batch: Sequence[Any], seeds: Sequence[np.random.SeedSequence]
    ) -> list[list[ScoredDraw]]:
        """Score each draw's augmented data for each output. The data is permuted in place."""
        draws, permutations = [], []
        for augmented, seed in zip(batch, seeds, strict=True):
            own_seed, model_seed = seed.spawn(2)
            stream, n = Stream(own_seed, augmented.device), augmented.shape[2]
            permutations.append(blind_permutation(augmented, self.groups, stream))
            for rows in row_blocks(n, augmented[..., 0].numel(), on_gpu=augmented.is_cuda):
                part = augmented[..., rows]
                part.copy_(part.gather(0, permutations[-1][..., None].expand_as(part)))
            uniform, shared = stream.uniform(n), dict[Any, Any]()
            draws.append(
                [
                    Draw(augmented, y, y.folds(uniform), self.solver, model_seed, shared=shared)
                    for y in self.outputs
                ]
            )
        by_output = self._best_fits(list(zip(*draws, strict=True)))
        return [
            [ScoredDraw(unpermute(values.view_as(order), order), *rest) for values, *rest in fits]
            for order, *fits in zip(permutations, *by_output, strict=True)
        ]

    def _best_fits(self, outputs: Sequence[Sequence[Draw]]) -> list[list[_BestFit]]:
        """Fit each output's draws. A statistic's inputs are dropped before the next's are made."""
        fits: list[list[dict[str, StatisticFit]]] = [[{} for _ in draws] for draws in outputs]
        title = "classes" if len(outputs) > 1 else None
        with progress(len(outputs) * len(self.candidates), title, "fit") as advance:
            for name, statistic in self.candidates.items():
                for draws, by_draw in zip(outputs, fits, strict=True):
                    rivalled = list(map(_with_rival, draws, by_draw))
                    for by_name, fit in zip(by_draw, statistic(rivalled), strict=True):
                        by_name[name] = fit
                    advance(1)
                for draw in outputs[0]:
                    draw.shared.clear()
        return [list(map(_best, *pair)) for pair in zip(outputs, fits, strict=True)]


def evidence_of(draws: Sequence[Sequence[ScoredDraw]], groups: np.ndarray) -> Evidence:
    importances = [np.stack([output.importances for output in draw], 1) for draw in draws]
    return Evidence(np.stack(importances), groups)


def _with_rival(draw: Draw, fits: Mapping[str, StatisticFit]) -> Draw:
    losses = [fit.held_out_loss for fit in fits.values() if fit.held_out_loss is not None]
    return replace(draw, rival_loss=min(losses, default=math.inf))


def _best(draw: Draw, fits: Mapping[str, StatisticFit]) -> _BestFit:
    n_held_out = int((draw.folds == 0).sum())
    totals = {name: fit.held_out_loss for name, fit in fits.items()}
    losses = {name: loss / n_held_out for name, loss in totals.items() if loss is not None}
    best = min(fits, key=lambda name: losses.get(name, 0))
    return fits[best].importances().to(draw.augmented), best, losses


class ScreeningScorer(Scorer):
    """Scores sparse draws: screens their columns, and fits the statistics to those that pass.

    Originals and copies are screened alike, each as one column among the rest, so screening is a
    part of the statistic, and changes neither the null hypotheses nor the guarantee.
    """

    def score(
        self, batch: Sequence[SparseCopies], seeds: Sequence[np.random.SeedSequence]
    ) -> list[list[ScoredDraw]]:
        return [
            [self._score(copies, response, *both) for response in self.outputs]
            for copies, both in zip(batch, (seed.spawn(2) for seed in seeds), strict=True)
        ]

    def _score(
        self,
        copies: SparseCopies,
        response: Response,
        own_seed: np.random.SeedSequence,
        model_seed: np.random.SeedSequence,
    ) -> ScoredDraw:
        stream, q = Stream(own_seed, response.codes.device), len(self.groups)
        passed, values = screen(copies, response, _MOST_SCREENED, stream)
        folds = response.folds(stream.uniform(copies.n_rows))
        draw = Draw(values[None], response, folds, self.solver, model_seed, passed % q)
        [[(of_passed, name, losses)]] = self._best_fits([[draw]])
        importances = np.zeros((len(copies.rows), q))
        importances.flat[passed] = of_passed.numpy()
        return ScoredDraw(importances, name, losses)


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
