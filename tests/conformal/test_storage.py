import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

import senn_fast as sf
from senn_fast import _kernels
from senn_fast._search import adaptive
from senn_fast.conformal import storage
from tests.support import BALLS, make_deep_module, make_module, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(100)
SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cal.safetensors"


def saved(path, head=HEAD, rows=ROWS, **options):
    predictor = sf.ConformalPredictor(head, 0.2, **{"label_rule": "radius"} | options)
    predictor.calibrate(rows, concepts=CONCEPTS, labels=LABELS).save(path)
    return predictor


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_rule": "auto"},
        {"head": make_module("linear"), "concept_rule": "joint", "ball": BALLS["bounds"]},
        {"concept_rule": "per_concept", "ball": BALLS["all"], "backend": "numba"},
        {"concept_rule": sf.rules.WeightedL1(2, 0.1), "label_rule": sf.rules.Transfer(steps=7)},
        {"label_rule": sf.rules.Prototype(max_loss=0.4), "concept_names": list("äbcdefghijk")},
        {"label_rule": "aps", "label_names": list("vwxyz")},
        {"label_rule": "lac", "rows": ROWS.astype(float), "backend": "reference"},
        {"label_rule": "naive"},
    ],
)
def test_a_loaded_calibration_gives_the_same_sets_at_any_alpha(path, options):
    predictor = saved(path, **options)
    loaded = sf.ConformalPredictor.load(str(path))
    for alpha in None, 0.4:
        sets, again = predictor.predict(ROWS, alpha=alpha), loaded.predict(ROWS, alpha=alpha)
        assert (sets.labels == again.labels).all()
        assert (sets.concepts == again.concepts).all()
        assert (sets.explain(3), sets.backend) == (again.explain(3), again.backend)
    assert repr(loaded).partition("backend")[0] == repr(predictor).partition("backend")[0]


def test_concepts_alone_and_unsenn(path):
    sf.ConformalPredictor().calibrate(ROWS, concepts=CONCEPTS).save(path)
    assert sf.ConformalPredictor.load(path).predict(ROWS).labels is None
    sf.UnSENN(HEAD, steps=7).calibrate(ROWS, concepts=CONCEPTS).save(path)
    loaded = sf.UnSENN.load(path)
    assert (type(loaded), loaded.label_rule.steps) == (sf.UnSENN, 7)


def test_the_columns_are_stored(path):
    frame = pd.DataFrame(ROWS, columns=list("abcdefghijk"))
    expected = saved(path, rows=frame).predict(frame).labels
    assert sf.ConformalPredictor.load(path).predict(frame.iloc[:, ::-1]).labels.equals(expected)


def test_a_function_is_not_stored_but_is_checked_when_it_comes_back(path):
    expected = saved(path, lambda rows: HEAD(rows)).predict(ROWS[:9]).labels
    with pytest.raises(ValueError, match="head="):
        sf.ConformalPredictor.load(path)
    sets = sf.ConformalPredictor.load(path, head=HEAD).predict(ROWS[:9])
    assert sets.backend == "reference"  # the search that calibrated it, though it could be fused
    assert (sets.labels == expected).all()


@pytest.mark.parametrize("head", [HEAD, lambda rows: HEAD(rows)], ids=["stored", "function"])
@pytest.mark.parametrize("other", [make_module("sigmoid_mlp", seed=1), HEAD[1:], torch.tanh])
def test_another_head_is_refused(path, head, other):
    saved(path, head, label_rule="lac")
    with pytest.raises(ValueError, match="not the one that was calibrated"):
        sf.ConformalPredictor.load(path, head=other)


def test_another_backend_warns(path, monkeypatch):
    predictor = saved(path)
    with pytest.warns(UserWarning, match="'native' backend and now runs on 'reference'"):
        sf.ConformalPredictor.load(path, backend="reference")
    monkeypatch.setattr(_kernels, "native_is_built", lambda: False)
    for loaded in (
        lambda: sf.ConformalPredictor.load(path),
        lambda: pickle.loads(pickle.dumps(predictor)),
    ):
        with pytest.warns(UserWarning, match="now runs on 'numba'"):
            assert loaded().predict(ROWS).backend == "numba"


def test_another_search_raises(path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(adaptive, "SCHEDULE", adaptive.SCHEDULE._replace(steps=5))
        saved(path)
    with pytest.raises(ValueError, match="another search"):
        sf.ConformalPredictor.load(path)


def test_a_newer_format_says_so(path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setitem(storage.VERSIONS, "calibration", 99)
        saved(path)
    with pytest.raises(ValueError, match="format version 99, which is newer"):
        sf.ConformalPredictor.load(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:200], "cut short"),
        (lambda data: data[:5], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b"0.2", b"0.3", 1), "checksum"),
        (lambda data: pickle.dumps(data), "not a safetensors file"),
        (lambda data: b"a,b\n1,2\n3,4\n", "not a safetensors file"),
        (lambda data: safetensors.numpy.save({"x": np.ones(2)}), "holds something else"),
    ],
)
def test_a_bad_file_says_what_is_wrong_with_it(path, spoil, message):
    saved(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        sf.ConformalPredictor.load(path)


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    saved(path)
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space left"):
        saved(path, label_rule="lac")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        saved(path.parent / "absent" / path.name)


@pytest.mark.parametrize("name", ["adaptive", "exact", "function", "aps", "transfer", "prototype"])
def test_files_of_format_1_give_the_sets_that_they_gave_when_written(name):
    expected = safetensors.numpy.load_file(SAVED / "v1-expected.safetensors")
    head = (lambda rows: torch.sin(rows[:, :3])) if name == "function" else None
    predictor = sf.ConformalPredictor.load(SAVED / f"v1-{name}.safetensors", head)
    sets = predictor.predict(expected["rows"])
    assert (sets.concepts == expected[f"{name}.concepts"]).all()
    assert (sets.labels == expected[f"{name}.labels"]).all()


@pytest.mark.parametrize("name", ["strata", "context"])
def test_files_of_format_1_with_groups_weights_or_context(name):
    expected = safetensors.numpy.load_file(SAVED / "v1-expected-extras.safetensors")
    head, extras = None, {key: expected[key] for key in ("groups", "weights")}
    if name == "context":
        head, extras = lambda a, scale: a[:, :5] * scale[:, None], {"context": expected["weights"]}
    predictor = sf.ConformalPredictor.load(SAVED / f"v1-{name}.safetensors", head)
    sets = predictor.predict(expected["rows"], **extras)
    assert (sets.concepts == expected[f"{name}.concepts"]).all()
    assert (sets.labels == expected[f"{name}.labels"]).all()


@pytest.mark.parametrize(("name", "kind"), [("deep", "deep"), ("module", "sigmoid_tanh")])
def test_files_of_format_1_keep_the_adaptive_search_on_heads_that_are_not_fused(name, kind):
    expected = safetensors.numpy.load_file(SAVED / "v1-expected-unfused.safetensors")
    predictor = sf.ConformalPredictor.load(SAVED / f"v1-{name}.safetensors", make_deep_module(kind))
    assert predictor.label_rule == sf.rules.Radius("adaptive", patience=None)
    assert (predictor.predict(expected["rows"]).labels == expected[f"{name}.labels"]).all()
    assert (predictor.p_values(expected["rows"]) == expected[f"{name}.p_values"]).mean() > 0.95


class Gap(sf.rules.LabelScore):
    def scores(self, batch):
        return batch.logits.amax(1, keepdim=True) - batch.logits + batch.uniform[:, None]


class Halved(sf.rules.Joint):
    def scores(self, batch):
        return -batch.activations / 2


NOT_STORED = {
    "greedy": {"head": make_deep_module("sigmoid_tanh")},
    "gradient-free": {"head": lambda rows: np.sin(rows[:, :5])},
    "per-row": {},
    "classifier": {},
    "own-scores": {"label_rule": Gap(), "concept_rule": Halved()},
}


@pytest.mark.parametrize("name", NOT_STORED)
def test_files_of_format_2_give_the_sets_that_they_gave_when_written(name):
    expected = safetensors.numpy.load_file(SAVED / "v2-expected.safetensors")
    predictor = sf.ConformalPredictor.load(SAVED / f"v2-{name}.safetensors", **NOT_STORED[name])
    context = (expected["theta"],) if name == "per-row" else None
    sets = predictor.predict(expected["rows"], context=context)
    assert (sets.concepts == expected[f"{name}.concepts"]).all()
    assert (sets.labels == expected[f"{name}.labels"]).all()
    assert predictor.label_names == (tuple("12345") if name == "classifier" else None)


def test_a_file_of_format_3_keeps_its_sets_its_names_and_how_it_reads_labels():
    expected = safetensors.numpy.load_file(SAVED / "v3-expected.safetensors")
    predictor = sf.ConformalPredictor.load(
        SAVED / "v3-names.safetensors", lambda rows, side: rows[:, :2] + side
    )
    rows, side = expected["rows"], pd.DataFrame(expected["side"], columns=["u", "v"])
    sets = predictor.predict(rows, context=side)
    assert (sets.concepts == expected["concepts"]).all()
    assert (sets.labels == expected["labels"]).all()
    assert (predictor.p_values(rows, [1] * len(rows), context=side) == expected["p_values"]).all()
    with pytest.raises(ValueError, match="'v' in place of 'u'"):
        predictor.predict(rows, context=side[["v", "u"]])
