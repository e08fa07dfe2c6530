"""Changes that touch few rows, or each label a little."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import senn_fast as sf
from senn_fast.conformal.drift.shares import ShareWatch, log_e_values

WIDTH, N_STREAMS = 20, 10
IDENTITY = sf.Head([np.eye(WIDTH)], [np.zeros(WIDTH)])


def delays(draw, change, n_rows):
    """Return the rows until the alarm in each stream, which changes right after 2,000 others."""
    found = []
    for seed in range(N_STREAMS):
        rng = np.random.default_rng(seed)
        reference, stream = np.split(draw(rng, 2000 + n_rows), [2000])
        change(stream, reference, rng)
        monitor = sf.DriftMonitor(random_state=seed).fit(reference).update(stream)
        assert set(monitor.moved) <= {3}
        found.append(monitor.alarm_row if monitor.alarm else np.inf)
    return np.array(found)


def dense(rng, n_rows):
    return rng.standard_normal((n_rows, 10))


def latents(rng, n_rows):
    """Each fires in 2% of rows."""
    return np.maximum(dense(rng, n_rows) - stats.norm.ppf(0.98), 0)


@pytest.mark.parametrize("value", [lambda own: -999, lambda own: own.max() + 0.01])
def test_3_percent_of_rows_beyond_the_range(value):
    def change(stream, reference, rng):
        stream[rng.random(len(stream)) < 0.03, 3] = value(reference[:, 3])

    assert (delays(dense, change, 1500) < 1500).sum() >= 9


def test_a_dead_latent_that_fires_in_5_percent_of_rows():
    def change(stream, reference, rng):
        reference[:, 3] = 0
        stream[:, 3] = rng.exponential(size=len(stream)) * (rng.random(len(stream)) < 0.05)

    assert delays(latents, change, 800).max() < 800


def test_a_latent_that_fired_in_2_percent_of_rows_and_dies():
    def change(stream, reference, rng):
        stream[:, 3] = 0

    assert (delays(latents, change, 2400) < 2400).sum() >= 9


def classes(rng, n_rows, is_halved=False):
    """Return rows whose class is mostly their largest activation, and the classes."""
    shares = np.where(is_halved & (rng.permutation(WIDTH) < WIDTH // 2), 0.5, 1)
    labels = rng.choice(WIDTH, n_rows, p=shares / shares.sum())
    return 3 * np.eye(WIDTH)[labels] + rng.standard_normal((n_rows, WIDTH)), labels


def monitor_of_classes(rng, n_rows):
    rows, labels = classes(rng, n_rows)
    names = [f"class {j}" for j in range(WIDTH)]
    predictor = sf.ConformalPredictor(IDENTITY, label_rule="lac", label_names=names)
    predictor.calibrate(rows[:200], labels=labels[:200])
    return sf.DriftMonitor(predictor=predictor, random_state=rng).fit(rows)


def test_half_of_the_classes_half_as_frequent():
    rng, n_rung = np.random.default_rng(0), 0
    for _ in range(N_STREAMS):
        monitor = monitor_of_classes(rng, 6000)
        assert not monitor.update(classes(rng, 1000)[0]).alarm
        if monitor.update(classes(rng, 1500, is_halved=True)[0]).alarm:
            n_rung += 1
            assert 1000 < monitor.alarm_row < 2500
            assert abs(monitor.since - 1000) < 600
            assert "The predicted labels rang the alarm" in monitor.summary()
    assert n_rung >= 9


def test_the_shares_are_the_same_in_any_batches_and_after_a_restart(tmp_path):
    whole, pieces = (monitor_of_classes(np.random.default_rng(0), 1000) for _ in range(2))
    rows, labels = classes(np.random.default_rng(1), 1500)
    rows = np.concatenate([rows[:500], rows[500:][labels[500:] < 8]])
    whole.update(rows)
    for part in np.split(rows, [1, 1, 100, 330, 640, 700]):
        pieces.update(part).save(tmp_path / "monitor")
        pieces = sf.DriftMonitor.load(tmp_path / "monitor")
    assert pieces.summary() == whole.summary()
    assert "since about row 500: class " in whole.summary()
    ours, theirs = (monitor._state.shares.state() for monitor in (whole, pieces))
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_the_watches_shares_of_false_alarm_add_up_to_it():
    state = monitor_of_classes(np.random.default_rng(0), 300)._state
    both = state.activations.martingales, state.misses.martingales
    levels = sum(own.levels @ (1 + own.wealth[0].sum(axis=1)) for own in both)
    assert levels + state.shares.level == pytest.approx(0.01)


@pytest.mark.parametrize(("totals", "size"), [([30, 50, 20], 40), ([3, 0, 90], 5), ([60, 60], 110)])
def test_the_mean_e_value_of_a_random_part_is_at_most_1(totals, size):
    parts = itertools.product(*(range(total + 1) for total in totals[1:]))
    parts = np.array([[size - sum(x), *x] for x in parts if 0 <= size - sum(x) <= totals[0]])
    chances = stats.multivariate_hypergeom.pmf(parts, totals, size)
    assert 0.2 < chances @ np.exp(log_e_values(parts, np.array(totals))) <= 1


def test_shares_ring_falsely_at_most_at_their_level_where_a_repeated_test_does_not():
    rng, n_rung, n_rejected = np.random.default_rng(0), 0, 0
    for _ in range(40):
        labels = rng.choice(5, 100 + 40 * 100, p=[0.5, 0.3, 0.1, 0.05, 0.05])
        watch = ShareWatch.fit(labels[:100], 5, 0.1).after(labels[100:])
        n_rung += bool(watch.alarm)
        blocks = np.eye(5)[labels[100:]].reshape(40, 100, 5).sum(axis=1)
        n_rejected += (stats.chisquare(blocks, blocks.mean(0), axis=1).pvalue < 0.1).any()
    assert n_rung <= 4 < n_rejected
    assert len(watch.starts) < 16


def test_rows_that_the_head_has_no_logits_for_ring_it():
    rows = np.random.default_rng(0).random((600, 3)).astype(np.float32) + 0.1
    predictor = sf.ConformalPredictor(torch.log, label_rule="lac")
    predictor.calibrate(rows[:400], labels=rows[:400].argmax(1))
    monitor = sf.DriftMonitor(predictor=predictor, random_state=0).fit(rows[:400])
    assert monitor.update(-rows[400:]).alarm


def test_an_expert_who_starts_to_err_in_a_tenth_of_the_answers():
    rng = np.random.default_rng(0)
    weights = 4 * rng.standard_normal((4, 6))
    head = torch.nn.Sequential(torch.nn.Sigmoid(), torch.nn.Linear(6, 4))
    head[1].weight.data, head[1].bias.data = torch.tensor(weights).float(), torch.zeros(4)
    concepts = rng.random((6000, 6)) < 0.5
    rows = (2 * concepts - 1 + rng.standard_normal(concepts.shape)).astype(np.float32)
    labels = (concepts @ weights.T + 0.5 * rng.gumbel(size=(6000, 4))).argmax(1)
    asker = sf.InteractivePredictor(head, 0.05, random_state=0)
    asker.calibrate(rows[:2000], concepts=concepts[:2000], labels=labels[:2000])
    monitor = sf.DriftMonitor(predictor=asker, random_state=0).fit(rows[:2000])

    def watch(own, answers):
        dialogue = asker.start(rows[own])
        while not dialogue.done.all():
            dialogue.answer(answers[np.arange(len(answers)), dialogue.questions])
        return monitor.update(rows[own], labels=labels[own], concepts=dialogue.answers)

    assert not watch(slice(2000, 4000), concepts[2000:4000]).alarm
    assert watch(slice(4000, None), concepts[4000:] ^ (rng.random((2000, 6)) < 0.1)).alarm
    assert monitor.alarm_row is None
    assert "The dialogues missed" in monitor.summary()
