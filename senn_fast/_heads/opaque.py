"""A head that is known only by calling it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._core.arrays import unwrapped
from senn_fast._heads.snapshot import snapshot
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.reference.tiles import TILE, repeatable, side_input


class OpaqueHead:
    """A module or function on tensors, checked to give each row one answer of its own.

    A module, or the module behind a bound method, is copied and put in eval mode, so the user's
    own is left as found and later changes to it have no effect. Any other function is called as
    it is.
    """

    link = None

    def __init__(self, head: Any, sample: Batch) -> None:
        self.n_concepts: int = sample.values.shape[1]
        self._function, tensors = snapshot(head)
        self._gives_probabilities = False
        # This repeats the sample's rows, or gives zeros.
        tile = [np.resize(x, (TILE, *x.shape[1:])) for x in (sample.values, *sample.context)]
        self.dtype, self.device = self._find_input_type(
            tile, tensors[0].device if tensors else None
        )
        with repeatable(self.device), torch.no_grad():
            inputs, *context = (side_input(x, self.dtype, self.device) for x in tile)
            self._gives_probabilities = self._are_probabilities(inputs, context)
            self.n_labels: int = self(inputs, *context).shape[1]
            self._check_one_answer(inputs, context)

    def __call__(self, activations: Tensor, *context: Tensor) -> Tensor:
        """Return ``(rows, M)`` logits. A single logit z becomes ``[0, z]``."""
        logits = self._outputs(activations, context)
        if self._gives_probabilities:
            limits = torch.finfo(logits.dtype)
            logits = logits.clamp_min(limits.tiny)
            logits = (
                logits.log() if logits.shape[1] > 1 else logits.clamp_max(1 - limits.eps).logit()
            )
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def _outputs(self, activations: Tensor, context: Sequence[Tensor]) -> Tensor:
        # The head may write into its inputs.
        outputs = unwrapped(self._function(activations.clone(), *(x.clone() for x in context)))
        if not isinstance(outputs, Tensor):
            raise TypeError(
                f"the head must return a tensor of logits, got {type(outputs).__name__}"
            )
        if outputs.ndim not in (1, 2) or len(outputs) != len(activations) or not outputs.numel():
            raise ValueError(
                f"the head must return (rows, labels) logits, but for {len(activations)} rows "
                f"it returned shape {tuple(outputs.shape)}"
            )
        return outputs.reshape(len(outputs), -1).to(activations)

    def _find_input_type(
        self, tile: list[np.ndarray], own_device: torch.device | None
    ) -> tuple[np.dtype, torch.device]:
        """Try the activations' precision, then the other; for a function, the CPU, then a GPU."""
        places = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        devices = map(torch.device, places) if own_device is None else [own_device]
        other = np.dtype(np.float64 if tile[0].dtype == np.float32 else np.float32)
        failures = []
        for device, dtype in itertools.product(devices, (tile[0].dtype, other)):
            try:
                with repeatable(device), torch.no_grad():
                    self(*(side_input(x, dtype, device) for x in tile))
                return dtype, device
            except (RuntimeError, IndexError, TypeError) as error:
                failures.append(error)
        raise ValueError(
            f"the head fails on activations of {self.n_concepts} concepts and {len(tile) - 1} side "
            f"inputs (context=): {failures[0]}"
        ) from failures[0]

    def _are_probabilities(self, inputs: Tensor, context: Sequence[Tensor]) -> bool:
        """Logits leave [0, 1] somewhere, if not on the sample then on rows far from it."""
        noise = np.random.default_rng(0).standard_normal(inputs.shape)
        far = inputs + inputs.new_tensor(noise * np.geomspace(0.1, 1e4, len(noise))[:, None])
        outputs = torch.cat([self._outputs(rows, context) for rows in (inputs, far)])
        outputs = outputs[~outputs.isnan().any(1)]
        sum_to_one = outputs.shape[1] == 1 or ((outputs.sum(1) - 1).abs() < 1e-3).all()
        return bool(sum_to_one and ((outputs >= 0) & (outputs <= 1)).all())

    def _check_one_answer(self, inputs: Tensor, context: Sequence[Tensor]) -> None:
        def agree(first: Tensor, second: Tensor) -> bool:
            return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)

        logits, half = self(inputs, *context), TILE // 2
        if not agree(self(inputs, *context), logits):
            raise ValueError(
                "the head gives two answers for one input, so no set built on it could keep its "
                "promise. Pass the module itself, or call .eval() on what the function uses"
            )
        for values in filter(Tensor.is_floating_point, (inputs, *context)):
            values[half:] = 1 - 2 * values[half:]
        if not agree(self(inputs, *context)[:half], logits[:half]):
            raise ValueError(
                "the head's answer for a row depends on the other rows of its batch, as batch "
                "statistics do. Pass the module itself, or call .eval() on what the function uses"
            )
