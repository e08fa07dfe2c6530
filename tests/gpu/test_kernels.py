"""What the shared suites do not reach: each tile, half precision, and blocks of several warps."""

import numpy as np
import pytest
import torch

import senn_fast as sf
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.solver import load_lasso
from tests.regressions import make_columns, make_numbers
from tests.support import BALLS, make_module, make_rows


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("n_concepts", [5, 33, 100, 256, 300, 513, 2000, 4096, 8192])
def test_the_score_in_every_tile_and_dtype(gpu, n_concepts, dtype):
    values = make_rows(10, n_concepts + 3)
    values[:3], values[3, :6] = values[:3].round(), [0.0, -0.0, -1, 0.0, -0.0, 0.0]
    values[3, 6:] = -2
    rows = torch.tensor(values, device="cuda").to(dtype)[:, 1:-2]
    concepts = torch.tensor(make_rows(10, n_concepts, seed=1) > 0, device="cuda")
    for k in 2, n_concepts - 1:
        options = {"k": k, "tail_weight": 1 / n_concepts}
        expected = sf.topk_score(rows.cpu().double(), concepts, **options, backend="reference")
        scores = sf.topk_score(rows, concepts, **options, backend="cuda")
        torch.testing.assert_close(scores.cpu(), expected.float(), rtol=3e-6, atol=0)


def test_the_score_reads_strided_half_precision_in_place(gpu, monkeypatch):
    from senn_fast._kernels.cuda import tiles

    rows, given = torch.tensor(make_rows(9, 40), device="cuda").half()[::2, 3:], []
    launch = tiles.launch
    monkeypatch.setattr(tiles, "launch", lambda *all_: (given.append(all_[3]), launch(*all_)))
    sf.topk_score(rows, k=3, backend="cuda")
    assert [tensor.data_ptr() for tensor in given] == [rows.data_ptr()]


@pytest.mark.parametrize(
    ("kind", "n_concepts", "n_labels"),
    [("sigmoid_mlp", 128, 3), ("linear", 20, 130), ("mlp", 2048, 3)],
)
@pytest.mark.slow
def test_the_searches_in_every_tile_that_a_gpu_uses(gpu, monkeypatch, kind, n_concepts, n_labels):
    if gpu:
        from tests.gpu.pretend import REAL_TILES

        monkeypatch.setattr("senn_fast._kernels.cuda.tiles.SEARCH", REAL_TILES)
    module, rows = make_module(kind, n_concepts, n_labels, n_hidden=9), make_rows(1, n_concepts)
    second = module(torch.tensor(rows)).argsort()[:, -2]
    settings = {"max_loss": 0.1, "steps": 2, "step_size": 1e-3}
    for operation, options in (
        (sf.label_radius, {"method": "adaptive"}),
        (sf.prototype_score, settings),
    ):
        ours, expected = (
            operation(module, rows, second, **options, backend=name) for name in ("cuda", "native")
        )
        np.testing.assert_allclose(ours, expected, rtol=0.02)
    ours, expected = (
        sf.pgd_search(module, rows, 0.3, steps=2, step_size=1, backend=name)
        for name in ("cuda", "native")
    )
    assert (ours.found == expected.found).all()
    assert (ours.ruled_out == expected.ruled_out).all()


@pytest.mark.slow
def test_a_pairs_radius_does_not_depend_on_its_tile(gpu, monkeypatch):
    from senn_fast._kernels.cuda import tiles

    module, rows, labels = make_module("sigmoid_mlp"), make_rows(7), np.arange(7) % 5
    whole = sf.label_radius(module, rows, labels, ball=BALLS["bounds"], backend="cuda")
    monkeypatch.setattr(tiles, "SEARCH", [tiles.SEARCH[0]._replace(items=1)])
    alone = sf.label_radius(module, rows[4:], labels[4:], ball=BALLS["bounds"], backend="cuda")
    assert alone.tolist() == whole[4:].tolist()


def problems(n_tasks, group_size, shared):
    """Return three folds of 72 columns, so that a block has several warps and a ragged corner."""
    x = np.stack([make_columns(200, 72, 0.8, seed=seed * (not shared)) for seed in range(3)])
    y = np.stack([make_numbers(one, 9, (n_tasks,), seed) for seed, one in enumerate(x)])
    parts = (x.mT @ x)[: 1 if shared else 3] / 200, y.mT @ x / 200, (y**2).sum((1, 2)) / 200
    penalty = Penalty(torch.full((72 // group_size,), group_size))
    problem = Quadratic(*map(torch.tensor, parts), penalty)
    alphas = torch.tensor(np.geomspace(0.5, 0.03, 6))
    return problem, alphas, torch.zeros_like(problem.linear), 1e-9 * problem.constant, 500


@pytest.mark.parametrize(
    ("n_tasks", "group_size", "shared"),
    [(1, 1, False), pytest.param(2, 1, True, marks=pytest.mark.slow), (1, 36, False)],
)
def test_a_batch_of_paths_matches_the_cpu_in_any_order_of_threads(
    gpu, monkeypatch, n_tasks, group_size, shared
):
    """On a GPU the order is not ours to set, so there this only shows that a launch repeats."""
    arguments = problems(n_tasks, group_size, shared)
    ours, expected = (load_lasso(name).lasso(*arguments) for name in ("cuda", "numba"))
    torch.testing.assert_close(ours.coefs, expected.coefs, atol=1e-6, rtol=0)
    gaps = [arguments[0].gaps(ours.coefs[:, i], alpha) for i, alpha in enumerate(arguments[1])]
    torch.testing.assert_close(ours.gaps, torch.stack(gaps, 1), atol=1e-12, rtol=0)
    assert 6 < ours.iterations.max() < 500
    monkeypatch.setattr("tests.gpu.pretend_cupy.RawKernel.backwards", True)
    assert all(map(torch.equal, ours, load_lasso("cuda").lasso(*arguments)))
