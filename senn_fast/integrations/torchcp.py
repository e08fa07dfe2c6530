"""The radius as a score in TorchCP."""

from typing import Any

from torch import Tensor, nn

from senn_fast._ball import Ball
from senn_fast._core.extras import needs_extra
from senn_fast.integrations._caller import caller
from senn_fast.integrations._radii import Radii

with needs_extra("torchcp"):
    from torchcp.classification import ClassConditionalPredictor, RC3PPredictor
    from torchcp.classification.predictor.base import BasePredictor
    from torchcp.classification.score.base import BaseScore

__all__ = ["RadiusLogits", "RadiusScore"]


class RadiusScore(BaseScore):  # type: ignore[misc]
    """``label_radius`` as a score. Give TorchCP the encoder as its model, at temperature 1.

    What TorchCP calls logits are then the activations. Its predictors that count the classes by
    their width, as the class-conditional ones do, need ``RadiusLogits`` instead. The arguments are
    those of ``label_radius``.
    """

    def __init__(
        self, head: Any, *, ball: Ball | None = None, method: str = "auto", backend: str = "auto"
    ) -> None:
        super().__init__()
        self._radii = Radii(head, ball, method, backend)

    def __call__(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        if (predictor := caller(BasePredictor)) is not None:
            _check_passes_activations(predictor)
        return self._radii(logits, labels)


def _check_passes_activations(predictor: Any) -> None:
    advice = "End the model with RadiusLogits(head), and score with LAC(score_type='identity')"
    if isinstance(predictor, ClassConditionalPredictor | RC3PPredictor):
        raise ValueError(
            f"a {type(predictor).__name__} would take the activations for the classes. {advice}"
        )
    if predictor._logits_transformation.temperature != 1:
        raise ValueError(
            "TorchCP would divide the activations by its temperature, and the head would then "
            "choose other labels. Leave the temperature at 1"
        )


class RadiusLogits(nn.Module):
    """Stands in for the head, and gives minus each label's radius.

    With it as the model's last step and ``LAC(score_type="identity")`` as the score, any of
    TorchCP's predictors builds radius sets. It searches for every label, even to calibrate.
    """

    def __init__(
        self, head: Any, *, ball: Ball | None = None, method: str = "auto", backend: str = "auto"
    ) -> None:
        super().__init__()
        self._radii = Radii(head, ball, method, backend)

    def forward(self, activations: Tensor) -> Tensor:
        return -self._radii(activations)
