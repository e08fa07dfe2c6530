"""Rules for ``ConformalPredictor``, as objects that hold their own options.

A rule's name, such as ``"recall"`` or ``"radius"``, stands for the rule with its defaults.
"""

from senn_fast.conformal._concept_rules import Exclusive, Joint, PerConcept, Recall, WeightedL1
from senn_fast.conformal._label_rules import (
    APS,
    LAC,
    RAPS,
    SAPS,
    Naive,
    Prototype,
    Radius,
    Transfer,
)

__all__ = [
    "APS",
    "LAC",
    "RAPS",
    "SAPS",
    "Exclusive",
    "Joint",
    "Naive",
    "PerConcept",
    "Prototype",
    "Radius",
    "Recall",
    "Transfer",
    "WeightedL1",
]
