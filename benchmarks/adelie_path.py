"""Times adelie's logistic path. It needs NumPy 1, and so runs in an environment of its own.

Usage: ``python adelie_path.py PROBLEM.npz TOLERANCE RESULT.npz``
"""

import sys
import time

import adelie
import numpy as np

problem = np.load(sys.argv[1])
x, y, alphas = np.asfortranarray(problem["x"]), problem["y"], problem["alphas"]
family = adelie.glm.binomial(y.astype(float))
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
)
seconds = time.perf_counter() - start
np.savez(sys.argv[3], seconds=seconds, coefs=path.betas.toarray().T, intercepts=path.intercepts)
