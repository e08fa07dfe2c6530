"""Concept-based networks, as plain torch modules with a head ``g``, and their training."""

from senn_fast.models._bottleneck import ConceptBottleneck
from senn_fast.models._concept_model import ConceptModel, Objective
from senn_fast.models._prototype import PrototypeNetwork
from senn_fast.models._selection import Selection, select_concepts
from senn_fast.models._senn import SENN
from senn_fast.models._sparse_head import sparse_head
from senn_fast.models._training import train

__all__ = [
    "SENN",
    "ConceptBottleneck",
    "ConceptModel",
    "Objective",
    "PrototypeNetwork",
    "Selection",
    "select_concepts",
    "sparse_head",
    "train",
]
