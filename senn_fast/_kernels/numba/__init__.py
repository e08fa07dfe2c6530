"""The CPU kernels for installs without a C++ compiler. They follow ``csrc/cpu`` file by file."""

from senn_fast._kernels.numba.adaptive import adaptive
from senn_fast._kernels.numba.bound import prune_labels
from senn_fast._kernels.numba.exact import exact
from senn_fast._kernels.numba.network import logits, prepare
from senn_fast._kernels.numba.pgd import pgd
from senn_fast._kernels.numba.prototype import prototype
from senn_fast._kernels.numba.score import topk_score

__all__ = [
    "adaptive",
    "exact",
    "logits",
    "pgd",
    "prepare",
    "prototype",
    "prune_labels",
    "topk_score",
]
