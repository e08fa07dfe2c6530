"""Abstention, drift, online calibration and clustered classes, against MAPIE, crepes and TorchCP.

Only ``test_cost`` is timed.
"""

import copy
import pickle
import time
import warnings

import numpy as np
import pytest
import torch

import senn_fast as sf
from benchmarks.models import N_CALIBRATION
from benchmarks.timing import side_by_side
from senn_fast.conformal.calibrators import learn_then_test as ltt
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

N_QUIET = 5000


def arrays(model):
    return model.activations.numpy(), model.labels.numpy()


def by_mapie(probabilities, labels, max_error, method):
    """Return the threshold on the top probability, or ``inf``."""
    library = pytest.importorskip("mapie.risk_control")
    error = library.BinaryRisk(lambda y, own: own != y, lambda _, own: ~np.isnan(own), False)
    controller = library.MultiClassificationLTTController(
        lambda rows: rows, [error], [max_error], 0.95, library.abstention_rate, fwer_method=method
    )
    with warnings.catch_warnings(action="ignore"):
        return min(controller.calibrate(probabilities, labels).valid_predict_params, default=np.inf)


@pytest.mark.parametrize("max_error", [0.05, 0.02])
def test_abstention(report, model, max_error):
    """All held-out rows are the population, so that a threshold's true error is known."""
    (rows, labels), rng = arrays(model), np.random.default_rng(0)
    probabilities = model.head(model.activations).double().softmax(1).numpy()
    top, is_wrong = probabilities.max(1), probabilities.argmax(1) != labels
    head, methods = sf.Head.from_module(model.head), ["bonferroni_holm", "fixed_sequence"]
    shares = []
    for drawn in rng.integers(len(rows), size=(50, N_CALIBRATION)):
        gate = sf.SelectivePredictor(head, max_error)
        with warnings.catch_warnings(action="ignore"):
            accepted = gate.calibrate(rows[drawn], labels=labels[drawn]).predict(rows).accepted
        theirs = [by_mapie(probabilities[drawn], labels[drawn], max_error, x) for x in methods]
        shares.append([accepted.mean(), *((top >= x).mean() for x in theirs)])
    ours, *theirs = np.mean(shares, axis=0)
    for method, share in zip(methods, theirs, strict=True):
        report(f"accepted: MAPIE, {method}", share)
    report("accepted", ours, at_least=max(theirs))

    # The test is nearly exact, so it takes thousands of calibrations to tell its rate from 5%.
    broken, kinds = [], np.where(is_wrong, ltt.WRONG, ltt.RIGHT)
    for _ in range(5000):
        bins = kinds[drawn := rng.integers(len(rows), size=N_CALIBRATION)]
        bins[ltt.pilot_rows(N_CALIBRATION)] = ltt.PILOT
        scores = SortedScores.of(BinnedScores(top[drawn], drawn, bins, 3), None)
        accepted = top > ltt.lowest_threshold(scores, Level(max_error, 0.95), {})
        broken.append((is_wrong & accepted).sum() > max_error * accepted.sum())
    report("bound broken", np.mean(broken), at_most=0.05)


def test_false_alarms(report, one_model, request):
    rows, rng, evidence = arrays(one_model)[0], np.random.default_rng(0), []
    for _ in range(request.config.getoption("--streams")):
        monitor = sf.DriftMonitor(random_state=rng).fit(rng.choice(rows, N_CALIBRATION))
        monitor.update(rng.choice(rows, 100_000))
        evidence.append(monitor._state.activations.martingales.peaks.max())
    # The martingales do not depend on false_alarm, so one run shows every level.
    for false_alarm in 0.01, 0.1:
        share = np.mean(np.array(evidence) >= 0.01 / false_alarm)
        report(f"alarms at false_alarm={false_alarm}", share, at_most=false_alarm)


def drifted(rows, kind, rng):
    """Return the changed rows, and the concepts that were changed."""
    if kind == "noise":
        return rows + 2 * rng.standard_normal(rows.shape, np.float32), range(rows.shape[1])
    size = 1 if kind == "shift" else rows.shape[1] // 10
    rows, moved = rows.copy(), rng.choice(rows.shape[1], size, replace=False)
    own = rows[:, moved]
    rows[:, moved] = {"shift": own + 3 * own.std(0), "dead": 0, "stuck": own.mean(0)}[kind]
    return rows, moved.tolist()


def delay_of_crepes(scores, seed):
    """Return that of the first of its martingales to reach 100 after the change."""
    library = pytest.importorskip("crepes.martingales")
    p_values = library.semi_online_p_values(scores, seed=seed)[N_CALIBRATION:]
    kinds = library.SimpleJumper, library.SleeperStayer, library.SleeperDrifter
    rows = [kind().apply(p_values, c=100) - N_QUIET for kind in kinds]
    return min(row for row in [*rows, len(p_values) - N_QUIET] if row >= 0)


@pytest.mark.parametrize("kind", ["noise", "shift", "dead", "stuck"])
def test_drift(report, one_model, kind):
    """A dead concept is 0, and a stuck one is at its mean. crepes is stopped after 1,000 rows."""
    delays, theirs, named, suspected, n_wrong = [], [], [], [], 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        reference, quiet, later, _ = np.split(
            rng.permutation(arrays(one_model)[0]), N_CALIBRATION + np.array([0, 5000, 6000])
        )
        later, moved = drifted(later, kind, rng)
        monitor = sf.DriftMonitor(random_state=seed).fit(reference).update(quiet)
        assert not monitor.alarm
        assert monitor.update(later[:200]).alarm
        delays.append(monitor.alarm_row + 1 - N_QUIET)
        named.append(np.isin(moved, monitor.moved).mean())
        suspected.append(np.isin(moved, monitor.moved + monitor.suspects).mean())
        n_wrong += len(set(monitor.moved) - set(moved))
        whole = torch.from_numpy(np.concatenate([reference, quiet, later]))
        theirs.append(
            1 + delay_of_crepes(1 - one_model.head(whole).softmax(1).amax(1).numpy(), seed)
        )
    report("rows to the alarm: crepes, median", np.median(theirs))
    report("rows to the alarm: median", np.median(delays))
    report("rows to the alarm: most", max(delays), at_most=min(200, min(theirs) - 1))
    report("named wrongly", n_wrong, at_most=0)
    report("named in moved", np.mean(named), at_least=None if kind == "noise" else 1)
    report("named in moved or suspects", np.mean(suspected))


def quietly_changed(kind, rows, rng):
    """Return 2,000 reference rows, and a stream in which one concept has changed from the start."""
    rows, concept = rng.permutation(rows)[:8000], rng.integers(rows.shape[1])
    if kind in ("wakes", "dies"):  # latents that each fire in 2% of rows
        rows = np.maximum(rows - np.quantile(rows, 0.98, axis=0), 0)
        rows[0 if kind == "wakes" else 2000 :, concept] = 0
    reference, stream = np.split(rows, [2000])
    value, share = {
        "far beyond": (-999, 0.03),
        "just beyond": (reference[:, concept].max() + 0.01, 0.03),
        "wakes": (1, 0.05),
        "dies": (0, 1),
    }[kind]
    stream[rng.random(len(stream)) < share, concept] = value
    return reference, stream


def report_delays(report, monitors, target):
    delays = np.array([x.alarm_row + 1 if x.alarm else np.inf for x in monitors])
    report("rows to the alarm: median", np.median(delays))
    report("alarms within 1,500 rows", np.mean(delays <= 1500), at_least=target)
    report("alarms within 3,000 rows", np.mean(delays <= 3000))


@pytest.mark.parametrize("kind", ["far beyond", "just beyond", "wakes", "dies"])
def test_quiet_drift(report, one_model, kind):
    rng, monitors = np.random.default_rng(0), []
    for _ in range(50):
        reference, stream = quietly_changed(kind, arrays(one_model)[0], rng)
        monitors.append(sf.DriftMonitor(random_state=rng).fit(reference).update(stream[:3000]))
    report_delays(report, monitors, 0.9 if "beyond" in kind else None)


@pytest.mark.parametrize("n_reference", [2000, N_CALIBRATION])
def test_drift_of_classes(report, one_model, n_reference):
    """A random half of the classes become half as frequent. The monitor is given no labels."""
    (rows, labels), rng, monitors = arrays(one_model), np.random.default_rng(0), []
    for _ in range(50):
        held, later = np.split(rng.permutation(len(rows)), [n_reference])
        is_halved = rng.permutation(labels.max() + 1) % 2 == 0
        later = later[~is_halved[labels[later]] | (rng.random(len(later)) < 0.5)][:3000]
        cp = sf.ConformalPredictor(one_model.head, label_rule="lac")
        cp.calibrate(rows[held], labels=labels[held])
        monitor = sf.DriftMonitor(predictor=cp, random_state=rng).fit(rows[held])
        monitors.append(monitor.update(rows[later]))
    report_delays(report, monitors, 0.9 if n_reference == N_CALIBRATION else None)


def test_online(report, model):
    (rows, labels), rng = arrays(model), np.random.default_rng(0)
    noisy, held = drifted(rows, "noise", rng)[0], slice(N_CALIBRATION)
    cp = sf.ConformalPredictor(model.head, label_rule="radius").calibrate(
        rows[held], labels=labels[held]
    )
    online, sets = sf.OnlinePredictor(cp), []
    for first in range(N_CALIBRATION, N_CALIBRATION + 4000, 50):
        own = slice(first, first + 50)
        sets.append(online.predict(noisy[own]).labels)
        online.update(noisy[own], labels=labels[own])
    sets, scored = np.concatenate(sets)[1000:], slice(N_CALIBRATION + 1000, N_CALIBRATION + 4000)
    report("coverage: split", cp.evaluate(noisy[scored], labels=labels[scored]).labels.coverage)
    report("coverage", sets[np.arange(3000), labels[scored]].mean(), at_least=0.885, at_most=0.915)
    fresh = cp.calibrate(noisy[held], labels=labels[held]).predict(noisy[scored]).labels
    report("size over a fresh calibration's", sets.sum() / fresh.sum(), at_most=1.15)


@pytest.mark.parametrize("alpha", [0.1, 0.05])
def test_clustered_classes(report, one_model, alpha):
    """The 100 concepts are the classes, with 60 calibration rows each, and the score is LAC."""
    with warnings.catch_warnings(action="ignore"):
        library = pytest.importorskip("torchcp").classification
    logits, labels, figures = one_model.activations, one_model.concepts, []
    torch.manual_seed(0)
    for seed in range(20):
        held, new = torch.randperm(len(labels)).tensor_split([N_CALIBRATION])
        with warnings.catch_warnings(action="ignore"):
            peer = library.predictor.ClusteredPredictor(library.LAC(), device="cpu")
            peer.calculate_threshold(logits[held], labels[held], alpha)
        all_sets = [peer.predict_with_logits(logits[new]).bool()]
        for by_class in "clustered", False:
            options = {"label_rule": "lac", "class_conditional": by_class, "random_state": seed}
            cp = sf.ConformalPredictor(torch.nn.Identity(), alpha, **options)
            all_sets.append(
                cp.calibrate(logits[held], labels=labels[held]).predict(logits[new]).labels
            )
        for sets in all_sets:
            hits = sets[torch.arange(len(new)), labels[new]].double()
            coverages = labels[new].bincount(hits) / labels[new].bincount()
            figures.append([(coverages - 1 + alpha).abs().mean(), sets.sum() / len(new)])
    theirs, ours, marginal = np.reshape(figures, (-1, 3, 2)).mean(axis=0)
    for place, name in enumerate(["class coverage gap", "mean size"]):
        report(f"{name}: one threshold", marginal[place])
        report(f"{name}: TorchCP", theirs[place])
        report(name, ours[place], at_most=theirs[place])


@pytest.fixture(params=["monitor", "online"])
def streaming(request, model):
    """A predictor of a fused MLP head, something to update, and the call that updates it."""
    if not model.kind.endswith("mlp"):
        pytest.skip("the target is for MLP heads")
    rows, labels = arrays(model.calibration)
    cp = sf.ConformalPredictor(model.head, label_rule="radius")
    cp.calibrate(rows, concepts=model.calibration.concepts, labels=labels)
    if request.param == "online":
        return cp, sf.OnlinePredictor(cp), lambda own, x, y: own.update(x, labels=y)
    return cp, sf.DriftMonitor(random_state=0).fit(rows), lambda own, x, _: own.update(x)


@pytest.mark.parametrize("size", [1, 100, 4000])
def test_cost(benchmark, report, model, streaming, size):
    (cp, own, update), (rows, labels) = streaming, arrays(model.test)
    batches = [slice(first, first + size) for first in range(0, min(4000, 200 * size), size)]

    def feed():
        fed = copy.copy(own)
        for batch in batches:
            update(fed, rows[batch], labels[batch])

    ours, theirs = side_by_side(benchmark, feed, lambda: [cp.predict(rows[x]) for x in batches])
    report("microseconds a row", 1e6 * ours / (size * len(batches)))
    report("over predict", ours / theirs, at_most=10)


def test_cost_is_flat(report, model, streaming):
    """The last 100,000 of a million rows, in turns with the first 100,000 of another stream."""
    (_, old, update), (rows, labels) = streaming, arrays(model)
    young, seconds = copy.copy(old), np.zeros(2)
    for step, drawn in enumerate(np.random.default_rng(0).integers(len(rows), size=(1000, 1000))):
        for place, own in enumerate([old, young] if step >= 900 else [old]):
            start = time.process_time()
            update(own, rows[drawn], labels[drawn])
            seconds[place] += (time.process_time() - start) * (step >= 900)
    report("time, late over early", seconds[0] / seconds[1], at_most=1.2)
    report(
        "memory, late over early", len(pickle.dumps(old)) / len(pickle.dumps(young)), at_most=1.2
    )
