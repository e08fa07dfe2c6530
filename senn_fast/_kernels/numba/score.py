"""The top-k score."""

import numpy as np

from senn_fast._kernels.numba.functions import INF, ZERO, Float, f32, fill, sigmoid
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.numba.network import read_only


def topk_score(
    activations: np.ndarray, concepts: np.ndarray | None, k: int, tail_weight: float
) -> np.ndarray:
    index, mask = np.empty(0, np.int64), np.empty((0, 0), bool)
    if concepts is not None:
        index, mask = (concepts, mask) if concepts.ndim == 1 else (index, concepts)
    scores = np.empty(len(activations), np.float32)
    top = np.empty(k, np.float32), np.empty(k, np.int64)
    marks = np.empty((2, activations.shape[1]), bool)
    inputs = read_only(activations), read_only(index), read_only(mask)
    _topk_score(*inputs, f32(tail_weight), *top, marks[0], marks[1], scores)
    return scores


@kernel
def _topk_score(
    activations: np.ndarray,
    index: np.ndarray,
    mask: np.ndarray,
    tail_weight: Float,
    values: np.ndarray,
    columns: np.ndarray,
    in_top_k: np.ndarray,
    truth: np.ndarray,
    scores: np.ndarray,
) -> None:
    for i in range(len(activations)):
        row = activations[i]
        if not _is_finite(row):
            scores[i] = np.nan
            continue
        fill(in_top_k, False)
        if len(values):
            _find_top_k(row, values, columns)
            for column in columns:
                in_top_k[column] = True
        for j in range(len(row)):
            truth[j] = mask[i, j] if len(mask) else j == index[i] if len(index) else in_top_k[j]
        scores[i] = _sum_row(row, in_top_k if len(values) else truth, truth, tail_weight)


@helper
def _is_finite(row: np.ndarray) -> bool:
    finite = True
    for j in range(len(row)):
        finite &= abs(row[j]) < INF
    return finite


@helper
def _find_top_k(row: np.ndarray, values: np.ndarray, columns: np.ndarray) -> None:
    """Insert each value into the sorted top k. A tie leaves the earlier column ahead."""
    fill(values, -INF)
    for j in range(len(row)):
        place = len(values) - 1
        if row[j] > values[place]:
            while place and row[j] > values[place - 1]:
                values[place], columns[place] = values[place - 1], columns[place - 1]
                place -= 1
            values[place], columns[place] = row[j], j


@helper
def _sum_row(row: np.ndarray, in_top_k: np.ndarray, truth: np.ndarray, tail_weight: Float) -> Float:
    total = ZERO
    for j in range(len(row)):
        error = sigmoid(-row[j] if truth[j] else row[j])
        total += error if in_top_k[j] else tail_weight * error
    return total
