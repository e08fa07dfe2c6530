"""The CPU kernels for installs without a C++ compiler. They follow ``csrc/cpu`` file by file."""

from senn_fast._backends.numba.adaptive import adaptive
from senn_fast._backends.numba.bound import screen
from senn_fast._backends.numba.exact import exact
from senn_fast._backends.numba.network import logits, prepare
from senn_fast._backends.numba.pgd import pgd
from senn_fast._backends.numba.prototype import prototype
from senn_fast._backends.numba.score import topk_score

__all__ = ["adaptive", "exact", "logits", "pgd", "prepare", "prototype", "screen", "topk_score"]

NAME = "numba"
