"""A linear head of two labels has a pass of its own, for all but the last rows of a batch."""

import numpy as np
import pytest
from scipy.special import expit

import senn_fast as sf
from senn_fast._heads.mlp import MlpHead
from senn_fast._inputs.activations import Batch
from senn_fast._kernels import native
from senn_fast._kernels.table import Backend
from senn_fast._search.prepared import PreparedHead


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
@pytest.mark.parametrize("link", [None, "sigmoid"])
@pytest.mark.parametrize("width", [1, 2, 4, 7, 101])
def test_a_row_has_the_same_logits_alone(instruction_set, link, width):
    rng = np.random.default_rng(0)
    rows, weights, bias = (rng.standard_normal(x, np.float32) for x in [(99, width), (2, width), 2])
    given = MlpHead(sf.Head([weights], [bias], link=link))
    with native.forced(instruction_set):
        head = PreparedHead(given, sf.Ball(), Backend("native"), rows.dtype)
        together = head.logits(Batch(rows, slice(0, len(rows))))
        alone = [head.logits(Batch(row[None], slice(0, 1)))[0] for row in rows]
    assert (together == alone).all()
    expected = (expit(rows) if link else rows) @ weights.T + bias
    np.testing.assert_allclose(together, expected, atol=1e-4)
