"""Whether a head's logits are what a model put out, in any of the forms that models use."""

import numpy as np

from senn_fast._heads.stack import sigmoid, softmax

_TOLERANCE, _HALF_TOLERANCE = 5e-3, 5e-2
"""Relative to a row's largest logit. The first leaves room for a GPU's TF32 products."""


def agrees(logits: np.ndarray, outputs: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Mark the rows whose outputs are the logits, a shift of them, or their probabilities.

    Both are ``(N, M)``, or ``(N, 1)`` for a single logit. There is more room if the outputs, or the
    ``inputs`` behind them, have been through half precision.
    """
    is_coarse = _fits_half_precision(outputs) or _fits_half_precision(inputs)
    room = (_HALF_TOLERANCE if is_coarse else _TOLERANCE) * (1 + np.abs(logits).max(axis=1))
    with np.errstate(invalid="ignore"):
        differences = outputs.astype(np.float64) - logits
        if logits.shape[1] > 1:
            differences -= differences.mean(axis=1, keepdims=True)
    close = np.abs(differences).max(axis=1) <= room
    for squash in (sigmoid, softmax) if logits.shape[1] > 1 else (sigmoid,):
        if not close.all():
            close |= np.abs(outputs - squash(logits)).max(axis=1) <= np.minimum(room / 2, 0.1)
    return close


def _fits_half_precision(values: np.ndarray) -> bool:
    """float16 and bfloat16 both leave the last 13 bits of a float32 at 0."""
    with np.errstate(over="ignore"):
        return not (values.astype(np.float32).view(np.uint32) & 0x1FFF).any()
