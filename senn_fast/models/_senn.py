"""The self-explaining neural network (Alvarez-Melis and Jaakkola 2018)."""

import torch
from torch import Tensor, nn

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._heads.per_row_module import PerRowHead
from senn_fast.models._network import (
    Network,
    checked_inputs,
    checked_module,
    concept_loss,
    label_loss,
    residuals,
)


class SENN(Network):
    """A network whose logits are its concepts, weighted by relevances that depend on the input.

    With ``z = link(h(x))``, the logit of label ``m`` is ``sum_c z[c] * theta(x)[c, m]``. The head
    ``g`` is a ``PerRowHead``, so pass ``context=(model.relevances(inputs),)`` with it.

    Args:
        h: the concept network, which maps inputs to ``(N, C)`` activations.
        theta: the relevance network, which maps inputs to ``(N, C, M)``.
        link: ``"sigmoid"`` makes ``z`` the concepts' probabilities.
        decoder: maps ``z`` back to inputs. Without one there is no reconstruction loss.
        concept_weight: that of the binary cross-entropy, if ``train`` is given concepts.
        reconstruction_weight: that of the decoder's summed squared error.
        sparsity_weight: that of the L1 norm of ``z``.
        robustness_weight: that of the Frobenius norm of ``df/dx - theta.T @ dz/dx``, where ``f``
            is the logits. It is 0 where ``theta`` is locally constant, and takes one backward
            pass through ``theta`` for each label.
    """

    g: PerRowHead

    def __init__(
        self,
        h: nn.Module,
        theta: nn.Module,
        *,
        link: str | None = None,
        decoder: nn.Module | None = None,
        concept_weight: float = 1.0,
        reconstruction_weight: float = 1.0,
        sparsity_weight: float = 0.0,
        robustness_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.h, self.theta = checked_module(h, "h"), checked_module(theta, "theta")
        self.g = PerRowHead(link)
        self.decoder = None if decoder is None else checked_module(decoder, "decoder")
        self._weights = (
            options.non_negative(concept_weight, "concept_weight"),
            options.non_negative(reconstruction_weight, "reconstruction_weight"),
            options.non_negative(sparsity_weight, "sparsity_weight"),
            options.non_negative(robustness_weight, "robustness_weight"),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.g(*_checked_shapes(self.h(inputs), self.theta(inputs), len(inputs)))

    def relevances(self, inputs: Array) -> Tensor:
        """Return ``theta(inputs)`` in eval mode, computed in batches on the model's device."""
        self._sizes(checked_inputs(inputs))  # checks the shapes
        return self._in_batches(self.theta, inputs)

    def loss(self, inputs: Tensor, concepts: Tensor | None, labels: Tensor | None) -> Tensor:
        concept_weight, reconstruction_weight, sparsity_weight, robustness_weight = self._weights
        tracked = inputs.detach().requires_grad_() if robustness_weight else inputs
        with torch.set_grad_enabled(torch.is_grad_enabled() or robustness_weight > 0):
            theta = self.theta(tracked)
        activations, theta = _checked_shapes(self.h(inputs), theta, len(inputs))
        z = activations.sigmoid() if self.g.link else activations
        total = label_loss(self.g(activations, theta), labels)
        total = total + sparsity_weight * z.abs().sum(1).mean()
        if concepts is not None:
            total = total + concept_weight * concept_loss(activations, concepts)
        if self.decoder is not None:
            reconstruction_loss = residuals(self.decoder(z), inputs).square().sum(1).mean()
            total = total + reconstruction_weight * reconstruction_loss
        if robustness_weight:
            total = total + robustness_weight * _robustness_loss(tracked, z, theta)
        return total


def _robustness_loss(inputs: Tensor, z: Tensor, theta: Tensor) -> Tensor:
    """Return the mean norm of ``df/dx - theta.T @ dz/dx``, which equals ``z @ dtheta/dx``."""
    if not theta.requires_grad:  # a constant
        return z.new_zeros(())
    gradients = [
        torch.autograd.grad(
            theta,
            inputs,
            z[:, :, None] * label,
            retain_graph=True,
            create_graph=torch.is_grad_enabled(),
            materialize_grads=True,
        )[0].flatten(1)
        for label in torch.eye(theta.shape[2]).to(theta)
    ]
    return torch.cat(gradients, 1).norm(dim=1).mean()


def _checked_shapes(activations: Tensor, theta: Tensor, n_rows: int) -> tuple[Tensor, Tensor]:
    for name, outputs in ("h", activations), ("theta", theta):
        if not isinstance(outputs, Tensor):
            raise TypeError(f"{name} must return a tensor, got {type(outputs).__name__}")
    if activations.ndim != 2 or len(activations) != n_rows:
        raise ValueError(
            f"h must give shape (rows, concepts), but for {n_rows} rows it gives "
            f"{tuple(activations.shape)}"
        )
    if theta.ndim != 3 or theta.shape[:2] != activations.shape:
        n_concepts = activations.shape[1]
        raise ValueError(
            f"h gives {n_concepts} concepts, so theta must give shape (rows, {n_concepts}, "
            f"labels), but for {n_rows} rows it gives {tuple(theta.shape)}. A flat layer can be "
            f"followed by nn.Unflatten(1, ({n_concepts}, -1))"
        )
    return activations, theta
