"""A dialogue's score against brute force over thresholds, and its coverage by simulation."""

import numpy as np
import pytest

import senn_fast as sf
from tests.dialogues import HEAD, LEVELS, calibrated, finished, make_task
from tests.support import logits_of

ALPHA, N_ROWS = 0.15, 10_000
ERROR = 3 * (ALPHA * (1 - ALPHA) * (1 / N_ROWS + 1 / (0.8 * N_ROWS))) ** 0.5
TASKS = {
    expert: [make_task(N_ROWS, seed, fallible=expert == "fallible") for seed in (0, 1)]
    for expert in ("perfect", "fallible")
}


def least_active(batch):
    return -batch.activations * batch.uniform[:, None]


def paths_of(task, n_questions, stop="single"):
    """Return ``(rows, steps, labels)`` logit gaps, when the concepts nearest 0 are asked."""
    values, paths, rows = task.rows.copy(), [], np.arange(len(task.rows))
    for concepts in np.argsort(np.abs(values), axis=1).T[: n_questions + 1]:
        logits, answers = logits_of(HEAD, values), task.concepts[rows, concepts]
        paths.append(logits.max(1, keepdims=True) - logits)
        values[rows, concepts] = np.where(
            np.isnan(answers), values[rows, concepts], 12 * answers - 6
        )
    return np.stack(np.maximum.accumulate(paths) if stop == "any" else paths, 1)


def final_set(path, threshold):
    return next((x for x in path <= threshold if x.sum() <= 1), path[-1] <= threshold)


@pytest.mark.parametrize("stop", ["single", "any"])
def test_a_score_is_the_least_threshold_from_which_on_the_dialogue_ends_well(stop):
    task = make_task(200, fallible=True)
    asker, expected = calibrated(task, policy="uncertain", stop=stop, **LEVELS), []
    for path, label in zip(paths := paths_of(task, 4, stop), task.labels, strict=True):
        thresholds = np.unique(np.append(0, path))
        missed = [i for i, x in enumerate(thresholds) if not final_set(path, x)[label]]
        expected.append(thresholds[missed[-1] + 1 if missed else 0])
    scores = asker._calibrated().targets["labels"].calibrator.scores[None].values
    np.testing.assert_allclose(scores, np.sort(expected), atol=1e-4)

    threshold = sf.conformal_quantile(expected, 0.2) + 1e-4
    sets = finished(asker.start(task.rows), task.concepts).labels
    assert (sets == [final_set(path, threshold) for path in paths]).all()


@pytest.mark.parametrize("stop", ["single", "any"])
@pytest.mark.parametrize("expert", TASKS)
@pytest.mark.parametrize(
    "policy", ["auto", "uncertain", "margin", "expected_change", "random", least_active]
)
def test_coverage(policy, expert, stop):
    held, new = TASKS[expert]
    asker = calibrated(held, alpha=ALPHA, policy=policy, stop=stop)
    result = asker.simulate(new.rows, **new.truth)
    assert result.coverage == pytest.approx(1 - ALPHA, abs=ERROR)
    assert result.mean_questions > 0.5
    if stop == "any":
        assert (np.diff(result.coverage_by_questions) <= 0).all()


def test_stop_any_holds_for_a_person_who_stops_at_the_worst_step():
    held, new = TASKS["fallible"]
    dialogue, rows = calibrated(held, alpha=ALPHA, stop="any").start(new.rows), np.arange(N_ROWS)
    while not dialogue.done.all():
        before = dialogue.labels
        dialogue.answer(new.concepts)
        assert (dialogue.labels <= before).all()
    assert dialogue.labels[rows, new.labels].mean() > 1 - ALPHA - ERROR


def test_the_last_steps_threshold_would_not_cover():
    held, new = TASKS["perfect"]
    last = paths_of(held, 10)[np.arange(N_ROWS), -1, held.labels]
    threshold, paths = sf.conformal_quantile(last, ALPHA), paths_of(new, 10)[:2000]
    hits = [final_set(path, threshold)[y] for path, y in zip(paths, new.labels, strict=False)]
    assert np.mean(hits) < 1 - ALPHA - 3 * ERROR


def test_an_expert_who_is_worse_than_at_calibration_loses_the_guarantee():
    asker, new = calibrated(TASKS["perfect"][0], alpha=ALPHA), TASKS["fallible"][1]
    assert asker.simulate(new.rows, **new.truth).coverage < 1 - ALPHA - ERROR


def test_the_rows_that_it_learns_from_stay_out_of_the_threshold():
    task = make_task(500)
    for options, n_scores in ({}, 400), (LEVELS, 400), ({**LEVELS, "policy": "margin"}, 500):
        assert (
            calibrated(task, **options)._calibrated().targets["labels"].calibrator.n_scores
            == n_scores
        )


def test_answers_are_set_to_quantiles_of_the_activations():
    task = TASKS["perfect"][0]
    dialogue = finished(calibrated(task).start(task.rows[:99]), task.concepts[:99])
    for answer, level in (1, 2 + 2 * 1.2816), (0, -2):
        np.testing.assert_allclose(
            dialogue.activations[dialogue.answers == answer], level, atol=0.4
        )


def test_the_default_policy_is_near_the_best():
    held, new = TASKS["perfect"]
    questions = {
        policy: calibrated(held, alpha=ALPHA, policy=policy).simulate(new.rows, **new.truth)
        for policy in ("auto", "uncertain", "margin", "expected_change", "random")
    }
    questions = {policy: result.mean_questions for policy, result in questions.items()}
    assert questions["auto"] <= 1.05 * min(questions.values())
    assert max(questions, key=questions.get) == "random"
