import contextlib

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


def catches_errors(module, rows):
    with contextlib.suppress(ValueError):
        if rows.max() > 1e6:
            rows = -rows
    return module.fc(rows)


ORDER = np.random.default_rng(0).permutation(C).tolist()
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
    "reordered": lambda: Own(lambda m, a: m.fc(a[:, ORDER].sigmoid())[..., [4, 2, 0]]),
    "flipped": lambda: Own(lambda m, a: m.fc(a.flip(1).roll(2, -1)[: len(a)]).narrow(1, 1, 3)),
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


LAYERED = {
    "tanh": lambda m, a: m.fc(a.tanh()),
    "inner sigmoid": lambda m, a: m.fc(m.square(a).sigmoid()),
    "skip": lambda m, a: m.fc(m.square(a).relu() + a),
    "in place": lambda m, a: m.fc(m.square(a).tanh_().add_(a)),
    "product": lambda m, a: m.fc(a * a),
    "some through a sigmoid": lambda m, a: m.fc(torch.cat([a[:, :4].sigmoid(), a[:, 4:]], 1)),
    "centred": lambda m, a: m.fc(a - a.tanh().mean(1, keepdim=True)),
    "stacked": lambda m, a: m.fc(torch.stack([a, a.tanh()], -1).sum(2)),
}


@pytest.mark.parametrize("function", LAYERED.values(), ids=LAYERED)
def test_a_module_with_other_layers_is_layered(function):
    module, rows = randomise(Own(function)).eval(), make_rows(9)
    predictor = sf.ConformalPredictor(module, 0.5, label_rule="radius")
    predictor.calibrate(rows, labels=np.arange(9) % M, logits=logits_of(module, rows))
    assert "head=layered" in repr(predictor)
    assert predictor.predict(rows).backend == "native"


OTHERS = {
    "softsign": lambda m, a: m.fc(functional.softsign(a)),
    "probabilities by hand": lambda m, a: torch.cat([1 - (p := m.fc(a)[:, :1].sigmoid()), p], 1),
    "sum of its rows": lambda m, a: m.fc(a + 0 * a.sum(0)),
    "reciprocal": lambda m, a: m.fc(1 / a),
    "some in place": lambda m, a: m.fc((a[:, :2].mul_(2), a)[1]),
    "sliced rows": lambda m, a: m.fc(a[:100_000]),
    "some of a softmax": lambda m, a: m.fc(a).softmax(1)[:, :3],
    "batch norm by position": lambda m, a: m.fc(
        torch.batch_norm(a, None, None, m.mean[0], m.std, False, 0.1, 1e-5, False)
    ),
    "caught": catches_errors,
    "clamp far out": lambda m, a: m.fc(a.clamp(-1e6, 1e6)),
    "rare branch": lambda m, a: m.fc(a if a.abs().max() < 1e6 else -a),
    "branch by size": lambda m, a: m.fc(a if len(a) == 3 else -a),
    "written into": lambda m, a: m.fc(a.index_fill_(1, torch.tensor([0]), 1.0)),
    "half precision": lambda m, a: m.fc(a.to(torch.bfloat16).float()),
}


@pytest.mark.parametrize("function", OTHERS.values(), ids=OTHERS)
def test_a_module_that_does_more_is_never_traced(function):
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


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, torch.tensor([0, 0, 0, 0, -1e9])), (1, 1e4), (1e-5, 0)]
)
@pytest.mark.parametrize("is_seen", [True, False])
def test_no_mask_shift_or_scale_hides_a_reordering(scale, offset, is_seen):
    def forward(m, a):
        return scale * m.fc(a[:, ORDER] if is_seen or len(a) > 3 else a) + offset

    module, rows = randomise(Own(forward)), make_rows(40)
    result = sf.label_search(module, rows, 0)
    assert result.backend == ("native" if is_seen else "reference")
    assert (result.found.argmax(1) == logits_of(module, rows).argmax(1)).all()


def test_the_sigmoid_of_one_activation_is_a_probability():
    rows = make_rows(40)
    result = sf.label_search(Own(lambda m, a: a[:, 2].sigmoid()), rows, 0)
    assert result.backend == "native"
    assert (result.found[:, 1] == (rows[:, 2] > 0)).all()


def test_only_the_modules_own_failure_ends_an_attempt_and_it_is_quoted(monkeypatch):
    with pytest.raises(ValueError, match=r"does not run on a matrix .*missing 1 required"):
        sf.Head.from_module(nn.Bilinear(C, C, M))

    def fail(*_):
        raise TypeError("ours")

    monkeypatch.setattr("senn_fast._heads.folding.Folded.scaled", fail)
    with pytest.raises(TypeError, match="ours"):
        sf.label_search(Own(lambda m, a: 2 * a), make_rows(2), 0)
