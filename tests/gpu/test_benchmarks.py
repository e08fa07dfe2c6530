"""A GPU is too scarce to find a benchmark's mistakes on, so each runs here, tiny and untimed."""

import numpy as np
import pytest
import torch

from benchmarks import models, test_gpu, test_gpu_job
from tests.support import make_task


def make_model(n_rows):
    head, rows, _, labels = make_task(n_rows)
    return models.Model(head, *map(torch.tensor, (rows, rows.argmax(1), labels)))


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.setattr(test_gpu, "in_turns", lambda *calls, **_: [1.0 for _ in calls])
    return Figures()


class Figures(dict):
    def __call__(self, name, value, **_):
        self[name] = value


@pytest.mark.slow
def test_each_gpu_benchmark_reports_its_figures(gpu, figures, monkeypatch):
    monkeypatch.setattr(test_gpu, "_MOST_ROWS_FOR_BASELINE", 10)
    test_gpu.test_score(figures, torch.float16, n_rows=20)
    test_gpu.test_five_folds_of_the_lasso_path(figures, shape=(200, 40))
    test_gpu.test_label_sets(figures, make_model(80), n_rows=100)
    assert figures["times the baseline"] == pytest.approx(10)  # a tenth of the rows in that time
    test_gpu.test_label_sets_of_a_head_that_is_not_fused(figures, make_model(80), "layer_norm_gelu")
    assert {"times torch", "times the CPU kernel", "milliseconds for 20 rows"} <= figures.keys()


@pytest.mark.slow
def test_the_main_job_reports_its_figures(gpu, figures, tmp_path):
    test_gpu_job.test_main_job(figures, make_model(80), tmp_path)
    assert figures["share of sets as from files"] == 1


@pytest.mark.parametrize(
    ("n_rows", "sizes"),
    [(800, [300, 200, 300]), (10_000, [3750, 2500, 3750]), (20_000, [6000, 4000, 10_000])],
)
def test_a_model_of_any_size_has_rows_for_each_part(n_rows, sizes):
    model = models.Model(None, *[np.arange(n_rows)] * 3)
    parts = [part.labels for part in (model.calibration, model.test, model.spare)]
    assert list(map(len, parts)) == sizes
    np.testing.assert_array_equal(np.concatenate(parts), model.labels)
