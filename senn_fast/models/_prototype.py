"""The prototype network (Li et al. 2018)."""

import torch
from torch import Tensor, nn

from senn_fast._core import options
from senn_fast.models._network import Network, checked_module, label_loss, residuals


class _Distances(nn.Module):
    def __init__(self, encoder: nn.Module, n_prototypes: int, latent_size: int) -> None:
        super().__init__()
        self.encoder, self.prototypes = encoder, nn.Parameter(torch.rand(n_prototypes, latent_size))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.from_latents(self.encoder(inputs))

    def from_latents(self, latents: Tensor) -> Tensor:
        if latents.shape[1:] != self.prototypes.shape[1:]:
            raise ValueError(
                f"the encoder must give shape (rows, {self.prototypes.shape[1]}), as latent_size "
                f"says, but gives {tuple(latents.shape)}"
            )
        return (latents[:, None] - self.prototypes).square().sum(2)


class PrototypeNetwork(Network):
    """A network whose activations are an input's squared distances to learned prototypes.

    Distances cannot be negative, so search with ``Ball(bounds=(0, None))``. ``g`` is linear, and
    ``decoder(prototypes)`` shows the prototypes. They start between 0 and 1, which suits an encoder
    that ends in a sigmoid.

    Args:
        encoder, decoder: map inputs to ``(N, latent_size)``, and back.
        reconstruction_weight: that of the norm of the autoencoder's error; xi_2 in Qian et al.
        prototype_weight: that of each prototype's distance to its nearest row; xi_3.
        cluster_weight: that of each row's distance to its nearest prototype; xi_4.
    """

    h: _Distances

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        *,
        latent_size: int,
        n_prototypes: int,
        n_labels: int,
        reconstruction_weight: float = 1.0,
        prototype_weight: float = 1.0,
        cluster_weight: float = 1.0,
    ) -> None:
        super().__init__()
        sizes = (
            options.count(n_prototypes, "n_prototypes"),
            options.count(latent_size, "latent_size"),
        )
        self.h = _Distances(checked_module(encoder, "encoder"), *sizes)
        self.g = nn.Linear(n_prototypes, options.count(n_labels, "n_labels"))
        self.decoder = checked_module(decoder, "decoder")
        self._weights = (
            options.non_negative(reconstruction_weight, "reconstruction_weight"),
            options.non_negative(prototype_weight, "prototype_weight"),
            options.non_negative(cluster_weight, "cluster_weight"),
        )

    @property
    def prototypes(self) -> Tensor:
        """The learned prototypes, ``(n_prototypes, latent_size)``."""
        return self.h.prototypes

    def loss(self, inputs: Tensor, concepts: Tensor | None, labels: Tensor | None) -> Tensor:
        latents = self.h.encoder(inputs)
        distances = self.h.from_latents(latents)
        error = residuals(self.decoder(latents), inputs).norm(dim=1)
        terms = zip(self._weights, (error, distances.amin(0), distances.amin(1)), strict=True)
        return label_loss(self.g(distances), labels) + sum(w * term.mean() for w, term in terms)
