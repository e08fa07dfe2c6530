"""The concept bottleneck model (Koh et al. 2020)."""

from torch import Tensor, nn

from senn_fast._core import options
from senn_fast.models._network import Network, checked_module, concept_loss, label_loss, required

_MODES = "joint", "independent", "standard"
_SATURATED_LOGIT = 30.0
"""A logit whose sigmoid is 1."""


class ConceptBottleneck(Network):
    """A network whose activations are trained to be the logits of known concepts.

    Args:
        h: maps inputs to ``(N, C)`` concept logits.
        g: maps those to ``(N, M)`` logits.
        mode: ``"joint"`` trains on the sum of the concept and label losses. ``"independent"``
            trains ``g`` on the true concepts, so it must start with ``nn.Sigmoid()``.
            ``"standard"`` ignores the concepts.
        concept_weight: that of the concept loss, xi_1 in Qian et al. (2024).
    """

    def __init__(
        self, h: nn.Module, g: nn.Module, *, mode: str = "joint", concept_weight: float = 1.0
    ) -> None:
        super().__init__()
        self.h, self.g = checked_module(h, "h"), checked_module(g, "g")
        self.mode = options.choice(mode, "mode", _MODES)
        self.concept_weight = options.positive(concept_weight, "concept_weight")
        first = next(part for part in g.modules() if not list(part.children()))
        if mode == "independent" and not isinstance(first, nn.Sigmoid):
            raise ValueError(
                "mode='independent' trains g on concepts of 0 and 1, so g must read probabilities: "
                "pass nn.Sequential(nn.Sigmoid(), g)"
            )

    def loss(self, inputs: Tensor, concepts: Tensor | None, labels: Tensor | None) -> Tensor:
        activations = self.h(inputs)
        if self.mode == "standard":
            return label_loss(self.g(activations), labels)
        truth = required(concepts, "concepts").to(activations)
        head_input = activations if self.mode == "joint" else _SATURATED_LOGIT * (2 * truth - 1)
        concept_term = self.concept_weight * concept_loss(activations, truth)
        return label_loss(self.g(head_input), labels) + concept_term
