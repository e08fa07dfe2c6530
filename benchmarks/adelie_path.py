"""Times adelie's logistic path. It needs NumPy 1, and so runs in an environment of its own.

Usage: ``python adelie_path.py PROBLEM.npz TOLERANCE RESULT.npz``
"""

import sys
import time

import adelie
import numpy as np


class EachWeight:
    """adelie has no option for this. It multiplies its groups' starts by the number of classes."""

    def __mul__(self, n_classes):
        return np.arange(x.shape[1] * n_classes)


problem = np.load(sys.argv[1])
x, y, alphas = np.asfortranarray(problem["x"]), problem["y"], problem["alphas"]
n_classes, options = y.max() + 1, {}
family = adelie.glm.binomial(y.astype(float))
if n_classes > 2:  # its multinomial loss is ours over the number of classes
    family = adelie.glm.multinomial(np.eye(n_classes)[y])
    options["penalty"] = np.full(x.shape[1], 1 / n_classes)
if "l1_ratio" in problem:  # a penalty on each weight
    options = {"groups": EachWeight(), "alpha": float(problem["l1_ratio"])}
    alphas = alphas / n_classes
start = time.perf_counter()
path = adelie.grpnet(
    x,
    family,
    lmda_path=alphas,
    tol=float(sys.argv[2]),
    irls_tol=float(sys.argv[2]),
    early_exit=False,
    n_threads=1,
    progress_bar=False,
    **options,
)
seconds = time.perf_counter() - start
coefs = path.betas.toarray().reshape(len(alphas), x.shape[1], -1).T.squeeze()
np.savez(sys.argv[3], seconds=seconds, coefs=coefs, intercepts=path.intercepts.T)
