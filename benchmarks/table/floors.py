"""What several cases are measured against."""

from functools import partial

import numpy as np
from scipy import sparse, special

from benchmarks.table.case import Floor


def _forward(w):
    """For sparse rows, SciPy's product."""
    if not sparse.issparse(w.rows):
        return partial(w.head, w.tensor)
    by_concept = np.ascontiguousarray(w.head.weights[0].T)
    return lambda: special.softmax(w.rows @ by_concept, axis=1)


def read_of(*arrays):
    """Return one pass over every byte of some arrays, as fast as NumPy makes one."""
    parts = [y for x in arrays for y in ((x.data, x.indices) if sparse.issparse(x) else (x,))]
    parts = [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in parts]
    return lambda: [part.max() for part in parts]


def predict_by(**options):
    """Return the call of ``predict`` on the new rows, for label sets."""
    return lambda w: partial(w.for_labels(**options).predict, w.rows)


FORWARD = Floor("the forward pass", _forward)
READ = Floor("a read of the rows", lambda w: read_of(w.rows))
PREDICT = Floor("predict", predict_by())
RADIUS = Floor("predict by radius", predict_by(label_rule="radius"))
