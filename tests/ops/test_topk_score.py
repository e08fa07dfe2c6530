import numpy as np
import pytest
from scipy.special import expit

import senn_fast as sf
from senn_fast._kernels import native
from tests.support import make_rows


def by_definition(rows, concepts, k, tail_weight):
    scores = []
    for i, row in enumerate(rows.astype(np.float64)):
        top = np.isin(np.arange(len(row)), sorted(range(len(row)), key=lambda j: -row[j])[: k or 0])
        truth = top if concepts is None else concepts[i]
        truth = truth if np.ndim(truth) else np.arange(len(row)) == truth
        scores.append(np.where(top if k else truth, 1, tail_weight) @ np.abs(truth - expit(row)))
    return scores


@pytest.mark.parametrize(
    ("n_concepts", "k"),
    [(1, 1), (3, 3), (7, None), (8, 1), (17, 2), (100, 5), (100, 9), (100, 10), (150, 129)],
)
@pytest.mark.parametrize("ties", [False, True])
def test_every_reading_matches_the_definition(backend, n_concepts, k, ties):
    rng = np.random.default_rng(0)
    rows = make_rows(53, n_concepts).round() if ties else make_rows(53, n_concepts)
    near_the_cut = np.argsort(-rows)[
        np.arange(53), rng.integers(min((k or 1) + 3, n_concepts), size=53)
    ]
    for concepts in [near_the_cut, rng.random(rows.shape) < 0.3, *([None] if k else [])]:
        for tail_weight in 0, 0.3:
            scores = sf.topk_score(rows, concepts, k=k, tail_weight=tail_weight, backend=backend)
            expected = by_definition(rows, concepts, k, tail_weight)
            np.testing.assert_allclose(scores, expected, rtol=2e-6)


def test_a_score_does_not_depend_on_the_rows_place(backend):
    rows, concepts = make_rows(300, 37).round(1), np.arange(300) % 37
    whole = sf.topk_score(rows, concepts, k=4, backend=backend)
    cuts = [1, 2, 19, 250]
    parts = zip(np.split(rows, cuts), np.split(concepts, cuts), strict=True)
    assert (
        np.concatenate([sf.topk_score(*part, k=4, backend=backend) for part in parts]) == whole
    ).all()


@pytest.mark.parametrize("n_concepts", [64, 65, 128, 129])
@pytest.mark.parametrize("k", [4, 6, 11])
def test_the_kernel_finds_the_top_k_in_any_word_of_its_bits(n_concepts, k):
    rows = make_rows(40, n_concepts).round(1)
    rows[::2, -1] = rows[::3, 0] = 9
    concepts = np.random.default_rng(0).random(rows.shape) < 0.5
    expected = by_definition(rows, concepts, k, 0)
    for name in native.INSTRUCTION_SETS:
        with native.forced(name):
            np.testing.assert_allclose(sf.topk_score(rows, concepts, k=k), expected, rtol=2e-6)


def test_a_kernel_scores_finite_rows_whose_products_overflow():
    rows = np.float32([[3e38, 3e38, -3e38, 3e38, 0], [1, 2, 3, 4, 5], [np.inf, 0, 0, 0, 0]])
    scores = native.topk_score(rows, np.zeros(3, np.int64), 2, 0)
    np.testing.assert_allclose(scores, [1, expit(4) + expit(5), np.nan], rtol=1e-6)


def test_saturated_activations_give_finite_scores(backend):
    scores = sf.topk_score([[1e4, -1e4, 0]] * 2, [0, 1], k=3, backend=backend)
    np.testing.assert_allclose(scores, [0.5, 2.5])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("k", [None, 2, 12])
def test_the_first_row_that_is_not_finite_is_named(backend, value, k):
    rows = make_rows(70, 21)
    rows[41, 0] = rows[69, 20] = value
    with pytest.raises(ValueError, match="row 41, concept 0"):
        sf.topk_score(rows, np.full(70, 5), k=k, backend=backend)
    with pytest.raises(ValueError, match="row 27, concept 20"):
        sf.topk_score(rows[42:], np.full(28, 5), k=k, backend=backend)


def test_the_reference_keeps_float64():
    rows = make_rows(9).astype(np.float64)
    scores = sf.topk_score(rows, k=2, tail_weight=0.1, backend="reference")
    np.testing.assert_allclose(scores, by_definition(rows, None, 2, 0.1), rtol=1e-14)


def test_more_than_two_billion_elements():
    series = make_rows(1, 2**21 + 2000)[0]
    rows = np.lib.stride_tricks.sliding_window_view(series, 1024)
    assert rows.size > 2**31
    np.testing.assert_allclose(sf.topk_score(rows, k=1)[-3:], expit(-rows[-3:].max(1)), rtol=1e-5)


def test_probabilities_are_refused():
    with pytest.raises(ValueError, match="like probabilities"):
        sf.topk_score(expit(make_rows(9)), k=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "concepts, k or both"),
        ({"k": 0}, "k must be at least 1"),
        ({"k": 1.5}, "k must be an integer"),
        ({"k": 12}, "only 11 concepts"),
        ({"k": 1, "tail_weight": -1}, "tail_weight"),
    ],
)
def test_bad_options(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.topk_score(make_rows(3), **arguments)
