"""The native simplex gives the thresholds of the linear program."""

import numpy as np
import pytest

from senn_fast._kernels import native
from senn_fast._kernels.table import REFERENCE, Backend
from senn_fast.conformal.calibrators.quantile_program import QuantileProgram, as_patterns
from tests.conftest import running_on

N_NEW = 3
SCORES = {
    "continuous": lambda scores, rng: scores,
    "mostly 0": lambda scores, rng: scores * (rng.random(len(scores)) < 0.12),
    "whole numbers": lambda scores, rng: scores.round(),
    "all 0": lambda scores, rng: 0 * scores,
    "infinite": lambda scores, rng: np.where(rng.random(len(scores)) < 0.08, np.inf, scores),
    "outlying": lambda scores, rng: np.append(scores[2:], [1e30, -np.inf]),
    "tiny and negative": lambda scores, rng: -1e-20 * scores,
}


@pytest.fixture(params=["native-portable", "native-avx2", "native-avx512"])
def simplex(request, monkeypatch):
    """Return what gives thresholds by the kernel alone, and what gives them by definition."""

    def both(program, patterns):
        expected = program.thresholds(patterns, REFERENCE)
        with monkeypatch.context() as patch:
            patch.delattr(QuantileProgram, "_by_definition")
            return program.thresholds(patterns, Backend("native")), expected

    with running_on(request, ["quantile_fit", "quantile_thresholds"], beside=["reference"]):
        yield both


def problem(rng, n_rows, n_groups, share, kind, alpha, is_collinear=False):
    members = rng.random((n_rows + N_NEW, n_groups)) < share
    if is_collinear:
        partition = np.eye(3, dtype=bool)[rng.integers(3, size=len(members))]
        members = np.column_stack([members, partition, members[:, 0], members[:, 0] & False])
    scores = SCORES[kind](rng.exponential(size=n_rows) * (1 + members[:n_rows, 0]), rng)
    patterns = as_patterns(members)
    return QuantileProgram.of(patterns[:n_rows], members.shape[1], scores, alpha), patterns[n_rows:]


@pytest.mark.parametrize("kind", SCORES)
def test_thresholds_are_those_of_the_linear_program(simplex, kind):
    rng, n_finite = np.random.default_rng(0), 0
    shapes = (4, 2, 0.5), (40, 7, 0.1), (400, 8, 0.5), (500, 33, 0.3)
    for alpha, shape in zip((0.5, 0.8, 0.1, 0.05), shapes, strict=True):
        for is_collinear in False, True:
            program, new = problem(rng, *shape, kind, alpha, is_collinear)
            found, expected = simplex(program, new)
            np.testing.assert_allclose(found, expected, 1e-7, 1e-7 * program.unit)
            n_finite += np.isfinite(expected).sum()
    assert n_finite >= 10


def test_rows_far_from_the_fit_are_taken_in_when_it_passes_them(simplex):
    """The rows nearest the fit all tie with it, and none of them is in the new row's group."""
    rng, members = np.random.default_rng(0), np.zeros((1200, 3), bool)
    members[:30, 0], members[15:45, 1], members[:, 2] = True, True, rng.random(1200) < 0.5
    scores = members[:, :2].any(axis=1) * rng.exponential(size=1200)
    program = QuantileProgram.of(as_patterns(members), 3, scores, 0.1)
    found, expected = simplex(program, np.unique(as_patterns(members), axis=0))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_more_columns_than_one_word_holds(simplex):
    program, new = problem(np.random.default_rng(0), 500, 70, 0.3, "continuous", 0.3)
    found, expected = simplex(program, new[:2])
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_the_linear_program_answers_where_the_simplex_gives_up(monkeypatch):
    program, new = problem(np.random.default_rng(0), 100, 3, 0.5, "continuous", 0.2)
    expected = program.thresholds(new, Backend("native"))
    monkeypatch.setattr(native, "quantile_thresholds", lambda _, rows, __: [np.nan] * len(rows))
    np.testing.assert_allclose(program.thresholds(new, Backend("native")), expected)
