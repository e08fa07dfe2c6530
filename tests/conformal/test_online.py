import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import senn_fast as sf
from senn_fast.conformal.metrics import Truths
from tests.support import M, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(6000)
NOISY = ROWS + 2 * np.random.default_rng(1).standard_normal(ROWS.shape, np.float32)
HELD = slice(0, 1500)
FULL_SETS = "ignore:.*sets full, until more rows are fed back"


def calibrated(groups=None, **options):
    cp = sf.ConformalPredictor(HEAD, **{"label_rule": "lac", "random_state": 0} | options)
    return cp.calibrate(ROWS[HELD], concepts=CONCEPTS[HELD], labels=LABELS[HELD], groups=groups)


def batches(first, stop, size):
    return [slice(start, start + size) for start in range(first, stop, size)]


def served(online, rows, labels, size=100, **truth):
    """Return the label sets of a stream, each given before its labels are fed back."""
    sets = []
    for own in batches(0, len(rows), size):
        sets.append(online.predict(rows[own]).labels)
        online.update(rows[own], labels=labels[own], **{x: y[own] for x, y in truth.items()})
    return np.concatenate(sets)


def coverage(cp, sets, truth):
    """Return the hits and the trials of concept sets, as their rule counts them."""
    if isinstance(cp.concept_rule, sf.rules.WeightedL1):
        return sets.contains(truth).sum(), len(truth)
    truths = Truths.of(sets.concepts, *truth.nonzero())
    return [counts.sum() for counts in cp.concept_rule._hits(truths)]


def hits(sets, labels):
    return sets[np.arange(len(sets)), labels]


@pytest.mark.parametrize("rule", ["radius", "lac", "aps"])
def test_it_starts_at_the_calibration_and_recovers_from_drift(rule):
    cp, rows, labels = calibrated(label_rule=rule), NOISY[1500:], LABELS[1500:]
    online, before = sf.OnlinePredictor(cp), cp.predict(rows)
    assert np.array_equal(online.predict(rows).labels, before.labels)
    assert np.array_equal(online.predict(rows).concepts, before.concepts)
    sets = served(online, rows, labels)
    fresh = sf.ConformalPredictor(HEAD, label_rule=rule, random_state=0)
    fresh = fresh.calibrate(NOISY[HELD], labels=LABELS[HELD]).predict(rows).labels
    assert hits(before.labels, labels).mean() < 0.88
    assert hits(sets, labels)[1000:].mean() == pytest.approx(0.9, abs=0.01)
    assert sets[1000:].sum() < 1.1 * fresh[1000:].sum()
    assert online.coverage == {"labels": pytest.approx(hits(sets, labels).mean())}
    assert np.array_equal(cp.predict(rows).labels, before.labels)
    again = served(online, ROWS[1500:4500], LABELS[1500:4500])
    assert again[1000:].sum() < 1.1 * cp.predict(ROWS[2500:4500]).labels.sum()


@pytest.mark.filterwarnings(FULL_SETS)
@pytest.mark.parametrize(
    ("size", "delay", "decay"), [(5, 0, 0), (400, 0, 0), (20, 5, 0), (20, 0, 0.5)]
)
def test_the_misses_are_bounded_against_an_adversary(size, delay, decay):
    """It picks a label outside each set whenever there is one, on ever harder rows."""
    online, waiting, n_missed = sf.OnlinePredictor(calibrated(), step_size=0.01, decay=decay), [], 0
    for own in batches(0, 2000 if size == 5 else 6000, size):
        sets = online.predict(rows := ROWS[own] * (1 + own.start / 1000))
        waiting.append((rows, labels := sets.labels.argmin(1), sets))
        n_missed += (~hits(sets.labels, labels)).sum()
        if len(waiting) > delay:
            rows, labels, sets = waiting.pop(0)
            online.update(rows, labels=labels, sets=sets if delay else None)
        step = min(0.01 * (1 + 0.01 * own.stop) ** -decay, 0.5 / size)
        assert n_missed <= 0.1 * own.stop + 0.1 / step * np.log(0.1 * 1001) + size * (1 + delay)
    assert n_missed >= 0.1 * own.stop - size * (1 + delay)


def test_sets_that_cannot_shrink_stay_whole_and_build_up_no_credit():
    predicted = HEAD(torch.tensor(ROWS)).argmax(1).numpy()
    cp = sf.ConformalPredictor(HEAD).calibrate(ROWS[HELD], labels=predicted[HELD])
    online = sf.OnlinePredictor(cp)
    assert (served(online, ROWS, predicted, 200).sum(1) == 1).all()
    assert hits(served(online, ROWS[:600], LABELS[:600], 50), LABELS[:600])[300:].mean() > 0.85


@pytest.mark.parametrize("rule", ["recall", "joint", "per_concept", "exclusive", "weighted_l1"])
def test_concept_sets_follow_too(rule):
    cp = calibrated(concept_rule=rule)
    online, rows, total = sf.OnlinePredictor(cp), NOISY - 1, np.zeros(2)
    labels_before = online.predict(rows).labels
    for own in batches(1500, 6000, 250):
        sets, truth = online.predict(rows[own]), CONCEPTS[own]
        counted = coverage(cp, sets, truth)
        total += np.array(counted, float)
        online.update(rows[own], concepts=truth)
    assert online.coverage == {"concepts": pytest.approx(total[0] / total[1])}
    assert online.coverage["concepts"] == pytest.approx(0.9, abs=0.01)
    assert np.array_equal(online.predict(rows).labels, labels_before)


def test_both_thresholds_of_three_way_sets_follow_and_are_counted_apart(tmp_path):
    online, rows = sf.OnlinePredictor(calibrated(concept_rule="three_way")), ROWS + 1

    def precision(present, truth=CONCEPTS):
        return 1 - ((present & ~truth).sum(1) / np.maximum(present.sum(1), 1)).mean()

    assert precision(online.predict(rows).present) < 0.87
    given, truth = [], CONCEPTS[1500:4500]
    for own in batches(1500, 4500, 250):
        given.append(online.predict(rows[own]))
        online.update(rows[own], concepts=CONCEPTS[own])
    assert precision(online.predict(rows).present) > 0.89
    found = (np.concatenate([x.concepts for x in given]) & truth).sum(1)
    recall = (found[truth.any(1)] / truth.sum(1)[truth.any(1)]).mean()
    assert online.coverage["concepts"] == pytest.approx(recall)
    present = np.concatenate([x.present for x in given])
    assert 0.88 < online.coverage["present"] <= precision(present, truth)
    online.save(tmp_path / "online")
    assert sf.OnlinePredictor.load(tmp_path / "online").coverage == online.coverage


@pytest.mark.parametrize("are_copied", [True, False])
@pytest.mark.parametrize("rule", ["joint", "per_concept"])
def test_late_concepts_are_judged_by_the_sets_that_were_served(rule, are_copied, monkeypatch):
    if not are_copied:
        monkeypatch.setattr("senn_fast._search.witnesses._MOST_VALUES_COPIED", 0)
    sites, rows, total = np.arange(6000) % 2, NOISY - 1, np.zeros(2)
    cp = calibrated(sites[HELD], concept_rule=rule)
    online, parts = sf.OnlinePredictor(cp, step_size=0.0002), batches(1500, 3000, 250)
    for own, sets in [(own, online.predict(rows[own], groups=sites[own])) for own in parts]:
        truth = CONCEPTS[own]
        total += coverage(cp, sets, truth)
        with pytest.raises(ValueError, match="other activations"):
            online.update(ROWS[own], concepts=truth, groups=sites[own], sets=sets)
        online.update(rows[own], concepts=truth, groups=sites[own], sets=sets)
    assert online.coverage == {"concepts": pytest.approx(total[0] / total[1])}


@pytest.mark.filterwarnings(FULL_SETS)
@pytest.mark.parametrize("by_class", [True, ["a", "b", "a", "b", "b"], "clustered"], ids=str)
def test_each_class_and_group_keeps_its_own_rate_through_restarts(by_class, tmp_path):
    sites = np.where(np.arange(6000) % 2, "noisy", "clean")
    sites[3000::10], rows = "new", np.where(sites[:, None] == "noisy", NOISY, ROWS)
    cp, sets = calibrated(sites[HELD], class_conditional=by_class, alpha=0.2), []
    online, restarted = (sf.OnlinePredictor(cp, window=300, step_size=0.02) for _ in range(2))
    first = cp.predict(rows[HELD], groups=sites[HELD]).labels
    for one in online, restarted:
        assert np.array_equal(one.predict(rows[HELD], groups=sites[HELD]).labels, first)
    np.testing.assert_equal(online.thresholds(group="noisy"), cp.thresholds(group="noisy"))
    for own in batches(1500, 6000, 150):
        sets.append(online.predict(rows[own], groups=sites[own]).labels)
        assert np.array_equal(restarted.predict(rows[own], groups=sites[own]).labels, sets[-1])
        for one in online, restarted:
            one.update(rows[own], labels=LABELS[own], groups=sites[own])
        if own.start % 1500 == 0:
            restarted.save(tmp_path / "restarted")
            restarted = sf.OnlinePredictor.load(tmp_path / "restarted")
    online.save(tmp_path / "online"), restarted.save(tmp_path / "restarted")
    assert (tmp_path / "online").read_bytes() == (tmp_path / "restarted").read_bytes()
    codes = (
        np.arange(M) if by_class is True else np.zeros(M) if by_class == "clustered" else by_class
    )
    table = pd.DataFrame({"site": sites, "code": np.take(codes, LABELS)})[1500:]
    table["excess"] = ~hits(np.concatenate(sets), LABELS[1500:]) - 0.2
    assert table.groupby(["site", "code"]).excess.sum().abs().max() < 30


@pytest.mark.filterwarnings(FULL_SETS)
@pytest.mark.parametrize("options", [{}, {"class_conditional": True}, {"concept_rule": "joint"}])
@pytest.mark.parametrize("are_rounded", [False, True])
def test_late_truth_is_judged_by_the_sets_that_were_served(options, are_rounded, tmp_path):
    rows = np.where(np.arange(6000)[:, None] // 500 % 2, NOISY, ROWS)
    rows = np.sign(rows) * (np.arange(11) < 3) if are_rounded else rows  # then most rows repeat
    online, waiting, covered = sf.OnlinePredictor(calibrated(**options)), [], []
    for own in batches(0, 6000, 50):
        waiting.append((own, online.predict(rows[own])))
        if own.start == 3000:
            online.save(tmp_path / "online")
            online = sf.OnlinePredictor.load(tmp_path / "online")
        if len(waiting) > 15:
            own, sets = waiting.pop(0)
            online.update(rows[own], concepts=CONCEPTS[own], labels=LABELS[own])
            covered.append(hits(sets.labels, LABELS[own]))
    assert online.coverage["labels"] == pytest.approx(np.mean(covered))
    assert np.mean(covered) > 0.87


def test_rows_that_were_forgotten_need_their_sets(monkeypatch):
    monkeypatch.setattr("senn_fast.conformal.served.MOST_ROWS", 100)
    online = sf.OnlinePredictor(calibrated())
    first, *_ = [online.predict(ROWS[own]) for own in batches(0, 200, 50)]
    online.update(ROWS[150:200], labels=LABELS[150:200])
    with pytest.raises(ValueError, match="Pass them as sets="):
        online.update(ROWS[:50], labels=LABELS[:50])
    online.update(ROWS[:50], labels=LABELS[:50], sets=first)


def test_its_state_does_not_grow(tmp_path):
    online, sizes = sf.OnlinePredictor(calibrated(), window=200), []
    for _ in range(3):
        for _ in range(2 ** max(0, len(sizes) - 1)):
            online.update(sparse.csr_array(ROWS), concepts=CONCEPTS, labels=LABELS)
        online.save(tmp_path / "online")
        sizes.append((tmp_path / "online").stat().st_size)
    assert max(sizes) < 1.01 * sizes[0]


def test_a_bad_batch_leaves_the_state_as_it_was(tmp_path):
    online = sf.OnlinePredictor(cp := calibrated(concept_names=[f"c{j}" for j in range(11)]))
    late_nan, sets = ROWS.copy(), online.predict(ROWS[:3])
    online.update(ROWS[3:50], labels=LABELS[3:50]).save(tmp_path / "before")
    late_nan[-1, 2] = np.nan
    joint = calibrated(concept_rule="joint").predict(ROWS[:3])
    other = pd.DataFrame(ROWS, columns=["age", *cp.concept_names[1:]])
    weighted = sf.ConformalPredictor(HEAD).calibrate(
        ROWS[HELD], labels=LABELS[HELD], weights=np.ones(1500)
    )
    for call, message in [
        (lambda: online.update(late_nan, labels=LABELS), "nan in row 5999"),
        (lambda: online.update(ROWS[:, 1:], labels=LABELS), "has 10 concepts"),
        (lambda: online.update(other, labels=LABELS), "'age' in place of 'c0'"),
        (lambda: online.update(ROWS, concepts=CONCEPTS, labels=LABELS + 1), "there are 5 labels"),
        (lambda: online.update(ROWS, labels=LABELS, sets=sets), "sets has 3 rows"),
        (lambda: online.update(ROWS, labels=LABELS, sets=sets.labels), r"shape \(6000, 5\)"),
        (lambda: online.update(ROWS[3:6], labels=LABELS[3:6], sets=sets), "other activations"),
        (lambda: online.update(ROWS[2::-1], labels=LABELS[2::-1], sets=sets), "another order"),
        (lambda: online.update(ROWS[:3], concepts=CONCEPTS[:3], sets=joint), "concept_rule"),
        (lambda: online.update(ROWS[:0], labels=LABELS[:3]), "3 rows"),
        (lambda: online.update(ROWS, labels=LABELS, groups=LABELS), "had no groups"),
        (lambda: online.update(ROWS), "pass concepts=, labels= or both"),
        (lambda: sf.OnlinePredictor(cp, window=5), "window is too small"),
        (lambda: sf.OnlinePredictor(cp, decay=1), "decay must be below 1"),
        (lambda: sf.OnlinePredictor(weighted), "without weights"),
        (lambda: sf.OnlinePredictor(calibrated(label_rule="naive")), "not conformal"),
        (lambda: sf.OnlinePredictor(sf.ConformalPredictor(HEAD)), "call calibrate first"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    online.update(ROWS[:0], concepts=CONCEPTS[:0], labels=[]).save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
