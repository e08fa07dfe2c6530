import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse, stats

import senn_fast as sf
from senn_fast._kernels import native
from senn_fast.conformal.drift import martingales
from senn_fast.conformal.drift.bag import Bag
from senn_fast.conformal.drift.martingales import Martingales, default_bets
from senn_fast.conformal.history import History
from tests.support import make_task

WIDTH = 20
NAMES = [f"c{j}" for j in range(WIDTH)]


def correlated(n_rows, seed):
    mixing, rng = np.random.default_rng(0).standard_normal((5, WIDTH)), np.random.default_rng(seed)
    rows = rng.standard_normal((n_rows, 5)) @ mixing + 0.5 * rng.standard_normal((n_rows, WIDTH))
    return rows.astype(np.float32)


REFERENCE, QUIET, LATER = correlated(1200, 1), correlated(1500, 2), correlated(200, 3)


def fitted(**options):
    return sf.DriftMonitor(random_state=0, **options).fit(REFERENCE)


def saved_bytes(monitor, folder):
    monitor.save(folder / "monitor")
    return (folder / "monitor").read_bytes()


def test_p_values_rank_each_score_among_all_before_it():
    rng = np.random.default_rng(0)
    scores, uniform = rng.integers(6, size=(90, 3)) * 1.0, rng.random(40)
    empty = Bag.empty(scores[:20])
    bins = empty.bins(scores[20:])
    found = empty.with_bins(bins[:30]).p_values(bins[30:], uniform)
    for row, (own, draw) in enumerate(zip(bins[30:], uniform, strict=True)):
        bag = bins[: 31 + row]
        assert found[row] == pytest.approx((bag < own).mean(0) + draw * (bag == own).mean(0))


def test_a_martingale_is_the_mixture_over_bets_and_starts():
    scores = np.random.default_rng(0).standard_normal((120, 1)) + np.arange(120)[:, None] / 50
    bag, bets = Bag.empty(scores[:20]), default_bets()
    assert bets.mean(0) == pytest.approx(1)
    uniform = np.random.default_rng(7).random(100)
    factors = bets[(bag.p_values(bag.bins(scores[20:]), uniform)[:, 0] * len(bets)).astype(int)]
    prior = -np.diff(1000 / (1000 + np.arange(101)))
    value = 1 - prior.sum() + sum(prior[k] * factors[k:].prod(0).mean() for k in range(100))
    found = Martingales.start(bag, np.array([0.1]), [0], 7).after(scores[20:])
    assert found.history.last == pytest.approx(0.1 * value)


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
@pytest.mark.parametrize("n_bets", [3, 10, 16])
def test_the_kernel_bets_as_numpy_does(instruction_set, n_bets, monkeypatch):
    """The last measure moves so far that its wealth reaches the cap."""
    scores = np.random.default_rng(0).standard_normal((20_000, 4))
    scores[:, 1], scores[19_000:, 3] = scores[:, 1].round(), -9
    bag, bets = Bag.empty(scores[:50]), default_bets()[:, :n_bets]
    start = Martingales.start(
        bag.with_bins(bag.bins(scores[50:18_900])), np.full(4, 0.01), [0], 7, bets
    )
    with native.forced(instruction_set), monkeypatch.context() as patch:
        patch.delattr(Martingales, "_bet")
        ours = start.after(scores[18_900:18_907]).after(scores[18_907:])
    monkeypatch.setattr(martingales, "native_if_built", lambda: None)
    expected = start.after(scores[18_900:])
    assert expected.peaks[3] > 1e190
    assert (ours.wealth == expected.wealth).all()
    for name, values in expected.state("all").items():
        np.testing.assert_allclose(ours.state("all")[name], values, 1e-12)


@pytest.mark.parametrize("kind", ["continuous", "tied", "constant"])
def test_a_long_stream_after_a_small_bag_rings_at_most_at_its_level(kind):
    """A fixed bag of 20 rows would ring on most of these streams."""
    rng, n_rung = np.random.default_rng(0), 0
    for seed in range(100 if kind == "constant" else 2):  # equal columns share their p-values
        scores = rng.standard_normal((300, 1) if kind == "constant" else (3000, 150))
        scores = {"continuous": scores, "tied": (scores > 1) * 1.0, "constant": 0 * scores}[kind]
        bag = Bag.empty(scores[:30])
        bag, levels = bag.with_bins(bag.bins(scores[30:50])), np.full(scores.shape[1], 0.2)
        n_rung += (Martingales.start(bag, levels, [0], seed).after(scores[50:]).peaks >= 1).sum()
    assert n_rung <= 0.2 * (100 if kind == "constant" else 300)


def test_the_monitor_rings_falsely_at_most_at_its_level():
    rng = np.random.default_rng(0)
    streams = np.maximum(rng.standard_t(3, (40, 700, 3)), 0) @ rng.standard_normal((3, 4))
    monitors = [sf.DriftMonitor(0.2, random_state=rng).fit(x[:60]).update(x[60:]) for x in streams]
    assert sum(monitor.alarm for monitor in monitors) <= stats.binom.ppf(0.9, 40, 0.2)


def changed(kind):
    rows, spread = LATER.copy(), REFERENCE.std(0)
    if kind == "noise":
        return rows + np.random.default_rng(0).standard_normal(rows.shape), None
    if kind == "dead":
        rows[:, [3, 11]] = 0
        return rows, {"c3", "c11"}
    rows[:, 7] += {"up": 3, "down": -1}[kind] * spread[7]
    return rows, {"c7"}


@pytest.mark.parametrize("kind", ["noise", "dead", "up", "down"])
def test_a_change_is_found_dated_and_named(kind):
    monitor, (rows, moved) = fitted(concept_names=NAMES).update(QUIET), changed(kind)
    assert (monitor.alarm, monitor.since, monitor.moved, monitor.suspects) == (False, None, [], [])
    assert monitor.summary() == "No alarm in 1500 rows, at false_alarm=0.01."
    assert monitor.update(rows).alarm
    assert 1500 <= monitor.alarm_row < 1560
    assert abs(monitor.since - 1500) < 20
    assert set(monitor.moved) == moved if moved else len(monitor.suspects) >= 15
    assert (monitor.moved or monitor.suspects)[0] in monitor.summary()
    assert monitor.update(QUIET).alarm
    assert not monitor.fit(REFERENCE).alarm


def test_a_rare_concept_that_dies_and_a_constant_one_that_wakes():
    rows = np.maximum(np.random.default_rng(0).standard_normal((4000, 4)) - 1.5, 0)
    rows[:, 1], rows[2000:, 0], rows[3900:, 1] = 0, 0, -0.01
    assert sf.DriftMonitor(random_state=0).fit(rows[:2000]).update(rows[2000:]).moved == [0, 1]


def test_another_precision_of_the_same_values_is_no_drift():
    rows = np.random.default_rng(0).choice([0.1, 0.3, 0.7], (3000, 3))
    monitor = sf.DriftMonitor(random_state=0).fit(rows[:1500])
    assert not monitor.update(rows[1500:].astype(np.float32)).alarm


def test_neither_batches_nor_a_restart_change_anything(tmp_path):
    stream = np.concatenate([QUIET[:300], changed("up")[0], 1e10 * QUIET[300:600]])
    whole, pieces = fitted().update(stream), fitted()
    kinds = [np.asarray, torch.tensor, sparse.csr_array, pd.DataFrame, pl.DataFrame, np.asarray]
    for kind, part in zip(kinds, np.split(stream, [1, 1, 45, 310, 500]), strict=True):
        pieces.update(kind(part)).save(tmp_path / "monitor")
        pieces = sf.DriftMonitor.load(tmp_path / "monitor")
    assert pieces.summary() == whole.summary()
    ours, theirs = (x._state.activations.martingales.state("") for x in (whole, pieces))
    assert all(np.array_equal(ours[x], theirs[x]) and np.isfinite(ours[x]).all() for x in ours)


def test_a_history_stays_small_and_keeps_its_rows():
    history, rows = History.starting_at(0), np.arange(1.0, 20_002)[:, None]
    for part in np.split(rows, [3, 2049, 2050, 9000]):
        history = history.extended(part)
    numbers, figures = history.curve()
    assert len(numbers) <= 2049
    assert numbers.tolist() == figures[:, 0].tolist() == [*range(16, 20_001, 16), 20_001]


def test_no_threads_update_is_lost():
    monitor = fitted()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(monitor.update, np.split(QUIET[:800], 8)))
    assert monitor.n_rows == 800


@pytest.mark.parametrize("options", [{}, {"label_rule": "lac", "class_conditional": True}], ids=str)
def test_labels_show_a_drift_that_the_activations_do_not(options, tmp_path):
    head, rows, _, labels = make_task(3000)
    cp = sf.ConformalPredictor(head, **options).calibrate(rows[:1500], labels=labels[:1500])
    monitor = sf.DriftMonitor(predictor=cp, random_state=0).fit(rows[:1500])
    assert not monitor.update(rows[1500:2500], labels=labels[1500:2500]).alarm
    missed = 1 - cp.evaluate(rows[1500:2500], labels=labels[1500:2500]).labels.coverage
    assert f"missed {missed:.1%} of 1000 labelled rows" in monitor.summary()
    monitor.update(rows[2500:]).save(tmp_path / "monitor")
    monitor = sf.DriftMonitor.load(tmp_path / "monitor")
    assert monitor.update_labels(rows[2500:], np.roll(labels[2500:], 1)).alarm
    assert (monitor.n_rows, monitor.alarm_row, monitor.moved) == (1500, None, [])
    since, rate = re.search(r"Since about (\d+), they missed (.+)%", monitor.summary()).groups()
    assert abs(int(since) - 1000) < 60
    assert float(rate) > 20


def test_names_choose_the_columns_of_a_frame():
    frame = pd.DataFrame(make_task(300)[1], columns=NAMES[:11])
    other = frame.iloc[:, ::-1].rename(columns=str.upper).assign(age=40)
    first, second = (sf.DriftMonitor(random_state=0).fit(frame[:200]) for _ in range(2))
    first.update(frame[200:])
    second.update(other[200:])
    np.testing.assert_array_equal(
        *(x._state.activations.martingales.wealth for x in (first, second))
    )


def test_a_bad_batch_leaves_the_state_as_it_was(tmp_path):
    head, rows, _, labels = make_task(7000)
    frame = pd.DataFrame(rows, columns=NAMES[:11])
    cp = sf.ConformalPredictor(head, label_rule="lac").calibrate(frame[:200], labels=labels[:200])
    monitor = sf.DriftMonitor(predictor=cp).fit(frame[:200]).update(frame[200:300])
    before, late_nan = saved_bytes(monitor, tmp_path), rows.copy()
    late_nan[-1, 2] = np.nan
    for call, message in [
        (lambda: monitor.update(late_nan), "nan in row 6999"),
        (lambda: monitor.update(rows[:, 1:]), "has 10 concepts, but the monitor was fitted on 11"),
        (lambda: monitor.update(frame.rename(columns={"c0": "age"})), "'age' in place of 'c0'"),
        (lambda: monitor.update(rows, labels=labels + 3), "there are 5 labels"),
        (lambda: monitor.update(rows[:2], labels=["cat", "dog"]), "'cat' in row 0"),
        (lambda: monitor.update_labels(rows, labels[1:]), "labels has 6999 rows"),
        (lambda: monitor.fit(rows[:29]), "at least 30 rows"),
        (lambda: fitted().update(QUIET[:2], labels=[0, 1]), "labels need a predictor"),
        (lambda: sf.DriftMonitor().update(rows), "call fit first"),
        (lambda: sf.DriftMonitor(1), "false_alarm must lie"),
        (lambda: fitted(concept_names=["a"]), "has 1 names"),
        (lambda: sf.OnlinePredictor.load(tmp_path / "monitor"), "but a senn_fast drift_monitor"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert saved_bytes(monitor, tmp_path) == before
