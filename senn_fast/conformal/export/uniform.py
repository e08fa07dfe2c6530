"""``ScoreBatch.uniform`` in operations that ONNX has."""

import math

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.fingerprint import LAST_SHIFT, ROUNDS, keys_for

_LEAST_EXPONENT, _MOST_EXPONENT = -126, 127


class Uniform(torch.nn.Module):
    """Hashes each row as ``fingerprints`` does. int64 wraps around to the bits of uint64."""

    keys: Tensor
    powers: Tensor

    def __init__(self, n_concepts: int, seed: int) -> None:
        super().__init__()
        exponents = np.arange(_LEAST_EXPONENT, _MOST_EXPONENT + 1)
        self.register_buffer("keys", torch.tensor(keys_for(n_concepts, seed).view(np.int64)))
        self.register_buffer("powers", torch.tensor(np.ldexp(1.0, exponents)))
        self.rounds = [(shift, factor - 2**64 * (factor >= 2**63)) for shift, factor in ROUNDS]

    def forward(self, activations: Tensor) -> Tensor:
        # ONNX Runtime's sum of int64 does not wrap around, but its running sum does.
        state = (self._bits(activations) * self.keys[1:]).cumsum(1)[:, -1] + self.keys[0]
        for shift, factor in self.rounds:
            state = (state ^ _shifted(state, shift)) * factor
        state = state ^ _shifted(state, LAST_SHIFT)
        return state.double() * 2.0**-64 + (state < 0).double()

    def _bits(self, activations: Tensor) -> Tensor:
        """Return the bits of finite float32 values. torch exports no bit cast to ONNX."""
        values = activations.float().double()
        sizes = values.abs()
        nearest = (sizes.log() / math.log(2)).round().clamp(_LEAST_EXPONENT, _MOST_EXPONENT)
        places = nearest.long() - _LEAST_EXPONENT
        places = (places - (sizes < self.powers[places]).long()).clamp_min(0)
        is_negative = values.reciprocal() < 0  # as -0.0 is
        return (sizes / self.powers[places] * 2**23).long() + (places + 256 * is_negative) * 2**23


def _shifted(state: Tensor, shift: int) -> Tensor:
    return (state >> shift) & (2 ** (64 - shift) - 1)
