import contextlib
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import senn_fast as sf
from tests.support import BALLS, C, M, assert_valid_witness, make_module, make_rows, randomise


def softsign_module():
    layers = nn.Linear(C, 9), nn.BatchNorm1d(9), nn.Softsign(), nn.Dropout(), nn.Linear(9, M)
    return randomise(nn.Sequential(*layers))


@pytest.mark.parametrize(
    ("kind", "scale"), [("mlp", 2), ("sigmoid_mlp", 2), ("sigmoid_linear", 50)]
)
def test_autograd_finds_what_the_fused_kernels_find(kind, scale):
    module, rows = make_module(kind), make_rows(30, scale=scale)
    fused = sf.label_radius(module, rows)
    opaque = sf.label_radius(lambda a: module(a), rows, method="adaptive")
    assert (opaque <= fused * 1.02).mean() >= 0.95
    assert (opaque <= fused * 1.5).all()


@pytest.mark.parametrize("ball", [BALLS["plain"], BALLS["all"]])
def test_sets_and_witnesses_mean_the_same(ball):
    module, rows = softsign_module().eval(), make_rows(30)
    radii = sf.label_radius(module, rows, ball=ball)
    result = sf.label_search(module, rows, np.median(radii), ball=ball)
    assert (result.found == (radii <= np.median(radii))).all()
    assert not result.ruled_out.any()
    for row, label in np.argwhere(result.found):
        witness = result.witness(row, label)
        assert_valid_witness(module, ball, rows[row], label, witness, radii[row, label])


def test_witnesses_of_a_single_logit_clear_its_rounding():
    """At the boundary the logit is near 0, and so says nothing of the size of its terms."""
    layer, rows = randomise(nn.Linear(C, 1)), make_rows(200) + 300
    result = sf.label_search(lambda a: layer(a), rows, 1e4)
    for row, label in np.argwhere(result.found):
        assert (layer(torch.tensor(result.witness(row, label))) > 0) == label


def test_radii_depend_on_neither_batch_nor_threads(set_threads):
    layers = nn.Linear(150, 300), nn.Mish(), nn.Linear(300, 3)
    module, rows, labels = randomise(nn.Sequential(*layers)), make_rows(40, 150), np.arange(40) % 3
    whole = sf.label_radius(module, rows, labels, method="adaptive")
    set_threads(3)
    assert (
        sf.label_radius(module, rows[:8:-1], labels[:8:-1], method="adaptive") == whole[:8:-1]
    ).all()
    assert torch.get_num_threads() == 3


def test_a_module_in_train_mode_gives_eval_results_and_is_left_as_found():
    module, rows = softsign_module().requires_grad_().train(), make_rows(4)
    state = copy.deepcopy(module.state_dict())
    radii = sf.label_radius(module, rows)
    assert all(layer.training for layer in module.modules())
    assert all(p.requires_grad and p.grad is None for p in module.parameters())
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert (radii == sf.label_radius(module.forward, rows)).all()
    assert (radii == sf.label_radius(module.eval(), rows)).all()


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize("make", [softsign_module, lambda: make_module("sigmoid_mlp")])
@pytest.mark.parametrize("name", ["auto", "reference"])
def test_the_callers_mode_changes_nothing(mode, make, name):
    results = []
    for context in contextlib.nullcontext, mode:
        with context():
            rows = torch.tensor(make_rows(3))
            results.append(sf.label_radius(make(), rows, backend=name))
    assert torch.equal(*results)


def test_a_pruned_module_can_be_copied():
    layer = prune.l1_unstructured(randomise(nn.Linear(C, M)).requires_grad_(), "weight", 0.5)
    exact = sf.label_radius(sf.Head([layer.weight], [layer.bias]), make_rows(9))
    assert (sf.label_radius(layer, make_rows(9)) == exact).all()


@pytest.mark.parametrize(("n_outputs", "squash"), [(M, nn.Softmax(1)), (1, nn.Sigmoid())])
def test_probabilities_are_read_as_their_logits(n_outputs, squash):
    layer, rows = randomise(nn.Linear(C, n_outputs)), make_rows(40, scale=0.5)
    labels = np.arange(40) % 2
    p_values = [
        sf.ConformalPredictor(head, label_rule="lac")
        .calibrate(rows, labels=labels)
        .p_values(0.9 * rows)
        for head in (layer, lambda a: squash(layer(a)))
    ]
    assert (p_values[0] == p_values[1]).all()
    radii = sf.label_radius(lambda a: squash(layer(a)), rows, method="adaptive")
    assert radii.sum() == pytest.approx(sf.label_radius(layer, rows).sum(), rel=0.05)


def test_a_logit_that_is_small_on_the_sample_is_no_probability():
    radii = sf.label_radius(lambda a: a[:, 0], np.array([[0.2], [0.4]]))
    np.testing.assert_allclose(radii, [[0.2, 0], [0.4, 0]], rtol=2e-3)


@pytest.mark.parametrize("head_dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rows_dtype", [np.float32, np.float64])
def test_a_function_gets_the_precision_that_it_takes(head_dtype, rows_dtype):
    weight = torch.tensor([2.0, 1.0], dtype=head_dtype)
    radii = sf.label_radius(lambda rows: rows @ weight, np.array([[2, 2]], rows_dtype))
    np.testing.assert_allclose(radii, [[3, 0]], rtol=2e-3)


def test_a_half_precision_module_runs_in_float32():
    module = softsign_module().bfloat16()
    expected = sf.label_radius(copy.deepcopy(module).float(), make_rows(2))
    assert (sf.label_radius(module, make_rows(2)) == expected).all()


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda rows: nn.functional.dropout(rows), "two answers"),
        (lambda rows: rows - rows.mean(0), "other rows of its batch"),
        (lambda rows: rows.detach(), "no gradient"),
        (lambda rows: (rows, rows), "tensor of logits"),
        (lambda rows: rows[:, None], r"\(rows, labels\)"),
        (lambda rows: rows @ torch.ones(3, 2), "fails on activations of 11 concepts"),
        (lambda rows: rows.log(), "NaN or infinite in row 0"),
    ],
)
def test_heads_that_are_refused(head, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.label_radius(head, make_rows(3))


def test_nan_along_the_way_never_counts_as_found():
    radii = sf.label_radius(lambda rows: rows.sqrt() + 1, np.array([[4.0]]))
    assert radii.tolist() == [[np.inf, 0]]
