import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import senn_fast as sf
from tests.support import C, M, logits_of, make_module, make_rows, randomise


def normalisation(width, **options):
    layer = nn.BatchNorm1d(width, **options)
    layer.running_mean.copy_(torch.linspace(-1, 2, width))
    layer.running_var.copy_(torch.linspace(0.3, 4, width))
    return layer


FOLDABLE = {
    "bare": lambda: nn.Linear(C, M, bias=False),
    "two linear": lambda: nn.Sequential(nn.Linear(C, 4), nn.Identity(), nn.Linear(4, M)),
    "nested": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), make_module("sigmoid_mlp")),
    "normalised": lambda: nn.Sequential(
        *(nn.Sigmoid(), normalisation(C), normalisation(C), nn.Linear(C, 7), normalisation(7)),
        *(nn.ReLU(), normalisation(7, affine=False), nn.Dropout(), nn.Linear(7, M)),
    ),
    "one layer twice": lambda: nn.Sequential(*[nn.Linear(C, C), nn.ReLU()] * 2, nn.Linear(C, M)),
}


@pytest.mark.parametrize("make", FOLDABLE.values(), ids=FOLDABLE)
def test_folding_gives_the_eval_mode_function(make):
    module, rows = randomise(make()).train(), make_rows(9)
    head = sf.Head.from_module(module)
    assert all(layer.training for layer in module.modules())
    expected = logits_of(module.eval(), rows)
    np.testing.assert_allclose(head(rows), expected, atol=1e-4)
    np.testing.assert_allclose(head(torch.tensor(rows[0])), expected[0], atol=1e-4)


class Doubling(nn.Linear):
    def forward(self, rows):
        return super().forward(2 * rows)


class Skipping(nn.Sequential):
    def forward(self, rows):
        return super().forward(rows) + rows[:, :M]


def hooked():
    layer = nn.Linear(C, M)
    layer.register_forward_hook(lambda module, inputs, output: -output)
    return nn.Sequential(layer)


def patched():
    layer = nn.Linear(C, M)
    layer.forward = lambda rows: rows[:, :M]
    return layer


NOT_FOLDABLE = {
    "subclass": lambda: Doubling(C, M),
    "own forward": lambda: Skipping(nn.Linear(C, M)),
    "hook": hooked,
    "patched": patched,
    "parametrised": lambda: parametrizations.weight_norm(nn.Linear(C, M)),
    "leading ReLU": lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(C, M)),
    "inner sigmoid": lambda: nn.Sequential(normalisation(C), nn.Sigmoid(), nn.Linear(C, M)),
    "softmax": lambda: nn.Sequential(nn.Linear(C, M), nn.Softmax(1)),
}


@pytest.mark.parametrize("make", NOT_FOLDABLE.values(), ids=NOT_FOLDABLE)
def test_a_module_that_does_more_is_never_fused(make):
    module, rows = randomise(make()).eval(), make_rows(9)
    with pytest.raises(ValueError, match=r"plain stack|hook"):
        sf.Head.from_module(module)
    result = sf.label_search(module, rows, 0)
    assert result.backend == "reference"
    assert (rows == make_rows(9)).all()
    assert (result.found.argmax(1) == logits_of(module, rows).argmax(1)).all()


def test_a_deep_stack_runs_through_autograd():
    module, rows = randomise(FOLDABLE["one layer twice"]()), make_rows(2)
    result = sf.label_search(sf.Head.from_module(module), rows, 3)
    assert result.backend == "reference"
    for row, label in np.argwhere(result.found):
        assert logits_of(module, result.witness(row, label)).argmax() == label


def test_a_head_holds_read_only_copies():
    weight = np.eye(2)
    head = sf.Head([weight], [None], link="sigmoid")
    weight[0, 0] = 5
    assert head.weights[0][0, 0] == 1
    assert not head.weights[0].flags.writeable
    assert repr(head) == "Head(sigmoid, 2 -> 2)"


@pytest.mark.parametrize(
    ("weights", "biases", "message"),
    [
        (np.eye(2), np.zeros(2), "must be lists"),
        ([], [], "one of each per layer"),
        ([np.ones((3, 2))], [np.ones(2)], r"\(out, in\)"),
        ([np.ones((3, 2)), np.ones((2, 4))], [None, None], r"weights\[1\] has shape"),
        ([[[1, 1], [1, np.nan], [np.inf, 1]]], [None], r"weights\[0\] has nan in row 1"),
        ([np.eye(2)], [[0, -np.inf]], r"biases\[0\] has -inf in row 1"),
    ],
)
def test_bad_layers(weights, biases, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.Head(weights, biases)
