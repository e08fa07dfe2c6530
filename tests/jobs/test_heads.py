"""Jobs take any head: as an object, or from a factory that each worker calls."""

import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from sklearn.tree import DecisionTreeClassifier

import senn_fast as sf
from senn_fast._cli import main
from senn_fast.jobs._given_head import GivenHead, Portable
from senn_fast.jobs._runners import runner
from senn_fast.jobs._saved import SavedPredictor
from tests.jobs import factories, files
from tests.jobs.files import LAC, N_ROWS, calibrate, check_all_jobs, evaluate, predict

pytestmark = pytest.mark.filterwarnings("ignore:the head's accuracy")  # these heads are untrained


@pytest.fixture(autouse=True)
def my_heads(tmp_path, monkeypatch):
    """The user's package is in the current directory, and not on the path."""
    (tmp_path / "mine").mkdir()
    shutil.copy(factories.__file__, tmp_path / "mine" / "heads.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in "mine", "mine.heads":
        sys.modules.pop(name, None)


def add_theta(job, suffix=".npy"):
    rng = np.random.default_rng(0)
    job.head = factories.per_row()
    files.add(job, "context", rng.standard_normal((N_ROWS, 11, 5), np.float32), suffix)
    files.add(job, "context", rng.standard_normal((N_ROWS, 5), np.float32), suffix, (0, N_ROWS))


@pytest.mark.parametrize("name", ["mish", "script"])
def test_workers_call_the_factory(job, client, name):
    job.head = getattr(factories, name)()
    check_all_jobs(job, {"head": f"mine.heads:{name}", "client": client}, label_rule="aps")


def test_a_layered_head_is_stored_so_that_only_calibrate_needs_its_factory(job):
    job.head = factories.layered()
    calibrate(job, head="mine.heads:layered", alpha=0.5)
    assert "head=layered" in repr(sf.ConformalPredictor.load("cal.safetensors"))
    assert predict(job)["n_rows"] == N_ROWS


def test_a_head_itself_runs_here_and_on_workers(job, client):
    module = factories.mish()
    job.head = lambda activations: module(activations)
    check_all_jobs(job, {"head": job.head}, **LAC)
    shutil.rmtree("sets")
    check_all_jobs(job, {"head": job.head, "client": client}, **LAC)


def test_each_thread_of_a_worker_makes_its_own_head_once(job):
    calibrate(job, head=factories.mish(), **LAC)
    saved = SavedPredictor.read(
        "cal.safetensors", GivenHead.of("mine.heads:mish"), None, "auto", None, None
    )
    with runner(None, None) as tasks:
        sent = pickle.loads(pickle.dumps(Portable(saved.calibration, saved.given, tasks)))
    with ThreadPoolExecutor(1) as pool:
        assert (
            pool.submit(sent.get).result().label_scorer().head is not sent.get().label_scorer().head
        )
    assert sent.get() is sent.get()


def test_a_head_that_workers_cannot_have(job, client):
    with pytest.raises(ValueError, match=r"cannot be pickled .*module:factory"):
        calibrate(job, head=factories.script(), client=client, **LAC)
    with pytest.raises(ValueError, match=r"on a worker, the head is not the one .*same weights"):
        calibrate(job, head="mine.heads:differs_by_process", client=client, **LAC)


def test_a_plain_stack_from_a_factory_is_stored(job):
    job.head = factories.stack()
    calibrate(job, head="mine.heads:stack")
    files.assert_same_calibration(job)
    predict(job)
    files.assert_same_sets(job)
    assert predict(job, head="mine.heads:stack")["n_reused"] == 9
    with pytest.raises(ValueError, match="not the one that was calibrated"):
        predict(job, head=job.head_file)


def test_radii(job):
    rows, labels = job.activations[:12], job.labels[:12]
    paths = files.cut(Path("few"), rows, (0, 5, 12)), files.save(Path("y.npy"), labels, "labels")
    shared = {"head": "mine.heads:mish", "alpha": 0.5}
    sf.jobs.calibrate(paths[0], labels=paths[1], out="cal.safetensors", **shared)
    expected = sf.ConformalPredictor(factories.mish(), 0.5).calibrate(rows, labels=labels)
    found = sf.ConformalPredictor.load("cal.safetensors", factories.mish())
    scores = (
        x._calibration.targets["labels"].calibrator.of_group(None).values for x in (found, expected)
    )
    np.testing.assert_allclose(*scores, rtol=1e-3)
    evaluation = sf.jobs.evaluate(
        paths[0], labels=paths[1], calibration="cal.safetensors", **shared
    )
    assert evaluation.labels.coverage == pytest.approx(7 / 12, abs=1.01 / 12)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".parquet"])
def test_a_context_of_any_shape(job, suffix):
    add_theta(job, suffix)
    if suffix == ".parquet":  # which was written from lists of Python's floats
        job.side["context"] = job.side["context"][0].astype(float), job.side["context"][1]
    check_all_jobs(job, {"head": "mine.heads:per_row"}, **LAC)


def test_a_context_in_tables_keeps_its_integers(job):
    rng, job.head = np.random.default_rng(0), factories.with_side_inputs()
    files.add(job, "context", rng.integers(3, size=N_ROWS), ".csv")
    files.add(job, "context", rng.random((N_ROWS, 2), np.float32), ".csv")
    check_all_jobs(job, {"head": job.head}, **LAC)


def test_the_command_line_takes_all_inputs_from_one_file(job, capsys):
    add_theta(job)
    files.add(job, "groups", np.array(["a", "b"])[job.labels % 2])
    files.add(job, "weights", np.linspace(1, 2, N_ROWS))
    (theta, bias), side = job.side["context"], job.side
    np.savez("all.npz", theta=theta, bias=bias, site=side["groups"], weights=side["weights"])
    shared = "--activations activations --head mine.heads:per_row --context all.npz:theta "
    shared += "--context all.npz:bias --groups all.npz:site --weights all.npz --json"
    truth, saved = "--concepts concepts --labels labels", "--calibration cal.safetensors"
    assert main(f"calibrate {shared} {truth} --label-rule lac --out cal.safetensors".split()) == 0
    files.assert_same_calibration(job, **LAC)
    assert main(f"predict {shared} {saved} --out sets".split()) == 0
    files.assert_same_sets(job, **LAC)
    assert main(f"evaluate {shared} {saved} {truth}".split()) == 0
    assert list(json.loads(capsys.readouterr().out.splitlines()[-1])["groups"]) == ["a", "b"]
    swapped = shared.replace("theta", "x").replace("bias", "theta").replace(":x", ":bias")
    assert main(f"predict {swapped} {saved} --out other".split()) == 1
    assert "but at calibrate it had 2: [(11, 5), (5,)]" in capsys.readouterr().err


def test_a_bad_context_is_named(job):
    add_theta(job)
    shared, (theta, bias) = {"head": job.head}, job.side_paths["context"]
    with pytest.raises(ValueError, match=r"rows of shape .* repeat --context, or pass a tuple"):
        calibrate(job, context=[theta, bias], **shared, **LAC)
    calibrate(job, **shared, **LAC)
    with pytest.raises(ValueError, match="context has 0 arrays"):
        predict(job, context=None, **shared)
    assert evaluate(job, context=None, labels=None, **shared).concepts
    job.side["context"][0][300, 2, 1] = np.nan
    files.cut(theta, job.side["context"][0], (0, 7, 250, N_ROWS))
    with pytest.raises(ValueError, match=r"part-2\.npy: context\[0\] has NaN .* in row 50;"):
        predict(job, **shared)


def test_a_head_that_is_not_stored_is_asked_for_and_checked(job):
    calibrate(job, head="mine.heads:mish", **LAC)
    assert b"mine" not in Path("cal.safetensors").read_bytes()
    for run in predict, evaluate:
        with pytest.raises(ValueError, match="--head module:factory"):
            run(job)
        with pytest.raises(ValueError, match="not the one that was calibrated"):
            run(job, head=factories.mish(1))


@pytest.mark.parametrize(
    ("make", "cause"),
    [(factories.mish, "other factory or weights"), (factories.function, "head gave other logits")],
)
def test_a_job_resumes_with_its_own_head_alone(job, make, cause):
    job.head = make()
    with files.stopped_after(3):
        calibrate(job, head=job.head, **LAC)
    with pytest.raises(FileExistsError, match=cause):
        calibrate(job, head=make(1), **LAC)
    assert calibrate(job, head=make(), **LAC)["n_reused"] == 3
    files.assert_same_calibration(job, **LAC)


def test_a_prediction_resumes_with_no_head_that_agrees_on_the_stored_rows_alone(job):
    job.head = head = factories.function()
    calibrate(job, head=head, **LAC)
    stored = torch.tensor(safetensors.numpy.load_file("cal.safetensors")["probe.rows"][:, 0])

    def other(x):
        return head(x) * (1 + ~torch.isin(x[:, :1], stored))

    with files.stopped_after(3):
        predict(job, head=head)
    with pytest.raises(FileExistsError, match="head gave other logits"):
        predict(job, head=other)
    assert predict(job, head=head)["n_reused"] == 3
    files.assert_same_sets(job, **LAC)
    assert [path.name for path in Path("sets").glob("_*")] == ["_manifest.json"]


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("yours.heads:mish", "no module 'yours.heads' is installed, or in"),
        ("mine.heads.py:mish", "Leave out .py"),
        ("mine/heads.py:mish", "as package.module:factory"),
        ("mine.heads:absent", "has no 'absent'"),
        ("mine.heads:needs_a_path", "takes no arguments and returns the head: missing a required"),
        ("mine.heads:head", "must be a function that takes no arguments"),
        ("mine.heads:NOT_A_FUNCTION", "must be a function"),
        ("mine.heads:raises", "calling it raised RuntimeError: no checkpoint"),
        ("mine.heads:returns_nothing", "returned None"),
        ("mine.heads:returns_weights", "returned no head"),
        ("broken:make", "importing its module raised ModuleNotFoundError: No module named 'gone'"),
        ("exits:make", "importing its module raised SystemExit"),
        (r"C:\head.npz", r"C:\head.npz cannot be read"),
        ("C:head.npz", "C:head.npz cannot be read"),
    ],
)
def test_a_bad_factory_gives_one_line(capsys, head, cause):
    Path("broken.py").write_text("import gone")
    Path("exits.py").write_text("raise SystemExit(2)")
    assert main(["calibrate", "--activations=a", "--labels=y", "--out=c", "--head", head]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_file_with_a_colon_is_a_file(job):
    calibrate(job, head=str(job.head_file.rename("run:best.npz")))
    files.assert_same_calibration(job)


def test_what_a_factory_prints_stays_out_of_the_json(job, capsys):
    flags = "--activations activations --labels labels --label-rule lac --out c --json"
    assert main(["calibrate", "--head=mine.heads:prints", *flags.split()]) == 0
    assert json.loads(capsys.readouterr().out)["n_rows"] == N_ROWS


class Gap(sf.rules.LabelScore):
    def scores(self, batch):
        return batch.logits.amax(1, keepdim=True) - batch.logits


@pytest.mark.parametrize("classes", [[1, 2, 3, 4, 5], list("vwxyz")], ids=str)
def test_a_classifier_with_its_own_classes_and_a_score_of_ones_own(job, classes):
    rows, labels = job.activations, np.array(classes)[job.labels]
    head = DecisionTreeClassifier(max_depth=4, random_state=0).fit(rows, labels)
    Path("y.csv").write_text("\n".join(["label", *map(str, labels)]))
    np.save("x.npy", rows)
    shared = {"head": head, "label_rule": Gap()}
    sf.jobs.calibrate("x.npy", labels="y.csv", out="cal.safetensors", **shared)
    report = sf.jobs.evaluate("x.npy", labels="y.csv", calibration="cal.safetensors", **shared)
    expected = sf.ConformalPredictor(**shared).calibrate(rows, labels=labels)
    assert report == expected.evaluate(rows, labels=labels)
    with pytest.raises(ValueError, match="label_rule=Gap"):
        sf.jobs.predict("x.npy", calibration="cal.safetensors", head=head, out="sets")
