"""Calibrations that grow by batches, and merge."""

import numpy as np
import pytest
import safetensors.numpy

import senn_fast as sf
from tests.support import BALLS, make_module, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(900)
GROUPS, WEIGHTS = np.arange(900) // 300, np.linspace(1, 2, 900)
PARTS = slice(0, 450), slice(450, 451), slice(451, 900)


def given(rows, **extras):
    arrays = {"activations": ROWS, "concepts": CONCEPTS, "labels": LABELS, **extras}
    return {name: values[rows] for name, values in arrays.items()}


def scores_of(predictor, folder):
    predictor.save(folder / "file")
    return {name: x.tolist() for name, x in safetensors.numpy.load_file(folder / "file").items()}


@pytest.mark.filterwarnings("ignore:.*(sets are full|in every set|sets full)")
@pytest.mark.parametrize(
    ("options", "extras"),
    [
        ({}, {}),
        ({"label_rule": "raps", "concept_rule": "per_concept"}, {"groups": GROUPS}),
        ({"class_conditional": True}, {"groups": GROUPS, "weights": WEIGHTS}),
        ({"label_rule": "transfer"}, {}),
    ],
)
def test_updating_and_merging_give_the_one_calibration(options, extras, tmp_path):
    def fresh():
        return sf.ConformalPredictor(HEAD, random_state=0, **options)

    expected, grown = (
        scores_of(fresh().calibrate(**given(slice(None), **extras)), tmp_path),
        fresh(),
    )
    for part in PARTS:
        grown.update(**given(part, **extras)).save(tmp_path / "step")
        grown = sf.ConformalPredictor.load(tmp_path / "step")
    assert scores_of(grown, tmp_path) == expected
    first, second, third = (fresh().calibrate(**given(part, **extras)) for part in PARTS)
    assert scores_of(first.merge(third, second), tmp_path) == expected


def test_calibrations_with_other_seeds_keep_the_guarantee_when_merged():
    coverages = []
    for seed in range(60):
        parts = np.random.default_rng(seed).permutation(900)
        first, second = (
            sf.ConformalPredictor(HEAD, 0.2, label_rule="aps", random_state=2 * seed + i).calibrate(
                **given(parts[50 * i : 50 * i + 50])
            )
            for i in range(2)
        )
        coverages.append(first.merge(second).evaluate(**given(parts[100:])).labels.coverage)
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.018)


def other(head=HEAD, extras=None, **options):
    return sf.ConformalPredictor(head, **{"label_rule": "radius"} | options).calibrate(
        **given(PARTS[2], **extras or {})
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cp: cp.merge(cp), "same rows would be in the calibration twice"),
        (lambda cp: cp.update(**given(PARTS[0])), "same rows would be in the calibration twice"),
        (lambda cp: cp.merge(other(make_module("sigmoid_mlp", seed=1))), "head is not the one"),
        (lambda cp: cp.merge(other(label_rule="lac")), "differ in label_rule"),
        (lambda cp: cp.merge(other(concept_rule="joint")), "differ in concept_rule"),
        (lambda cp: cp.merge(other(ball=BALLS["top_k"])), "differ in ball"),
        (lambda cp: cp.merge(other(extras={"weights": WEIGHTS})), "differ in having weights"),
        (lambda cp: cp.merge(sf.ConformalPredictor(HEAD)), "not calibrated"),
        (lambda cp: cp.merge([other()]), "takes calibrated predictors, got list"),
        (lambda cp: cp.update(ROWS[500:]), "pass concepts=, labels= or both"),
        (lambda cp: cp.update(**given(PARTS[2], groups=GROUPS)), "had no groups"),
        (lambda cp: cp.update(**given(PARTS[2], labels=LABELS + 1)), "labels has 5"),
    ],
)
def test_a_refusal_leaves_the_calibration_as_it_was(call, message, tmp_path):
    predictor = sf.ConformalPredictor(HEAD, label_rule="radius").calibrate(**given(PARTS[0]))
    before = scores_of(predictor, tmp_path)
    with pytest.raises((ValueError, TypeError), match=message):
        call(predictor)
    assert scores_of(predictor, tmp_path) == before
