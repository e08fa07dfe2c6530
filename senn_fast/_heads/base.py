"""What the searches and the scores ask of a head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from senn_fast._core.devices import Device, Values, device_of
from senn_fast._core.lazy import torch
from senn_fast._heads.cumulative import Cumulative
from senn_fast._heads.domain import Domain
from senn_fast._kernels.constants import MASKED, ROUNDING
from senn_fast._kernels.problem import Layers
from senn_fast._kernels.program import Program

if TYPE_CHECKING:
    from senn_fast._heads.exported import HeadModule

CONSTANT = (
    "no change of the activations moves the head's logits, so there is nothing to search. "
    "Check its weights, and that it reads its first argument"
)


class BaseHead(ABC):
    """A snapshot of a user's head: activations -> features (the link) -> logits.

    Attributes:
        kind: its name in a saved calibration.
        description: its name in a predictor's ``repr``.
        n_outputs: ``n_labels``, or 1 if a single logit z stands for the two of ``[0, z]``.
        cumulative: how its logits were made from the user's head's, if those are cumulative.
        link: ``"sigmoid"`` if the head is known to start with one.
        is_opaque: whether it is known only by calling it, and so may hide a sigmoid or change.
        saturates: whether it acts as if it hid a sigmoid of each concept; ``None`` if in part.
        is_tiled: whether its logits are computed in tiles, to be the same in any batch.
        gives_probabilities: whether its logits are the logarithms of what the user's head gives.
        is_read_as_it_is: whether it was told not to take its outputs for probabilities.
        has_gradient: whether autograd gives its gradient by the activations.
        skips_masked: whether its room for rounding leaves out masked labels. It does not in
            calibrations that were saved without that setting.
        unsearchable: why no search can work on it, if none can.
        domain: the limits that it sets on the concepts, if it refuses some rows.
        scorer: a classifier's own scores, if its logits were moved to follow its ``predict``.
        prepare_kernel: the operation that turns it into a kernel's model, if one does.
        dtype, device: the only ones that it takes, if it does not follow its input.
        classes, columns: a classifier's own names for its labels and its concepts.
        weight_columns: the columns of a data frame that its first weights came in.
        weight_rows: the index of a data frame that its last weights came in.
    """

    kind: ClassVar[str]
    description: str
    n_concepts: int
    n_labels: int
    n_outputs: int
    cumulative: Cumulative | None = None
    link: str | None = None
    is_opaque: ClassVar[bool] = False
    is_tiled: ClassVar[bool] = True
    saturates: bool | None = False
    gives_probabilities = False
    is_read_as_it_is = False
    has_gradient = True
    skips_masked = True
    unsearchable: str | None = None
    domain: Domain | None = None
    scorer: BaseHead | None = None
    prepare_kernel: str | None = None
    dtype: np.dtype | None = None
    device: Device = None
    classes: tuple[Any, ...] | None = None
    columns: tuple[str, ...] | None = None
    weight_columns: tuple[str, ...] | None = None
    weight_rows: tuple[str, ...] | None = None

    @abstractmethod
    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the ``(rows, M)`` logits, given the features."""

    def device_for(self, activations: Values, context: Sequence[Values]) -> Device:
        """Return where to compute for these rows: where the head is, or else where they are."""
        return self.device or device_of(activations)

    def features(self, activations: torch.Tensor) -> torch.Tensor:
        return activations.sigmoid() if self.link else activations

    def logits(self, activations: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        return self.logits_of_moves(activations, context)

    def logits_of_moves(
        self, activations: torch.Tensor, context: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """Return the logits of rows that a search made up, with NaN where the head refuses one."""
        return self.after_link(self.features(activations), context)

    def rounding(
        self, magnitudes: torch.Tensor, logits: torch.Tensor, gradient: torch.Tensor
    ) -> torch.Tensor:
        """Return how far each row's logits may be off, given the magnitudes of its features.

        Where the head's terms cannot be seen, this leaves more room on what shows of them.
        """
        if self.skips_masked:
            logits = logits * (logits >= logits.amax(1, keepdim=True) - MASKED)
        return 16 * ROUNDING * (logits.abs().amax(1) + (gradient.abs() * magnitudes).sum(1))

    def as_mlp(self, context: Sequence[np.ndarray]) -> Layers | None:
        """Return its layers, if it has at most one hidden layer. These give a bound and kernels."""
        return None

    def as_program(self) -> Program | None:
        """Return its steps, if its layers are known. These give the native kernels."""
        return None

    def as_module(self, dtype: np.dtype) -> HeadModule:
        """Return a head that is not a black box as a module, with its own copy of any weights."""
        from senn_fast._heads.exported import HeadModule

        if (program := self.as_program()) is None:
            return HeadModule(self.after_link, self.link, dtype)
        return HeadModule.of_program(program, self.link, dtype)

    def side_inputs(self, activations: Values, context: Sequence[Values]) -> Sequence[Values]:
        """Return the arrays that the ``context`` of its program counts in."""
        return context

    @property
    def is_fused(self) -> bool:
        """Whether it has ``as_mlp``."""
        return self.prepare_kernel in ("prepare", "prepare_per_row")

    @property
    def may_hide_sigmoid(self) -> bool:
        return self.is_opaque and not self.link

    @property
    def operations(self) -> int:
        """About how many multiplications a forward pass takes, or at least takes."""
        return self.n_concepts * self.n_labels

    @property
    def is_affine(self) -> bool:
        """Whether its logits are affine in the features."""
        return False

    @property
    def is_identity(self) -> bool:
        """Whether the activations are the logits, which is how users hand over logits."""
        return False

    def astype(self, dtype: np.dtype) -> Self:
        """Return the head with any weights that it holds in ``dtype``."""
        return self

    def without_duplicates(self) -> tuple[Self, np.ndarray | None]:
        """Merge labels that tie everywhere. Return each label's output too, if any were merged."""
        return self, None

    def public(self) -> Any:
        """Return a head that users may pass in its place, if it holds all of one."""
        return None
