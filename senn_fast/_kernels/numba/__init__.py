"""The CPU kernels for installs without a C++ compiler. They follow ``csrc/cpu`` file by file."""

from senn_fast._kernels.numba.adaptive import adaptive as adaptive
from senn_fast._kernels.numba.bound import prune_labels as prune_labels
from senn_fast._kernels.numba.exact import exact as exact
from senn_fast._kernels.numba.network import logits as logits
from senn_fast._kernels.numba.network import prepare as prepare
from senn_fast._kernels.numba.pgd import pgd as pgd
from senn_fast._kernels.numba.prototype import prototype as prototype
from senn_fast._kernels.numba.score import topk_score as topk_score
