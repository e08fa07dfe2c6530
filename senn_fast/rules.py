"""Rules for ``ConformalPredictor``, as objects that hold their own options.

A rule's name, such as ``"recall"`` or ``"radius"``, stands for the rule with its defaults.
"""

from senn_fast.conformal._concept_rules import Joint, PerConcept, Recall, WeightedL1
from senn_fast.conformal._label_rules import APS, LAC, Naive, Prototype, Radius, Transfer

__all__ = [
    "APS",
    "LAC",
    "Joint",
    "Naive",
    "PerConcept",
    "Prototype",
    "Radius",
    "Recall",
    "Transfer",
    "WeightedL1",
]
