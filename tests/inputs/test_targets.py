import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf
from tests.support import C, M, make_module, make_rows

ROWS, INDICES = make_rows(4), np.array([0, 4, 2, 1])


@pytest.mark.parametrize(
    "given",
    [
        INDICES.tolist(),
        INDICES.astype(np.uint8),
        INDICES.astype(float),
        INDICES.astype(object),
        torch.tensor(INDICES).int(),
        pd.Series(INDICES, dtype="category"),
        np.eye(C)[INDICES],
        torch.eye(C, dtype=torch.bool)[INDICES],
        pd.DataFrame(np.eye(C, dtype=int)[INDICES]),
    ],
)
def test_every_form_of_concepts(given):
    np.testing.assert_allclose(sf.topk_score(ROWS, given), sf.topk_score(ROWS, INDICES), rtol=1e-6)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, -1, 0], "-1 in row 2"),
        ([0, M, 0, 0], "5 in row 1"),
        ([0, 0, 0, 0.5], "0.5 in row 3"),
        ([0, np.nan, 0, 0], "nan in row 1"),
        ([0, 1, None, 0], "None in row 2"),
        ([0, 1, 2], "3 rows, but activations has 4"),
        (np.eye(M)[INDICES], "one label per row"),
        (["a", "b", "a", "b"], "label_names is unset"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        sf.label_radius(make_module("linear"), ROWS, labels)


@pytest.mark.parametrize(
    ("concepts", "message"),
    [
        ([0, C, 0, 0], "11 in row 1"),
        (np.eye(4, C) * 0.7, "0.7 in row 0, concept 0"),
        (np.eye(4, C) - np.eye(4, C, 1), "-1.0 in row 0, concept 1"),
        (np.full((4, C), np.nan), "nan in row 0"),
        (np.eye(4, C - 1), r"\(rows, 11\)"),
        (np.eye(5, C), "5 rows, but activations has 4"),
    ],
)
def test_bad_concepts(concepts, message):
    with pytest.raises(ValueError, match=message):
        sf.topk_score(ROWS, concepts)


def test_concept_columns_in_another_order_are_read_by_name():
    frame = pd.DataFrame(ROWS, columns=list("abcdefghijk"))
    assert sf.topk_score(frame, (frame > 0).iloc[:, ::-1]).equals(sf.topk_score(frame, frame > 0))
