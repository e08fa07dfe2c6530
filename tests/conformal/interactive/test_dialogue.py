"""Holding a dialogue: its options, the heads and rules that it takes, and bad input."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from tests.dialogues import HEAD, LEVELS, calibrated, finished, make_task
from tests.support import C, M, logits_of, make_deep_module, make_module, make_theta

HELD, NEW = make_task(300, fallible=True), make_task(40, seed=1, fallible=True)
NAMES = list("abcdefghijk")


@pytest.fixture(scope="module")
def asker():
    return calibrated(HELD)


def assert_agrees_with_simulate(asker, dialogue, task=NEW, **context):
    result, sets = asker.simulate(task.rows, **task.truth, **context), np.asarray(dialogue.labels)
    assert result.coverage == sets[np.arange(len(sets)), task.labels].mean()
    assert result.mean_size == result.size_by_questions[-1] == sets.sum(1).mean()
    assert result.singleton_rate == (sets.sum(1) == 1).mean()
    assert result.empty_rate == (sets.sum(1) == 0).mean()
    assert result.mean_questions == np.asarray(dialogue.n_questions).mean() > 0
    return result


@pytest.mark.parametrize("stop", ["single", "any"])
@pytest.mark.parametrize("policy", ["uncertain", "margin", "expected_change", "random"])
def test_a_dialogue_gives_what_simulate_counts(policy, stop):
    asker, given = calibrated(HELD, policy=policy, stop=stop), NEW.rows.copy()
    dialogue, sizes = asker.start(given), []
    for _ in range(5):
        sizes.append(dialogue.labels.sum(1).mean())
        assert (
            dialogue.done == ((dialogue.labels.sum(1) <= 1) | (dialogue.n_questions == 4))
        ).all()
        assert ((dialogue.questions == -1) == dialogue.done).all()
        assert not (dialogue.asking & dialogue.asked).any()
        dialogue.answer(NEW.concepts[range(40), dialogue.questions])
    assert list(assert_agrees_with_simulate(asker, dialogue).size_by_questions) == sizes
    assert (given == NEW.rows).all()


def test_rows_may_be_answered_one_at_a_time(asker):
    whole, dialogue = finished(asker.start(NEW.rows), NEW.concepts), asker.start(NEW.rows)
    for row in reversed(range(40)):
        while not dialogue.done[row]:
            dialogue.answer([NEW.concepts[row, dialogue.questions[row]]], rows=[row])
    assert (dialogue.labels == whole.labels).all()
    assert (dialogue.asked == whole.asked).all()


def test_answers_by_id_reach_their_own_rows(asker):
    rows = pd.DataFrame(NEW.rows, np.arange(40)[::-1])
    dialogue = asker.start(rows)
    first, second = answered = dialogue.done.index[~dialogue.done][:2]
    answers = pd.Series([1, 0], answered)
    with pytest.raises(ValueError, match="in another order"):
        dialogue.answer(answers[::-1], rows=answered)
    with pytest.raises(ValueError, match="no rows are named '40'"):
        dialogue.answer([1, 0], rows=pd.Index([first, 40]))
    dialogue.answer(answers[:1], rows=answered[:1])
    dialogue.answer([0], rows=[str(second)])
    assert dialogue.answers.stack().dropna().droplevel(1).to_dict() == answers.to_dict()


@pytest.mark.parametrize("series", [lambda x: pd.Series(x, dtype="boolean"), pl.Series])
def test_a_null_among_booleans_is_cannot_tell(asker, series):
    dialogue, expected = asker.start(NEW.rows), asker.start(NEW.rows)
    dialogue.answer(series([True, None, False, None] * 10))
    expected.answer([1, np.nan, 0, np.nan] * 10)
    assert np.array_equal(dialogue.answers, expected.answers, equal_nan=True)


@pytest.mark.parametrize("rule", ["logit_gap", "radius"])
def test_no_rows_are_done_at_once(rule, tmp_path):
    asker = calibrated(NEW, label_rule=rule, policy="margin")
    asker.start(NEW.rows[:0]).save(tmp_path / "dialogue")
    dialogue = asker.resume(tmp_path / "dialogue", NEW.rows[:0])
    dialogue.answer([])
    assert dialogue.done.all()
    assert dialogue.labels.shape == dialogue.sets.labels.shape == (0, M)
    with pytest.raises(AttributeError):
        dialogue.alpha = 0.5


def test_batches_and_threads_change_nothing(monkeypatch, set_threads):
    expected = calibrated(HELD, policy="random").simulate(NEW.rows, **NEW.truth)
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 7 * C)
    set_threads(2)
    asker = calibrated(HELD, policy="random")
    assert (
        assert_agrees_with_simulate(asker, finished(asker.start(NEW.rows), NEW.concepts))
        == expected
    )


def test_cannot_tell_spends_the_question_and_keeps_the_activation(asker):
    dialogue = asker.start(NEW.rows)
    before, is_open = dialogue.labels, ~dialogue.done
    finished(dialogue, np.full((40, C), np.nan))
    assert (dialogue.activations == NEW.rows).all()
    assert (dialogue.labels == before).all()
    assert (dialogue.asked.sum(1) == 4 * is_open).all()


def test_without_questions_it_is_the_logit_gap_rule():
    asker = calibrated(HELD, max_questions=0, policy="uncertain", **LEVELS)
    plain = sf.ConformalPredictor(HEAD, 0.2, label_rule="logit_gap")
    sets = plain.calibrate(HELD.rows, labels=HELD.labels).predict(NEW.rows, alpha=0.1).labels
    assert (asker.start(NEW.rows, alpha=0.1).labels == sets).all()
    gaps = [x.max(1, keepdims=True) - x for x in (logits_of(HEAD, t.rows) for t in (HELD, NEW))]
    assert (sets == (gaps[1] <= sf.conformal_quantile(gaps[0][range(300), HELD.labels], 0.1))).all()


@pytest.mark.parametrize("policy", ["uncertain", "margin", "random"])
def test_costs(policy):
    cost = np.array([np.inf] * 7 + [1e6, 2, 2, 2])
    asker = calibrated(HELD, policy=policy, cost=cost, max_questions=10)
    first = asker.start(HELD.rows).questions
    assert (7 in first) == (policy == "random")
    dialogue = finished(asker.start(NEW.rows), NEW.concepts)
    assert not dialogue.asked[:, :7].any()
    assert dialogue.n_questions.max() == 4
    result = assert_agrees_with_simulate(asker, dialogue)
    assert result.mean_cost == (dialogue.asked[:, 7:] @ cost[7:]).mean()
    assert "cost a row" in str(result)


def test_one_question_settles_a_group():
    groups = np.array(list("xxyzyxzzwww"))
    asker = calibrated(HELD, concept_groups=groups, max_questions=2)
    dialogue = asker.start(NEW.rows)
    expected = (groups[dialogue.questions, None] == groups) & ~dialogue.done[:, None]
    with pytest.raises(ValueError, match="an answer for each of them"):
        dialogue.answer(np.ones(40))
    assert (dialogue.asking == expected).all()
    dialogue.answer(NEW.concepts)
    np.testing.assert_array_equal(dialogue.answers, np.where(expected, NEW.concepts, np.nan))
    dialogue.answer(NEW.concepts)
    assert_agrees_with_simulate(asker, dialogue)


@pytest.mark.parametrize("kind", ["linear", "sigmoid_linear", "mlp", "sigmoid_mlp"])
@pytest.mark.parametrize(("policy", "power"), [("margin", 0.5), ("expected_change", 1)])
def test_a_margin_policy_follows_autograd(kind, policy, power):
    head, rows = make_module(kind), torch.tensor(NEW.rows)
    has_link = kind.startswith("sigmoid")
    features = (rows.sigmoid() if has_link else rows.clone()).requires_grad_()
    top = head[has_link:](features).topk(2).values
    (slopes,) = torch.autograd.grad((top[:, 0] - top[:, 1]).sum(), features)
    expected = (slopes.abs() * (rows.sigmoid() * (-rows).sigmoid()) ** power).argmax(1)
    for own in head, lambda x: head(x):
        dialogue = calibrated(HELD, own, 0.05, policy=policy, **LEVELS).start(rows)
        assert (~dialogue.done).sum() > 20
        assert torch.equal(dialogue.questions[~dialogue.done], expected[~dialogue.done])


def test_among_probabilities_the_most_uncertain_is_nearest_a_half():
    task = HELD._replace(rows=expit(HELD.rows))
    dialogue = calibrated(task, HEAD[1:], policy="uncertain").start(expit(NEW.rows))
    assert (dialogue.questions == np.abs(NEW.rows).argmin(1))[~dialogue.done].all()


@pytest.mark.parametrize(
    "make_head",
    [
        lambda: make_deep_module("deep"),
        lambda: LogisticRegression().fit(HELD.rows, HELD.labels),
        lambda: lambda rows: logits_of(HEAD, np.asarray(rows)),
    ],
    ids=["deep", "classifier", "numpy"],
)
@pytest.mark.parametrize("policy", ["auto", "margin"])
def test_any_head(make_head, policy):
    asker = calibrated(HELD, make_head(), policy=policy)
    assert_agrees_with_simulate(asker, finished(asker.start(NEW.rows), NEW.concepts))


def test_context_stays_with_its_row():
    head, context = sf.PerRowHead("sigmoid"), make_theta(40, seed=1)
    asker = calibrated(HELD, head, 0.5, context=make_theta(300), policy="margin")
    dialogue = finished(asker.start(NEW.rows, context=context), NEW.concepts)
    assert_agrees_with_simulate(asker, dialogue, context=context)
    logits = head(*map(torch.tensor, (dialogue.activations, *context)))
    assert dialogue.labels[range(40), logits.argmax(1)].all()
    with pytest.raises(ValueError, match="context has 0 arrays"):
        asker.start(NEW.rows)


@pytest.mark.parametrize("method", ["adaptive", "greedy"])
def test_no_witness_moves_an_answer(method):
    asker = calibrated(
        HELD, label_rule=sf.rules.Radius(method), policy="uncertain", max_questions=2
    )
    dialogue = asker.start(NEW.rows)
    assert not dialogue.sets.guaranteed
    sets = finished(dialogue, NEW.concepts).sets
    assert sets.guaranteed
    assert_agrees_with_simulate(asker, dialogue)
    for row in np.flatnonzero((sets.labels.sum(1) > 1) & ~sets.labels.all(1))[:4]:
        is_answered = ~np.isnan(dialogue.answers[row])
        changes = {label: sets.witness(row, label) for label in np.flatnonzero(sets.labels[row])}
        changes[label] = sets.why_not(row, label := sets.labels[row].argmin()).witness
        for label, changed in changes.items():
            assert logits_of(HEAD, changed[None]).argmax() == label
            assert (changed == dialogue.activations[row])[is_answered].all()
    assert (sets.to_frame()["score"] <= sets.radius).all()


def test_a_dialogues_evidence_is_that_of_its_corrected_rows():
    head, ball = make_deep_module("deep"), sf.Ball(k=3, tail_weight=2)
    dialogue = finished(calibrated(HELD, head, ball=ball).start(NEW.rows), NEW.concepts)
    plain = sf.ConformalPredictor(head, label_rule="lac").calibrate(HELD.rows, labels=HELD.labels)
    row, sets = dialogue.n_questions.argmax(), dialogue.sets
    assert (sets.evidence(row, 0) == plain.predict(dialogue.activations).evidence(row, 0)).all()
    assert (sets.to_frame()["evidence"] != "").mean() > 0.9


class Ratio(sf.rules.LabelScore):
    def __init__(self, shift=0):
        self.shift = shift

    def scores(self, batch):
        gaps = batch.logits.amax(1, True) - batch.logits
        return gaps * (1 + batch.uniform[:, None]) + self.shift


def test_a_score_of_your_own_must_be_0_for_the_leading_label():
    asker = calibrated(HELD, label_rule=Ratio(), random_state=None)
    assert_agrees_with_simulate(asker, finished(asker.start(NEW.rows), NEW.concepts))
    with pytest.raises(ValueError, match="lowest score is 1 in row"):
        calibrated(HELD, label_rule=Ratio(1))


def test_a_data_frame_keeps_its_names():
    label_names = np.array(list("vwxyz"))
    held = HELD._replace(
        rows=pd.DataFrame(HELD.rows, columns=NAMES), labels=label_names[HELD.labels]
    )
    rows = pd.DataFrame(NEW.rows, [f"{i}.jpg" for i in range(40)], NAMES)
    dialogue = calibrated(held, label_names=label_names).start(rows)
    answers = pd.DataFrame(NEW.concepts, rows.index, NAMES)
    with pytest.raises(ValueError, match="in another order"):
        dialogue.answer(answers[::-1])
    with pytest.raises(ValueError, match="'k' in place of 'a'"):
        dialogue.answer(answers[NAMES[::-1]])
    with pytest.raises(ValueError, match="columns of cost"):
        calibrated(held, label_names=label_names, cost=pd.Series(1.0, NAMES[::-1]))
    dialogue.answer(answers.astype("Int8"))
    assert dialogue.labels.columns.tolist() == label_names.tolist()
    assert dialogue.questions.index.equals(rows.index)
    assert dialogue.sets.explain("3.jpg")[0] in label_names
    assert repr(dialogue).startswith("Dialogue(40 rows, ")


@pytest.mark.parametrize("form", [csr_array, np.float16, np.float64])
def test_other_kinds_of_array(form):
    held, new = (task._replace(rows=form(task.rows)) for task in (HELD, NEW))
    dialogue = finished((asker := calibrated(held)).start(new.rows), NEW.concepts)
    assert_agrees_with_simulate(asker, dialogue, new)
    assert len(dialogue.sets.to_frame()) == dialogue.labels.sum()


def test_one_concept_a_row_and_labels_from_1():
    present = HELD.rows.argmax(1)
    tasks = (
        HELD._replace(concepts=np.eye(C)[present]),
        HELD._replace(concepts=present, labels=HELD.labels + 1),
    )
    first, second = (calibrated(task).simulate(task.rows, **task.truth) for task in tasks)
    assert list(first.by_class.values()) == list(second.by_class.values())
    assert list(second.by_class) == ["1", "2", "3", "4", "5"]
    assert dataclasses.replace(first, by_class=second.by_class) == second


@pytest.mark.parametrize(
    ("answers", "rows", "message"),
    [
        ([1] * 39, None, r"shape \(40,\)"),
        (1, None, r"shape \(40,\)"),
        ([1] * 39 + [0.5], None, "0.5 in row 39. An answer is 1"),
        ([np.inf] * 40, None, "inf in row 0"),
        (-np.eye(40, C, dtype=int), None, "-1 in row 0, concept 0"),
        (["yes"] * 40, None, "must be numbers"),
        ([None] * 40, None, "must be numbers"),
        ([1, 1], [3, 3], "names a row twice"),
        ([1], [40], "below 40"),
        ([1], [True], "row indices"),
    ],
)
def test_a_bad_answer_leaves_the_dialogue_as_it_was(asker, answers, rows, message):
    dialogue, fresh = asker.start(NEW.rows), asker.start(NEW.rows)
    with pytest.raises((ValueError, TypeError), match=message):
        dialogue.answer(answers, rows=rows)
    for name in "questions", "labels", "activations", "asked", "n_questions":
        assert (getattr(dialogue, name) == getattr(fresh, name)).all()


def test_an_interrupted_answer_leaves_the_dialogue_as_it_was():
    def policy(batch):
        if is_interrupted and batch.asked.any():
            raise KeyboardInterrupt
        return batch.activations

    is_interrupted = False
    dialogue, is_interrupted = calibrated(HELD, policy=policy).start(NEW.rows), True
    with pytest.raises(KeyboardInterrupt):
        dialogue.answer(np.ones(40))
    assert (dialogue.activations == NEW.rows).all()
    assert not dialogue.asked.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "best"}, "policy, unless it is a function, must be one of"),
        ({"stop": "all"}, "stop must be one of"),
        ({"max_questions": -1}, "max_questions must be at least 0"),
        ({"label_rule": "lac"}, "whose leading label scores 0"),
        ({"cost": [1, 2]}, "one for each of the 11 concepts"),
        ({"cost": [0] * C}, "cost must lie between"),
        ({"present": np.inf}, "must be finite"),
        ({"concept_groups": [0] * 3}, "concept_groups must have shape"),
        ({"policy": lambda batch: batch.logits}, rf"returned \(16, {M}\)"),
        ({"policy": lambda batch: batch.activations.log()}, "gives NaN in row"),
        ({"policy": lambda batch: torch.rand(len(batch), C)}, "two answers for one input"),
        ({"policy": lambda batch: batch.activations.softmax(0)}, "other rows of its batch"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        calibrated(HELD, **options)


def test_bad_calls():
    with pytest.raises(ValueError, match="call calibrate first"):
        sf.InteractivePredictor(HEAD).start(NEW.rows)
    with pytest.raises(ValueError, match=r"concepts has 2\.0 in row"):
        calibrated(HELD._replace(concepts=2 * HELD.concepts))
    with pytest.raises(ValueError, match="does not reproduce logits"):
        sf.InteractivePredictor(HEAD).calibrate(HELD.rows, **HELD.truth, logits=HELD.rows[:, :M])


def test_too_few_rows_give_full_sets_and_a_warning():
    with pytest.warns(UserWarning, match="needs at least 999 calibration rows"):
        assert finished(calibrated(HELD, alpha=0.001).start(NEW.rows), NEW.concepts).labels.all()


def test_why_not_says_when_an_earlier_step_keeps_a_label_out():
    dialogue = finished(calibrated(HELD, stop="any").start(HELD.rows), HELD.concepts)
    sets, logits = dialogue.sets, logits_of(HEAD, dialogue.activations)
    gaps = logits.max(1, keepdims=True) - logits
    for pick, has_left in (np.argmin, True), (np.argmax, False):
        row, label = np.argwhere(~sets.labels)[pick(gaps[~sets.labels])]
        result = sets.why_not(row, label)
        assert (gaps[row, label] <= result.threshold) == has_left
        assert repr(result).endswith("since it left the set at an earlier question") == has_left
