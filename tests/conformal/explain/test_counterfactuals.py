"""Counterfactuals in whole concepts, and the explanations that show them."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import senn_fast as sf
from senn_fast._search.prepared import PreparedHead
from tests.support import (
    HEADS,
    HiddenSigmoid,
    assert_valid_witness,
    logits_of,
    make_deep_module,
    make_module,
    make_rows,
    make_task,
    noisy_labels,
)

HEAD, ROWS, CONCEPTS, LABELS = make_task(300)
SAVED = Path(__file__).parents[1] / "saved"


def sets_of(head=HEAD, rows=ROWS, labels=LABELS, concepts=None, context=None, **options):
    predictor = sf.ConformalPredictor(head, 0.2, **options)
    predictor.calibrate(rows, concepts=concepts, labels=labels, context=context)
    return predictor.predict(rows, context=context)


def levels_of(sets):
    return sets._explainer().states.levels


def counterfactuals_of(sets, n_pairs=40, least_share=0.8):
    """Return the row, the label and the counterfactual of members that need one and have one."""
    pairs = np.argwhere(sets.labels)[:n_pairs]
    results = [(row, label, sets.counterfactual(row, label)) for row, label in pairs]
    found = [result for result in results if result[2] is not None]
    assert len(found) >= least_share * n_pairs
    return found


@pytest.mark.parametrize("n_concepts", [11, 40])
@pytest.mark.parametrize("kind", HEADS)
def test_a_counterfactual_wins_by_whole_concepts_of_which_none_is_needless(kind, n_concepts):
    head, rows = make_module(kind, n_concepts), make_rows(300, n_concepts)
    sets = sets_of(head, rows, noisy_labels(logits_of(head, rows)))
    (absent, present), n_changes = levels_of(sets), []
    for row, label, changed in counterfactuals_of(sets):
        assert logits_of(head, changed).argmax() == label
        n_changes.append((changed != rows[row]).sum())
        for concept in np.flatnonzero(changed != rows[row]):
            assert changed[concept] in (absent[concept], present[concept])
            without = np.where(np.arange(n_concepts) == concept, rows[row], changed)
            assert logits_of(head, without).argmax() != label
    assert min(n_changes) == 0
    assert 1 <= np.mean([n for n in n_changes if n]) <= 2.5


@pytest.mark.parametrize("kind", ["gelu", "hidden sigmoid", "per row", "forest"])
def test_every_kind_of_head_has_them(kind):
    rows, context = make_rows(300, 11 if kind == "gelu" else 16), None
    if kind == "gelu":
        head = make_deep_module(kind)
    elif kind == "forest":
        head = RandomForestClassifier(8, random_state=0).fit(rows, rows[:, :3].argmax(1))
    else:
        head = HiddenSigmoid() if kind == "hidden sigmoid" else sf.PerRowHead()
        context = np.random.default_rng(0).standard_normal((300, 16, 4), np.float32)

    def scores(values, places):
        if kind == "forest":
            return head.predict_proba(values)
        sides = () if context is None else (torch.tensor(context[places]),)
        return head(torch.tensor(values), *sides).numpy()

    sets = sets_of(head, rows, noisy_labels(scores(rows, slice(None))), context=context)
    found = counterfactuals_of(sets, 12)
    assert any((changed != rows[row]).any() for row, _, changed in found)
    for row, label, changed in found:
        assert scores(changed[None], [row]).argmax() == label


@pytest.mark.parametrize("kind", ["sigmoid_linear", "mlp"])
def test_the_words_of_a_frame_give_each_label_as_they_stand(kind):
    head, rows, concepts, labels = make_task(300, kind)
    sets = sets_of(head, rows, labels, concepts)
    frame, (absent, present) = sets.to_frame(), levels_of(sets)
    frame = frame[frame["changes"].str.contains(" were ")]
    changed = rows[frame["id"]]
    for row, text in zip(changed, frame["changes"], strict=True):
        turned_on, _, turned_off = text.rpartition("were present")
        for part, level in (turned_on, present), (turned_off, absent):
            named = list(map(int, re.findall(r"concept (\d+)", part)))
            row[named] = level[named]
    assert len(frame) > 100
    assert (logits_of(head, changed).argmax(1) == frame["label"]).all()
    for line, row in zip(frame[:10].itertuples(), changed, strict=False):
        assert (sets.counterfactual(line.id, line.label) == row).all()


def test_frozen_concepts_bounds_and_the_most_changes_hold():
    ball = sf.Ball(cost=[np.inf, np.inf, *[1] * 9], bounds=(-2.5, 2), max_changes=2)
    sets = sets_of(ball=ball)
    for row, label, changed in counterfactuals_of(sets):
        moved = np.flatnonzero(changed != ROWS[row])
        assert len(moved) <= 2
        assert (moved >= 2).all()
        assert ((changed[moved] >= -2.5) & (changed[moved] <= 2)).all()
        assert logits_of(HEAD, changed).argmax() == label


@pytest.mark.parametrize("n_groups", [3, 6])
def test_alternatives_stay_one_hot(n_groups):
    choices = np.random.default_rng(0).integers(3, size=(300, n_groups))
    rows, groups = np.eye(3, dtype="f")[choices].reshape(300, -1), np.arange(n_groups).repeat(3)
    head = make_module("linear", 3 * n_groups, 3, seed=1)
    options = {
        "concept_rule": sf.rules.Exclusive(groups),
        "ball": sf.Ball(cost=[np.inf, *[1] * (3 * n_groups - 1)]),
    }
    sets = sets_of(head, rows, noisy_labels(logits_of(head, rows)), rows, **options)
    found = counterfactuals_of(sets, least_share=0.6)  # the frozen concept rules some out
    assert any((changed != rows[row]).any() for row, _, changed in found)
    for row, label, changed in found:
        assert (np.sort(changed.reshape(-1, 3)) == [0, 0, 1]).all()
        assert changed[0] == rows[row, 0]
        assert logits_of(head, changed).argmax() == label


def animals():
    """An otter has fur and no flippers, a seal both, and a fish no fur."""
    names = {"concept_names": ["fur", "a flipper", "whiskers"]}
    weights = np.array([[-4.0, 0, -4], [4, -4, 4], [4, 4, 4]])
    head = sf.Head([weights], [np.array([4.0, -2, -6])], link="sigmoid")
    truth = np.tile([[0, 1, 0], [1, 0, 1], [1, 1, 1]], (10, 1))
    predictor = sf.ConformalPredictor(head, **names, label_names=["fish", "otter", "seal"])
    labels = np.append([1, 2, 0], np.arange(27) % 3)
    return predictor.calibrate(12.0 * truth - 6, concepts=truth, labels=labels)


def test_in_words():
    sets = animals().predict(logit([[0.99, 0.01, 0.99], [0.01, 0.99, 0.99]]), alpha=0.04)
    assert sets.explain(0) == (
        "otter: predicted from no flipper. seal: if a flipper were present; suggested by fur and "
        "whiskers. fish: if fur and whiskers were absent"
    )
    sets = animals().predict(logit([[0.1, 0.99, 0.01]]), alpha=0.5)
    result = sets.why_not(0, "otter")
    assert str(result) == "otter: only if fur were present and a flipper absent"
    assert result.counterfactual.tolist() == [6, -6, pytest.approx(logit(0.01))]


def test_of_two_concepts_that_would_do_the_unsure_one_changes():
    head = sf.Head([np.array([[0.0, 0], [4, 5]])], [np.array([3.0, 0])], link="sigmoid")
    sets = sets_of(head, 3 * ROWS[:, :2], LABELS % 2)
    row = np.flatnonzero((abs(3 * ROWS[:, 0] + 1) < 0.5) & (ROWS[:, 1] < -2))[0]
    assert (sets.counterfactual(row, 1) != 3 * ROWS[row, :2]).tolist() == [True, False]


def test_the_heads_choice_has_evidence_even_in_the_typical_row():
    head = sf.Head([np.array([[0.0, 0], [1, 1]])], [np.array([1.0, 0])])
    rows = np.float32(ROWS[:, :2] / 2)
    predictor = sf.ConformalPredictor(head, concept_names=["dots", "streaks"])
    sets = predictor.calibrate(rows, labels=head(rows).argmax(1)).predict(rows.mean(0)[None])
    assert re.fullmatch(r"label 0: predicted from no \w+ or \w+", sets.explain(0))


def test_a_large_set_is_cut_short():
    head, rows = make_module("linear", n_labels=30), ROWS / 20
    with pytest.warns(UserWarning, match="near chance"):
        sets = sets_of(head, rows, np.arange(300) % 30)
    text, size = sets.explain(0), sets.labels[0].sum()
    assert text.count("label ") == 10
    assert text.endswith(f" and {size - 10} more")
    assert (sets.to_frame()["id"] == 0).sum() == size


def test_none_is_found_where_there_is_none():
    head = sf.Head([np.array([[0.0], [1]])], [np.array([50.0, 0])])
    sets = sets_of(head, ROWS[:, :1], np.zeros(300, int))
    assert sets.counterfactual(0, 1) is None
    assert sets.why_not(0, 1).counterfactual is None
    assert " -> 50.0" in str(sets.why_not(0, 1))


def test_a_head_that_takes_only_categories_is_explained_without_changes():
    rows = np.sign(ROWS)
    head = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(rows, LABELS)
    sets = sets_of(head, rows)
    row = sets.labels.sum(1).argmax()
    assert "no change was found" in sets.explain(row)
    assert sets.why_not(row, sets.labels[row].argmin()).witness is None


def test_an_answer_of_a_dialogue_is_never_changed():
    asker = sf.InteractivePredictor(HEAD, 0.1, present=5.0, absent=-5.0, policy="uncertain")
    dialogue = asker.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS).start(ROWS[:20])
    asked = dialogue.questions.copy()
    dialogue.answer(np.ones(20))
    for row, _, changed in counterfactuals_of(dialogue.sets, 20):
        before = dialogue.activations[row]
        assert asked[row] < 0 or changed[asked[row]] == 5
        assert set(changed[changed != before]) <= {-5, 5}


@pytest.mark.parametrize("rule", ["lac", "aps", "logit_gap", "auto"])
def test_a_rule_without_a_search_finds_witnesses_when_asked(rule):
    sets, radii = sets_of(label_rule=rule, random_state=0), sf.label_radius(HEAD, ROWS[:9])
    for row, label in np.argwhere(sets.labels[:9]):
        witness = sets.witness(row, label)
        assert_valid_witness(HEAD, sf.Ball(), ROWS[row], label, witness, radii[row, label])


def test_a_file_without_levels_says_so_and_shows_witnesses():
    predictor = sf.ConformalPredictor.load(SAVED / "v1-aps.safetensors")
    sets = predictor.predict(predictor._calibration.label_scorer().probe.values)
    row = sets.labels.sum(1).argmax()
    with pytest.raises(ValueError, match="saved without the levels"):
        sets.counterfactual(row, 0)
    assert " -> " in sets.explain(row)


@pytest.mark.parametrize("rule", ["radius", "lac"])
def test_a_frame_takes_no_more_calls_of_the_head_for_more_rows(rule, monkeypatch):
    sets, calls, region = sets_of(label_rule=rule), [], PreparedHead.region
    monkeypatch.setattr(PreparedHead, "region", lambda *given: calls.append(0) or region(*given))
    assert len(sets.to_frame()) > 500
    assert len(calls) < 50


def test_a_file_of_format_4_keeps_its_rule_and_its_levels():
    """It is ``animals()``, as that was saved."""
    predictor = sf.ConformalPredictor.load(SAVED / "v4-levels.safetensors")
    sets = predictor.predict([[-6.0, 6, -5]])
    assert predictor.label_rule == sf.rules.NonEmptyLAC()
    assert sets.counterfactual(0, "otter").tolist() == [-6, -6, 6]
