"""``senn-fast ask``, typed at as a person would."""

import io
import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import senn_fast as sf
from senn_fast._cli import main
from senn_fast._core import files
from tests.dialogues import HEAD, calibrated, finished, make_task
from tests.support import make_theta

HELD, NEW = make_task(200, fallible=True), make_task(12, seed=1, fallible=True)
NAMES, LABELS = ["a", "has wings", *"cde", "=1+1", *"ghijk"], list("vwxyz")
IDS = pd.Index([f"{i}.jpg" for i in range(12)], name="image")
COMMAND = ["ask", "--calibration", "asker.safetensors", "--activations", "new.csv", "--out", "out"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(NEW.rows, IDS, NAMES).to_csv("new.csv")


def saved(**options):
    asker = calibrated(HELD, concept_names=NAMES, label_names=LABELS, **options)
    asker.save("asker.safetensors")
    return asker


@pytest.fixture
def typing(monkeypatch):
    def run(text, *flags):
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        return main([*COMMAND, *flags])

    return run


@pytest.fixture
def answering(monkeypatch, capsys):
    """Run the command with an expert who reads the screen, and presses Ctrl-C at some question."""

    def run(*flags, most=None):
        screen, typed = [], []

        def readline():
            screen.append(capsys.readouterr().err)
            if "All rows are done" in screen[-1]:
                return "\n"
            if len(typed) == most:
                raise KeyboardInterrupt
            row = int(re.findall(r"Row (\d+)", "".join(screen))[-1])
            answer = NEW.concepts[row, NAMES.index(re.search(r"  (.+)\? $", screen[-1])[1])]
            typed.append({1: " Yes\r\n", 0: "n\n"}.get(answer, "?\n"))
            return typed[-1]

        monkeypatch.setattr(sys, "stdin", SimpleNamespace(readline=readline))
        assert main([*COMMAND, *flags]) == (0 if most is None else 130)
        return len(typed)

    return run


def table(name):
    return pd.read_csv(f"out/{name}.csv")


def assert_wrote(dialogue):
    sets, answers = table("sets"), table("answers")
    assert sets["done"].all()
    assert sets["n_questions"].tolist() == dialogue.n_questions.tolist()
    assert sets["labels"].map(json.loads).tolist() == [
        np.flatnonzero(row).tolist() for row in dialogue.labels
    ]
    assert len(answers) == dialogue.asked.sum()


def test_it_writes_the_answers_and_the_sets(answering, capsys):
    dialogue = finished(saved().start(NEW.rows), NEW.concepts)
    n_questions = answering("--json")
    assert json.loads(capsys.readouterr().out)["n_questions"] == n_questions > 10
    assert_wrote(dialogue)
    assert table("sets")["image"].tolist() == IDS.tolist()
    assert table("sets")["label_names"][0] == json.dumps(
        np.array(LABELS)[dialogue.labels[0]].tolist()
    )
    answers = table("answers")
    values = answers["answer"].map({"present": 1, "absent": 0, "cannot tell": np.nan})
    np.testing.assert_array_equal(
        values, NEW.concepts[IDS.get_indexer(answers["image"]), answers["concept"]]
    )
    assert answers["concept_name"].tolist() == [
        NAMES[j].replace("=", "'=") for j in answers["concept"]
    ]
    assert 5 in answers["concept"].tolist()


@pytest.mark.parametrize("stop", ["single", "any"])
def test_ctrl_c_loses_no_answer(answering, stop):
    dialogue = finished(saved(stop=stop).start(NEW.rows), NEW.concepts)
    answering(most=5)
    sets = table("sets")
    assert len(table("answers")) == sets["n_questions"].sum() == 5
    assert (sets["labels"].notna() == (sets["done"] | (stop == "any"))).all()
    assert answering() == dialogue.n_questions.sum() - 5
    assert_wrote(dialogue)
    assert answering("--alpha", "0.21") <= 2


def test_ctrl_c_while_an_answer_is_being_written(typing, monkeypatch):
    def write(*arguments, original=files.write):
        if len(arguments[-1]["answers"]) == 2:
            monkeypatch.setattr(files, "write", original)
            raise KeyboardInterrupt
        original(*arguments)

    saved()
    monkeypatch.setattr(files, "write", write)
    assert (typing("y\nn\ny\n"), typing("")) == (130, 0)
    assert table("answers")["answer"].tolist() == ["present", "absent"]


def test_slips_are_asked_again_or_undone(typing, capsys):
    saved()
    assert typing("u\n\nmaybe\ny\nU\nn\n?\nq\ny\n") == 0
    output = capsys.readouterr()
    assert "'maybe' is no answer" in output.err
    assert "Run this again" in output.out
    assert table("answers")["answer"].tolist() == ["absent", "cannot tell"]


@pytest.mark.parametrize(
    ("text", "present"),
    [("2", [1]), ("1, 3", [0, 2]), ("HAS WINGS", [1]), ("0", []), ("y\n12\n3", [2])],
)
def test_a_question_about_a_group(typing, text, present):
    saved(concept_groups=[0] * 11)
    assert typing(f"{text}\n") == 0
    answers = table("answers")
    assert answers["concept"].tolist() == list(range(11))
    assert answers["concept"][answers["answer"] == "present"].tolist() == present


@pytest.mark.parametrize(
    ("text", "present"),
    [("2", [0]), ("4, 2", [0, 1]), ("#2", [1]), ("1\nu\nnone\n#3", [2]), ("0", [4]), ("#0", [])],
)
def test_a_name_is_never_taken_for_a_number_or_a_key(typing, text, present):
    names = ["2", "4", "u", "none", "0", *"fghijk"]
    pd.DataFrame(NEW.rows, IDS, names).to_csv("new.csv")
    calibrated(HELD, concept_names=names, concept_groups=[0] * 11).save("asker.safetensors")
    assert typing(f"{text}\n") == 0
    answers = table("answers")
    assert len(answers) == 11
    assert answers["concept"][answers["answer"] == "present"].tolist() == present


def test_the_last_answer_can_be_undone(typing, answering):
    saved()
    n_questions = answering()
    assert typing("u\nq\n") == 0
    assert len(table("answers")) == n_questions - 1


@pytest.mark.parametrize("name", ["answers", "sets"])
def test_an_edited_table_is_kept(typing, capsys, name):
    saved()
    assert typing("y\nn\n") == 0
    table(name).assign(note="checked").to_csv(f"out/{name}.csv")
    assert typing("y\n") == 1
    assert f"{name}.csv exists, and is not as a job wrote it" in capsys.readouterr().err
    assert "note" in table(name)
    Path(f"out/{name}.csv").rename("out/mine.csv")
    Path(f"out/.{'0' * 32}.part").touch()  # as a killed run leaves
    assert typing("y\n") == 0
    assert len(table("answers")) == 3
    assert not list(Path("out").glob(".*"))


def test_the_reading_flags_and_context(answering):
    theta = make_theta(12, seed=1)[0]
    asker = saved(head=sf.PerRowHead("sigmoid"), alpha=0.5, context=make_theta(200)[0])
    frame = pd.DataFrame(NEW.rows, columns=NAMES).assign(number=range(12))
    Path("new.csv").write_text(
        "Birds\n" + frame.to_csv(sep=";", decimal=",", index=False), "utf-16"
    )
    np.save("theta.npy", theta)
    answering("--context", "theta.npy", "--id-column", "number", "--encoding", "utf-16")
    assert_wrote(finished(asker.start(NEW.rows, context=theta), NEW.concepts))
    assert table("sets")["number"].tolist() == list(range(12))


def test_what_it_refuses(typing, capsys, monkeypatch):
    def assert_refused(message, *flags):
        assert typing("y\n", *flags) == 1
        assert re.search(message, capsys.readouterr().err)

    sf.ConformalPredictor(HEAD).calibrate(HELD.rows, labels=HELD.labels).save("asker.safetensors")
    assert_refused("Pass what InteractivePredictor.save wrote")
    saved(policy=lambda batch: batch.activations)
    assert_refused("policy=<lambda>, in Python")
    saved()
    assert typing("y\n") == 0
    frame = pd.read_csv("new.csv", index_col=0)
    for changed, message in (
        (frame[::-1], "answers about other rows"),
        (frame.rename(columns={"c": "age"}), r"new\.csv: the columns of activations differ"),
        (frame.assign(c=np.inf), r"new\.csv: activations has inf in row 0"),
    ):
        changed.to_csv("new.csv")
        assert_refused(message)
    frame.to_csv("new.csv")
    Path("notes").write_text("mine")
    assert_refused("notes exists and holds no answers", "--out", "notes")
    monkeypatch.setattr("senn_fast.jobs._ask.MOST_VALUES", 110)
    assert_refused("take at most 10")
    assert len(table("answers")) == 1


@pytest.mark.parametrize("name", ["v1-answers", "v2-answers"])
def test_saved_answers_are_taken_up(typing, name):
    stored = Path(__file__).parent.parent / "conformal" / "saved"
    expected = safetensors.numpy.load_file(stored / "v1-expected-dialogues.safetensors")
    shutil.copytree(Path(__file__).parent / "saved" / name, "out")
    np.save("new.npy", expected["rows"])
    calibration = str(stored / "v1-interactive-margin.safetensors")
    assert typing("", "--activations", "new.npy", "--calibration", calibration) == 0
    assert table("sets")["labels"].map(json.loads).tolist() == [
        np.flatnonzero(row).tolist() for row in expected["margin.labels"]
    ]
    assert len(table("answers")) == expected["margin.asked"].sum()


def test_a_last_row_of_totals_is_refused_before_the_first_question(typing, capsys):
    saved()
    pd.DataFrame(NEW.rows, IDS, NAMES).rename({IDS[-1]: "Total"}).to_csv("new.csv")
    assert typing("q\n") == 1
    assert "its last row, 'Total', seems to sum up" in capsys.readouterr().err
