"""Layered heads: the tracer and the native kernel, against the user's own module."""

import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import senn_fast as sf
from senn_fast._inputs.activations import Activations
from senn_fast._kernels import native
from senn_fast._kernels.program import OPERATIONS
from senn_fast._search.call import prepare
from tests.heads.layered_heads import (
    ACTIVATIONS,
    COMPUTING_ON_CONTEXT,
    WITH_CONTEXT,
    Forward,
    random_head,
    with_context,
)

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(params=native.INSTRUCTION_SETS)
def instruction_set(request):
    with native.forced(request.param):
        yield


def own_logits(head, rows, *context):
    logits = head(rows, *context)
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def check_against_autograd(head, rows, context=(), backend="native"):
    given = Activations(rows, context)
    prepared, batch = prepare(head, given, None, backend), given.read(slice(0, len(rows)))
    assert prepared.given.description == "layered"
    expected = own_logits(head, points := rows.clone().requires_grad_(), *context)
    weights = torch.randn(expected.shape)
    (slopes,) = torch.autograd.grad((weights * expected).sum(), points)
    gradient = torch.as_tensor(prepared.gradient(batch, weights.numpy()))
    if prepared.given.link:
        gradient = gradient * rows.sigmoid() * (-rows).sigmoid()
    logits = torch.as_tensor(prepared.logits(batch))
    assert (logits - expected).abs().max() <= 1e-5 * expected.abs().max()
    assert (gradient - slopes).abs().max() <= 1e-4 * slopes.abs().max()


def check_witnesses(head, rows, context=(), radius=30.0, **options):
    result = sf.label_search(head, rows, radius, context=context, **options)
    assert result.backend == "native"
    for row, label in result.found.nonzero().tolist():
        witness, sides = result.witness(row, label), [x[row : row + 1] for x in context]
        assert own_logits(head, witness[None], *sides).argmax() == label
        assert (witness - rows[row]).abs().sum() <= radius * 1.001 + 1e-3
    return result.found.sum() - len(rows)


@pytest.mark.parametrize("seed", range(24))
def test_random_layers_have_the_logits_and_the_gradient_of_their_module(instruction_set, seed):
    head, n_concepts = random_head(seed)
    check_against_autograd(head, 2 * torch.randn(1 + seed % 13, n_concepts))


@pytest.mark.parametrize("activation", ACTIVATIONS[2:])
def test_activations_are_accurate_everywhere(instruction_set, activation):
    sizes = torch.cat([torch.linspace(0, 12, 2000), torch.logspace(-8, 14, 200)])
    rows = torch.stack([sizes, -sizes], 1)
    head = nn.Sequential(Forward(lambda _, x: -x), activation(), Forward(lambda _, x: -x))
    given = Activations(rows)
    prepared, batch = prepare(head, given, None, "native"), given.read(slice(0, len(rows)))
    exact = head(points := rows.double().requires_grad_())
    (slopes,) = torch.autograd.grad(exact.sum(), points)
    errors = (torch.as_tensor(prepared.logits(batch)) - exact).abs() / rows.abs().clamp_min(1)
    assert errors.max() < 3e-7
    assert np.abs(prepared.gradient(batch, np.ones(rows.shape)) - slopes.numpy()).max() < 1e-6


@pytest.mark.parametrize("name", [*WITH_CONTEXT, *COMPUTING_ON_CONTEXT])
def test_heads_with_a_context(instruction_set, name):
    head, rows, context = with_context(name, 13)
    check_against_autograd(head, rows, context)
    assert check_witnesses(head, rows[:7], [x[:7] for x in context]) > 0


@pytest.mark.parametrize("name", [*WITH_CONTEXT, *COMPUTING_ON_CONTEXT])
def test_heads_with_a_context_in_torch(name):
    check_against_autograd(*with_context(name), backend="reference")


@pytest.mark.parametrize("name", ["embeddings", "embeddings in a loop", "senn by einsum"])
def test_what_the_context_multiplies_becomes_the_first_layer(name):
    head, rows, context = with_context(name)
    steps = prepare(head, Activations(rows, context), None, "native").given.as_program().steps
    assert [step.operation for step in steps if 0 in step.operands] == ["row_linear"]


@pytest.mark.parametrize("method", ["greedy", "adaptive"])
def test_witnesses_win_on_the_module(instruction_set, method):
    n_witnesses = 0
    for seed in range(10):
        head, n_concepts = random_head(seed)
        n_witnesses += check_witnesses(head, torch.randn(3, n_concepts), method=method)
    assert n_witnesses >= 20


@pytest.fixture(scope="module", params=["layer norm", "residual", "hidden sigmoid", "deep"])
def trained(request):
    torch.manual_seed(0)
    labels = torch.randint(8, (1000,))
    rows = 2 * (torch.rand(8, 40) < 0.3)[labels] - 1 + 2.2 * torch.randn(1000, 40)
    block = nn.Sequential(nn.Linear(24, 24), nn.SiLU(), nn.Linear(24, 24))
    first, last = nn.Linear(40, 24), nn.Linear(24, 8)
    layers = {
        "layer norm": [first, nn.LayerNorm(24), nn.GELU()],
        "residual": [first, Forward(lambda parts, x: x + parts[0](x), block)],
        "hidden sigmoid": [Forward(lambda _, x: (x / 2).sigmoid()), first, nn.Tanh()],
        "deep": [nn.Sigmoid(), first, nn.ReLU(), block[0], nn.ReLU()],
    }
    head = nn.Sequential(*layers[request.param], last)
    optimiser = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(rows[:400]), labels[:400]).backward()
        optimiser.step()
    return head.requires_grad_(False), rows[400:], labels[400:]


@pytest.mark.parametrize("ball", [None, sf.Ball(bounds=(-4, 4), cost=[1.0, 2.0] * 20)])
def test_sets_agree_with_those_of_the_search_in_torch(trained, ball):
    head, rows, labels = trained
    sets = {}
    for backend in "native", "reference":
        predictor = sf.ConformalPredictor(
            head, 0.05, ball=ball, backend=backend, label_rule="radius"
        )
        sets[backend] = predictor.calibrate(rows[:300], labels=labels[:300]).predict(rows[300:])
        assert sets[backend].backend == backend
    assert 1.1 < sets["native"].labels.sum(1).float().mean() < 6
    assert (sets["native"].labels == sets["reference"].labels).all(1).float().mean() >= 0.98


def test_a_row_has_one_result_in_any_batch(instruction_set, trained):
    head, rows, labels = trained
    predictor = sf.ConformalPredictor(head, 0.05, label_rule="radius").calibrate(
        rows[:300], labels=labels[:300]
    )
    rows, order = rows[300:400], torch.randperm(100)
    p_values, sets = predictor.p_values(rows), predictor.predict(rows).labels
    assert torch.equal(sets, p_values > 0.05)
    assert torch.equal(predictor.predict(rows[order]).labels, sets[order])
    assert torch.equal(torch.cat([*map(predictor.p_values, rows[:10].split(1))]), p_values[:10])


def test_what_stands_in_the_way_is_named():
    head = nn.Sequential(nn.Linear(6, 8), Forward(lambda _, x: x.sin()), nn.Linear(8, 3))
    predictor, rows = sf.ConformalPredictor(head, label_rule="radius"), torch.randn(50, 6)
    assert "head=autograd (it calls sin)" in repr(predictor)
    predictor.calibrate(rows, labels=head(rows).argmax(1))
    assert "head=autograd (it calls sin)" in repr(predictor)
    assert predictor.predict(rows).backend == "reference"
    with pytest.raises(ValueError, match="it calls sin"):
        sf.Head.from_module(head)


@pytest.mark.parametrize(
    "function",
    [
        lambda p, a, x: p[0](a).tanh() - x.mean(0),
        lambda p, a, x: p[0](a).tanh() + x.cumsum(0),
        lambda p, a, x: (h := p[0](a).tanh()) - h.mean(0) + x,
    ],
)
def test_a_head_that_mixes_its_rows_is_refused(function):
    head, rows = Forward(function, nn.Linear(6, 3)), torch.randn(20, 6)
    with pytest.raises(ValueError, match="depends on the other rows"):
        sf.label_radius(head, rows, context=torch.randn(20, 3))


def test_a_branch_on_the_context_is_not_traced():
    head = Forward(lambda p, a, x: p[0](a) * (2 if x.isnan().any() else 1), nn.Linear(6, 3))
    result = sf.label_search(head, torch.randn(5, 6), 1.0, context=torch.randn(5, 2))
    assert result.backend == "reference"


def test_a_compiled_module_is_unwrapped():
    head, n_concepts = random_head(0)
    rows = torch.randn(5, n_concepts)
    result = sf.label_search(torch.compile(head, backend="eager"), rows, 1.0)
    assert result.backend == "native"
    assert torch.equal(result.found, sf.label_search(head, rows, 1.0).found)


def test_from_module_gives_a_head_that_stands_for_the_module():
    module, n_concepts = random_head(1)
    head, rows = pickle.loads(pickle.dumps(sf.Head.from_module(module))), torch.randn(5, n_concepts)
    torch.testing.assert_close(head(rows), module(rows))
    np.testing.assert_allclose(head(rows[0].numpy()), module(rows)[0], atol=1e-6)
    assert torch.equal(sf.label_radius(head, rows), sf.label_radius(module, rows))
    with pytest.raises(AttributeError, match="not a plain stack"):
        _ = head.weights


@pytest.mark.parametrize(
    "fields",
    [
        {"source": 99},
        {"width": 1000},
        {"weight": None},
        {"addend": 0},
        {"operation": "row_linear"},
        {"operation": "sin"},
    ],
)
def test_a_program_whose_shapes_do_not_fit_never_reaches_the_kernel(fields):
    program = sf.Head.from_module(random_head(1)[0]).program
    with pytest.raises(ValueError, match="does not fit"):
        replace(program, steps=(*program.steps[:-1], program.steps[-1]._replace(**fields)))


@pytest.mark.parametrize("name", WITH_CONTEXT)
def test_a_saved_calibration_holds_the_head(tmp_path, name):
    head, rows, context = with_context(name)
    labels = head(rows + torch.randn(rows.shape), *context).argmax(1)
    predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(
        rows, labels=labels, context=context
    )
    predictor.save(tmp_path / "head.safetensors")
    for given in None, head:
        loaded = sf.ConformalPredictor.load(tmp_path / "head.safetensors", head=given)
        assert torch.equal(*(x.p_values(rows, context=context) for x in (loaded, predictor)))


def test_a_head_that_computes_on_its_context_is_passed_back(tmp_path):
    head, rows, context = with_context("sine")
    labels = head(rows + torch.randn(rows.shape), *context).argmax(1)
    predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(
        rows, labels=labels, context=context
    )
    predictor.save(tmp_path / "head.safetensors")
    with pytest.raises(ValueError, match="not stored"):
        sf.ConformalPredictor.load(tmp_path / "head.safetensors")
    loaded = sf.ConformalPredictor.load(tmp_path / "head.safetensors", head=head)
    assert loaded.predict(rows, context=context).backend == "native"
    assert torch.equal(*(x.p_values(rows, context=context) for x in (loaded, predictor)))


def test_a_loaded_head_predicts_and_explains_without_torch(tmp_path):
    head, n_concepts = random_head(2)
    rows = torch.randn(60, n_concepts)
    labels = own_logits(head, rows + torch.randn(rows.shape)).argmax(1)
    sf.ConformalPredictor(head, label_rule="radius").calibrate(rows, labels=labels).save(
        tmp_path / "head.safetensors"
    )
    program = f"""
import sys, numpy, senn_fast
predictor = senn_fast.ConformalPredictor.load(sys.argv[1])
sets = predictor.predict(numpy.random.default_rng(0).standard_normal((9, {n_concepts})))
sets.explain(0), repr(predictor)
assert sets.backend == "native" and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "head.safetensors"], check=True)


@pytest.mark.parametrize("name", ["embeddings", "senn by einsum", "film", "sine"])
def test_an_exported_program_gives_the_sets_of_predict(name):
    head, rows, context = with_context(name)
    labels = head(rows + torch.randn(rows.shape), *context).argmax(1)
    predictor = sf.ConformalPredictor(head, label_rule="lac")
    predictor.calibrate(rows, labels=labels, context=context)
    exported = torch.export.export(predictor.as_module(), (rows, *context)).module()
    assert torch.equal(exported(rows, *context), predictor.predict(rows, context=context).labels)


def test_a_saved_file_gives_the_sets_that_it_gave_when_written():
    """Its head has a step of every kind."""
    expected = safetensors.numpy.load_file(SAVED / "v4-expected-layered.safetensors")
    predictor = sf.ConformalPredictor.load(SAVED / "v4-layered.safetensors")
    rows, context = expected["rows"], (expected["gates"], expected["theta"])
    assert {step.operation for step in predictor.head.program.steps} == set(OPERATIONS)
    np.testing.assert_allclose(predictor.head(rows, *context), expected["logits"], atol=1e-5)
    assert (predictor.predict(rows, context=context).labels == expected["labels"]).all()
