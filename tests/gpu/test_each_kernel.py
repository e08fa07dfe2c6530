"""One small case of each GPU kernel, which the check also runs under ``compute-sanitizer``."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.support import make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(13)


def label_sets(rows, backend):
    rule = sf.rules.Radius("greedy")
    predictor = sf.ConformalPredictor(HEAD, 0.4, label_rule=rule, backend=backend)
    return predictor.calibrate(rows[:7], labels=LABELS[:7]).predict(rows[7:]).labels


def radii(method):
    return lambda rows, backend: sf.label_radius(HEAD, rows, LABELS, method=method, backend=backend)


def pgd(rows, backend):
    return sf.pgd_search(HEAD, rows, 1, steps=2, step_size=0.5, backend=backend).found


def prototype(rows, backend):
    settings = {"max_loss": 0.1, "steps": 2, "step_size": 0.01}
    return sf.prototype_score(HEAD, rows, LABELS, **settings, backend=backend)


def score(rows, backend):
    return sf.topk_score(rows, CONCEPTS, k=2, backend=backend)


def lasso(rows, backend):
    return sf.lasso_path(
        rows[:, :5].double(), ROWS[:, 0], alphas=5, tol=1e-9, backend=backend
    ).coefs


CASES = {
    "score": (score, {"_score_kernel"}),
    "adaptive": (radii("adaptive"), {"_logits_kernel", "_search_kernel"}),
    "greedy": (radii("greedy"), {"_search_kernel"}),
    "label sets": (label_sets, {"_sets_kernel"}),
    "pgd": (pgd, {"_bound_kernel", "_search_kernel"}),
    "prototype": (prototype, {"_search_kernel"}),
    "lasso": (lasso, {"lasso_paths"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_gives_the_cpus_results(gpu, case):
    call, kernels = CASES[case]
    rows = torch.tensor(ROWS, device="cuda")
    if gpu is None:
        ours = call(rows, "cuda")
    else:
        with gpu.recording() as record:
            ours = call(rows, "cuda")
        assert kernels <= set(record.launches)
    expected = call(torch.tensor(ROWS), "native")
    assert np.isclose(ours.cpu(), expected, rtol=0.02, atol=1e-4).mean() > 0.9


def test_every_kernel_has_a_case():
    folder = Path(sf.__file__).parent / "_kernels" / "cuda"
    source = "".join(path.read_text("utf-8") for path in folder.glob("*.py"))
    written = re.findall(r"def (_\w+_kernel)\(", source) + re.findall(r'RawKernel.*"(\w+)"', source)
    assert set(written) == set().union(*(kernels for _, kernels in CASES.values()))
