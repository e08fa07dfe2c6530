"""When ``auto`` takes the GPU kernels, and what happens when they cannot run."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
import torch

import senn_fast as sf
from senn_fast._kernels import gpu as gpu_checks
from tests.support import make_module, make_rows, make_task

pytestmark = pytest.mark.self_checked

HEAD, ROWS = make_module("mlp"), make_rows(20)
CALLS = {
    "score": lambda rows, **options: sf.topk_score(rows, k=2, **options),
    "search": lambda rows, **options: (
        sf.pgd_search(HEAD, rows, 1, steps=1, step_size=1, **options).found
    ),
    "lasso": lambda rows, **options: sf.lasso_path(rows, ROWS[:, 0], alphas=2, **options).coefs,
}
KERNELS = {"score": "cuda.topk_score", "search": "cuda.pgd", "lasso": "cuda.lasso.lasso"}
N_KERNELS = {"score": 1, "search": 2, "lasso": 1}


@pytest.fixture(autouse=True)
def unchecked():
    gpu_checks.fault.cache_clear()
    yield
    gpu_checks.fault.cache_clear()


@pytest.mark.parametrize("kernels", CALLS)
def test_without_a_gpu_it_says_what_is_missing(kernels, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=r"cannot run: torch (finds no GPU|was built without)"):
        CALLS[kernels](ROWS, backend="cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    find, absent = importlib.util.find_spec, "CuPy" if kernels == "lasso" else "Triton"
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: n != absent.lower() and find(n))
    with pytest.raises(ValueError, match=f"cannot run: {absent} is not installed.*cuda13"):
        CALLS[kernels](ROWS, backend="cuda")


@pytest.mark.parametrize(
    ("version", "is_too_old"), [("3.3.1", True), ("3.6.0", False), ("3.10.0+git1a2b", False)]
)
def test_triton_has_a_floor(monkeypatch, version, is_too_old):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(pytest.importorskip("triton"), "__version__", version)
    if is_too_old:
        with pytest.raises(ValueError, match=r"Triton is 3\.3\.1, and the kernels need 3\.6"):
            CALLS["score"](ROWS, backend="cuda")
    else:
        assert gpu_checks.missing("score") is None


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize("kernels", CALLS)
def test_a_kernel_is_checked_once(gpu, kernels, name):
    for _ in range(2):
        assert CALLS[kernels](torch.tensor(ROWS, device="cuda"), backend=name).is_cuda
    assert gpu_checks.fault.cache_info().misses == N_KERNELS[kernels]


@pytest.mark.parametrize("kernels", ["score", "search", "lac"])
def test_the_check_tries_the_binaries_that_are_about_to_run_and_no_other(gpu, monkeypatch, kernels):
    from triton import JITFunction

    def lac(rows, backend):
        predictor = sf.ConformalPredictor(HEAD, label_rule="lac", backend=backend)
        return predictor.calibrate(rows, labels=np.arange(20) % 5)

    def binaries(backend):
        ran.clear()
        CALLS.get(kernels, lac)(torch.tensor(ROWS, device="cuda"), backend=backend)
        return set(ran)

    ran, run = [], JITFunction.run
    monkeypatch.setattr(JITFunction, "run", lambda *x, **y: ran.append(run(*x, **y).hash))
    assert binaries("auto") == binaries("cuda")
    assert len(set(ran)) == N_KERNELS.get(kernels, 1)


def test_a_linear_head_is_calibrated_with_the_greedy_search(gpu):
    predictor = sf.ConformalPredictor(make_module("linear", 32), label_rule="radius")
    predictor.calibrate(torch.tensor(make_rows(20, 32), device="cuda"), labels=np.arange(20) % 5)
    assert "Radius(method='greedy', patience=3)" in repr(predictor)


def test_auto_leaves_host_arrays_on_the_host(gpu):
    assert sf.label_search(HEAD, ROWS, 1).backend == "native"
    assert gpu_checks.fault.cache_info().currsize == 0


@pytest.mark.parametrize(
    ("fault", "asked"), [("wrong", "auto"), ("wrong", "cuda"), ("raises", "auto")]
)
@pytest.mark.parametrize("kernels", CALLS)
def test_the_reference_runs_if_the_check_fails(gpu, monkeypatch, kernels, fault, asked):
    module, _, name = f"senn_fast._kernels.{KERNELS[kernels]}".rpartition(".")
    kernel = getattr(importlib.import_module(module), name)

    def faulty(*arguments):
        if fault == "raises":
            raise RuntimeError("no kernel image")
        result = kernel(*arguments)
        (result.coefs if kernels == "lasso" else result).nan_to_num_().clamp_(max=9).add_(0.1)
        return result

    monkeypatch.setattr(f"{module}.{name}", faulty)
    cause = "other results" if fault == "wrong" else "no kernel image"
    with pytest.warns(UserWarning, match=f"the reference runs on the GPU.*{cause}"):
        result = CALLS[kernels](torch.tensor(ROWS, device="cuda"), backend=asked)
    assert result.is_cuda
    np.testing.assert_allclose(result.cpu(), CALLS[kernels](ROWS, backend="reference"), atol=1e-5)


def test_too_many_concepts_raise_by_name_and_warn_under_auto(gpu):
    rows, head = torch.tensor(make_rows(2, 8193), device="cuda"), make_module("linear", 2049)
    with pytest.raises(ValueError, match="at most 8192 concepts"):
        sf.topk_score(rows, k=1, backend="cuda")
    with pytest.warns(UserWarning, match="copied to the host.*at most 2048 concepts"):
        result = sf.label_search(head, rows[:, :2049], 1)
    assert (result.backend, result.found.is_cuda) == ("native", True)


@pytest.mark.slow
def test_a_calibration_keeps_its_backend_while_there_is_a_gpu(gpu, monkeypatch, tmp_path):
    head, rows, _, labels = make_task(30, seed=1)
    predictor = sf.ConformalPredictor(head, label_rule="lac", backend="cuda")
    predictor.calibrate(rows, labels=labels).save(tmp_path / "file")
    assert sf.ConformalPredictor.load(tmp_path / "file").predict(ROWS).backend == "cuda"
    expected = predictor.predict(ROWS).labels
    monkeypatch.setattr(gpu_checks, "missing", lambda _: "torch finds no GPU")
    with pytest.warns(UserWarning, match="made on the 'cuda' backend and now runs on 'native'"):
        sets = sf.ConformalPredictor.load(tmp_path / "file").predict(ROWS)
    np.testing.assert_array_equal(sets.labels, expected)


def test_a_job_saves_no_score_of_a_kernel_that_fails_its_check(gpu, monkeypatch, tmp_path):
    from senn_fast._kernels import cuda

    head, rows, _, labels = make_task(30)
    np.save(tmp_path / "rows.npy", rows)
    np.save(tmp_path / "labels.npy", labels)
    expected = sf.ConformalPredictor(head, 0.3, label_rule="lac").calibrate(rows, labels=labels)
    logits = cuda.logits
    monkeypatch.setattr(cuda, "logits", lambda *arguments: -logits(*arguments))
    monkeypatch.setattr("senn_fast.jobs._calibrate._has_gpu", lambda _: True)
    saved, options = tmp_path / "saved", {"head": head, "label_rule": "lac", "alpha": 0.3}
    with pytest.warns(UserWarning, match="in place of the logits kernel"):
        done = sf.jobs.calibrate(
            tmp_path / "rows.npy", labels=tmp_path / "labels.npy", out=saved, **options
        )
    assert done["backend"] == "cuda"
    with pytest.warns(UserWarning, match="in place of the logits kernel"):
        sf.jobs.predict(tmp_path / "rows.npy", calibration=saved, out=tmp_path / "sets")
    sets = pd.read_parquet(tmp_path / "sets")["labels"]
    assert [list(x) for x in sets] == [
        list(np.flatnonzero(x)) for x in expected.predict(rows).labels
    ]
