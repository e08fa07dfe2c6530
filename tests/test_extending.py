"""A search, a kind of head and a rule each take one class and one line in a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from senn_fast import _heads
from senn_fast._heads.mlp import MlpHead
from senn_fast._search import versions
from senn_fast._search.adaptive import Adaptive
from senn_fast.conformal import rules
from senn_fast.conformal.rules.base import Output
from tests.support import make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(200)


@dataclass(frozen=True)
class Doubled(Adaptive):
    version = 2

    def run(self, head, region, pairs, stop_radius, out=None):
        return 2 * super().run(head, region, pairs, type(stop_radius)(), out)


def test_a_new_version_of_a_search_serves_new_calibrations_and_old_files_keep_theirs(
    monkeypatch, tmp_path
):
    def saved(name):
        predictor = sf.ConformalPredictor(HEAD, 0.3, label_rule="radius").calibrate(
            ROWS, labels=LABELS
        )
        predictor.save(tmp_path / name)
        return predictor.predict(ROWS[:9]).radius

    before = saved("old")
    with monkeypatch.context() as later_release:
        later_release.setattr(versions, "SEARCHES", (*versions.SEARCHES, Doubled))
        assert saved("new") == 2 * before
        old, new = (sf.ConformalPredictor.load(tmp_path / name) for name in ("old", "new"))
        assert (old.p_values(-ROWS) == new.p_values(-ROWS)).all()  # each on its own scale
        with pytest.raises(ValueError, match="differ in the search"):
            old.merge(new)
    with pytest.raises(ValueError, match="another search"):
        sf.ConformalPredictor.load(tmp_path / "new")


def test_a_new_kind_of_head(monkeypatch):
    class Prototypes:
        centres = np.eye(3, 11)

        def __call__(self, rows):
            raise NotImplementedError

    def capture(head, sample):
        return MlpHead(sf.Head([head.centres], [None])) if isinstance(head, Prototypes) else None

    monkeypatch.setattr(_heads, "_KINDS", (capture, *_heads._KINDS))
    result = sf.label_search(Prototypes(), ROWS, 0)
    assert (result.backend, list(result.found.argmax(1))) == ("native", list(ROWS[:, :3].argmax(1)))


@dataclass(frozen=True)
class Unsure(rules.LAC):
    """Its output beside the set is whether that holds anything but one label."""

    _name = "unsure"
    _outputs = (*rules.LAC._outputs, Output("is_unsure", "flag"))

    def _predict(self, batch, thresholds):
        (sets,) = super()._predict(batch, thresholds)
        return sets, sets.sum(1) != 1


def test_a_rule_with_an_output_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setitem(rules.LABEL_RULES, "unsure", Unsure)
    monkeypatch.setattr(Unsure, "__module__", f"{rules.__name__}.unsure")  # as if it stood there
    monkeypatch.chdir(tmp_path)
    sf.ConformalPredictor(HEAD, label_rule="unsure").calibrate(ROWS, labels=LABELS).save("file")
    sets = sf.load("file").predict(ROWS)
    assert 0 < sets.is_unsure.sum() < len(ROWS)
    assert (sets.is_unsure == (sets.labels.sum(1) != 1)).all()
    np.save("rows.npy", ROWS)
    sf.jobs.predict("rows.npy", calibration="file", out="sets")
    assert (pd.read_parquet("sets")["is_unsure"] == sets.is_unsure).all()
