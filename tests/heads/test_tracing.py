import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

import senn_fast as sf
from tests.support import C, M, logits_of, make_module, make_rows, randomise


class Own(nn.Module):
    """A module whose ``forward`` is a function of the module and the rows."""

    def __init__(self, function):
        super().__init__()
        self.function, self.fc, self.square = function, nn.Linear(C, M), nn.Linear(C, C)
        self.register_buffer("mean", torch.linspace(-1, 3, C)[None])
        self.register_buffer("std", torch.linspace(0.5, 2, C))

    def forward(self, rows):
        return self.function(self, rows)


def normalisation(width, **options):
    layer = nn.BatchNorm1d(width, **options)
    layer.running_mean.copy_(torch.linspace(-1, 2, width))
    layer.running_var.copy_(torch.linspace(0.3, 4, width))
    return layer


def hooked():
    layer = nn.Linear(C, M)
    layer.register_forward_hook(lambda module, inputs, output: -output)
    return nn.Sequential(layer)


def through_a_view(module, rows):
    rows.view(len(rows), -1).mul_(2)
    return module.fc(rows)


STACKS = {
    "bare": lambda: nn.Linear(C, M, bias=False),
    "two linear": lambda: nn.Sequential(nn.Linear(C, 4), nn.Identity(), nn.Linear(4, M)),
    "nested": lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), make_module("sigmoid_mlp")),
    "batch norm": lambda: nn.Sequential(
        *(nn.Sigmoid(), normalisation(C), normalisation(C), nn.Linear(C, 7), normalisation(7)),
        *(nn.ReLU(), normalisation(7, affine=False), nn.Dropout(), nn.Linear(7, M)),
    ),
    "leading ReLU": lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(C, M)),
    "leaky": lambda: nn.Sequential(nn.Linear(C, 7), nn.LeakyReLU(0.2), nn.Linear(7, M)),
    "hook": hooked,
    "parametrised": lambda: parametrizations.weight_norm(nn.Linear(C, M)),
    "standardised": lambda: Own(lambda m, a: m.fc((a - m.mean) / m.std)),
    "arithmetic": lambda: Own(lambda m, a: 3 - m.fc(m.mean - 2 * -a + 1) / 0.5),
    "matmul": lambda: Own(lambda m, a: torch.sigmoid(a.float()) @ m.fc.weight.T + m.fc.bias),
    "functional": lambda: Own(
        lambda m, a: m.fc(
            functional.dropout(m.square(a.view(a.size(0), -1)).relu(), 0.5, m.training)
        )
    ),
    "sparse": lambda: Own(lambda m, a: functional.linear(a, m.fc.weight.to_sparse())),
    "in place": lambda: Own(through_a_view),
}


@pytest.mark.parametrize("make", STACKS.values(), ids=STACKS)
def test_a_stack_is_fused_as_its_eval_mode_function(make):
    module, rows = randomise(make()).train(), make_rows(9)
    head = sf.Head.from_module(module)
    assert sf.label_search(module, rows, 0).backend == "native"
    assert all(layer.training for layer in module.modules())
    assert (rows == make_rows(9)).all()
    expected = logits_of(module.eval(), rows)
    np.testing.assert_allclose(head(rows), expected, atol=1e-4)
    np.testing.assert_allclose(head(torch.tensor(rows[0])), expected[0], atol=1e-4)


@pytest.mark.parametrize(
    ("n_outputs", "last"),
    [
        (M, lambda z: z.softmax(-1)),
        (M, lambda z: functional.log_softmax(z, dim=1)),
        (M, torch.sigmoid),
        (1, lambda z: z.sigmoid().squeeze(1)),
        (1, lambda z: z[:, 0]),
    ],
)
def test_a_last_softmax_or_sigmoid_is_left_out(n_outputs, last):
    module = Own(lambda m, a: last(m.fc(a)))
    module.fc = nn.Linear(C, n_outputs)
    (weight,) = sf.Head.from_module(randomise(module)).weights
    assert (weight == module.fc.weight.numpy()).all()


OTHERS = {
    "tanh": lambda m, a: m.fc(a.tanh()),
    "inner sigmoid": lambda m, a: m.fc(m.square(a).sigmoid()),
    "skip": lambda m, a: m.fc(m.square(a).relu() + a),
    "product": lambda m, a: m.fc(a * a),
    "reciprocal": lambda m, a: m.fc(1 / a),
    "reordered": lambda m, a: m.fc(a[:, [1, 0, *range(2, C)]]),
    "clamp far out": lambda m, a: m.fc(a.clamp(-1e6, 1e6)),
    "rare branch": lambda m, a: m.fc(a if a.abs().max() < 1e6 else -a),
    "branch by size": lambda m, a: m.fc(a if len(a) == 3 else -a),
    "written into": lambda m, a: m.fc(a.index_fill_(1, torch.tensor([0]), 1.0)),
    "half precision": lambda m, a: m.fc(a.to(torch.bfloat16).float()),
}


@pytest.mark.parametrize("function", OTHERS.values(), ids=OTHERS)
def test_a_module_that_does_more_is_never_fused(function):
    module, rows = randomise(Own(function)).eval(), make_rows(9)
    with pytest.raises(ValueError, match="not a plain stack of layers: it"):
        sf.Head.from_module(module)
    result = sf.label_search(module, rows, 0)
    assert result.backend == "reference"
    assert (result.found.argmax(1) == logits_of(module, rows).argmax(1)).all()


def test_a_stack_that_float32_would_spoil_is_not_fused():
    """Folded, the mean moves into the bias, where it cancels the product to its last digits."""
    module = randomise(Own(lambda m, a: m.fc(a - 1e6)))
    assert sf.label_search(module, make_rows(9) + 1e6, 0).backend == "reference"


def test_a_method_is_fused_and_a_function_is_not():
    module = randomise(Own(lambda m, a: m.fc(a)))
    assert sf.label_search(module.forward, make_rows(2), 0).backend == "native"
    assert sf.label_search(lambda a: module(a), make_rows(2), 0).backend == "reference"
