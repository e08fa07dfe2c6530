"""A dialogue's calibration score: the least threshold from which on it ends with the true label.

With threshold ``Q``, a dialogue ends at the first step whose second-lowest score ``b_t`` is above
``Q``, or at the last. So it ends at step ``t`` for ``max(b_0, ..., b_{t-1}) <= Q < b_t``, and then
misses the true label ``y`` if ``Q < s_t(y)``. The score is the largest ``min(b_t, s_t(y))`` that
exceeds every earlier ``b``, or 0. The last step counts as ``b_t = inf``.
"""

from collections.abc import Iterable

from senn_fast._core.devices import Values, namespace
from senn_fast.conformal.interactive.interviewer import Interviewer
from senn_fast.conformal.interactive.state import Step


def calibration_scores(interviewer: Interviewer, steps: Iterable[Step], labels: Values) -> Values:
    """Return each row's score, from a replay that has no threshold."""
    xp, result, record = namespace(labels), None, None
    for number, (places, state, _, _) in enumerate(steps):
        second = state.ranking.second_score
        if number == interviewer.questions.n_steps:
            missed_below = interviewer.scores_of(state, labels)
        else:
            missed_below = xp.minimum(second, state.scores[places, labels])
        if result is None:
            result, record = missed_below, second
        else:
            result = xp.where(missed_below > record, missed_below, result)
            record = xp.maximum(record, second)
    return result
