import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf
from tests.support import make_task

HEAD, ROWS, _, LABELS = make_task(1500)
GROUPS = ["bird", "fish", "bird", "fish", "bird"]
N_CLASSES = 40
HARDNESS = np.linspace(4, 0.5, N_CLASSES)


def many_classes(n_rows, rng):
    """Return logits, and labels of which the later are harder."""
    labels = rng.integers(N_CLASSES, size=n_rows)
    logits = rng.standard_normal((n_rows, N_CLASSES), np.float32)
    logits[np.arange(n_rows), labels] += HARDNESS[labels]
    return logits, labels


def clusters_of(cp):
    return cp._calibration.targets["labels"].calibrator.of_group(None).pools()[1]


@pytest.mark.parametrize(
    "by_class", ["clustered", np.arange(N_CLASSES) // 10], ids=["found", "given"]
)
def test_the_guarantee_holds_within_each_group_of_rare_classes(by_class):
    rng, head = np.random.default_rng(0), sf.Head([np.eye(N_CLASSES)], [np.zeros(N_CLASSES)])
    coverages, sizes = [], []
    for _ in range(40):
        (logits, labels), (new, truth) = many_classes(15 * N_CLASSES, rng), many_classes(1000, rng)
        cp = sf.ConformalPredictor(
            head, 0.05, label_rule="lac", class_conditional=by_class, random_state=rng
        )
        sets, codes = cp.calibrate(logits, labels=labels).predict(new).labels, clusters_of(cp)
        hits = sets[np.arange(1000), truth]
        coverages.append(np.bincount(codes[truth], hits) / np.bincount(codes[truth]))
        sizes.append(sets.mean())
        assert codes[:10].mean() < codes[-10:].mean()
    assert np.mean(coverages, 0) == pytest.approx(0.953, abs=0.012)
    assert np.mean(sizes) < 0.7


@pytest.mark.parametrize("rule", ["radius", "lac"])
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, 1500)], ids=["plain", "weighted"])
def test_a_group_is_calibrated_on_the_rows_of_its_labels(rule, weights):
    def sets(own, **options):
        cp = sf.ConformalPredictor(HEAD, label_rule=rule, **options)
        cp.calibrate(
            ROWS[own], labels=LABELS[own], weights=None if weights is None else weights[own]
        )
        found = cp.predict(ROWS[:100], weights=(new := None if weights is None else weights[:100]))
        assert np.array_equal(cp.p_values(ROWS[:100], weights=new) > 0.1, found.labels)
        return found.labels

    together = sets(slice(None), class_conditional=GROUPS)
    for is_member in np.array(GROUPS) == [["bird"], ["fish"]]:
        assert np.array_equal(together[:, is_member], sets(is_member[LABELS])[:, is_member])


@pytest.mark.parametrize("by_class", [GROUPS, "clustered"], ids=str)
def test_updates_files_and_jobs_give_the_same_sets(by_class, tmp_path):
    options = {"label_rule": "lac", "class_conditional": by_class, "random_state": 3}
    weights = np.linspace(0.5, 2, 1500)
    whole = sf.ConformalPredictor(HEAD, **options).calibrate(ROWS, labels=LABELS, weights=weights)
    grown = sf.ConformalPredictor(HEAD, **options)
    for own in slice(700, None), slice(700):
        grown.update(ROWS[own], labels=LABELS[own], weights=weights[own])
    grown.save(tmp_path / "saved")
    files = {name: tmp_path / f"{name}.npy" for name in ("activations", "labels", "weights")}
    for path, values in zip(files.values(), (ROWS, LABELS, weights), strict=True):
        np.save(path, values)
    sf.jobs.calibrate(**files, head=HEAD, out=tmp_path / "job", **options)
    expected = whole.evaluate(ROWS, labels=LABELS, weights=weights)
    assert sf.jobs.evaluate(**files, calibration=tmp_path / "job") == expected
    for name in "saved", "job":
        loaded = sf.ConformalPredictor.load(tmp_path / name)
        assert loaded.evaluate(ROWS, labels=LABELS, weights=weights) == expected
        assert loaded.class_conditional == whole.class_conditional


def test_groups_that_do_not_fit_the_labels():
    def calibrate(groups, n_rows=1500, **options):
        cp = sf.ConformalPredictor(HEAD, class_conditional=groups, **options)
        return cp.calibrate(ROWS[:n_rows], labels=LABELS[:n_rows])

    names = list("abcde")
    assert clusters_of(calibrate(torch.tensor([7, 3, 7, 3, 7]))).tolist() == [0, 1, 0, 1, 0]
    assert clusters_of(calibrate("clustered", 100)).tolist() == [0] * 5
    with pytest.warns(UserWarning, match=r"1 rare groups of labels \(that of e\) are in every"):
        calibrate([0, 0, 0, 0, 1], 15, label_names=names)
    for groups, message in [
        (GROUPS[1:], "the groups of 4 labels, but there are 5"),
        (pd.Series(GROUPS, names[::-1]), "'e' in place of 'a'"),
        ("cluster", "True or False, 'clustered', or a list"),
        ([0, 1, np.nan, 1, 0], "NaN in label 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrate(groups, label_names=names)
    with pytest.raises(TypeError, match="list each label's group"):
        calibrate(dict(zip(names, GROUPS, strict=True)))
