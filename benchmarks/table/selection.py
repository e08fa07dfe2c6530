"""Selection and fitting. test_selection.py and test_paths.py have their slower peers."""

from functools import partial

import numpy as np

import senn_fast as sf
from benchmarks.table.case import MANY, Case, Floor
from benchmarks.table.workloads import LATENTS, TINY, USUAL

N_ROWS = 3000


def table_and_label(w):
    """The label is whether a row's class is in the first half."""
    return w.rows[:N_ROWS], w.new.labels[:N_ROWS] <= w.new.labels.max() / 2


def select(w, selector):
    return partial(selector(random_state=0).fit, *table_and_label(w))


def added_information(w):
    rows, label = table_and_label(w)
    return partial(sf.added_information, rows[:, ::2], rows[:, 1::2], label, random_state=0)


def cross_validated(w):
    """Any selector must fit some model, and choose its penalty on held-out rows."""
    from sklearn.linear_model import LassoCV

    rows, label = table_and_label(w)
    return partial(LassoCV(alphas=10, eps=0.2).fit, rows, label.astype(np.float32))


def lasso_path(w, by):
    from sklearn import linear_model

    rows, label = table_and_label(w)
    rows = rows.astype(np.float64)
    path = sf.lasso_path if by == "ours" else linear_model.lasso_path
    return partial(path, rows, label - label.mean(), eps=0.03)


LASSO_CV = Floor("scikit-learn's LassoCV", cross_validated)
SHAPES = TINY, USUAL, LATENTS

CASES = [
    Case("KnockoffSelector", partial(select, selector=sf.KnockoffSelector), LASSO_CV, SHAPES, MANY),
    Case(
        "RandomizationSelector",
        partial(select, selector=sf.RandomizationSelector),
        LASSO_CV,
        SHAPES,
        MANY,
    ),
    Case("added_information", added_information, LASSO_CV, SHAPES[:2], MANY),
    Case(
        "sparse_head",
        lambda w: partial(sf.models.sparse_head, *table_and_label(w), concepts_per_label=3),
        LASSO_CV,
        SHAPES[:2],
        MANY,
    ),
    Case(
        "lasso_path",
        partial(lasso_path, by="ours"),
        Floor("scikit-learn's lasso_path", partial(lasso_path, by="theirs")),
        SHAPES,
        MANY,
    ),
]
