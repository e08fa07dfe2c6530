"""A GPU is too scarce to find a benchmark's mistakes on, so each runs here, tiny and untimed."""

import pytest
import torch

from benchmarks import models, test_gpu
from tests.support import make_task


@pytest.mark.slow
def test_each_gpu_benchmark_reports_its_figures(gpu, monkeypatch):
    monkeypatch.setattr(test_gpu, "in_turns", lambda *calls, **_: [1.0 for _ in calls])
    figures = {}

    def report(name, value, **_):
        figures[name] = value

    head, *rest = make_task(200, "mlp")
    test_gpu.test_score(report, torch.float16, n_rows=20)
    test_gpu.test_label_sets(report, models.Model(head, *map(torch.tensor, rest)), n_rows=10)
    test_gpu.test_five_folds_of_the_lasso_path(report, shape=(200, 40))
    assert {"times torch", "times the baseline", "times the CPU kernel"} <= figures.keys()
