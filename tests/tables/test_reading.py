"""A job says what it has read, takes the user's word for it, and never guesses in silence."""

import contextlib
import json
import os
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from scipy import sparse

import senn_fast as sf
from senn_fast._cli import main
from senn_fast._tables.formats import scan
from senn_fast._tables.formats.options import ReadOptions
from senn_fast._tables.formats.table import InputSpec
from senn_fast.conformal.calibrators import on_disk
from senn_fast.jobs import _calibrate, _workspace
from tests.jobs import files
from tests.jobs.files import LAC, N_ROWS, calibrate, evaluate, predict

ROWS = np.random.default_rng(0).standard_normal((300, 4), np.float32)
BODY = pd.DataFrame(ROWS).to_csv(header=False, index=False)
COUNTS = "".join(f"{9 - i % 7},{i % 3},{i % 5}\n" for i in range(20))
CALIBRATE = ["calibrate", "--head=head.npz", "--label-rule=lac", "--out=cal.safetensors"]


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="activations", names=None, **options):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    table = scan(Path("t.csv"), InputSpec(name, names, options=ReadOptions(**options).checked()))
    return table, np.concatenate(list(table.chunks(0, table.shape[0])))


@pytest.mark.parametrize("header", ['a,"leg\ncolour",c,d', "10,20,30,40", "a,b,2020,d", "7,3,90,1"])
def test_headers(header):
    table, values = read(f"{header}\n{BODY}")
    np.testing.assert_array_equal(values, ROWS)
    assert table.columns == tuple(header.replace('"', "").split(","))


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("row", [0, 16, 256, 299])
def test_a_cell_too_many_is_an_error_in_any_row(row):
    lines = BODY.splitlines()
    lines[row] += ",5.5"
    with pytest.raises(ValueError, match=rf"row {row} has '5.5' in column 5"):
        read("\n".join(["a,b,c,d", *lines]))


@pytest.mark.parametrize(
    ("text", "flag", "options", "first"),
    [
        ("10,20,30\n" + COUNTS, "--header activations=yes", {"header": True}, [9, 0, 0]),
        ("10,20,30\n" + COUNTS, "--header activations=no", {"header": False}, [10, 20, 30]),
        ("1,2,x,4\n" + BODY, "--header", {"header": 0}, ROWS[0]),
        ("a\tb\n1,250\t2,500\n", "--decimal activations=,", {"decimal": ","}, [1.25, 2.5]),
        ("a\n0,25\n0,75\n", "--decimal", {"decimal": ","}, [0.25]),
        ("Émeu,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [1, 2]),
        ("Émeu\tb\n1\t2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [1, 2]),
        ("a:b\n1:2\n3:4\n", "not a number|--header", {"sep": ":"}, [1, 2]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(text, flag, options, first):
    with pytest.raises(ValueError, match=flag):
        read(text)
    np.testing.assert_array_equal(read(text, **options)[1][0], first)


def test_a_point_among_decimal_commas_is_not_taken_for_one():
    with pytest.raises(ValueError, match=r"row 300 has '1\.234' in column 2.*--decimal"):
        read("a;b\n" + "0,5;1,25\n" * 300 + "0,5;1.234\n")


def test_two_lines_that_could_be_the_header():
    with pytest.raises(ValueError, match=r"either 'a'.* or 'x'.*--header activations=N"):
        read(f"a,b,c,d\nx,x,x,x\n{BODY}")
    assert len(read(f"a,b,c,d\nx,x,x,x\n{BODY}", header=1)[1]) == 300


@pytest.mark.parametrize("title", ["has_id", "row", "image"])
def test_a_concept_with_the_name_of_an_id_stays_a_concept(title):
    body = BODY if title != "has_id" else "0,1,1,0\n1,1,0,0\n" * 150
    assert read(f"{title},b,c,d\n{body}")[1].shape == (300, 4)


@pytest.mark.parametrize("header", ["", "scene\n"])
@pytest.mark.parametrize("is_known", [False, True])
def test_names_with_commas_one_to_a_line(header, is_known):
    names = "hall, indoor", "hall, outdoor", "pool, indoor", "pool, outdoor"
    _, values = read(header + "\n".join(names * 20), "labels", names if is_known else None)
    assert values.ravel().tolist() == list(names * 20)


@pytest.mark.parametrize(
    ("text", "name", "rows"),
    [
        ("name a b\ns0 0,5 1,25\ns1 2,5 3,75\n", "activations", [[0.5, 1.25], [2.5, 3.75]]),
        ('a\n1\n"\n"\n2\n', "activations", [[1], [2]]),
        ("label,0,1\n1,0.5,2\n1,3,4\n", "activations", [[0.5, 2], [3, 4]]),
        ('a, b\n"5"" c"\na, b\n' * 2, "labels", [["a, b"], ['5" c'], ["a, b"]] * 2),
    ],
)
def test_layouts_that_random_tables_have_found(text, name, rows):
    assert read(text, name)[1].tolist() == rows


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_columns_of_words_beside_the_concepts_are_left_out_with_a_warning(job, suffix):
    remarks = np.where(np.arange(N_ROWS) % 7 == 3, "checked twice", None)
    frame = pd.DataFrame(job.activations).rename(columns=str).assign(split="held", note=remarks)
    getattr(frame, f"to_{suffix}")(f"a.{suffix}", index=False)
    with pytest.warns(UserWarning, match="its column '(split|note)' holds words") as warnings:
        calibrate(job, activations=f"a.{suffix}", **LAC)
    assert len(warnings) == 2
    files.assert_same_calibration(job, **LAC)


def test_numbers_with_marks_for_thousands_are_no_column_of_words():
    with pytest.raises(ValueError, match=r"row 0 has '1\.234,5' in column 2"):
        read("a;b;c\n" + "0,5;1.234,5;2\n" * 20)


@pytest.mark.parametrize("title", ["Total", "TOTAL:", "Total (2 rows)", "Mean of all"])
@pytest.mark.parametrize("line", ["{0},{1},{2}\n", "{1},{2},{0}\n", ",{0},{1},{2}\n"])
def test_a_row_of_totals_is_refused(title, line):
    rows = ("image", "a", "b"), ("x.jpg", 1.5, 2), ("y.jpg", 2, 3), (title, 3.5, 5)
    with pytest.raises(ValueError, match=f"its last row, {re.escape(repr(title))}, seems to sum"):
        read("".join(line.format(*row) for row in rows))


def test_an_id_that_only_starts_as_a_total_does_is_read():
    assert len(read("image,a,b\nx.jpg,1.5,2\ny.jpg,2,3\ntotal.jpg,3.5,5\n")[1]) == 3


def test_names_and_ids_are_found_however_their_accents_and_spaces_are_stored(job):
    names, ids = ("sea lion", "Émeu", "a", "b", "c"), [f"é{row}" for row in range(N_ROWS)]
    pd.DataFrame(job.activations, ids).to_csv("a.csv")
    text = pd.DataFrame({"label": np.take(names, job.labels)}, ids)[::-1].to_csv()
    Path("y.csv").write_text(unicodedata.normalize("NFD", text).replace(" ", "\xa0"), "utf-8")
    calibrate(job, activations="a.csv", labels="y.csv", label_names=names, **LAC)
    files.assert_same_calibration(job, label_names=names, **LAC)


@pytest.mark.parametrize("path", ["y.csv", "y.npy"])
def test_label_names_that_are_numbers(job, path):
    def write(labels):
        files.save(Path(path), labels, "labels")

    options = {"label_names": [1, 2, 3, 4, 5], **LAC}
    write(job.labels + 1)
    accuracy = (job.head(job.activations).argmax(1) == job.labels).mean()
    assert calibrate(job, labels=path, **options)["accuracy"] == accuracy
    write(job.labels.clip(1))
    with pytest.raises(ValueError, match="both"):
        calibrate(job, labels=path, **options)


def test_names_that_look_like_numbers_are_names():
    assert read("01\n02\n02\n", "labels", ("02", "01"))[1].ravel().tolist() == ["01", "02", "02"]


def test_label_names_from_a_file(job):
    names = "tench, Tinca tinca", "missile", "shark, man-eater, Carcharodon", "ox", "missile"
    job.labels = np.where(np.isin(job.labels, [1, 4]), 3, job.labels)
    Path("names.txt").write_text("\n".join(names))
    Path("y.txt").write_text("\n".join(np.take(names, job.labels)))
    flags = ["--activations=activations", "--concepts=concepts", "--labels=y.txt"]
    assert main([*CALIBRATE, *flags, "--label-names=names.txt"]) == 0
    files.assert_same_calibration(job, label_names=names, **LAC)


@pytest.mark.parametrize("header", ["", "ratio\n"])
def test_a_bad_first_value_is_named(job, header):
    Path("w.csv").write_text(header + "oops\n" + "1.5\n" * (N_ROWS - 1))
    with pytest.raises(ValueError, match=r"In w\.csv, .*'oops' was taken for a header"):
        calibrate(job, weights="w.csv")
    Path("w.csv").write_text(header + "1\n" + "1.5\n" * (N_ROWS - 1))
    assert calibrate(job, weights="w.csv", **LAC)["n_rows"] == N_ROWS


def test_a_stray_word_among_indices_is_the_one_that_is_blamed(job):
    Path("y.csv").write_text("\n".join(map(str, ["label", *job.labels[:-1], "unsure"])))
    with pytest.raises(ValueError, match="row 599 has 'unsure'"):
        calibrate(job, labels="y.csv")


def test_a_job_says_what_it_has_read(job, capsys):
    frame = pd.DataFrame(job.activations).add_prefix("c").assign(label=job.labels)
    frame.insert(0, "image", [f"{row}.jpg" for row in range(N_ROWS)])
    Path("a.csv").write_text("Résumé\n" + frame.to_csv(sep=";", decimal=","), "cp1252")
    pd.Series(job.labels).to_csv("y.csv", index=False)
    command = [*CALIBRATE, "--activations=a.csv", "--labels=y.csv", "--json"]
    command += ["--encoding", "activations=cp1252"]
    assert main(command) == 1
    assert "If it is a header, pass --header labels=yes" in capsys.readouterr().err
    assert main([*command, "--header", "labels=yes"]) == 0
    output, errors = capsys.readouterr()
    accuracy = (job.head(job.activations).argmax(1) == job.labels).mean()
    assert json.loads(output)["accuracy"] == accuracy
    assert errors.replace(f"{Path.cwd()}{os.sep}", "").splitlines() == [
        "senn-fast: activations: 600 rows of 11 columns in a.csv; header: '', 'image', 'c0', 'c1' "
        "and 10 more; separated by ';'; decimal commas; left out above the table: 'Résumé'; not "
        "values: 'the index', 'image', 'label'; ids: 'image'",
        "senn-fast: labels: 600 rows of 1 column in y.csv; header: '0'; matched by position",
        f"senn-fast: the head's accuracy is {accuracy:.1%} on the 600 calibration rows",
    ]


@pytest.mark.usefixtures("small_pieces")
def test_labels_in_another_order_are_near_chance(job, monkeypatch):
    monkeypatch.setattr(_calibrate, "_MOST_ROWS_FOR_ACCURACY", 200)
    files.cut(job.paths["labels"], labels := job.labels[::-1])
    with pytest.warns(UserWarning, match="near chance"):
        report = calibrate(job, **LAC)
    assert report["accuracy"] == (job.head(job.activations).argmax(1) == labels)[::3].mean()


def test_csv_and_parquet_give_one_selection(job):
    frame = pd.DataFrame(job.activations, np.arange(N_ROWS)[::-1] * 2).add_prefix("c")
    frame = frame.assign(label=job.labels).reset_index()
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet", row_group_size=100)
    options = {"statistic": "linear", "fdr": 0.3, "sample_rows": 300, "n_copies": 1}
    ours, theirs = (sf.jobs.select(x, labels=x, out="s", **options) for x in ("t.csv", "t.parquet"))
    assert len(ours["statistics"]) == 11
    assert ours == theirs


def test_the_columns_of_a_context_are_checked(job):
    context = pd.DataFrame(ROWS.reshape(N_ROWS, 2), columns=["age", "dose"])
    context.to_csv("side.csv", index=False)
    shared = {"head": lambda x, side: job.head(x) + side[:, :1], "context": "side.csv"}
    calibrate(job, **shared, **LAC)
    context[["dose", "age"]].to_parquet("side.parquet")
    with pytest.raises(ValueError, match=r"context\[0\].*'dose' in place of 'age'"):
        predict(job, **shared | {"context": "side.parquet"})


def test_numbered_columns_in_another_order_are_refused(job):
    frame = pd.DataFrame(job.activations)
    frame.to_csv("held.csv")
    frame.iloc[:, ::-1].to_csv("new.csv")
    calibrate(job, activations="held.csv", **LAC)
    with pytest.raises(ValueError, match=r"new\.csv.*'10' in place of '0'"):
        predict(job, activations="new.csv")


def test_a_concept_mask(job):
    mask = np.random.default_rng(0).random(job.concepts.shape) < 0.7
    frame = pd.DataFrame(np.where(mask, job.concepts, np.nan), columns=list("abcdefghijk"))
    frame.to_csv("c.csv", index=False)
    frame.notna().to_parquet("mask.parquet")
    paths = {"concepts": "c.csv", "concept_mask": "mask.parquet"}
    calibrate(job, **paths, **LAC)
    job.side["concept_mask"] = mask
    files.assert_same_calibration(job, **LAC)
    truth = {"concepts": job.concepts, "labels": job.labels, "concept_mask": mask}
    assert evaluate(job, **paths) == files.in_memory(job, **LAC).evaluate(job.activations, **truth)
    frame.notna().iloc[:, ::-1].to_parquet("mask.parquet")
    with pytest.raises(ValueError, match=r"mask\.parquet: .*differ from concepts: 'k' in place"):
        calibrate(job, **paths)


def test_minus_one_is_absent_only_if_no_file_has_a_zero(job):
    signs = np.where(job.concepts, 1, -1)
    files.cut(job.paths["concepts"], signs)
    calibrate(job, **LAC)
    files.assert_same_calibration(job, **LAC)
    signs[200:] = job.concepts[200:]
    files.cut(job.paths["concepts"], signs)
    for run in calibrate, evaluate:
        with pytest.raises(ValueError, match=r"part-1\.npy: concepts has -1 in row 0, though"):
            run(job)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("form", ["csr file", "csc file", "scipy", "torch"])
def test_sparse_activations(job, form):
    job.activations = np.where(abs(job.activations) > 0.5, job.activations, 0)
    matrix = sparse.coo_array(job.activations)
    if form.endswith("file"):
        sparse.save_npz("sparse.npz", matrix.asformat(form[:3]))
    in_memory = {"scipy": matrix, "torch": torch.tensor(job.activations).to_sparse()}
    job.paths["activations"] = in_memory.get(form, "sparse.npz")
    files.check_all_jobs(job, **LAC)
    if form == "scipy":
        assert predict(job)["n_reused"] == 9
        matrix.data[-1] = np.nan
        with pytest.raises(ValueError, match="<in memory>: activations has nan in row 599"):
            predict(job, out="other")


@pytest.mark.parametrize("name", ["calibrate", "predict", "csv", "evaluate", "select"])
def test_an_input_that_is_rewritten_during_a_job_stops_it(job, monkeypatch, name):
    calibrate(job, **LAC)
    out = Path("out.csv" if name == "csv" else "out")
    select = {"labels": "labels", "out": out, "statistic": "linear", "n_copies": 1}
    run = {
        "calibrate": lambda: calibrate(job, out=out, **LAC),
        "evaluate": lambda: evaluate(job),
        "select": lambda: sf.jobs.select("activations", **select),
    }.get(name, lambda: predict(job, out=out))

    def rewrite(_):
        np.save(path := "activations/part-1.npy", -job.activations[:1])
        os.utime(path, (1, 1))  # a clock may be too coarse to have moved

    monkeypatch.setattr(_workspace, "progress", lambda *_: contextlib.nullcontext(rewrite))
    with pytest.raises(OSError, match=r"part-1\.npy has changed during the job"):
        run()
    assert not out.exists()


def test_failures_name_their_file_and_cause(job, monkeypatch):
    calibrate(job, **LAC)
    Path("sets").mkdir()
    Path("sets/_manifest.json").write_text("[]")
    with pytest.raises(FileExistsError, match=r"_manifest\.json is not a job's manifest"):
        predict(job)
    parquet.write_table(pa.table({"x": [None, [1.0] * 11]}), "null.parquet")
    with pytest.raises(ValueError, match=r"null\.parquet cannot be read: row 0 has no values"):
        predict(job, activations="null.parquet")
    for argument in "activations", "out", "calibration":
        with pytest.raises(ValueError, match="s3://bucket/x is an address"):
            predict(job, **{argument: "s3://bucket/x"})
    with pytest.raises(ValueError, match="header names 'label', not one of"):
        predict(job, header={"label": True})

    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(on_disk, "_merged_bins", fill_the_disk)
    with pytest.raises(OSError, match=r"cannot write .*cal\.safetensors\.partial.*: No space"):
        calibrate(job, **LAC)


def test_a_closed_pipe_ends_a_command_quietly(job, monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main([*CALIBRATE, "--activations=activations", "--labels=labels"]) == 141
    assert "error" not in capsys.readouterr().err
