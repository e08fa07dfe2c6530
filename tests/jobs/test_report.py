import numpy as np
import pytest

import senn_fast as sf
from senn_fast._cli import main
from senn_fast._report import page
from senn_fast._tables.shards import Shard
from senn_fast.jobs import _evaluate
from tests.jobs import files
from tests.reports import Page
from tests.support import logits_of, make_module, make_rows

HELD = make_rows(500, seed=1)


@pytest.fixture(autouse=True)
def _without_pictures(monkeypatch):
    monkeypatch.setattr(page, "drawn", lambda *_, **__: "data:,")


def saved(job, kind="sets"):
    make = sf.SelectivePredictor if kind == "gate" else sf.ConformalPredictor
    labels = logits_of(make_module("sigmoid_mlp"), HELD).argmax(1)
    predictor = make(job.head, 0.3).calibrate(HELD, labels=labels)
    if kind == "dialogues":
        predictor = sf.InteractivePredictor(job.head, 0.02, max_questions=3)
        predictor.calibrate(HELD, concepts=np.roll(HELD, 1, 1) + HELD > 0, labels=labels)
    if kind == "online":
        predictor = sf.OnlinePredictor(predictor).update(HELD[:50], labels=labels[:50])
    predictor.save(job.folder / "cal.safetensors")
    return predictor


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["sets", "gate", "online", "dialogues"])
def test_it_is_the_report_of_the_same_rows_in_memory(job, kind, monkeypatch):
    def whole(shard, read=Shard.whole):
        assert shard.stop - shard.start <= 16
        return read(shard)

    monkeypatch.setattr(Shard, "whole", whole)
    files.add(job, "groups", np.array(["x", "y"])[np.arange(600) % 2])
    ours, expected, rows = job.folder / "job.html", job.folder / "memory.html", [599, 90]
    given = {"labels": job.labels, "explain_rows": rows, **job.side}
    answers, unused = (
        ({"concepts": job.concepts}, {}) if kind == "dialogues" else ({}, {"concepts": None})
    )
    sf.report(saved(job, kind), job.activations, **given, **answers, out=expected)
    files.evaluate(job, **unused, report=ours, explain_rows=rows)
    assert ours.read_text("utf-8") == expected.read_text("utf-8")


def test_the_calibrations_own_files_are_no_test(job):
    files.add(job, "weights", 1 + np.arange(600) % 3)
    files.calibrate(job)
    with pytest.warns(UserWarning, match="no test"):
        files.evaluate(job, report=job.folder / "report.html")
    assert "This report is not a test" in Page(job.folder / "report.html").text


def test_the_command_writes_and_replaces_a_report(job, capsys):
    saved(job)
    out = job.paths["activations"] / "report.html"
    command = ["evaluate", f"--calibration={job.folder / 'cal.safetensors'}", f"--report={out}"]
    command += [f"--{name}={job.paths[name]}" for name in ("activations", "labels")]
    assert main(command) == 0
    assert "Row 2 True label" in Page(out).text
    assert main([*command, "--alpha=0.2", "--explain-rows"]) == 0
    assert "at least 80%" in Page(out).text
    assert "True label" not in Page(out).text
    assert "coverage" in capsys.readouterr().out


def test_what_cannot_be_reported_fails_before_any_shard(job, monkeypatch):
    saved(job)
    monkeypatch.setattr(_evaluate, "_count", None)
    for options, cause in (
        ({"report": job.folder / "cal.safetensors"}, "is not a report"),
        ({"report": job.paths["labels"] / "part-3.npy"}, "is not a report"),
        ({"report": job.folder / "absent" / "report.html"}, "cannot write"),
        ({"report": job.folder / "report.html", "explain_rows": [600]}, "below 600"),
        ({"explain_rows": [0]}, "pass report too"),
    ):
        with pytest.raises((OSError, ValueError), match=cause):
            files.evaluate(job, concepts=None, **options)
