"""A job removes and overwrites only what it wrote, and shows its files to nobody new."""

import logging
import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import senn_fast as sf
from senn_fast._cli import commands, main
from senn_fast._core import files as core_files
from senn_fast.jobs import _runners, _start
from tests.jobs import factories, files
from tests.jobs.files import LAC, calibrate, evaluate, predict


@pytest.fixture(autouse=True)
def calibrated(job, monkeypatch):
    monkeypatch.chdir(job.folder)
    before = os.umask(0o022)
    calibrate(job, **LAC)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_work_folder_stays_with_what_else_it_holds(job):
    Path("mine/.git").mkdir(parents=True)
    with files.stopped_after(2):
        evaluate(job, work="mine")
    Path("mine/labels").write_text("mine")
    evaluate(job, work="mine")
    assert names_in("mine") == [".git", "labels"]
    Path("empty").mkdir()
    evaluate(job, work="empty")
    evaluate(job, work="new")
    assert (names_in("empty"), Path("new").exists()) == ([], False)


def test_an_output_keeps_the_files_that_were_put_in_it(job):
    Path("sets").mkdir()
    Path("sets/.gitkeep").touch()
    predict(job)
    Path("sets/part-00000001.parquet").rename("sets/part-mine.parquet")
    assert predict(job)["n_reused"] == 8
    Path("sets/part-mine.parquet").unlink()
    assert Path("sets/.gitkeep").exists()
    assert not Path("sets.partial").exists()
    files.assert_same_sets(job, **LAC)


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("sets.partial/_manifest.json", "sets"),
        ("sets.partial", "sets"),
        (".sets.csv.json", "sets.csv"),
    ],
)
def test_a_users_file_under_one_of_our_names_is_refused(job, name, out):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text('{"settings": {}}')
    with pytest.raises(FileExistsError, match=name):
        predict(job, out=out)
    assert Path(name).read_text() == '{"settings": {}}'


def test_a_text_that_only_mentions_the_format_is_not_replaced(job):
    Path("notes").write_text('It has "format": "senn_fast.calibration"')
    with pytest.raises(FileExistsError, match="is not a calibration"):
        calibrate(job, out="notes")


def test_an_edited_part_is_not_written_again(job):
    predict(job)
    part = "sets/part-00000001.parquet"
    table = parquet.read_table(part)
    parquet.write_table(table.append_column("note", [["seen"] * len(table)]), part)
    with pytest.raises(FileExistsError, match="is not as a job wrote it"):
        predict(job)
    assert "note" in pd.read_parquet(part)


def test_a_table_is_replaced_neither_by_no_rows_nor_once_it_is_edited(job, monkeypatch):
    np.save("rows.npy", job.activations)
    predict(job, activations="rows.npy", out="sets.csv")
    np.save("rows.npy", job.activations[:0])
    with pytest.raises(ValueError, match="has no rows"):
        predict(job, activations="rows.npy", out="sets.csv")
    assert len(pd.read_csv("sets.csv")) == files.N_ROWS
    np.save("rows.npy", job.activations[:5])
    edit = "senn_fast._tables.inputs.Inputs.check_unchanged"
    monkeypatch.setattr(edit, lambda *_: Path("sets.csv").write_text("edited meanwhile"))
    with pytest.raises(FileExistsError, match="is not as a job wrote it"):
        predict(job, activations="rows.npy", out="sets.csv")
    assert Path("sets.csv").read_text() == "edited meanwhile"


def test_a_job_that_stops_between_a_manifest_and_its_table_goes_on(job, monkeypatch):
    for n_rows in 9, 5:
        np.save("rows.npy", job.activations[:n_rows])
        with monkeypatch.context() as patch:
            patch.setattr(core_files, "move", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                predict(job, activations="rows.npy", out="sets.csv")
        predict(job, activations="rows.npy", out="sets.csv")
        assert len(pd.read_csv("sets.csv")) == n_rows


def test_what_is_replaced_keeps_its_permissions(job):
    Path("sets").mkdir(0o750)
    Path("sets.csv").touch(0o640)
    Path("cal.safetensors").chmod(0o600)
    for out in "sets", "sets.csv":
        with files.stopped_after(1):
            predict(job, out=out)
        assert mode_of(f"{out}.partial") == 0o750
        predict(job, out=out)
    with files.stopped_after(1):
        calibrate(job, **LAC)
    assert mode_of("cal.safetensors.partial") == 0o700
    calibrate(job, **LAC)
    predict(job, out="new")
    modes = list(map(mode_of, ["sets", "sets.csv", "cal.safetensors", "new"]))
    assert modes == [0o750, 0o640, 0o600, 0o755]
    with core_files.replacing(Path("cal.safetensors")) as draft:
        assert mode_of(draft.name) == 0o600


def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(FileExistsError, match="a device or a pipe"):
        sf.ConformalPredictor.load("cal.safetensors").save("pipe")


def test_a_rerun_removes_what_a_killed_job_left_and_nothing_of_a_running_one(job, monkeypatch):
    drafts = []
    for name in "cal.safetensors", "another":
        with core_files.replacing(Path(name)) as draft:
            drafts.append(Path(draft.name))
        drafts[-1].touch()
    calibrate(job, **LAC)
    assert [draft.exists() for draft in drafts] == [False, True]

    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(job.folder / "temporary"))
    with _start.claimed(None) as killed:
        assert mode_of(killed) == 0o700
    with _start.claimed(None) as running:
        killed.mkdir()
        evaluate(job)
        assert (killed.exists(), running.exists()) == (False, True)
    assert names_in("temporary") == []


def test_an_unfinished_job_holds_no_rows(job):
    with files.stopped_after(2):
        calibrate(job, head=factories.function(), **LAC)
    kept = b"".join(path.read_bytes() for path in Path("cal.safetensors.partial").iterdir())
    assert Path("cal.safetensors.partial/_probe.shard").exists()
    assert not any(row.tobytes() in kept for row in job.activations)


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_mapped_array_is_saved_as_it_is_and_not_as_its_path_is_now(mode, monkeypatch):
    monkeypatch.setattr(core_files, "_BYTES_AT_ONCE", 64)
    values = np.arange(60.0).reshape(20, 3)
    np.save("values.npy", values)
    mapped = np.load("values.npy", mmap_mode=mode)
    np.save("other.npy", -values)
    Path("other.npy").replace("values.npy")
    if mode == "c":
        mapped[-1] = values[-1] = 7
    core_files.write(Path("saved"), "shard", 1, {}, {"all": mapped, "part": mapped[5:].T})
    arrays = core_files.read(Path("saved"), "shard", 1)[1]
    assert (arrays["all"].tolist(), arrays["part"].tolist()) == (
        values.tolist(),
        values[5:].T.tolist(),
    )


def test_control_characters_are_printed_as_escapes(job, capsys, caplog):
    names = [f"\x1b[2J\x9b{j}" for j in range(job.activations.shape[1])]
    frame = pd.DataFrame(job.activations, columns=names)
    frame.to_csv("held\x1b.csv", index=False)
    (frame + 9).to_csv("new.csv", index=False)
    assert main(["monitor", "--reference=held\x1b.csv", "--activations=new.csv"]) == 3
    assert main(["monitor", "--reference=absent\x1b.csv", "--activations=new.csv"]) == 1
    with caplog.at_level(logging.INFO, "senn_fast"):
        summary = sf.jobs.monitor("new.csv", reference="held\x1b.csv")["summary"]
    for text in *capsys.readouterr(), "".join(caplog.messages), summary:
        assert r"\x1b" in text
        assert not {"\x1b", "\x9b"} & set(text)


def test_a_lack_of_memory_is_one_line(monkeypatch, capsys):
    import torch

    for allocate in torch.empty, np.empty:
        monkeypatch.setattr(commands, "bench", lambda make=allocate: make(2**58))
        assert main(["bench"]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("senn-fast: error: bench ran out of memory")


@pytest.mark.parametrize(("cores", "gibibytes", "expected"), [(64, 64, 8), (2, 64, 2), (64, 2, 4)])
def test_local_workers_fit_a_container(monkeypatch, cores, gibibytes, expected):
    monkeypatch.setattr(_runners, "usable_cores", lambda: cores)
    monkeypatch.setattr(_runners, "usable_memory", lambda: gibibytes * 2**30)
    assert _runners._n_workers(8) == expected
