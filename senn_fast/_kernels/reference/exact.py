"""The exact radius of a linear head: one linear program per pair, solved by SciPy."""

import numpy as np

from senn_fast._kernels.problem import Pairs
from senn_fast._kernels.reference.geometry import Box
from senn_fast._kernels.reference.model import Model
from senn_fast._kernels.reference.tiles import repeatable

_SOLVED, _INFEASIBLE = 0, 2


def exact(model: Model, pairs: Pairs, lead: float, witnesses: np.ndarray | None) -> np.ndarray:
    """Return the size of the smallest change after which each label leads by ``lead``.

    The result is NaN if the solver fails.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    weight, bias = model.problem.double_layer
    costs = np.broadcast_to(pairs.cost, pairs.activations.shape)
    sizes = np.empty(len(pairs.rows), pairs.activations.dtype)
    with repeatable(model.device):
        for pair, (row, label) in enumerate(zip(pairs.rows, pairs.labels, strict=True)):
            start, cost = (model.tensor(x[row]).double() for x in (pairs.activations, costs))
            box = Box(model, start, cost)
            logits = (weight * model.features(start).numpy(force=True)).sum(1) + bias
            rivals = np.arange(len(bias)) != label
            gains = (weight[label] - weight[rivals]) / box.cost.numpy(force=True)
            gaps = logits[rivals] - logits[label] + lead
            # The solver's tolerances are absolute, so bring the gains and the gaps near 1.
            steepest = np.abs(gains).max(1, keepdims=True)
            steepest[steepest == 0] = 1
            gains, gaps = gains / steepest, gaps / steepest[:, 0]
            unit = gaps.max() if gaps.max() > 0 else 1.0
            # The variables are each concept's rise, then each concept's fall.
            result = milp(
                np.ones(2 * len(start)),
                constraints=LinearConstraint(np.hstack([gains, -gains]), lb=gaps / unit),
                bounds=Bounds(
                    0,
                    np.concatenate([box.up.numpy(force=True), -box.down.numpy(force=True)]) / unit,
                ),
            )
            if result.status != _SOLVED:
                sizes[pair] = np.inf if result.status == _INFEASIBLE else np.nan
                continue
            sizes[pair] = unit * result.fun
            if witnesses is not None:
                rise, fall = unit * result.x.reshape(2, -1)
                witnesses[pair] = box.activations(model.tensor(rise - fall)).numpy(force=True)
    return sizes
