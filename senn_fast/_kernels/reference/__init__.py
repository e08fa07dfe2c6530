"""Plain batched torch, written to be read: any head, any device, float64 if given."""

from senn_fast._kernels.reference.adaptive import adaptive
from senn_fast._kernels.reference.bound import screen
from senn_fast._kernels.reference.exact import exact
from senn_fast._kernels.reference.model import logits, prepare
from senn_fast._kernels.reference.pgd import pgd
from senn_fast._kernels.reference.prototype import prototype
from senn_fast._kernels.reference.score import topk_score

__all__ = ["adaptive", "exact", "logits", "pgd", "prepare", "prototype", "screen", "topk_score"]

NAME = "reference"
