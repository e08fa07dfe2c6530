"""The levels of absent and present concepts: what they are, that they merge, and what they hide."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import senn_fast as sf
from senn_fast._kernels import native, reading
from tests.support import make_module, make_task, without_levels

HEAD, ROWS, CONCEPTS, LABELS = make_task(600, "linear")


def calibrated(rows=slice(None), values=ROWS, head=HEAD, **truth):
    truth = {name: table[rows] for name, table in truth.items()}
    return sf.ConformalPredictor(head).calibrate(values[rows], labels=LABELS[rows], **truth)


def levels_of(predictor):
    return predictor.predict(ROWS[:0])._explainer().states.levels


def saved_sums(predictor, path):
    predictor.save(path)
    return {name: x for name, x in load_file(path).items() if name.startswith("levels.")}


def test_with_true_concepts_they_are_those_of_the_rows_that_are_known():
    known = np.random.default_rng(0).random(ROWS.shape) < 0.7
    absent, present = levels_of(calibrated(concepts=CONCEPTS, concept_mask=known))
    with_it, without_it = (np.ma.array(ROWS, mask=~(known & x)) for x in (CONCEPTS, ~CONCEPTS))
    np.testing.assert_allclose(absent, without_it.mean(0), rtol=0.03)
    np.testing.assert_allclose(present, with_it.mean(0) + 1.28 * with_it.std(0), rtol=0.03)


@pytest.mark.filterwarnings("ignore:the head's accuracy")
def test_with_labels_alone_they_follow_the_spread_and_stay_in_range():
    values = ROWS.copy()
    values[:, 0], values[:, 1] = values[:, 0] > 1, values[:, 1].clip(-9, 2)
    absent, present = levels_of(calibrated(values=values))
    assert (absent[0], present[0], present[1]) == (0, 1, 2)
    np.testing.assert_allclose(absent[1:], values.mean(0)[1:], atol=0.01)
    high = np.minimum(values.mean(0) + 2.5 * values.std(0), values.max(0))
    np.testing.assert_allclose(present[1:], high[1:], rtol=0.04)
    assert (present <= values.max(0)).all()


@pytest.mark.filterwarnings("ignore:the head's accuracy")
def test_behind_a_sigmoid_an_absent_concept_is_improbable():
    absent, _ = levels_of(calibrated(values=ROWS + 1, head=make_module("sigmoid_linear")))
    assert (absent < -2).all()


def test_updates_merges_and_shards_give_the_sums_of_one_calibration(tmp_path, monkeypatch):
    expected = saved_sums(calibrated(concepts=CONCEPTS), tmp_path / "whole")
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 500)
    calibrated(slice(301, None), concepts=CONCEPTS).save(tmp_path / "last")
    paths = {"activations": ROWS, "concepts": CONCEPTS, "labels": LABELS}
    for name, table in paths.items():
        (tmp_path / name).mkdir()
        for index, part in enumerate(np.split(table, [77, 400])):
            np.save(tmp_path / name / f"{index}.npy", part)
    sf.jobs.calibrate(
        **{x: tmp_path / x for x in paths}, head=HEAD, out=tmp_path / "job", workers=1
    )
    first = {"concepts": CONCEPTS[:301], "labels": LABELS[:301]}
    for predictor in (
        sf.ConformalPredictor.load(tmp_path / "last").update(ROWS[:301], **first),
        calibrated(slice(301), concepts=CONCEPTS).merge(sf.load(tmp_path / "last")),
        sf.ConformalPredictor.load(tmp_path / "job"),
    ):
        sums = saved_sums(predictor, tmp_path / "again")
        assert len(sums) == 4
        assert all((sums[name] == expected[name]).all() for name in expected)


def test_rows_that_were_saved_without_levels_leave_the_whole_without():
    predictor = without_levels(calibrated(slice(590))).update(ROWS[590:], labels=LABELS[590:])
    with pytest.raises(ValueError, match="saved without the levels"):
        predictor.predict(ROWS[:1]).counterfactual(0, 0)


def test_a_rare_concept_gives_no_row_away(tmp_path):
    """Other values that share their first two digits leave the same sums, and no level is one."""
    concepts = CONCEPTS.copy()
    concepts[:, :2] = False
    concepts[0, :2] = concepts[1, 1] = True
    sums = []
    for rare in [9.01, 9.02, 11.03], [9.06, 9.09, 11.11]:
        values = ROWS.copy()
        values[[0, 0, 1], [0, 1, 1]] = rare
        predictor = calibrated(values=values, concepts=concepts)
        sums.append(saved_sums(predictor, tmp_path / "saved"))
    assert all((sums[0][name] == sums[1][name]).all() for name in sums[0])
    _, present = levels_of(predictor)
    assert present[0] == present[1] < 6


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
@pytest.mark.parametrize("chosen", [None, CONCEPTS[:99]], ids=["all", "some"])
def test_the_kernel_sums_as_numpy_and_torch_do(instruction_set, chosen, monkeypatch):
    values = ROWS[:99] * np.geomspace(1e-6, 1e3, ROWS.shape[1], dtype=np.float32)
    with native.forced(instruction_set):
        moments = reading.coarse_moments(values, chosen)
    marks = np.ones_like(values) if chosen is None else chosen
    np.testing.assert_allclose(moments[2], (marks * values**2).sum(0), rtol=0.03, atol=1e-4)
    assert (reading.coarse_moments(torch.tensor(values)) == reading.coarse_moments(values)).all()
    monkeypatch.setattr(reading, "_native", lambda: None)
    assert (reading.coarse_moments(values, chosen) == moments).all()
