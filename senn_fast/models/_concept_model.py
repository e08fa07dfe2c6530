"""Eq. 10 of Xu et al. (2023): one loss for variational, supervised and sparse concepts."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast.knockoffs._random import Stream
from senn_fast.models._network import Network, checked_module, concept_loss, label_loss, residuals

_LABELS_PER_SPARSITY = 100


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The weights of the five terms, alpha_1 to alpha_5. The class methods are the paper's Table 1.

    Args:
        reconstruction: of the decoder's summed squared error.
        divergence: of the KL divergence of the concepts from a standard normal.
        concepts: of the binary cross-entropy of the true concepts, summed over them.
        labels: of the cross-entropy of the true label.
        sparsity: of the L1 norm of the head's weights, the concept sparsity regularisation.
    """

    reconstruction: float = 0.0
    divergence: float = 0.0
    concepts: float = 0.0
    labels: float = 0.0
    sparsity: float = 0.0

    def __post_init__(self) -> None:
        for name, weight in vars(self).items():
            object.__setattr__(self, name, options.non_negative(weight, name))
        if not (self.reconstruction or self.concepts or self.labels):
            raise ValueError(
                "give reconstruction, concepts or labels a weight, or nothing is learnt"
            )

    @classmethod
    def beta_vae(cls, beta: float = 1.0) -> Self:
        """Return the objective of a variational autoencoder (Higgins et al. 2017)."""
        return cls(reconstruction=1, divergence=beta)

    @classmethod
    def csr_vae(cls, sparsity: float, beta: float = 1.0) -> Self:
        """Return that of a VAE with a sparse head. The labels weigh 100 times ``sparsity``."""
        labels = _LABELS_PER_SPARSITY * options.positive(sparsity, "sparsity")
        return cls(reconstruction=1, divergence=beta, labels=labels, sparsity=sparsity)

    @classmethod
    def cbm(cls) -> Self:
        """Return the objective of a concept bottleneck model."""
        return cls(concepts=1, labels=1)

    @classmethod
    def full_vae(cls, beta: float = 1.0) -> Self:
        """Return that of a VAE whose concepts are supervised (Locatello et al. 2020)."""
        return cls(reconstruction=1, divergence=beta, concepts=1)

    @classmethod
    def csr_cbm(cls, sparsity: float) -> Self:
        """Return that of a CBM with a sparse head. The labels weigh 100 times ``sparsity``."""
        labels = _LABELS_PER_SPARSITY * options.positive(sparsity, "sparsity")
        return cls(concepts=1, labels=labels, sparsity=sparsity)


class _MeanEncoder(nn.Module):
    def __init__(self, encoder: nn.Module, n_concepts: int, variational: bool) -> None:
        super().__init__()
        self.encoder, self._n_concepts, self._variational = encoder, n_concepts, variational

    def forward(self, inputs: Tensor) -> Tensor:
        return self.moments(inputs)[0]

    def moments(self, inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, width = self.encoder(inputs), self._n_concepts * (1 + self._variational)
        if outputs.shape[1:] != (width,):
            what = "the means, then the log variances" if self._variational else "the concepts"
            raise ValueError(
                f"the encoder must give shape (rows, {width}): {what}. Got {tuple(outputs.shape)}"
            )
        return outputs.split(self._n_concepts, 1)


class ConceptModel(Network):
    """An encoder with a linear head ``g``, trained on an ``Objective``.

    If the objective gives the labels no weight, any that are passed still train ``g``, but do not
    reach the encoder.

    Args:
        encoder: maps inputs to ``(N, C)``. If the divergence has a weight it gives ``(N, 2C)``
            instead: the concepts' means, which are ``h``, and then their log variances.
        decoder: maps concepts back to inputs. The reconstruction needs it.
    """

    h: _MeanEncoder
    g: nn.Linear

    def __init__(
        self,
        encoder: nn.Module,
        objective: Objective,
        *,
        n_concepts: int,
        n_labels: int,
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(objective, Objective):
            raise TypeError(
                f"objective must be an Objective, such as Objective.cbm(); got {objective!r}"
            )
        self.objective, n_concepts = objective, options.count(n_concepts, "n_concepts")
        encoder = checked_module(encoder, "encoder")
        self.h = _MeanEncoder(encoder, n_concepts, objective.divergence > 0)
        self.g = nn.Linear(n_concepts, options.count(n_labels, "n_labels"))
        self.decoder = checked_module(decoder, "decoder") if objective.reconstruction else decoder

    def sample(self, inputs: Array, *, random_state: Any = None) -> Tensor:
        """Return a draw of each row's concepts; without a divergence, just its activations.

        Select on these. The mean of a latent that the decoder ignores is tiny, but still depends on
        the input, so knockoffs would select it; a draw drowns it in noise.
        """
        seeds = options.seeds(random_state, "sample")
        moments = self._in_batches(lambda rows: torch.stack(self.h.moments(rows), 1), inputs)
        if moments.shape[1] == 1:
            return moments[:, 0]
        noise = Stream(seeds, moments.device).normal(*moments[:, 0].shape)
        return moments[:, 0] + (moments[:, 1] / 2).exp() * noise

    def loss(self, inputs: Tensor, concepts: Tensor | None, labels: Tensor | None) -> Tensor:
        weights, (z, *spread) = self.objective, self.h.moments(inputs)
        total = weights.sparsity * self.g.weight.abs().sum()
        if spread:
            log_variances = spread[0]
            divergences = (z.square() + log_variances.exp() - 1 - log_variances).sum(1) / 2
            total = total + weights.divergence * divergences.mean()
            z = z + (log_variances / 2).exp() * torch.randn_like(z)
        if weights.reconstruction and self.decoder is not None:
            reconstruction_loss = residuals(self.decoder(z), inputs).square().sum(1).mean()
            total = total + weights.reconstruction * reconstruction_loss
        if weights.concepts:
            total = total + weights.concepts * concept_loss(z, concepts)
        if weights.labels:
            return total + weights.labels * label_loss(self.g(z), labels)
        return total if labels is None else total + label_loss(self.g(z.detach()), labels)
