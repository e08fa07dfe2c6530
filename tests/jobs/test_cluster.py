"""What goes wrong in a long job, on a real Dask cluster."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

import senn_fast as sf
from senn_fast._tables.shards import Shard
from senn_fast.jobs import _runners
from tests.jobs import files
from tests.jobs.files import calibrate, predict

KILLED_AFTER_THREE_SHARDS = """
import contextlib, itertools, os, signal, sys
from senn_fast._cli import main
from senn_fast.jobs import _workspace

counter = itertools.count(1)
advance = lambda _: next(counter) == 3 and os.kill(os.getpid(), signal.SIGKILL)
_workspace.progress = lambda *_: contextlib.nullcontext(advance)
main(sys.argv[1:])
"""


def test_workers_give_the_in_memory_result(job, client):
    calibrate(job, client=client)
    files.assert_same_calibration(job)
    predict(job, client=client.scheduler.address)
    files.assert_same_sets(job)
    options = {**job.paths, "calibration": job.folder / "cal.safetensors"}
    assert sf.jobs.evaluate(**options, client=client) == sf.jobs.evaluate(**options)


def test_a_local_cluster_listens_on_loopback_alone_and_ends(job):
    before = set(psutil.Process().children(recursive=True))
    with _runners.runner(2, None) as tasks:
        workers = [psutil.Process(pid) for pid in tasks.run_on_workers(os.getpid)]
        sockets = [own for p in (psutil.Process(), *workers) for own in p.net_connections()]
        assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}
    assert len(set(workers) - before) == 2
    assert not any(worker.is_running() for worker in workers)
    calibrate(job, workers=1)
    files.assert_same_calibration(job)


def test_a_scheduler_without_workers_says_so_and_times_out(job, monkeypatch, caplog):
    monkeypatch.setattr(_runners, "_SECONDS_BETWEEN_CHECKS", 0.02)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    monkeypatch.setattr(_runners, "_SECONDS_WITHOUT_WORKERS", 0.1)
    with (
        LocalCluster(n_workers=0, **local) as cluster,
        pytest.raises(TimeoutError, match=r"has no workers, after 0\.1 s"),
    ):
        calibrate(job, client=cluster.scheduler_address)
    assert "has no workers; waiting up to 0.1 s" in caplog.text


def die_once_in_a_shard(marker):
    chunks = Shard.chunks

    def dying(shard, names, **options):
        yield from chunks(shard, names, **options)
        if shard.number == 4 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    Shard.chunks = dying


def test_a_worker_is_killed(job, client):
    for run, check in (calibrate, files.assert_same_calibration), (predict, files.assert_same_sets):
        client.wait_for_workers(2)
        client.run(die_once_in_a_shard, marker := job.folder / run.__name__)
        run(job, client=client)
        assert marker.exists()
        check(job)
    assert not list((job.folder / "sets").glob(".*"))


def kill_the_driver(command, client, **flags):
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    arguments += [f"--scheduler={client.scheduler.address}"]
    done = subprocess.run([sys.executable, "-c", KILLED_AFTER_THREE_SHARDS, command, *arguments])
    assert done.returncode == -signal.SIGKILL
    assert not flags["out"].exists()


def test_the_driver_is_killed_and_run_again(job, client):
    saved, activations = job.folder / "cal.safetensors", job.paths["activations"]
    kill_the_driver("calibrate", client, **job.paths, head=job.head_file, out=saved)
    with pytest.raises(FileExistsError, match="another job, with other head, rules or names"):
        calibrate(job, label_rule="lac")
    assert calibrate(job, client=client)["n_reused"] == 3
    files.assert_same_calibration(job)
    out = job.folder / "sets"
    kill_the_driver("predict", client, activations=activations, calibration=saved, out=out)
    assert predict(job, client=client)["n_reused"] >= 3
    files.assert_same_sets(job)


def cut_short(job):
    path = job.paths["activations"] / "part-6.npy"
    path.write_bytes(path.read_bytes()[: -10 * 44])
    return r"part-6\.npy cannot be read: it is cut short in row 119 of 129"


def add_a_nan(job):
    job.activations[205, 3] = np.nan
    files.cut(job.paths["activations"], job.activations)
    return r"activations/part-6\.npy: activations has nan in row 4, concept 3"


def drop_a_label(job):
    np.save(job.paths["labels"] / "part-6.npy", job.labels[201:329])
    return r"labels/part-6\.npy has 128 rows, but .*activations/part-6\.npy has 129"


def add_an_unknown_label(job):
    job.labels[340] = 5
    files.cut(job.paths["labels"], job.labels)
    return r"labels/part-7\.npy: .*row 10"


@pytest.mark.parametrize("damage", [cut_short, add_a_nan, drop_a_label, add_an_unknown_label])
def test_bad_input_is_placed_in_its_file_and_row(job, client, damage):
    with pytest.raises(ValueError, match=damage(job)):
        calibrate(job, client=client)
    assert not (job.folder / "cal.safetensors").exists()
    job = files.make_job(job.folder)
    calibrate(job, client=client)
    files.assert_same_calibration(job)


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_write_fails(job, client):
    calibrate(job)
    client.wait_for_workers(2)
    client.run(limit_file_size, 1000)
    try:
        with pytest.raises(OSError, match=r"cannot write .*part-\d+\.parquet: File too large"):
            predict(job, client=client)
    finally:
        client.run(limit_file_size, resource.RLIM_INFINITY)
    assert not (job.folder / "sets").exists()
    predict(job, client=client)
    files.assert_same_sets(job)


def test_the_output_holds_something_else(job, client):
    calibrate(job)
    predict(job, client=client)
    assert predict(job, client=client)["n_reused"] == 9
    with pytest.raises(FileExistsError, match="sets holds another job, with other alpha"):
        predict(job, client=client, alpha=0.2)
    with pytest.raises(FileExistsError, match="sets holds another job, with other inputs"):
        predict(job, client=client, activations=job.paths["activations"] / "part-2.npy")
    with pytest.raises(FileExistsError, match="labels holds files that no job wrote"):
        predict(job, out=job.paths["labels"])
    with pytest.raises(ValueError, match="is an input of this job"):
        calibrate(job, out=job.head_file)
    with pytest.raises(FileExistsError, match="exists and is not a calibration"):
        calibrate(job, out=files.save(job.folder / "mine.npy", job.labels, "labels"))
    files.assert_same_sets(job)


def test_a_damaged_or_missing_part_is_written_again(job, client):
    calibrate(job)
    predict(job)
    first, second, *_ = sorted(Path(job.folder, "sets").glob("part-*"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:-20])
    assert predict(job, client=client)["n_reused"] == 7
    files.assert_same_sets(job)
