import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse, stats
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from senn_fast.conformal.calibrators import learn_then_test as ltt
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from tests.support import C, logits_of, make_deep_module, make_module, make_rows, make_task


def confident_labels(logits):
    return (4 * logits + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(1)


HEAD, ROWS, NEW = make_module("sigmoid_mlp"), make_rows(1500), make_rows(300, seed=1)
LABELS = confident_labels(logits_of(HEAD, ROWS) / 2)
NAMES = [f"label {i}" for i in range(5)]


def binned(confidences, is_wrong):
    bins = np.where(is_wrong, ltt.WRONG, ltt.RIGHT)
    bins[ltt.pilot_rows(len(bins))] = ltt.PILOT
    return SortedScores.of(BinnedScores(confidences, bins, bins, 3), None)


GRID = (np.arange(10_000) + 0.5) / 10_000
ERRORS = {
    "falling": 0.3 * (1 - GRID) ** 2,
    "just too high everywhere": np.full(len(GRID), 0.0501),
    "highest at the top": np.where(GRID > 0.97, 0.3, 0.2 * (1 - GRID) ** 2),
    "wavy": 0.05 + 0.05 * np.cos(40 * (1 - GRID) + 3),
}


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.parametrize("n_values", [10_000, 20])
def test_the_bound_holds_at_its_confidence(name, n_values):
    rng, errors, values = np.random.default_rng(0), ERRORS[name], GRID * n_values // 1
    n_broken = n_accepting = 0
    for places in rng.integers(len(GRID), size=(200, 2000)):
        scores = binned(values[places], rng.random(2000) < errors[places])
        if (accepted := values > ltt.lowest_threshold(scores, Level(0.05, 0.9), {})).any():
            n_broken, n_accepting = n_broken + (errors[accepted].mean() > 0.05), n_accepting + 1
    assert n_broken <= stats.binom.ppf(0.99, 200, 0.1)
    assert n_accepting > 190 or name != "falling"


def test_the_threshold_is_the_last_that_an_exact_test_passes():
    confidences = np.arange(1000.0)
    scores = binned(confidences, (confidences < 300) & (confidences % 3 == 0))
    threshold = ltt.lowest_threshold(scores, Level(0.05, 0.95), {})

    def p_value(limit):
        right, wrong = ((scores.bin(x) > limit).sum() for x in (ltt.RIGHT, ltt.WRONG))
        return stats.binomtest(wrong, right + wrong, 0.05, "less").pvalue

    assert p_value(threshold) <= 0.05 < p_value(threshold - 0.5)


def test_one_early_error_does_not_end_the_sequence():
    confidences = np.arange(3000.0)
    assert (
        ltt.lowest_threshold(binned(confidences, confidences > 2990), Level(0.05, 0.95), {})
        == -np.inf
    )


class Gap(sf.rules.LabelScore):
    def scores(self, batch):
        return batch.logits.amax(1, keepdim=True) - batch.logits


@pytest.mark.parametrize("score", ["probability", "radius", Gap()], ids=["p", "radius", "own"])
def test_rows_above_the_threshold_are_accepted_and_a_restart_changes_nothing(score, tmp_path):
    gate = sf.SelectivePredictor(HEAD, 0.1, score=score).calibrate(ROWS, labels=LABELS)
    logits, decisions = logits_of(HEAD, NEW), gate.predict(NEW)
    confidences = {
        "probability": softmax(logits, 1).max(1),
        "radius": np.sort(sf.label_radius(HEAD, NEW))[:, 1],
    }.get(score, np.diff(np.sort(logits))[:, -1])
    assert np.array_equal(decisions.label, logits.argmax(1))
    assert np.array_equal(decisions.accepted, confidences > gate.threshold)
    assert 0.05 < decisions.accepted.mean() < 0.95
    gate.save(path := tmp_path / "gate")
    if isinstance(score, Gap):
        with pytest.raises(ValueError, match=r"load\(path, score=Gap"):
            sf.SelectivePredictor.load(path)
    again = sf.SelectivePredictor.load(path, score=score)
    assert np.array_equal(again.predict(NEW).accepted, decisions.accepted)
    assert again.summary() == gate.summary()
    again.max_error = 0.15
    assert again.predict(NEW).accepted.sum() > decisions.accepted.sum()


def test_probabilities_that_round_to_1_are_still_ranked():
    margins = np.linspace(50, 150, 1000)[:, None]
    labels = (margins[:, 0] > 100).astype(int)
    gate = sf.SelectivePredictor(sf.Head([np.ones((1, 1))], [np.zeros(1)]))
    assert 0.5 < gate.calibrate(margins, labels=labels).predict(margins).accepted.mean() < 0.53


def test_a_head_that_is_not_fused_and_one_with_context():
    head, scale = make_deep_module("gelu"), np.ones((1500, 1), np.float32)
    labels = confident_labels(logits_of(head, ROWS))
    plain = sf.SelectivePredictor(head).calibrate(ROWS, labels=labels)
    scaled = sf.SelectivePredictor(lambda x, by: head(x * by))
    scaled.calibrate(ROWS, labels=labels, context=scale)
    accepted = plain.predict(torch.tensor(NEW)).accepted
    assert accepted.any()
    assert accepted.tolist() == scaled.predict(NEW, context=scale[:300]).accepted.tolist()


def test_labels_come_back_as_they_were_given(tmp_path):
    chosen, frame = logits_of(HEAD, NEW).argmax(1), pd.DataFrame(NEW, index=range(300, 0, -1))
    named = sf.SelectivePredictor(HEAD, 0.1, label_names=NAMES)
    named.calibrate(ROWS, labels=np.take(NAMES, LABELS)).save(tmp_path / "gate")
    label = sf.SelectivePredictor.load(tmp_path / "gate").predict(frame).label
    assert label.tolist() == np.take(NAMES, chosen).tolist()
    assert label.index.equals(frame.index)
    from_1 = sf.SelectivePredictor(HEAD, 0.1).calibrate(ROWS, labels=LABELS + 1)
    assert np.array_equal(from_1.predict(sparse.csr_array(NEW)).label, chosen + 1)
    classifier = LogisticRegression().fit(expit(ROWS), 10 * LABELS)
    gate = sf.SelectivePredictor(classifier, 0.3).calibrate(expit(ROWS), labels=10 * LABELS)
    assert np.array_equal(gate.predict(expit(NEW)).label, classifier.predict(expit(NEW)))


@pytest.mark.parametrize(
    ("n_rows", "labels", "why"),
    [
        (1, LABELS, "needs at least 59 accepted rows with no error, and there are 1"),
        (50, LABELS, "needs at least 59 accepted rows with no error, and there are 45"),
        (1500, LABELS[::-1], r"Of the 118 most confident calibration rows, \d+ are wrong"),
    ],
)
def test_it_says_why_it_accepts_nothing(n_rows, labels, why):
    with pytest.warns(UserWarning, match=why):
        gate = sf.SelectivePredictor(HEAD).calibrate(ROWS[:n_rows], labels=labels[:n_rows])
    with pytest.warns(UserWarning, match=why):
        assert not gate.predict(NEW).accepted.any()


def test_bad_input_leaves_the_calibration():
    frame = pd.DataFrame(ROWS, columns=[f"c{j}" for j in range(C)])
    gate = sf.SelectivePredictor(HEAD, 0.1).calibrate(frame, labels=LABELS)
    before, shuffled = gate.summary(), pd.Series(LABELS).sample(frac=1, random_state=0)
    for call, message in [
        (lambda: gate.calibrate(frame.shift(), labels=LABELS), "nan in row 0, concept c0"),
        (lambda: gate.calibrate(frame, labels=LABELS + 9), "there are 5 labels"),
        (lambda: gate.calibrate(frame[::-1], labels=shuffled), "another order"),
        (
            lambda: gate.predict(frame.rename(columns={"c0": "age"})),
            "columns of activations differ",
        ),
        (lambda: gate.predict(NEW[:, 1:]), "has 10 concepts"),
        (lambda: sf.SelectivePredictor(HEAD, 5), "max_error must lie strictly between"),
        (lambda: sf.SelectivePredictor(HEAD, confidence=95), "confidence must lie"),
        (lambda: sf.SelectivePredictor(HEAD, score="top"), "'probability', 'radius'"),
        (lambda: sf.SelectivePredictor(HEAD).predict(NEW), "call calibrate first"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert gate.summary() == before


@pytest.mark.parametrize("kind", ["linear", "sigmoid_mlp"])
def test_the_nearest_other_label_is_that_of_a_search_of_all(kind):
    head, rows, _, labels = make_task(300, kind)
    gate = sf.SelectivePredictor(head, 0.6, score="radius").calibrate(rows, labels=labels)
    nearest = np.sort(sf.label_radius(head, rows), axis=1)[:, 1]
    np.testing.assert_array_equal(np.sort(gate._confidences()[None].values), np.sort(nearest))
