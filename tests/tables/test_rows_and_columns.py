"""Every row is read once, in the order given, and every column as what it is."""

import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import senn_fast as sf
from senn_fast._cli import main
from senn_fast._tables.formats import records, table
from tests.tables.test_keys import CONCEPTS, IMAGES, LABELS, ROWS, in_the_folder, read  # noqa: F401

PLAIN = ROWS.to_csv(index=False)
GRADES = np.random.default_rng(0).integers(1, 6, (40, 4))


def activations_in(tmp_path, text, **options):
    Path("a.csv").write_text(text, "utf-8")
    return read(tmp_path, activations="a.csv", **options)["activations"]


def test_files_are_read_as_listed(tmp_path):
    np.save("val", ROWS[:25])
    np.save("test", ROWS[25:])
    found = read(tmp_path, activations=["val.npy", "test.npy"])
    np.testing.assert_array_equal(found["activations"], ROWS)


def test_parts_in_a_shells_order_are_not_paired_with_those_in_natural_order(tmp_path):
    for number in 2, 10:
        np.save(f"a{number}", ROWS)
        np.save(f"y{number}", LABELS + number)
    with pytest.raises(ValueError, match=r"different orders.*--id-column none"):
        read(tmp_path, activations=["a10.npy", "a2.npy"], labels="y*.npy")
    found = read(tmp_path, activations=["a10.npy", "a2.npy"], labels=["y10.npy", "y2.npy"])
    assert found["labels"][0] == 10


def test_a_folder_gives_all_its_parts(tmp_path):
    Path("new").mkdir()
    for number, suffix in enumerate(["csv", "csv.gz", "txt", "tsv.bz2", "csv.xz"]):
        part = ROWS[8 * number :][:8]
        part.iloc[:, :: 1 if number % 2 == 0 else -1].to_csv(f"new/p{number}.{suffix}", index=False)
    for name in "README.txt", "p0.json", "plot.png":
        Path("new", name).write_text("no rows")
    np.testing.assert_array_equal(read(tmp_path, activations="new")["activations"], ROWS)
    for name in "p5.csv.zip", "p0.csv.1", "p6", "p0.csv.gz":
        (path := Path("new", name)).write_text(PLAIN)
        with pytest.raises(ValueError, match=f"{name} (seems to be a part|may be a copy)"):
            read(tmp_path, activations="new")
        path.unlink()


@pytest.mark.parametrize("text", ["", "\n", "\ufeff"])
def test_an_empty_file_is_an_error(tmp_path, text):
    with pytest.raises(ValueError, match=r"a\.csv cannot be read: it is empty"):
        activations_in(tmp_path, text)


@pytest.mark.parametrize("row", [0, 3])
@pytest.mark.parametrize("header", [True, False])
def test_an_empty_row_is_left_out_only_where_rows_have_ids(tmp_path, row, header):
    gapped = ROWS.assign(image=IMAGES)
    gapped.iloc[row] = np.nan
    with pytest.raises(ValueError, match=rf"row {row} of .*a\.csv is empty"):
        activations_in(tmp_path, gapped[CONCEPTS].to_csv(index=False, header=header))
    found = activations_in(tmp_path, gapped.to_csv(index=False, header=header))
    np.testing.assert_array_equal(found, ROWS.drop(row))


@pytest.mark.parametrize("n_rows", [12, 400])
@pytest.mark.parametrize("summary", ["sum", "mean"])
@pytest.mark.parametrize("has_ids", [False, True])
def test_a_last_row_of_sums_or_means_is_known_by_its_numbers(tmp_path, n_rows, summary, has_ids):
    frame = pd.DataFrame(np.random.default_rng(0).random((n_rows, 4)).round(2)).add_prefix("c")
    frame.index = [f"{row}.jpg" for row in range(n_rows)]
    assert len(activations_in(tmp_path, frame.to_csv(index=has_ids))) == n_rows
    frame.loc["Summe"] = frame.agg(summary).round(3)
    with pytest.raises(ValueError, match="seems to sum up the others"):
        activations_in(tmp_path, frame.to_csv(index=has_ids))


@pytest.mark.parametrize("first", ["1,2,3,4", "0,1,2,3", "0,1"])
def test_a_first_row_that_counts_above_grades_is_ambiguous(tmp_path, first):
    body = pd.DataFrame(GRADES[:, : first.count(",") + 1]).to_csv(index=False, header=False)
    with pytest.raises(ValueError, match="--header activations=yes or"):
        activations_in(tmp_path, f"{first}\n{body}")


@pytest.mark.parametrize(
    ("cells", "values"),
    [(["12.5%", "7 %"], [0.125, 0.07]), (["Yes", "no"], [1, 0]), (["TRUE", "false"], [1, 0])],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_cells_that_stand_for_numbers(tmp_path, cells, values, suffix):
    getattr(ROWS.assign(cover=cells * 20), f"to_{suffix}")(f"a.{suffix}", index=False)
    found = read(tmp_path, activations=f"a.{suffix}")["activations"]
    np.testing.assert_allclose(found[:, 3], values * 20, 1e-7)


@pytest.mark.parametrize("form", ["({:.2f})", "${:.2f}", "{:.1f} kg", "<{:.2f}"])
def test_formatted_numbers_are_named_and_never_left_out(tmp_path, form):
    frame = ROWS.assign(cost=[form.format(row + 0.5) for row in range(40)])
    with pytest.raises(ValueError, match=r"row 0 has .* in column 4, which is not a number"):
        activations_in(tmp_path, frame.to_csv(index=False))


def test_a_cell_past_the_limit_is_not_blamed_on_its_quote(tmp_path, monkeypatch):
    text = "id,a,b\n" + "".join(f"{row},0.5,1\n" for row in range(300))
    text += '"' + "line\n" * 40000 + '",1,2\n'
    assert len(activations_in(tmp_path, text)) == 301
    monkeypatch.setattr(table, "VALUES_PER_CHUNK", 256)
    monkeypatch.setattr(records, "LONGEST_LINE", 1000)
    with pytest.raises(ValueError, match="not closed within 1000 characters"):
        activations_in(tmp_path, text)


def test_parquet_decimals_and_dictionaries_with_nulls(tmp_path):
    decimals = pa.array([decimal.Decimal("0.7"), decimal.Decimal("-1.1")])
    labels = pa.array(["a", None]).dictionary_encode()
    parquet.write_table(pa.table({"a": decimals, "b": decimals, "label": labels}), "t.parquet")
    found = read(tmp_path, activations="t.parquet", labels="t.parquet")
    assert found["activations"].tolist() == [[0.7, 0.7], [-1.1, -1.1]]
    assert found["labels"].tolist() == ["a", None]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("has_head", [False, True])
def test_text_gives_the_sets_of_the_same_values_in_memory(dtype, has_head):
    rng = np.random.default_rng(0)
    truth = rng.random((200, 3)) < 0.4
    values = np.where(truth, rng.choice([0.7, 0.8], (200, 3)), rng.choice([0.1, 0.3], (200, 3)))
    frame = pd.DataFrame(values, columns=CONCEPTS).astype(dtype)
    head, labels = (sf.Head([np.eye(3)], [None]), truth.argmax(1)) if has_head else (None, None)
    predictor = sf.ConformalPredictor(head, label_rule="lac")
    predictor.calibrate(frame, concepts=truth, labels=labels).save("cal")
    frame.iloc[:, ::-1].rename(columns=str.upper).assign(age=40).to_csv("a.csv", index=False)
    sf.jobs.predict("a.csv", calibration="cal", out="sets")
    sets, found = predictor.predict(frame), pd.read_parquet("sets")
    for name in ("concepts", "labels") if has_head else ("concepts",):
        expected = [np.flatnonzero(row).tolist() for row in np.asarray(getattr(sets, name))]
        assert found[name].map(list).tolist() == expected


def test_numbered_lines_as_names():
    np.save("a", ROWS)
    np.save("c", LABELS % 3)
    Path("names.txt").write_text("1 001.Fur\n2 002.Long tail\n3 003.Wing\n")
    flags = "--activations=a.npy --concepts=c.npy --concept-names=names.txt --out=cal"
    assert main(["calibrate", *flags.split()]) == 0
    names = sf.ConformalPredictor.load("cal").concept_names
    assert names == ("001.Fur", "002.Long tail", "003.Wing")


@pytest.mark.parametrize("end", ["0.5,1", "0.5,1,", "0.5,1,-"])
def test_a_line_that_is_still_being_written_waits_for_the_next_run(tmp_path, end):
    np.testing.assert_array_equal(activations_in(tmp_path, PLAIN + end, is_live=True), ROWS)


def test_labels_that_count_from_1_and_lack_the_last_class():
    np.save("a", ROWS.assign(wing=-9))
    np.save("y", ROWS[["fur", "tail"]].to_numpy().argmax(1) + 1)
    with pytest.raises(ValueError, match="seems to count from 1"):
        sf.jobs.calibrate("a.npy", labels="y.npy", head=sf.Head([np.eye(3)], [None]), out="cal")
