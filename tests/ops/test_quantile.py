import numpy as np
import pytest
import torch

import senn_fast as sf


@pytest.mark.parametrize(
    ("n", "alpha", "expected"),
    [
        (100, 0.1, 91),
        (149, 0.18, 123),
        (9, 0.1, 9),
        (9, 1 - 0.9, 9),
        (9, 0.7, 3),
        (9, np.float32(0.7), 3),
        (2**24 + 1, 0.5, 2**23 + 1),
    ],
)
def test_rank_is_exact(n, alpha, expected):
    assert sf.conformal_quantile(np.arange(n, 0, -1), alpha) == expected


def test_rank_matches_integer_arithmetic():
    for n in range(99, 260):
        for percent in range(1, 100):
            expected = -(-(n + 1) * (100 - percent) // 100)
            assert sf.conformal_quantile(np.arange(1, n + 1), percent / 100) == expected


def test_too_few_scores_give_inf_and_say_how_many_are_needed():
    with pytest.warns(UserWarning, match="at least 9 calibration rows") as record:
        assert sf.conformal_quantile([1, 2, 3, 4, 5], 0.1) == np.inf
    assert record[0].filename == __file__


def test_scores_may_be_infinite_and_are_left_as_given():
    scores = torch.tensor([np.inf, 2, 1, -np.inf], requires_grad=True)
    assert sf.conformal_quantile(scores, 0.4) == 2
    assert scores.tolist() == [np.inf, 2, 1, -np.inf]


@pytest.mark.parametrize("alpha", [0, 1, 90, -0.1, np.nan, "0.1", None, True, np.array([0.1, 0.2])])
def test_bad_alpha(alpha):
    with pytest.raises((ValueError, TypeError), match="alpha"):
        sf.conformal_quantile(np.arange(100), alpha)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([], "at least one row"),
        ([[1, 2]], "shape"),
        ([1, np.nan], "row 1"),
        (["a"], "real numbers"),
    ],
)
def test_bad_scores(scores, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.conformal_quantile(scores, 0.5)
