"""Plain batched torch, written to be read: any head, any device, float64 if given."""

from senn_fast._backends.reference.adaptive import adaptive
from senn_fast._backends.reference.bound import screen
from senn_fast._backends.reference.exact import exact
from senn_fast._backends.reference.model import logits, prepare
from senn_fast._backends.reference.pgd import pgd
from senn_fast._backends.reference.prototype import prototype
from senn_fast._backends.reference.score import topk_score

__all__ = ["adaptive", "exact", "logits", "pgd", "prepare", "prototype", "screen", "topk_score"]

NAME = "reference"
