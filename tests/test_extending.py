"""A search, a kind of head and a calibrator each take one class and one line in a table."""

from dataclasses import dataclass

import numpy as np
import pytest

import senn_fast as sf
from senn_fast import _heads
from senn_fast._heads.mlp import MlpHead
from senn_fast._search import versions
from senn_fast._search.adaptive import Adaptive
from senn_fast.conformal.calibrators import CALIBRATORS
from senn_fast.conformal.calibrators._split import SplitCalibrator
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
        predictor = sf.ConformalPredictor(HEAD, 0.3).calibrate(ROWS, labels=LABELS)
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


def test_a_new_calibrator(monkeypatch, tmp_path):
    class Latest(SplitCalibrator):
        name = "latest"

        def merge(self, others):
            return others[-1] if others else self

    class Forgetful(sf.ConformalPredictor):
        _calibrator = "latest"

    monkeypatch.setitem(CALIBRATORS, "latest", Latest)
    Forgetful(HEAD).calibrate(ROWS[:100], labels=LABELS[:100]).save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file").update(ROWS[100:], labels=LABELS[100:])
    expected = sf.ConformalPredictor(HEAD).calibrate(ROWS[100:], labels=LABELS[100:])
    assert (loaded.p_values(-ROWS) == expected.p_values(-ROWS)).all()
