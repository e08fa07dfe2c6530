"""Lasso coefficient statistics, with a cross-validated penalty."""

from collections.abc import Sequence

from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths.losses import Loss
from senn_fast.knockoffs.statistics._base import Draw, StatisticFit
from senn_fast.knockoffs.statistics._cross_validation import Design, validate


def _sparse_linear(draws: Sequence[Draw], loss: Loss) -> list[StatisticFit]:
    designs = [Design(draw.design, draw.folds, draw.rival_loss) for draw in draws]
    penalty = Penalty.singletons(len(designs[0].columns), draws[0].augmented.device)
    return validate(designs, penalty, loss, draws[0].solver, "linear model")


def linear(draws: Sequence[Draw]) -> list[StatisticFit]:
    return _sparse_linear(draws, draws[0].response.loss)


def lasso(draws: Sequence[Draw]) -> list[StatisticFit]:
    return _sparse_linear(draws, draws[0].response.squared())
