"""A monitor's state has each row and each label once, however the files come."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from senn_fast.jobs import _stream

SAVED = Path(__file__).with_name("saved")
HEAD = sf.Head([np.array([[2.0, -1, 0, 1], [-1, 2, 1, 0], [0, 1, -2, 1]], np.float32)], [None])
KINDS = {
    "real": lambda rng, n: rng.standard_normal((n, 4)),
    "binary": lambda rng, n: rng.random((n, 4)) < 0.5,
    "often zero": lambda rng, n: rng.standard_normal((n, 4)) * (rng.random((n, 1)) < 0.7),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new").mkdir()


def start(kind="real", n_rows=300):
    """Write a reference and a calibration. Return a stream's rows and labels."""
    rng = np.random.default_rng(0)
    rows = KINDS[kind](rng, 200 + n_rows).astype(np.float32)
    labels = ((rows + rng.standard_normal(rows.shape)) @ HEAD.weights[0].T).argmax(1)
    np.save("held.npy", rows[:200])
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac")
    predictor.calibrate(rows[:200], labels=labels[:200]).save("cal")
    return rows[200:], labels[200:]


def run(activations="new", **options):
    settings = {"reference": "held.npy", "calibration": "cal", "state": "state"}
    return sf.jobs.monitor(activations, **settings | options)


def assert_has_had(rows, labelled_rows=None, labels=None):
    """The martingales depend on every row, and on their order."""
    expected = sf.DriftMonitor(predictor=sf.ConformalPredictor.load("cal"), random_state=0)
    expected.fit(np.load("held.npy")).update(rows)
    if labels is not None:
        expected.update_labels(labelled_rows, labels)
    found = sf.DriftMonitor.load("state")
    assert found.summary() == expected.summary()
    for ours, theirs in zip(found._state[1:3], expected._state[1:3], strict=True):
        np.testing.assert_allclose(ours.martingales.wealth, theirs.martingales.wealth)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rolling_file(kind):
    rows, labels = start(kind)
    for first in range(0, 201, 25):
        np.save("latest.npy", rows[first : first + 100])
        np.save("labels.npy", labels[first : first + 100])
        run("latest.npy", labels="labels.npy")
    assert_has_had(rows, rows, labels)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [1, 3, 50])
def test_equal_rows_in_new_files_count(kind, size):
    rows, _ = start(kind, 100)
    for number, first in enumerate(range(0, 100, size)):
        np.save(f"new/{number}.npy", rows[first : first + size])
        if first % 30 == 0:
            run()
    run()
    Path("new").rename("moved")
    assert run("moved")["n_new_rows"] == 0
    assert_has_had(rows)


@pytest.mark.parametrize("kind", KINDS)
def test_files_that_are_copied_joined_and_converted(kind, monkeypatch):
    monkeypatch.setattr(_stream, "_MOST_VALUES_HELD", 600)
    rows, _ = start(kind)
    np.save("new/1.npy", rows[:100])
    np.save("new/2.npy", rows[100:200])
    shutil.copy("new/2.npy", "new/2 (copy).npy")
    assert run()["n_rows"] == 200
    pd.DataFrame(rows).to_csv("week.csv", index=False, header=False)
    assert run("week.csv")["n_new_rows"] == 100
    assert run("new/../new")["n_new_rows"] == 0
    assert_has_had(rows)


def test_real_rows_are_known_in_any_order():
    rows, _ = start()
    np.save("new/1.npy", rows[:200])
    run()
    np.save("new/1.npy", np.random.default_rng(1).permutation(rows))
    assert run()["n_new_rows"] == 100


@pytest.mark.parametrize("grows", [False, True])
def test_a_service_that_is_stuck_on_one_row_rings(grows):
    start()
    for day in range(1, 7):
        np.save("new/log.npy" if grows else f"new/{day}.npy", np.ones((5 * day if grows else 5, 4)))
        report = run()
    assert (report["n_rows"], report["alarm"]) == (30, True)


def test_a_row_that_keeps_coming_among_new_ones_counts():
    rows, _ = start(n_rows=30)
    rows[2::5] = 0
    for day, part in enumerate(np.split(rows, 6)):
        np.save(f"new/{day}.npy", part)
        run()
    assert_has_had(rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_rows", [6, 300])
def test_labels_count_once_whenever_they_come(kind, n_rows):
    rows, labels = start(kind, n_rows)
    days = np.random.default_rng(1).integers(3, size=n_rows)
    np.save("new/1.npy", rows)
    run()
    for day in 0, 1, 1, 2:
        np.save("labels.npy", np.where(days <= day, labels, np.nan))
        run(labels="labels.npy")
    order = days.argsort(kind="stable")
    assert_has_had(rows, rows[order], labels[order])


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("container", [list, pd.Series, lambda x: np.array(x, object)])
@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]])
def test_labels_that_have_not_come_are_left_out_in_memory(missing, container, names):
    rows, labels = start()
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac", label_names=list("abc"))
    predictor.calibrate(rows[:100], labels=labels[:100])
    found, expected = (
        sf.DriftMonitor(predictor=predictor, random_state=0).fit(rows[:100]) for _ in range(2)
    )
    rows, labels = rows[100:], labels[100:]
    given = [names[label] if row % 2 else missing for row, label in enumerate(labels)]
    found.update(rows, labels=container(given)).update_labels(rows, container([missing] * 200))
    expected.update(rows).update_labels(rows[1::2], labels[1::2])
    assert found.summary() == expected.summary()
    assert "of 100 labelled rows" in found.summary()


def test_settings_that_are_not_its_own_are_refused():
    rows, labels = start()
    np.save("new/1.npy", rows)
    run()
    before = Path("state").read_bytes()
    sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(rows, labels=labels).save("other")
    for options, cause in [
        ({"reference": "new"}, "another reference"),
        ({"calibration": "other"}, "another calibration"),
        ({"random_state": 1}, "another seed"),
        ({"concept_names": list("abcd")}, "other concept names"),
    ]:
        with pytest.raises(ValueError, match=f"state has {cause}"):
            run(**options)
    with pytest.raises(FileNotFoundError):
        run(reference="absent.npy")
    assert Path("state").read_bytes() == before
    assert run(reference=shutil.copy("held.npy", "same.npy"))["n_new_rows"] == 0
    assert not any(row.tobytes() in before for row in rows)


def test_a_state_from_python_knows_its_reference():
    rows, _ = start()
    np.save("new/1.npy", rows)
    sf.DriftMonitor(random_state=5).fit(np.load("held.npy")).save("state")
    with pytest.raises(ValueError, match="has no calibration"):
        run()
    with pytest.raises(ValueError, match="has another reference"):
        run(reference="new", calibration=None)
    assert run(calibration=None)["n_rows"] == 300


def test_a_state_inside_the_watched_folder():
    np.save("new/1.npy", start()[0])
    assert [run(state="new/state.safetensors")["n_new_rows"] for _ in range(2)] == [300, 0]


def test_a_log_that_is_cut_anywhere():
    rows, labels = start(n_rows=40)
    text = pd.DataFrame(rows, columns=list("abcd")).assign(label=labels).to_csv(index=False)
    for end in *range(400, len(text), 61), len(text):
        Path("log.csv").write_text(text[:end])
        run("log.csv", labels="log.csv")
    assert_has_had(rows, rows, labels)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_that_come_by_id(suffix):
    rows, labels = start()
    ids = pd.Index([f"{i}.jpg" for i in range(300)], name="image")
    frame, truth = pd.DataFrame(rows, ids, list("abcd")), pd.DataFrame({"label": labels}, ids)
    frame.to_csv("new/1.csv")
    for known in truth[:0], truth[:100][::-1], truth.where(truth.index.isin(ids[:200])[:, None]):
        getattr(known, f"to_{suffix}")(f"labels.{suffix}")
        run(labels=f"labels.{suffix}")
    assert_has_had(rows, rows[:200], labels[:200])


def test_columns_in_another_order_are_the_same_rows():
    frame = pd.DataFrame(start()[0], columns=list("abcd"))
    frame[:100].to_csv("held.csv", index=False)
    frame[100:200].to_csv("new/1.csv", index=False)
    run(reference="held.csv")
    for name, part in ("held.csv", frame[:100]), ("new/1.csv", frame[100:]):
        part.iloc[:, ::-1].rename(columns=str.upper).to_csv(name, index=False)
    assert run(reference="held.csv")["n_new_rows"] == 100


def test_text_is_read_in_the_precision_and_the_columns_of_the_calibration():
    """Every row ties with the threshold, so it is covered only if it is read exactly."""
    frame = pd.DataFrame(np.tile([0.7, 0.1, 0.3, 0.9], (60, 1)), columns=list("abcd"))
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(frame, labels=[0] * 60)
    predictor.save("cal")
    frame.iloc[:, ::-1].assign(age=40, label=0).to_csv("t.csv", index=False)
    report = run("t.csv", reference="t.csv", labels="t.csv", state=None)
    assert "missed 0.0% of 60" in report["summary"]


def test_a_row_whose_last_number_was_cut_counts_once():
    text = pd.DataFrame(start()[0], columns=list("abcd")).to_csv(index=False)
    for end in -3, None:
        Path("log.csv").write_text(text[:end])
        assert run("log.csv")["n_rows"] == 300


def saved_rows():
    """Those of the saved states: a reference of 40, then 20 in each of two files, then new ones."""
    return (np.arange(400).reshape(100, 4) ** 2 % 997 / 97).astype(np.float32)


@pytest.mark.parametrize("name", ["v1-monitor", "v2-monitor"])
def test_a_saved_state_goes_on(name):
    rows = saved_rows()
    shutil.copy(SAVED / f"{name}.safetensors", "state")
    np.save("held.npy", rows[:40])
    np.save("new/1.npy", rows[40:60])
    np.savetxt("new/2.csv", rows[60:], "%.9g", ",")
    with pytest.raises(ValueError, match="has another reference"):
        run(reference="new", calibration=None)
    assert [run(calibration=None)["n_rows"] for _ in range(2)] == [60, 60]
