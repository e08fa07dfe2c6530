"""Rules for ``ConformalPredictor``, as objects that hold their own options.

A rule's name, such as ``"recall"`` or ``"radius"``, stands for the rule with its defaults.
For a rule of your own, subclass ``LabelScore`` or ``ConceptScore``.
"""

from senn_fast.conformal.rules.auto import Auto
from senn_fast.conformal.rules.base import ConceptScore, LabelScore
from senn_fast.conformal.rules.concepts import Joint, PerConcept, Recall
from senn_fast.conformal.rules.exclusive import Exclusive
from senn_fast.conformal.rules.interval import Interval
from senn_fast.conformal.rules.logit_gap import LogitGap
from senn_fast.conformal.rules.radius import Radius
from senn_fast.conformal.rules.softmax import APS, LAC, RAPS, SAPS, Naive, NonEmptyLAC
from senn_fast.conformal.rules.three_way import ThreeWay
from senn_fast.conformal.rules.unsenn import Prototype, Transfer
from senn_fast.conformal.rules.weighted_l1 import WeightedL1

__all__ = [
    "APS",
    "LAC",
    "RAPS",
    "SAPS",
    "Auto",
    "ConceptScore",
    "Exclusive",
    "Interval",
    "Joint",
    "LabelScore",
    "LogitGap",
    "Naive",
    "NonEmptyLAC",
    "PerConcept",
    "Prototype",
    "Radius",
    "Recall",
    "ThreeWay",
    "Transfer",
    "WeightedL1",
]
