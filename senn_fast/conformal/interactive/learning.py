"""What is learnt from some calibration rows, which must then stay out of the threshold."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from senn_fast._core import options
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast.conformal.interactive.answers import ABSENT, PRESENT, RecordedAnswers
from senn_fast.conformal.interactive.interviewer import Interviewer
from senn_fast.conformal.interactive.policies import POLICIES
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.state import Step, joined
from senn_fast.conformal.interactive.stopping import calibration_scores

_SHARE, _MOST_ROWS, _MOST_VALUES = 0.2, 2000, 2**24
_PRESENT_QUANTILE, _ABSENT_QUANTILE = 0.9, 0.5

_FEWEST_ANSWERS = 5
"""A concept with fewer answers of a kind takes the quantile of all concepts together."""

_ALPHA_FACTORS = np.geomspace(0.5, 2, 9)
"""Policies are compared over these multiples of ``alpha``, since one quantile alone is noisy."""

_CANDIDATES = "expected_change", "uncertain", "margin"
_CLEAR_SAVING = 0.05
"""The first policy is seldom far from the best, so another must save this share to be chosen."""


class LearningRows(NamedTuple):
    """``rows`` are their places in the user's input, and ``codes`` their recorded answers."""

    batch: Batch
    rows: Values
    codes: Values

    @classmethod
    def read(
        cls, rows: Activations, answers: RecordedAnswers, is_learning: np.ndarray
    ) -> "LearningRows":
        parts: list[tuple[Values, ...]] = []

        def gather(batch: Batch) -> None:
            places = np.flatnonzero(is_learning[batch.rows])
            context = (x[places] for x in batch.context)
            parts.append((batch.values[places], answers.codes(batch)[places], *context))

        rows.for_each_batch(gather, "read rows", threaded=False)
        values, codes, *context = map(joined, zip(*parts, strict=True))
        places = to_device_of(np.flatnonzero(is_learning), values)
        return cls(Batch(values, slice(0, len(values)), tuple(context)), places, codes)


def draw_learning_rows(rows: Activations, seed: int) -> np.ndarray:
    """Mark a random fifth of the rows, up to a limit."""
    if rows.n_rows < 2:
        raise ValueError(
            "activations has one row, but some rows must be set aside to learn from. Pass more"
        )
    most = min(_MOST_ROWS, _MOST_VALUES // (rows.n_concepts + rows.context.width))
    size = max(1, min(int(_SHARE * rows.n_rows), most))
    rng, marked = np.random.default_rng(options.seeds(seed, "learn")), np.zeros(rows.n_rows, bool)
    marked[rng.choice(rows.n_rows, size, replace=False)] = True
    return marked


def with_learnt_activations(questions: Questions, given: LearningRows) -> Questions:
    """Fill in ``present`` and ``absent``, where the user has not."""
    values, present, absent = given.batch.values, questions.present, questions.absent
    if present is None:
        present = _quantiles(values, given.codes == PRESENT, _PRESENT_QUANTILE, values.max())
    if absent is None:
        absent = _quantiles(values, given.codes == ABSENT, _ABSENT_QUANTILE, values.min())
    return replace(questions, present=present, absent=absent)


def _quantiles(values: Values, chosen: Values, share: float, otherwise: Values) -> np.ndarray:
    """Return a quantile of each column's chosen values.

    It lies halfway between two of them, since it is saved and must not give a row away.
    """

    def by_column(table: Values, counts: Values) -> Values:
        ranks = converted(share * converted(counts, np.float64), np.int64)
        order, columns = table.argsort(0), positions(table.T)
        below = table[order[(ranks - 1).clip(0), columns], columns]
        above = table[order[ranks, columns], columns]
        return (below + above) / 2

    xp, counts, pooled = namespace(values), chosen.sum(0), values[chosen][:, None]
    shared = by_column(pooled, counts.sum()[None]) if len(pooled) else otherwise
    own = by_column(xp.where(chosen, values, math.inf), counts)
    return to_numpy(xp.where(counts >= _FEWEST_ANSWERS, own, shared)).astype(np.float64)


def cheapest_policy(
    interviewer: Interviewer, given: LearningRows, labels: Values, alpha: float
) -> str:
    """Return the name of the policy whose dialogues cost least on these rows."""
    if not interviewer.head.given.has_gradient:
        return "uncertain"  # the others would take a pass through the head for each concept
    if interviewer.scorer.has_label_table:
        return "margin"  # all cost the same there, and this one takes most variance off an output
    costs = [
        _mean_cost(replace(interviewer, policy=POLICIES[name]), given, labels, alpha)
        for name in _CANDIDATES
    ]
    costs[0] *= 1 - _CLEAR_SAVING
    return _CANDIDATES[int(np.argmin(costs))]


def _mean_cost(
    interviewer: Interviewer, given: LearningRows, labels: Values, alpha: float
) -> float:
    xp, cost = namespace(labels), to_device_of(interviewer.questions.cost, labels)
    seconds, prices = list[Values](), list[Values]()

    def noted(step: Step) -> Step:
        seconds.append(step.state.ranking.second_score)
        if step.concepts is not None:
            prices.append(cost[step.concepts])
        return step

    steps = interviewer.replay(interviewer.start(given.batch, given.rows), given.codes)
    scores = to_numpy(calibration_scores(interviewer, map(noted, steps), labels))
    shares = (1 - alpha * _ALPHA_FACTORS).clip(0)
    thresholds = to_device_of(np.quantile(scores, shares, method="higher")[:, None], labels)
    total, record = 0.0, seconds[0]
    for second, price in zip(seconds, prices, strict=False):
        record = xp.maximum(record, second)
        total += float(((record <= thresholds) * price).sum())
    return total / (len(scores) * len(shares))
