"""A head's answers depend on neither the batch nor the user's module, which is never changed."""

import copy
import types

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import senn_fast as sf
from tests.support import C, M, make_rows, randomise

ROWS, LABELS = torch.tensor(100 * make_rows(40)), torch.arange(40) % M
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")


def normalised(activation=nn.Softsign):
    layers = nn.Linear(C, 9), nn.BatchNorm1d(9), activation(), nn.Linear(9, M)
    return randomise(nn.Sequential(*layers)).train()


def calibrated(head):
    return sf.ConformalPredictor(head, label_rule="lac").calibrate(ROWS, labels=LABELS)


def assert_is_as_found(module, state):
    assert all(part.training for part in module.modules())
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Softsign])
def test_a_compiled_forward_runs_on_the_copy(activation):
    module = normalised(activation)
    expected, state = calibrated(module).p_values(ROWS), copy.deepcopy(module.state_dict())
    whole = torch.compile(module, backend="eager")
    assert torch.equal(calibrated(whole).p_values(ROWS), expected)
    for part in module, module[1]:
        part.forward = torch.compile(part.forward, backend="eager")
    assert torch.equal(calibrated(module).p_values(ROWS), expected)
    assert_is_as_found(module, state)


def with_closure(module):
    forward = module.forward
    module.forward = lambda rows: forward(rows)
    return module


def with_hook(module):
    head = nn.Identity()
    head.register_forward_hook(lambda _, inputs, outputs: module(outputs))
    return head


def through_attribute(module):
    holder = types.SimpleNamespace(head=module)
    return lambda rows: holder.head(rows)


@pytest.mark.parametrize(
    "wrap",
    [
        with_closure,
        with_hook,
        through_attribute,
        lambda module: lambda rows: module(torch.from_numpy(rows)).detach().numpy(),
    ],
)
def test_a_function_that_would_train_the_users_module_is_refused_and_undone(wrap):
    module = normalised()
    head, state = wrap(module), copy.deepcopy(module.state_dict())
    with pytest.raises(ValueError, match="BatchNorm1d in train mode"):
        calibrated(head)
    assert_is_as_found(module, state)

    module.eval()
    predictor = calibrated(head)
    module.train()
    with pytest.raises(ValueError, match="BatchNorm1d in train mode"):
        predictor.predict(ROWS)
    assert_is_as_found(module, state)


def test_a_module_in_train_mode_that_the_function_never_calls_does_not_matter():
    model = nn.ModuleDict({"encoder": normalised(), "head": randomise(nn.Linear(C, M))})
    expected = calibrated(model["head"]).predict(ROWS).labels
    assert torch.equal(calibrated(lambda rows: model["head"](rows)).predict(ROWS).labels, expected)


def test_a_copy_outlives_the_parametrizations_of_its_original():
    module = normalised().eval()
    parametrizations.weight_norm(module[0])
    predictor = calibrated(module)
    expected = predictor.p_values(ROWS)
    module[0].parametrizations.weight.original0.data *= 3
    with parametrize.cached():
        module(ROWS)
        assert torch.equal(predictor.p_values(ROWS), expected)
    parametrize.remove_parametrizations(module[0], "weight")
    assert torch.equal(predictor.p_values(ROWS), expected)


def quantized(*first):
    module = nn.Sequential(*first, randomise(nn.Linear(C, M)))
    return torch.ao.quantization.quantize_dynamic(module)


@pytest.mark.parametrize(
    "make",
    [
        quantized,
        lambda: quantized(nn.Sigmoid()),
        lambda: lambda rows: rows / rows.abs().max(),
        lambda: lambda rows: rows.cumsum(0),
        lambda: lambda rows: rows / len(rows),
    ],
)
def test_a_head_that_reads_the_rest_of_its_batch_is_refused(make):
    with pytest.raises(ValueError, match="other rows of its batch"):
        calibrated(make())
