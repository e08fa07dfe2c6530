"""The networks of the two papers, as plain torch modules ``g(h(x))``, and their training."""

from senn_fast.models._bottleneck import ConceptBottleneck
from senn_fast.models._concept_model import ConceptModel, Objective
from senn_fast.models._prototype import PrototypeNetwork
from senn_fast.models._selection import Selection, select_concepts
from senn_fast.models._training import train

__all__ = [
    "ConceptBottleneck",
    "ConceptModel",
    "Objective",
    "PrototypeNetwork",
    "Selection",
    "select_concepts",
    "train",
]
