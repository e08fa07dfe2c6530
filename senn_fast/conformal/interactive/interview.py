"""Calibration on just the answers that it reads: those of dialogues that go on to their end."""

from dataclasses import replace

import numpy as np

from senn_fast._core.devices import to_device_of, to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows
from senn_fast.conformal.interactive.answers import answers_of, is_known
from senn_fast.conformal.interactive.calibration import InteractiveCalibration
from senn_fast.conformal.interactive.dialogue import Dialogue
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.storage import are_the_same, signature_of


def settled(
    unfitted: InteractiveCalibration, earlier: InteractiveCalibration | None, backend: str
) -> InteractiveCalibration:
    """Return it with all that decides its questions: as given, or else as learnt earlier."""
    questions, policy = unfitted.questions, unfitted.policy
    for name in "present", "absent":
        if getattr(questions, name) is None:
            if earlier is None:
                raise ValueError(
                    "which questions are asked depends on present= and absent=. Pass both, or "
                    "first calibrate on some other rows that have all their answers"
                )
            questions = replace(questions, **{name: getattr(earlier.questions, name)})
    if policy == "auto":
        has_gradient = unfitted.base.label_scorer().head.has_gradient
        policy = earlier.policy if earlier else "expected_change" if has_gradient else "uncertain"
    return replace(unfitted, questions=questions, policy=policy).with_probed_policy(backend)


def asking_as(
    interview: Dialogue, unfitted: InteractiveCalibration, rows: Rows
) -> InteractiveCalibration:
    """Return it with the settings under which a replay asks just what the interview did."""
    own, progress = interview._calibration, interview._progress
    if not own.is_interview:
        raise ValueError(
            "concepts is a dialogue from start, which stops before calibration has the answers "
            "that it reads. Pass one from interview"
        )
    if n_open := int((progress.questions >= 0).sum()):
        raise ValueError(f"{n_open} rows of the interview still have questions; answer them first")
    if not are_the_same(rows.activations, to_numpy(progress.values), to_numpy(progress.answers)):
        raise ValueError(
            "the interview was held on other activations than these, or on these in another order"
        )
    rules = (x.base.label_scorer().rule for x in (own, unfitted))
    result = replace(own, base=unfitted.base).with_seed(own.base.label_scorer().seed)
    if len({(x._name, repr(x._options())) for x in rules}) > 1 or (
        signature_of(result) != signature_of(own)
    ):
        raise ValueError("the interview was held with another head or label_rule than this one's")
    return result


def check_not_from_dialogues(rows: Rows, questions: Questions) -> None:
    """Raise if the answers are only those that some dialogues asked for.

    A replay would ask for others, and take their NaN for "cannot tell".
    """
    answers, n_steps = answers_of(rows), questions.n_steps
    if answers.one_per_row or not 0 < 2 * n_steps <= len(questions.members):
        return
    most, ever = 0, np.zeros(len(questions.members), bool)

    def count(batch: Batch) -> None:
        nonlocal most, ever
        if most <= n_steps:
            known = is_known(answers.codes(batch))
            known = known[:, to_device_of(questions.members, known)].any(2)
            most, ever = max(most, int(known.sum(1).max())), ever | to_numpy(known.any(0))

    count(rows.activations.read(slice(0, 1)))
    if most <= n_steps:
        rows.activations.for_each_batch(count, "read answers", threaded=False)
    if most <= n_steps and ever.sum() >= 2 * n_steps:
        raise ValueError(
            f"no row of concepts has more than {most} answers, as if only a dialogue's questions "
            "had been put. NaN would be read as 'cannot tell'. Collect the answers with "
            "interview, and pass what it returns as concepts="
        )
