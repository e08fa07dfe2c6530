"""What the file holds and reveals, and what it may replace."""

import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

import senn_fast as sf
from senn_fast._report import page as page_module
from senn_fast.conformal.calibration import Calibration
from tests.reports import Page
from tests.support import make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(900)
HELD, TEST = slice(600), slice(600, None)
CP = sf.ConformalPredictor(HEAD).calibrate(ROWS[HELD], labels=LABELS[HELD])
AWKWARD = {
    "</td><script>x</script>": "</td><script>x</script>",
    r"$\bad$ {{ 7*7 }}": r"$\bad$ {{ 7*7 }}",
    "a\x00\x1b\u202eb": r"a\x00\x1b\u202eb",
    "\udcff\uffff": r"\udcff\uffff",
    "_痣 & 'q'": "_痣 & 'q'",
}


def test_it_loads_nothing_and_names_stay_text(out):
    names, groups = list(AWKWARD), np.array(list(AWKWARD))[np.arange(900) % 2]
    predictor = sf.ConformalPredictor(
        HEAD, label_names=names, concept_names=[*names, *"fghijk"], alpha_by_label={2: 0.2}
    )
    predictor.calibrate(ROWS[HELD], labels=LABELS[HELD])
    given = {"labels": LABELS[TEST], "groups": groups[TEST], "explain_rows": [0]}
    with matplotlib.rc_context({"text.usetex": True}):  # which would run the names as TeX
        result = sf.report(predictor, ROWS[TEST], **given, title=names[0], out=out)
    assert result == predictor.evaluate(ROWS[TEST], labels=LABELS[TEST], groups=groups[TEST])
    page = Page(out)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe", "object"}
    assert all(own["src"].startswith("data:") for _, own in page.tags if "src" in own)
    assert not re.search(r"https?:|url\(|@import|[\x00\x1b\u202e]", out.read_text("utf-8"))
    assert set(AWKWARD.values()) <= {line[0] for line in page.lines}
    by_class, *others = page.pictures()
    assert set(AWKWARD.values()) <= set(by_class.itertext())
    assert not any("script" in x.tag for picture in (by_class, *others) for x in picture.iter())


def test_a_large_set_of_long_names_has_room_in_its_plot(out):
    """matplotlib warns, which fails the test, where a legend leaves its axes no room."""
    names = [f"A LONG NAME THAT ENDS IN ITS OWN NUMBER {x}" for x in range(11)]
    predictor = sf.ConformalPredictor(HEAD, 0.002, concept_names=names, label_names=names[:5])
    predictor.calibrate(ROWS[HELD], labels=LABELS[HELD])
    sf.report(predictor, ROWS[TEST], labels=LABELS[TEST], explain_rows=[0], out=out)
    assert "A LONG NAME THAT EN...N NUMBER 4" in set(Page(out).pictures()[0].itertext())


def test_it_shows_the_chosen_rows_and_no_id(words_of, out):
    frame = pd.DataFrame(ROWS[TEST], index=[f"patient-{x}" for x in range(300)])

    def shown(**options):
        text = words_of(CP, frame, labels=LABELS[TEST], **options).text
        assert "patient-" not in out.read_text("utf-8")
        return re.findall(r"Row (\d+) True label", text)

    assert shown() == ["0", "1", "2"]
    assert shown(explain_rows=["patient-17", 4]) == ["17", "4"]
    assert CP.predict(frame).explain(17) in Page(out).text
    assert shown(explain_rows=[]) == []
    for rows, cause in ([300], "below 300"), (range(51), "at most 50"), (3, "must be a list"):
        with pytest.raises((ValueError, TypeError), match=cause):
            shown(explain_rows=rows)


@pytest.mark.parametrize(
    "rows",
    [np.r_[:600], np.r_[:900], np.r_[:100], np.r_[600:900, :600], np.r_[599:-1:-1]],
    ids=["same", "first", "part", "last", "reversed"],
)
def test_the_calibrations_own_rows_are_no_test(words_of, rows):
    with pytest.warns(UserWarning, match="no test"):
        page = words_of(CP, ROWS[rows], labels=LABELS[rows])
    assert "This report is not a test." in page.text
    assert "test rows" not in page.text
    assert "Tested on" not in page.text


@pytest.mark.parametrize("kind", ["online", "dialogues"])
def test_other_predictors_know_their_rows_once_loaded(words_of, kind, tmp_path):
    predictor, truth = sf.OnlinePredictor(CP), {"labels": LABELS}
    if kind == "dialogues":
        predictor, truth = (
            sf.InteractivePredictor(HEAD, max_questions=1),
            truth | {"concepts": CONCEPTS},
        )
        predictor.calibrate(ROWS[HELD], concepts=CONCEPTS[HELD], labels=LABELS[HELD])
    predictor.save(tmp_path / "saved")
    with pytest.warns(UserWarning, match="no test"):
        words_of(sf.load(tmp_path / "saved"), ROWS, **truth)


def test_rows_that_open_alike_by_chance_are_a_test(words_of):
    rows = np.where(np.arange(900)[:, None] % 600 < 16, 0, ROWS)
    predictor = sf.ConformalPredictor(HEAD).calibrate(rows[HELD], labels=LABELS[HELD])
    assert "300 test rows" in words_of(predictor, rows[TEST], labels=LABELS[TEST]).text


def test_a_bad_out_fails_before_the_work(out, monkeypatch):
    monkeypatch.delattr(Calibration, "evaluate")
    CP.save(calibration := out.with_name("calibration"))
    out.write_text("<!DOCTYPE html>\n<p>my own page</p>")
    before = out.read_bytes(), calibration.read_bytes()
    for path, cause in (
        (out, "is not a report"),
        (calibration, "is not a report"),
        (out.parent, "is a folder"),
        (out.parent / "absent" / "report.html", "cannot write .*report.html"),
    ):
        with pytest.raises(OSError, match=cause):
            sf.report(CP, ROWS[TEST], labels=LABELS[TEST], out=path)
    assert (out.read_bytes(), calibration.read_bytes()) == before


def test_an_old_report_stays_whole_if_a_new_one_fails(words_of, out, monkeypatch):
    words_of(CP, ROWS[TEST], labels=LABELS[TEST])
    before = out.read_bytes()
    monkeypatch.setattr(page_module, "drawn", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sf.report(CP, ROWS[TEST], labels=LABELS[TEST], out=out)
    assert out.read_bytes() == before
    assert list(out.parent.iterdir()) == [out]


def test_without_matplotlib_it_names_the_extra_at_once():
    code = "import sys, senn_fast as sf; sys.modules['matplotlib'] = None; sf.report(0, 0, out='x')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'senn_fast[plots]'" in done.stderr.splitlines()[-1]
