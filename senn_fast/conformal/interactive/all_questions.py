"""Dialogues for regression, and for several labels at once.

No count of labels says when such a row is settled, and a stop that read the threshold would void
it. So every row gets all its questions, and the rule is calibrated on the outputs after the last.
A state's ``scores`` are those outputs.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from senn_fast._core.devices import Values, namespace, to_numpy
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.interactive.answers import NOT_ASKED
from senn_fast.conformal.interactive.state import Ranking, State, Step, copied
from senn_fast.conformal.metrics import RowTallies
from senn_fast.conformal.rules.outputs import OutputRule
from senn_fast.conformal.scorer import LabelScorer


def scored(scorer: LabelScorer, state: State) -> State:
    """Return it with its outputs, and with the one to ask about as both of its leading labels."""
    rule = cast(OutputRule, scorer.rule)
    outputs = copied(rule._outputs_of(scorer.batch(state.batch)))
    focus = rule._focus(outputs, (state.answers != NOT_ASKED).sum(1))
    logit = focus + (scorer.head.n_labels - rule.n_outputs)
    never_ends = namespace(outputs).zeros_like(outputs[:, 0])
    return state._replace(scores=outputs, ranking=Ranking(logit, logit, never_ends))


def calibration_scores(
    scorer: LabelScorer, steps: Iterable[Step], labels: np.ndarray
) -> BinnedScores:
    *_, last = steps
    return cast(OutputRule, scorer.rule)._binned_at(last.state.scores, labels)


def results(scorer: LabelScorer, outputs: Values, thresholds: np.ndarray) -> dict[str, Values]:
    rule = cast(OutputRule, scorer.rule)
    names = (output.name for output in rule._outputs)
    return dict(zip(names, rule._predict_at(outputs, thresholds), strict=True))


def tallies(
    scorer: LabelScorer,
    steps: Iterable[Step],
    cost: np.ndarray,
    thresholds: np.ndarray,
    labels: np.ndarray,
) -> RowTallies:
    """Return what each dialogue adds. ``hits`` and ``size`` have a column for each step."""
    rule, by_step, spent = cast(OutputRule, scorer.rule), [], np.zeros(len(labels))
    for _, state, concepts, _ in steps:
        by_step.append(rule._tallies_at(state.scores, thresholds, labels))
        if concepts is not None:
            spent += cost[to_numpy(concepts)]
    last, curves = by_step[-1], ("hits", "size")
    found = {name: np.stack([own[name] for own in by_step], 1) for name in curves}
    found |= {"rows": np.ones(len(labels), bool), "singletons": last["size"] == 1, "cost": spent}
    return last | found | {"questions": np.full(len(labels), len(by_step) - 1)}
