"""One job at a time on an output."""

import contextlib
import subprocess
import sys

import pytest

import senn_fast as sf
from senn_fast.jobs import _workspace
from tests.jobs import files

HOLDS_THE_LOCK = """
import sys
from senn_fast.jobs import _start

with _start.claimed(sys.argv[1]):
    print("locked", flush=True)
    sys.stdin.read()
"""
JOBS = {
    "calibrate": lambda job, out: files.calibrate(job, out=out),
    "predict": lambda job, out: files.predict(job, out=out),
    "evaluate": lambda job, out: files.evaluate(job, work=out),
    "select": lambda job, out: sf.jobs.select(
        job.paths["activations"], labels=job.paths["labels"], out=out, statistic="linear", fdr=0.5
    ),
}


def lock_files(job):
    return [path.name for path in job.folder.rglob("*.lock")]


@pytest.mark.parametrize("run", JOBS.values(), ids=JOBS)
def test_a_second_job_is_refused_while_the_first_works(job, run, monkeypatch):
    files.calibrate(job)
    out, refusals = job.folder / "out", []

    def start_another(_):
        with pytest.raises(FileExistsError, match=r"another job is writing .*out\.") as refusal:
            run(job, out)
        refusals.append(refusal)

    monkeypatch.setattr(_workspace, "progress", lambda *_: contextlib.nullcontext(start_another))
    run(job, out)
    assert len(refusals) > 1  # the first refusal left the lock in place
    assert lock_files(job) == []


def test_a_killed_job_does_not_block_its_rerun(job):
    command = sys.executable, "-c", HOLDS_THE_LOCK, job.folder / "cal.safetensors"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline().strip() == b"locked"
        with pytest.raises(FileExistsError, match=r"another job is writing .* remove .*s\.lock"):
            files.calibrate(job)
        files.calibrate(job, out=job.folder / "another.safetensors")
        other.kill()
        other.wait()
    assert lock_files(job) == [".cal.safetensors.lock"]
    files.calibrate(job)
    files.assert_same_calibration(job)
    assert not list(job.folder.glob(".*"))


def test_a_job_that_fails_leaves_no_lock_and_no_new_folder(job):
    with files.stopped_after(1):
        files.calibrate(job)
    assert lock_files(job) == []
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        files.calibrate(job, out=job.folder / "absent" / "cal.safetensors")
    assert not (job.folder / "absent").exists()
