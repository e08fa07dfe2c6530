"""The method of Qian et al. (2024), as published."""

from collections.abc import Sequence
from typing import Any

from senn_fast._ball import Ball
from senn_fast.conformal.predictor import ConformalPredictor
from senn_fast.conformal.rules.unsenn import Transfer
from senn_fast.conformal.rules.weighted_l1 import WeightedL1


class UnSENN(ConformalPredictor):
    """Algorithm 1 of the unSENN paper: ``"weighted_l1"`` concept sets, ``"transfer"`` label sets.

    Both are calibrated on concepts alone. The concept sets keep their guarantee. The label sets
    carry none, since ``step_size`` decides them: ``evaluate`` shows what they get.

    Args:
        alpha: the paper's epsilon.
        k, tail_weight: its K and lambda_2 in the concept score, as in ``topk_score``.
        steps, step_size, margin: of ``pgd_search``, which runs in the plain L1 ball of
            probabilities (Eq. 9 and 10).

    The other arguments are those of ``ConformalPredictor``.
    """

    def __init__(
        self,
        head: Any = None,
        alpha: float = 0.1,
        *,
        k: int | None = None,
        tail_weight: float = 0.0,
        steps: int = Transfer.steps,
        step_size: float = Transfer.step_size,
        margin: float = 0.0,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            head,
            alpha,
            concept_rule=WeightedL1(k, tail_weight),
            label_rule=Transfer(steps=steps, step_size=step_size, margin=margin),
            ball=Ball(space="probability"),
            concept_names=concept_names,
            label_names=label_names,
            backend=backend,
        )
