"""A torch module, a TorchScript or exported program, or any function on tensors."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from senn_fast._core.arrays import unwrapped
from senn_fast._core.devices import Device, Values, device_of, other_accelerator
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, default_modes
from senn_fast._heads.domain import REFUSALS
from senn_fast._heads.opaque import CallError, OpaqueHead
from senn_fast._heads.snapshot import is_exactly, module_of, snapshot
from senn_fast._inputs.activations import Batch

if TYPE_CHECKING:
    from senn_fast._heads.exported import HeadModule

NO_GRADIENT = (
    "the head's logits have no gradient by the activations. Remove any detach() or no_grad() from "
    "it; or pass it as a function on NumPy arrays, which method='greedy' searches without gradients"
)


class ModuleHead(OpaqueHead):
    """A head that autograd can differentiate.

    A module, or the module behind a bound method, is copied and put in eval mode, so the user's
    own is left as found and later changes to it have no effect. Any other function is called as
    it is.

    Args:
        find_link: whether to take a leading sigmoid for the link, where one can be seen.
    """

    kind, description = "module", "autograd"

    def __init__(self, head: Any, sample: Batch, *, find_link: bool = True) -> None:
        self._function, tensors = snapshot(head)
        self._writes_context, self.saturates = True, None
        if find_link and (rest := _after_sigmoid(self._function)) is not None:
            self._function, self.link = rest, "sigmoid"
        places = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        super().__init__(sample, [tensors[0].device] if tensors else [*map(torch.device, places)])
        self._has_tensors, self._runs_on = bool(tensors), {self.device: True}

    def device_for(self, activations: Values, context: Sequence[Values]) -> Device:
        """Follow the rows to a GPU, unless the head holds or reads tensors that are elsewhere."""
        if self._has_tensors or not (device := device_of(activations)):
            return self.device
        if device not in self._runs_on:
            first, *sides = (as_tensor(x[:2], self.dtype, device) for x in (activations, *context))
            self._runs_on[device] = False
            with contextlib.suppress(Exception), default_modes(device), torch.no_grad():
                self.logits(first, sides)
                self._runs_on[device] = True
        return device if self._runs_on[device] else self.device

    def as_module(self, dtype: np.dtype) -> HeadModule:
        from senn_fast._heads.exported import HeadModule, UsersFunction

        function = snapshot(self._function)[0]
        after_link = UsersFunction(function, module_of(function), self.as_logits)
        return HeadModule(after_link, self.link, dtype)

    def _find_input_type(
        self, tile: list[np.ndarray], devices: Sequence[torch.device]
    ) -> tuple[np.dtype, torch.device]:
        """A function that reads tensors on a device such as MPS is called there, from the host."""
        try:
            return super()._find_input_type(tile, devices)
        except CallError:
            if accelerator := other_accelerator():
                self._function = functools.partial(_call_on, accelerator, self._function)
                with contextlib.suppress(CallError):
                    return super()._find_input_type(tile, [torch.device("cpu")])
            raise

    def _call(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        # The head may write into its inputs. The context is often far larger than the features.
        context = [x.clone() for x in context] if self._writes_context else context
        # TorchScript's optimiser would change its rounding after a few calls.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            outputs = unwrapped(self._function(features.clone(), *context))
        if not isinstance(outputs, torch.Tensor):
            raise TypeError(
                f"the head must return a tensor of logits, got {type(outputs).__name__}"
            )
        return outputs.to(features)

    def _try(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> None:
        self._writes_context, versions = False, [x._version for x in context]
        self._check_gradient(features, context)
        self._writes_context = versions != [x._version for x in context]

    def _check_gradient(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> None:
        """Look for one at the rows and near 0, since a saturated sigmoid has none at the rows."""
        half = len(features) // 2
        if not self._slopes(torch.cat([features[:half], features[half:].sigmoid()]), context).any():
            raise ValueError(NO_GRADIENT)
        if not self.link:
            with contextlib.suppress(*REFUSALS):  # a function may refuse such rows
                self.saturates = self._probe_saturation(features, context)

    def _slopes(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the size of the gradient of a random mix of the outputs."""
        outputs = self._outputs(features.requires_grad_(), context)
        weights = outputs.new_tensor(np.random.default_rng(0).standard_normal(outputs.shape))
        return torch.autograd.grad((outputs * weights).sum(), features)[0].nan_to_num(0.0).abs()

    def _probe_saturation(self, like: torch.Tensor, context: Sequence[torch.Tensor]) -> bool | None:
        """Compare each concept's gradient near 0 with that at 10 on either side."""
        rng = np.random.default_rng(0)
        places = rng.choice([-10.0, 0.0, 10.0], like.shape)
        points = like.new_tensor(places + 0.3 * rng.standard_normal(like.shape))
        slopes = self._slopes(points, context).numpy(force=True)
        low, middle, high = (slopes.sum(axis=0, where=places == x) for x in (-10, 0, 10))
        ratios = np.stack([low, high])[:, middle > 0] / middle[middle > 0]
        if ratios.size and ((ratios > 1e-5) & (ratios < 2e-3)).all():  # a sigmoid's is 2e-4
            return True
        return False if ratios.size and (ratios > 0.05).all() else None


class ModuleHeadWithoutGradient(ModuleHead):
    """A head on tensors that has no gradient: by its nature, like a threshold, or by mistake."""

    description, has_gradient = "black box", False

    def _check_gradient(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> None:
        with torch.no_grad():
            self._outputs(features, context)

    def _why_unsearchable(
        self, own: torch.Tensor, near: torch.Tensor, far: torch.Tensor
    ) -> str | None:
        is_smooth = ((near - own).abs() > 0).any(1).float().mean() > 0.9
        return super()._why_unsearchable(own, near, far) or (NO_GRADIENT if is_smooth else None)


def on_tensors(head: Any, sample: Batch, *, find_link: bool = True) -> ModuleHead:
    """Return the head with its gradient, or if it has none without."""
    try:
        return ModuleHead(head, sample, find_link=find_link)
    except CallError:
        return ModuleHeadWithoutGradient(head, sample, find_link=find_link)


def _call_on(device: torch.device, function: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    with default_modes(device):
        return function(*(x.to(device) for x in inputs))


def _after_sigmoid(module: Any) -> Callable[..., Any] | None:
    """Return the rest of a module that starts with a sigmoid."""
    if is_exactly(module, "torch.nn", "Sequential") and len(module) > 1:
        return module[1:] if is_exactly(module[0], "torch.nn", "Sigmoid") else None
    # The heads that senn_fast.integrations builds declare theirs.
    is_ours = type(module).__module__.startswith("senn_fast.")
    has_link = getattr(module, "link", None) == "sigmoid"
    return getattr(module, "after_link", None) if is_ours and has_link else None
