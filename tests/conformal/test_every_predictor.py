"""What sets, dialogues, abstention and online calibration all do, in memory and over files."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import senn_fast as sf
from senn_fast._cli import main
from tests import dialogues
from tests.dialogues import HEAD, LEVELS
from tests.support import logits_of

HELD, NEW = dialogues.make_task(3000), dialogues.make_task(400, 1)
LAYERS = {"W": "weight", "b": "bias"}
CLASSES = {
    "sets": sf.ConformalPredictor,
    "gate": sf.SelectivePredictor,
    "online": sf.OnlinePredictor,
    "dialogue": sf.InteractivePredictor,
}


def calibrated(kind, task=HELD, **extras):
    if kind == "gate":
        gate = sf.SelectivePredictor(HEAD, 0.3, 0.8)
        return gate.calibrate(task.rows, labels=task.labels, **extras)
    if kind == "dialogue":
        asker = sf.InteractivePredictor(HEAD, 0.2, max_questions=3, policy="uncertain", **LEVELS)
        return asker.calibrate(task.rows, **task.truth, **extras)
    sets = sf.ConformalPredictor(HEAD, 0.2).calibrate(task.rows, labels=task.labels, **extras)
    return sf.OnlinePredictor(sets) if kind == "online" else sets


def figures(predictor, task=NEW, **extras):
    if isinstance(predictor, sf.InteractivePredictor):
        return predictor.simulate(task.rows, **task.truth, **extras)
    return predictor.evaluate(task.rows, labels=task.labels, **extras)


def at_two_sites(n_rows, seed):
    """A third of the rows come from a site whose activations are noisier."""
    task, rng = dialogues.make_task(n_rows, seed), np.random.default_rng(seed)
    is_noisy = np.arange(n_rows) % 3 == 0
    noise = 2 * is_noisy[:, None] * rng.standard_normal(task.rows.shape, np.float32)
    return task._replace(rows=task.rows + noise.astype("f4")), np.where(is_noisy, "far", "near")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in NEW._asdict().items():
        np.save(name, values)


@pytest.mark.parametrize("kind", CLASSES)
def test_load_gives_its_own_class(kind):
    predictor = calibrated(kind)
    predictor.save("file")
    assert type(loaded := sf.load("file")) is CLASSES[kind]
    assert figures(loaded) == figures(predictor)
    assert "<table" in loaded._repr_html_()
    assert "<table" in figures(loaded)._repr_html_()


def test_load_names_what_it_cannot_open():
    sf.DriftMonitor().fit(HELD.rows).save("monitor")
    assert isinstance(sf.load("monitor"), sf.DriftMonitor)
    calibrated("dialogue").start(NEW.rows).save("dialogue")
    with pytest.raises(ValueError, match="Pass it to its predictor's resume"):
        sf.load("dialogue")
    with pytest.raises(ValueError, match="not a safetensors file"):
        sf.load("rows.npy")


@pytest.mark.parametrize("kind", ["sets", "gate", "dialogue"])
def test_logits_are_checked(kind):
    calibrated(kind, logits=logits_of(HEAD, HELD.rows))
    with pytest.raises(ValueError, match="logits"):
        calibrated(kind, logits=logits_of(HEAD, HELD.rows)[::-1].copy())


def test_dialogues_cover_each_group():
    new, sites = at_two_sites(3000, 0)

    def coverages(by_site):
        found = []
        for task, own in (at_two_sites(300, seed) for seed in range(1, 41)):
            asker = calibrated("dialogue", task, groups=own if by_site else None)
            found.append([x.coverage for x in figures(asker, new, groups=sites).groups.values()])
        return np.mean(found, 0)

    assert coverages(by_site=True).min() > 0.785
    assert coverages(by_site=False).min() < 0.76


@pytest.mark.filterwarnings("ignore:.*no row is accepted")
def test_a_gate_keeps_its_bound_in_each_group():
    new, sites = at_two_sites(9000, 0)

    def failures(by_site):
        errors = []
        for task, own in (at_two_sites(6000, seed) for seed in range(1, 31)):
            gate = calibrated("gate", task, groups=own if by_site else None)
            errors.append([x.error or 0 for x in figures(gate, new, groups=sites).groups.values()])
        assert np.count_nonzero(errors) > 45
        return (np.array(errors) > 0.3).mean(0).max()

    assert failures(by_site=True) <= 0.2
    assert failures(by_site=False) > 0.7


def test_a_dialogue_keeps_its_groups_in_its_file():
    (task, sites), (new, own) = at_two_sites(900, 0), at_two_sites(90, 1)
    asker = calibrated("dialogue", task, groups=sites)
    asker.start(new.rows, groups=own).save("dialogue")
    sets = dialogues.finished(asker.resume("dialogue"), new.concepts).labels
    assert sets.sum(1).mean() == pytest.approx(figures(asker, new, groups=own).mean_size)
    with pytest.raises(ValueError, match="had groups"):
        asker.start(new.rows)


@pytest.mark.parametrize("score", ["probability", "radius", sf.rules.LogitGap()])
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")  # torch's
def test_an_exported_gate_decides_as_predict_does(score):
    gate = sf.SelectivePredictor(HEAD, 0.3, score=score).calibrate(
        HELD.rows, labels=HELD.labels + 1
    )
    rows, decisions = torch.tensor(NEW.rows), gate.predict(NEW.rows)
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(gate.as_module(), (rows[:5],), dynamic_shapes=shapes)
    label, accepted = program.module()(rows)
    assert np.array_equal(label, decisions.label)
    assert np.array_equal(accepted, decisions.accepted)
    assert 0 < accepted.sum() < len(rows)
    assert not gate.as_module()(torch.full_like(rows, torch.nan))[1].any()
    result = gate.evaluate(NEW.rows, labels=NEW.labels + 1)
    assert result.accepted_rate == decisions.accepted.mean()
    assert result.error == (decisions.label != NEW.labels + 1)[decisions.accepted].mean()
    assert "rows accepted" in decisions._repr_html_()


def test_an_online_module_has_the_thresholds_of_its_moment():
    online = calibrated("online")
    before = online.as_module()
    first = online.predict(NEW.rows).labels
    second = online.update(NEW.rows, labels=(NEW.labels + 1) % 5).predict(NEW.rows).labels
    assert second.sum() > first.sum()
    assert np.array_equal(before(torch.tensor(NEW.rows)), first)
    assert np.array_equal(online.as_module()(torch.tensor(NEW.rows)), second)


@pytest.mark.parametrize("kind", ["gate", "online"])
def test_jobs_run_its_file(kind, capsys):
    predictor = calibrated(kind)
    predictor.save("file")
    sf.jobs.predict("rows.npy", calibration="file", out="out")
    sf.jobs.predict("rows.npy", calibration="file", out="out.csv")
    frame, expected = pd.read_parquet("out"), predictor.predict(NEW.rows)
    if kind == "gate":
        assert frame.to_dict("list") == {k: x.tolist() for k, x in vars(expected).items()}
        assert pd.read_csv("out.csv")["accepted"].tolist() == expected.accepted.tolist()
    else:
        assert list(map(list, frame["labels"])) == [list(x.nonzero()[0]) for x in expected.labels]
    assert sf.jobs.evaluate("rows.npy", calibration="file", labels="labels.npy") == figures(
        predictor
    )
    flags = "--calibration file --activations rows.npy --labels labels.npy --json"
    main(["evaluate", *flags.split()])
    assert json.loads(capsys.readouterr().out)["n_rows"] == 400


def test_a_job_writes_intervals():
    predictor = sf.ConformalPredictor(concept_rule="interval")
    predictor.calibrate(HELD.rows, concepts=expit(HELD.rows)).save("file")
    sf.jobs.predict("rows.npy", calibration="file", out="out")
    written = np.array([np.stack(row) for row in pd.read_parquet("out")["intervals"]])
    assert np.array_equal(written, predictor.predict(NEW.rows).intervals)


def test_a_job_takes_levels_by_label_and_a_confidence():
    options = {"confidence": 0.7, "alpha_by_label": {3: 0.05}, "label_rule": "lac"}
    expected = sf.ConformalPredictor(HEAD, **options).calibrate(NEW.rows, labels=NEW.labels)
    sf.jobs.calibrate("rows.npy", labels="labels.npy", head=HEAD, out="file", **options)
    layers = {f"{x}{i}": getattr(HEAD[1 + 2 * i], y) for i in (0, 1) for x, y in LAYERS.items()}
    np.savez("head", **layers, sigmoid=True)
    flags = "--confidence 0.7 --alpha-by-label 3=0.05 --label-rule lac --head head.npz --out typed"
    assert not main(f"calibrate --activations rows.npy --labels labels.npy {flags}".split())
    for name in "file", "typed":
        assert np.array_equal(sf.load(name).thresholds()["labels"], expected.thresholds()["labels"])
    assert sf.jobs.evaluate("rows.npy", calibration="file", labels="labels.npy") == figures(
        expected
    )


def test_an_expert_in_python_answers_over_files():
    asker, asked = calibrated("dialogue"), []
    asker.save("file")

    def expert(question):
        asked.append((question.row, *question.concepts))
        return None if len(asked) == 9 else NEW.concepts[question.row, question.concepts]

    np.save("few", NEW.rows[:20])
    assert sf.jobs.ask("few.npy", calibration="file", out="out", expert=expert)["n_done"] < 20
    report = sf.jobs.ask("few.npy", calibration="file", out="out", expert=expert)
    expected = dialogues.finished(asker.start(NEW.rows[:20]), NEW.concepts[:20])
    assert (report["n_done"], report["n_questions"]) == (20, expected.n_questions.sum())
    assert set(asked) == set(zip(*expected.asked.nonzero(), strict=True))
    assert len(asked) == len(set(asked)) + 1


def watched(kind, seed, task, false_alarm):
    predictor = calibrated(kind, dialogues.make_task(600, seed + 100))
    monitor = sf.DriftMonitor(false_alarm, predictor=predictor, random_state=seed).fit(HELD.rows)
    answers = None
    if kind == "dialogue":
        answers = dialogues.finished(predictor.start(task.rows), task.concepts).answers
    return monitor.update_labels(task.rows, task.labels, concepts=answers)


@pytest.mark.parametrize("kind", ["gate", "online", "dialogue"])
@pytest.mark.filterwarnings("ignore:no row is accepted")
def test_a_monitor_watches_it(kind):
    quiet = [watched(kind, x, dialogues.make_task(1000, x + 1), 0.2).alarm for x in range(30)]
    assert np.mean(quiet) <= 0.2
    changed = dialogues.make_task(1000, 50)
    monitor = watched(kind, 0, changed._replace(labels=(changed.labels + 1) % 5), 0.01)
    assert monitor.alarm
    monitor.save("file")
    assert sf.load("file").summary() == monitor.summary()
