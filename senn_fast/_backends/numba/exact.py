"""The exact radius of a linear head, in float64. The native backend uses it too."""

import numpy as np

from senn_fast._backends.numba.box import Box, activation, load_box, new_box
from senn_fast._backends.numba.contest import Job, new_job
from senn_fast._backends.numba.functions import assign, f32
from senn_fast._backends.numba.jit import helper, kernel
from senn_fast._backends.numba.network import Model, vectors
from senn_fast._backends.numba.simplex import (
    INFEASIBLE,
    SOLVED,
    Tableau,
    minimise,
    new_tableau,
    reset,
)
from senn_fast._backends.problem import Pairs, Problem


def exact(model: Model, pairs: Pairs, lead: float, witnesses: np.ndarray | None) -> np.ndarray:
    return solve(model.problem, pairs, lead, witnesses)


def solve(problem: Problem, pairs: Pairs, lead: float, witnesses: np.ndarray | None) -> np.ndarray:
    weight, bias = problem.double_layer
    box, job = new_box(problem, *vectors(1, weight.shape[1])), new_job(pairs, witnesses)
    working = np.empty(weight.shape[1]), np.empty(len(bias))
    _exact(weight, bias, box, new_tableau(*weight.shape), job, float(lead), *working)
    return job.sizes


@kernel
def _exact(
    weight: np.ndarray,
    bias: np.ndarray,
    box: Box,
    tableau: Tableau,
    job: Job,
    lead: float,
    features: np.ndarray,
    logits: np.ndarray,
) -> None:
    pairs = job.pairs
    for pair in range(len(job.sizes)):
        row = pairs.rows[pair]
        if pair == 0 or row != pairs.rows[pair - 1]:
            assign(box.start, pairs.activations[row])
            load_box(box, pairs.cost, row)
            _forward(weight, bias, box, features, logits)
        reset(tableau, box.cost, box.down, box.up)
        status = minimise(tableau, weight, logits, pairs.labels[pair], lead)
        if status != SOLVED:
            job.sizes[pair] = np.inf if status == INFEASIBLE else np.nan
            continue
        size = 0.0
        for j in range(len(features)):
            size += box.cost[j] * abs(tableau.delta[j])
        job.sizes[pair] = size
        for j in range(len(features) if len(job.witnesses) else 0):
            job.witnesses[pair, j] = activation(box, j, f32(box.cost[j] * tableau.delta[j]))


@helper
def _forward(
    weight: np.ndarray, bias: np.ndarray, box: Box, features: np.ndarray, logits: np.ndarray
) -> None:
    # A head is linear in probability space only if it reads the sigmoid, and otherwise if not.
    assign(features, box.p if box.probability else box.start)
    for m in range(len(logits)):
        total = bias[m]
        for j in range(len(features)):
            total += weight[m, j] * features[j]
        logits[m] = total
