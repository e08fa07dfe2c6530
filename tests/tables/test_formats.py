"""Files as people save them give the same rows as a clean one, or an error with the cause."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from senn_fast._tables import formats
from senn_fast._tables.formats import scan
from senn_fast._tables.formats.table import InputSpec
from senn_fast._tables.source import find_files
from tests.jobs import files
from tests.jobs.files import calibrate
from tests.support import make_rows

ROWS = make_rows(40, 3)
FRAME, NAMES = pd.DataFrame(ROWS, columns=["a", "b c", "d"]), ("cat", "sea lion", "ox", "x", "Émeu")
PLAIN = FRAME.to_csv(index=False)
IN_R = FRAME.set_axis([str(row + 1) for row in range(40)])
TEXTS = {
    "pandas": FRAME.to_csv(),
    "pandas, twice": FRAME.reset_index(names="Unnamed: 0").to_csv(index=False),
    "numbered columns": pd.DataFrame(ROWS).to_csv(index=False),
    "numbered columns and rows": pd.DataFrame(ROWS).to_csv(),
    "no header": FRAME.to_csv(index=False, header=False),
    "an index and no header": FRAME.to_csv(header=False),
    "file names": FRAME.set_axis([f"{row}.jpg" for row in range(40)]).to_csv(index_label="image"),
    "write.csv": IN_R.to_csv(quoting=2, index_label=""),
    "write.csv2": IN_R.to_csv(sep=";", decimal=","),
    "write.table": IN_R.to_csv(sep=" ", quoting=2, index_label=False),
    "savetxt": "# a b d\n" + "\n".join(" ".join(f"{x:.18e}" for x in row) for row in ROWS),
    "tabs": FRAME.to_csv(sep="\t", index=False),
    "quoted decimal commas": FRAME.to_csv(decimal=",", index=False),
    "a spreadsheet": "\ufeffsep=;\r\n" + PLAIN.replace(",", ";").replace("\n", ";;\r\n") + ";;;;",
    "a title": f"Held-out rows, 2024\n,,\n\n{PLAIN}\n\n",
    "spaces": PLAIN.replace(",", " , "),
    "the truth beside them": FRAME.assign(Label="ox").to_csv(index=False),
}


def read(path, spec="activations", names=None):
    table = scan(path, InputSpec(spec, names))
    return np.concatenate(list(table.chunks(0, table.shape[0])))


def written(tmp_path, text):
    (path := tmp_path / "rows.CSV").write_bytes(text.encode())
    return path


@pytest.mark.parametrize("form", TEXTS)
def test_activations_in_a_csv(tmp_path, form):
    np.testing.assert_array_equal(read(written(tmp_path, TEXTS[form])), ROWS)


@pytest.mark.parametrize("as_names", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"index": False}, {"header": False, "index": False}, {"sep": ";", "quoting": 2}],
)
@pytest.mark.parametrize("title", ["label", "Species"])
def test_labels_in_a_csv(job, options, as_names, title):
    labels = np.char.upper(NAMES)[job.labels] if as_names else job.labels
    text = pd.DataFrame({title: labels}).to_csv(**options)
    calibrate(job, labels=written(job.folder, text), label_names=NAMES)
    files.assert_same_calibration(job, label_names=NAMES)


def test_true_concepts_as_words_in_a_table_whose_names_choose_the_columns(job):
    names = list("abcdefghijk")
    pd.DataFrame(job.activations, columns=names).to_parquet(job.folder / "a.parquet")
    truth = pd.DataFrame(np.where(job.concepts, "TRUE", "false"), columns=names)
    paths = {"activations": job.folder / "a.parquet", "concepts": job.folder / "rows.CSV"}
    written(job.folder, truth.to_csv())
    calibrate(job, **paths)
    job.activations = pd.DataFrame(job.activations, columns=names)
    files.assert_same_calibration(job)
    written(job.folder, truth[names[::-1]].assign(Age=40, Sex="F").to_csv())
    calibrate(job, **paths)
    files.assert_same_calibration(job)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "1,oops,3\n", r"rows\.CSV cannot be read: row 40 has 'oops' in column 2"),
        (PLAIN + "1,2,3,4\n", r"rows\.CSV cannot be read: row 40 has '4' in column 4"),
        (PLAIN + "1,2\n", r"rows\.CSV cannot be read: row 40 has 2 cells"),
        (PLAIN.encode("utf-16-le").decode(), "not UTF-8"),
    ],
)
def test_a_csv_that_cannot_be_right(job, text, cause):
    truth = files.save(job.folder / "c.npy", np.arange(41) % 3, "concepts")
    with pytest.raises(ValueError, match=cause):
        calibrate(job, activations=written(job.folder, text), concepts=truth, labels=None)


def test_names_need_the_heads_order(job):
    path = written(job.folder, "label\n" + "\n".join(np.take(NAMES, job.labels)))
    with pytest.raises(ValueError, match=r"rows\.CSV.*label_names"):
        calibrate(job, labels=path)
    np.savez(job.head_file, **dict(np.load(job.head_file)), label_names=NAMES)
    calibrate(job, labels=path)
    files.assert_same_calibration(job, label_names=NAMES)


def test_other_layouts_of_arrays(tmp_path):
    pd.DataFrame({"x": list(ROWS)}, index=range(80, 0, -2)).to_parquet(tmp_path / "lists.parquet")
    FRAME.assign(label="ox").iloc[::-1].iloc[::-1].to_parquet(tmp_path / "wide.parquet", index=True)
    np.save(tmp_path / "fortran.npy", np.asfortranarray(ROWS))
    np.savez(tmp_path / "fortran.npz", np.asfortranarray(ROWS))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read(path), ROWS)
    halves = torch.tensor(ROWS).bfloat16()
    save_file({"x": halves}, tmp_path / "halves.safetensors")
    np.testing.assert_array_equal(read(tmp_path / "halves.safetensors"), halves.float())


def test_a_head_in_safetensors(job):
    arrays = {name: torch.tensor(array) for name, array in np.load(job.head_file).items()}
    save_file(arrays, path := job.folder / "head.safetensors")
    calibrate(job, head=path)
    files.assert_same_calibration(job)
    save_file({"kernel": arrays["W0"]}, path)
    with pytest.raises(ValueError, match=r"a head is W0, b0.*kernel"):
        calibrate(job, head=path)


def test_nothing_is_unpickled(job):
    objects = np.array([{}] * 600)
    np.save(job.folder / "objects.npy", objects)
    np.savez(job.folder / "objects.npz", W0=objects)
    torch.save({}, job.folder / "head.pt")
    for name in "objects.npy", "objects.npz":
        with pytest.raises(ValueError, match="never unpickled"):
            calibrate(job, labels=job.folder / name)
    for name in "objects.npz", "head.pt":
        with pytest.raises(ValueError, match=f"{name} cannot be read: .*pickle"):
            calibrate(job, head=job.folder / name)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".parquet"])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix):
    path = files.save(tmp_path / f"rows{suffix}", ROWS, "activations")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"rows{suffix} cannot be read"):
        read(path)


def test_files_come_in_natural_order_without_notes(tmp_path):
    for name in "Part-10.npy", "part-2.NPY", "_SUCCESS", ".part-1.npy", "README.txt":
        (tmp_path / name).touch()
    assert [path.name for path in find_files(tmp_path, "x")] == ["part-2.NPY", "Part-10.npy"]
    with pytest.raises(FileNotFoundError, match=r"no data file is at .*\*\.csv"):
        find_files(tmp_path / "*.csv", "x")
    with pytest.raises(TypeError, match="a file, a folder or a glob"):
        find_files(ROWS, "x")


def test_a_first_row_that_counts_is_data_if_a_header_stands_above_it(tmp_path):
    assert read(written(tmp_path, "a,b,c\n0,1,2\n3,1,5\n")).tolist() == [[0, 1, 2], [3, 1, 5]]
    with pytest.raises(ValueError, match="may be a header or data"):
        read(written(tmp_path, "Title,,\n0,1,2\n3,1,5\n"))


NEW_FORMAT = """
import json

import numpy as np

from senn_fast._tables.formats.table import Table


class Json(Table):
    @classmethod
    def scan(cls, path, spec):
        return cls(path, np.shape(json.loads(path.read_text())), is_double=False, seek_rows=())

    def chunks(self, start, stop):
        values = np.array(json.loads(self.path.read_text()), np.float32)
        return (values[rows] for rows in self._chunk_slices(start, stop))
"""


def test_a_new_format_takes_one_file_and_one_line(job, monkeypatch):
    (job.folder / "json_rows.py").write_text(NEW_FORMAT)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(job.folder)])
    monkeypatch.setitem(formats.READERS, ".json", "json_rows.Json")
    job.paths["activations"] = job.folder / "as-json"
    job.paths["activations"].mkdir()
    for number, rows in enumerate(np.array_split(job.activations, 3)):
        (job.paths["activations"] / f"{number}.json").write_text(str(rows.tolist()))
    files.check_all_jobs(job)
