"""Evidence, why a label is not in a set, and the frame of all explanations."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax

import senn_fast as sf
from tests.support import (
    BALLS,
    HEADS,
    C,
    M,
    assert_valid_witness,
    logits_of,
    lp_radius,
    make_deep_module,
    make_module,
    make_task,
    make_theta,
    without_levels,
)

HEAD, ROWS, CONCEPTS, LABELS = make_task(200)
TYPICAL = ROWS.mean(0, dtype=float)


def sets_of(head=HEAD, rows=ROWS, label_rule="lac", alpha=0.4, context=None, **options):
    predictor = sf.ConformalPredictor(head, alpha, label_rule=label_rule, **options)
    predictor.calibrate(rows, concepts=CONCEPTS, labels=LABELS, context=context)
    return predictor.predict(rows, context=context)


def centred(logits):
    return logits - logits.mean(-1, keepdims=True)


def integrated_gradients(head, row, label):
    has_link = isinstance(head[0], torch.nn.Sigmoid)
    start, end = (torch.tensor(expit(x) if has_link else x).float() for x in (TYPICAL, row))
    line = start.lerp(end, (torch.arange(4000)[:, None] + 0.5) / 4000).requires_grad_()
    (slopes,) = torch.autograd.grad(centred(head[has_link:](line))[:, label].sum(), line)
    return (slopes.mean(0) * (end - start)).numpy()


@pytest.mark.parametrize("kind", [*HEADS, "deep", "gelu"])
def test_evidence_is_integrated_gradients_and_sums_to_the_centred_logit(kind):
    head = make_module(kind) if kind in HEADS else make_deep_module(kind)
    sets, ends = sets_of(head), centred(logits_of(head, np.float32([TYPICAL, ROWS[3]])))
    for label in range(M):
        evidence, expected = sets.evidence(3, label), integrated_gradients(head, ROWS[3], label)
        tolerance = (1e-3 if kind in HEADS else 0.03) * np.abs(expected).max()
        np.testing.assert_allclose(evidence, expected, atol=tolerance)
        assert evidence.sum() == pytest.approx(ends[1, label] - ends[0, label], abs=1e-3)


def test_without_gradients_it_is_exact_for_a_head_with_no_interactions():
    weights = make_module("linear")[0].weight.numpy()
    evidence = sets_of(lambda x: np.sign(np.asarray(x)) @ weights.T).evidence(3, 2)
    expected = centred(weights.T)[:, 2] * (np.sign(ROWS[3]) - np.sign(TYPICAL))
    np.testing.assert_allclose(evidence, expected, atol=1e-5)


@pytest.mark.parametrize(
    "head", [sf.PerRowHead(), lambda x, theta, bias: torch.einsum("nc,ncm->nm", x, theta) + bias]
)
def test_evidence_takes_the_rows_own_context(head):
    theta, bias = make_theta(200)
    evidence = sets_of(head, context=(theta, bias)).evidence(3, 2)
    np.testing.assert_allclose(evidence, centred(theta[3])[:, 2] * (ROWS[3] - TYPICAL), atol=1e-4)


def test_the_typical_row_is_the_mean_of_all_rows_that_calibrated(tmp_path):
    first = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(ROWS[:50], labels=LABELS[:50])
    first.save(tmp_path / "file")
    grown = sf.ConformalPredictor.load(tmp_path / "file").update(ROWS[50:], labels=LABELS[50:])
    expected = sets_of().evidence(3, 2)
    assert (grown.predict(ROWS).evidence(3, 2) == expected).all()


def test_an_older_file_takes_the_mean_of_its_stored_rows():
    predictor = sf.ConformalPredictor.load(Path(__file__).parents[1] / "saved/v1-aps.safetensors")
    stored = predictor._calibration.label_scorer().probe.values
    sets = predictor.predict(np.stack([stored.mean(0), stored[0]]))
    assert not sets.evidence(0, 1).any()
    assert sets.evidence(1, 1).any()


@pytest.mark.parametrize("fails", [True, False])
def test_a_head_with_no_answer_at_the_typical_row_is_explained_without_evidence(fails):
    def head(rows):
        is_odd = (np.abs(np.asarray(rows) - TYPICAL) < 1e-3).all(1, keepdims=True)
        if fails and is_odd.any():
            raise ValueError("unknown category")
        return np.where(is_odd, np.nan, logits_of(HEAD, np.float32(rows)))

    sets = sets_of(head)
    assert ": predicted" in sets.explain(0)
    assert "suggested by" not in " ".join(map(sets.explain, range(5)))
    with pytest.raises(ValueError, match="unknown category" if fails else "has no evidence"):
        sets.evidence(0, 0)


@pytest.mark.parametrize("rule", ["radius", "lac", "transfer"])
def test_why_not_gives_the_cheapest_change(rule):
    head, ball = make_module("linear"), BALLS["costs"]
    rule = sf.rules.Transfer(steps=1) if rule == "transfer" else rule
    sets, weights = sets_of(head, label_rule=rule, ball=ball, alpha=0.7), head[0].parameters()
    weight, bias = weights
    for row, label in np.argwhere(~sets.labels)[:8]:
        result = sets.why_not(row, label)
        assert result.radius == pytest.approx(lp_radius(weight, bias, ROWS[row], label, ball), 1e-3)
        assert_valid_witness(head, ball, ROWS[row], label, result.witness, result.radius)
        lac = 1 - softmax(logits_of(head, ROWS[row]))[label]
        assert result.score == pytest.approx(lac if rule == "lac" else result.radius, 1e-5)
        assert result.excess > 0 or isinstance(rule, sf.rules.Transfer)


def test_why_not_in_words():
    names = {"concept_names": ["trout", "dolphin"], "label_names": ["fish", "mammal"]}

    def why_not(row, label, **options):
        predictor = sf.ConformalPredictor(
            sf.Head([np.eye(2)], [None]), **names, **{"label_rule": "radius"} | options
        )
        predictor.calibrate([[1.0, -1.0]] * 9, labels=[options.get("label_rule") != "lac"] * 9)
        return without_levels(predictor).predict([row]).why_not(0, label)

    assert str(why_not([5, 0], "mammal", ball=sf.Ball(cost=[np.inf, 1]))) == (
        "mammal: only if dolphin 0.00 -> 5.01; its radius of 5 is 3 past the threshold of 2"
    )
    assert str(why_not([0.0, 0.0], "fish", label_rule="lac")) == (
        "fish: predicted; its score of 0.5 is 0.381 past the threshold of 0.119"
    )
    result = why_not([5, 0], "mammal", ball=sf.Ball(cost=[np.inf, 1], bounds=(None, 2)))
    assert (str(result), result.witness) == ("mammal: no change was found that gives it", None)
    with pytest.raises(ValueError, match="'fish' is in the set of row 0"):
        why_not([5, 0], "fish")


def test_why_not_searches_past_the_end_of_patience():
    head = make_deep_module("gelu")
    sets = sets_of(head, label_rule=sf.rules.Radius("greedy", patience=1), alpha=0.8)
    for row, label in np.argwhere(~sets.labels)[:4]:
        result = sets.why_not(row, label)
        assert result.score >= result.radius
        assert result.excess > 0
        assert_valid_witness(head, sf.Ball(), ROWS[row], label, result.witness, result.radius)


def test_to_frame_has_each_rows_labels_in_the_words_of_explain(monkeypatch):
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 70 * C)
    rows = pd.DataFrame(ROWS, [f"{i}.jpg" for i in range(200)], list("abcdefghijk"))
    sets = sets_of(rows=rows, label_rule="radius", alpha=0.2, label_names=list("vwxyz"))
    frame, radii = sets.to_frame(), sf.label_radius(HEAD, rows)
    assert frame.columns.tolist() == ["id", "label", "name", "score", "evidence", "changes"]
    assert len(frame) == sets.labels.sum().sum() > 200
    assert sets.evidence("3.jpg", "v").index.equals(rows.columns)
    for line in frame[::9].itertuples():
        assert sets.labels.loc[line.id, line.name]
        assert line.score == radii.loc[line.id, line.label]
        clause = line.changes or f"predicted from {line.evidence}"
        if line.changes and line.evidence:
            clause += f"; suggested by {line.evidence}"
        assert f"{line.name}: {clause}" in sets.explain(line.id)


def test_to_frame_keeps_rows_whose_set_is_empty():
    sets = sets_of(alpha=0.8)
    frame = sets.to_frame()
    assert frame["id"].unique().tolist() == list(range(200))
    assert (
        frame["id"][frame["label"].isna()].tolist()
        == np.flatnonzero(~sets.labels.any(1)).tolist()
        != []
    )
    predictor = sf.ConformalPredictor(HEAD, label_rule="radius").calibrate(ROWS, labels=LABELS)
    assert predictor.predict(ROWS[:0]).to_frame().shape == (0, 6)
    with pytest.raises(ValueError, match="labels were not calibrated"):
        sf.ConformalPredictor().calibrate(ROWS, concepts=CONCEPTS).predict(ROWS).to_frame()


def test_why_not_says_when_patience_keeps_a_label_out():
    # Label 1 is likelier than label 2, but takes a change of 10 where that takes 0.2.
    head = torch.nn.Linear(2, 3).requires_grad_(False)
    head.weight[:] = torch.tensor([[0, 0], [0.1, 0], [0, 10]])
    head.bias[:] = torch.tensor([0, -1, -2])
    cp = sf.ConformalPredictor(head, label_rule=sf.rules.Radius("greedy", patience=1))
    cp.calibrate(np.tile([9.0, 0], (20, 1)), labels=[0, 1] * 10)
    sets = cp.predict(np.zeros((1, 2)))
    near, far = sets.why_not(0, 2), sets.why_not(0, 1)
    assert near.radius == pytest.approx(0.2, rel=0.02)
    assert near.radius < near.threshold < near.score == far.radius
    assert repr(near).endswith("since the search ends after patience=1 likelier labels miss")
    assert "since" not in repr(far)


@pytest.mark.parametrize("kind", ["linear", "sigmoid_linear", "mlp", "sigmoid_mlp"])
def test_a_witness_gives_its_label_as_it_is_printed(kind):
    head, rows, _, labels = make_task(300, kind)
    predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(rows, labels=labels)
    frame = without_levels(predictor).predict(rows).to_frame()
    frame = frame[frame["changes"] != ""]
    changed = rows[frame["id"]].astype(np.float64)
    for row, text in zip(changed, frame["changes"], strict=True):
        for concept, value in re.findall(r"concept (\d+) \S+ -> (\S+)", text):
            after = float(value)
            row[int(concept)] = np.log(after / (1 - after)) if "sigmoid" in kind else after
    assert len(frame) > 100
    assert (logits_of(head, changed.astype(np.float32)).argmax(1) == frame["label"]).all()


def test_names_reach_a_terminal_as_text():
    head, rows, _, labels = make_task(100)
    names = {"label_names": [f"\x1b[2J{x}" for x in "abcde"]}
    predictor = sf.ConformalPredictor(head, 0.3, **names).calibrate(rows, labels=labels)
    sets = predictor.predict(rows)
    for text in sets.explain(0), str(sets.why_not(0, int(sets.labels[0].argmin()))):
        assert text.startswith("\\x1b[2J")
