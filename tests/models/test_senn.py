import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import senn_fast as sf
from senn_fast.models import SENN

D, C, M = 8, 5, 3
INPUTS = torch.randn(900, D, generator=torch.Generator().manual_seed(0))
CONCEPTS = INPUTS[:, :C] > 0
LABELS = torch.where(INPUTS[:, -1] > 0, CONCEPTS[:, 0].long(), 2 * CONCEPTS[:, 1])
LINKS = pytest.mark.parametrize("link", [None, "sigmoid"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def relevance_network(n_labels=M):
    layers = nn.Linear(D, 32), nn.Tanh(), nn.Linear(32, C * n_labels)
    return nn.Sequential(*layers, nn.Unflatten(1, (C, n_labels)))


def senn(**options):
    return SENN(nn.Linear(D, C), relevance_network(), **options)


def fit(model, **options):
    settings = {"labels": LABELS[:500], "epochs": 30, "learning_rate": 0.03, "random_state": 0}
    return sf.models.train(model, INPUTS[:500], **settings | options)


def robustness_by_definition(model, inputs):
    """The mean norm of df/dx - theta.T @ dz/dx, from whole Jacobians."""

    def z(row):
        return model.h(row).sigmoid() if model.g.link else model.h(row)

    def gap(row):
        of_logits = torch.func.jacrev(lambda x: model(x[None])[0])(row)
        return of_logits - model.theta(row[None])[0].T @ torch.func.jacrev(z)(row)

    return torch.stack([gap(row).norm() for row in inputs]).mean()


@LINKS
def test_the_logits_are_concepts_times_relevances(link):
    model = senn(link=link)
    z = model.h(INPUTS).sigmoid() if link else model.h(INPUTS)
    torch.testing.assert_close(model(INPUTS), (z[:, :, None] * model.theta(INPUTS)).sum(1))
    assert type(model.g) is sf.PerRowHead


@LINKS
def test_the_loss_and_its_gradient_are_those_of_the_definition(link):
    weights = {"concept_weight": 2, "reconstruction_weight": 3, "sparsity_weight": 5}
    model = senn(link=link, decoder=nn.Linear(C, D), robustness_weight=7, **weights).double()
    inputs, concepts, labels = INPUTS[:6].double(), CONCEPTS[:6], LABELS[:6]
    activations = model.h(inputs)
    z = activations.sigmoid() if link else activations
    expected = (
        cross_entropy(model(inputs), labels)
        + 2 * C * binary_cross_entropy_with_logits(activations, concepts.double())
        + 3 * (model.decoder(z) - inputs).square().sum() / 6
        + 5 * z.abs().sum() / 6
        + 7 * robustness_by_definition(model, inputs)
    )
    loss, parameters = model.loss(inputs, concepts, labels), list(model.parameters())
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, parameters) for x in (loss, expected)))
    with torch.no_grad():
        torch.testing.assert_close(model.loss(inputs, concepts, labels), expected)


@pytest.mark.parametrize("is_trained", [True, False])
def test_constant_relevances_cost_no_robustness(is_trained):
    class Constant(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(torch.randn(C, M), requires_grad=is_trained)

        def forward(self, inputs):
            return self.weights.expand(len(inputs), C, M)

    model = SENN(nn.Linear(D, C), Constant(), robustness_weight=1)
    loss = model.loss(INPUTS, None, LABELS)
    torch.testing.assert_close(loss, cross_entropy(model(INPUTS), LABELS))
    loss.backward()
    assert model.h.weight.grad.isfinite().all()


def test_the_robustness_weight_makes_the_relevances_steadier():
    free, steady = senn(), senn(robustness_weight=0.1)
    fit(free, epochs=10), fit(steady, epochs=10)
    of_free, of_steady = (robustness_by_definition(x, INPUTS[-20:]) for x in (free, steady))
    assert of_steady < of_free / 2


@LINKS
def test_it_learns_and_goes_straight_into_the_library(link):
    model = senn(link=link)
    fit(model, concepts=CONCEPTS[:500])
    assert (model(INPUTS[500:]).argmax(1) == LABELS[500:]).float().mean() > 0.8
    assert ((model.h(INPUTS) > 0) == CONCEPTS).float().mean() > 0.8

    held = sf.collect(model, [(INPUTS[500:700], LABELS[500:700])], head=model.g)
    torch.testing.assert_close(held.activations, model.activations(INPUTS[500:700]))
    torch.testing.assert_close(held.context, (model.relevances(INPUTS[500:700].numpy()),))
    predictor = sf.ConformalPredictor(model.g, alpha=0.05, label_rule="radius")
    predictor.calibrate(
        held.activations, labels=held.labels, context=held.context, logits=held.logits
    )
    theta = model.relevances(INPUTS[700:])
    sets = predictor.predict(model.activations(INPUTS[700:]), context=(theta,))
    assert sets.labels[range(200), LABELS[700:]].float().mean() > 0.88
    rows, labels = sets.labels[:40].nonzero().T
    found = torch.stack([sets.witness(row, label) for row, label in zip(rows, labels, strict=True)])
    assert len(rows) > 40
    assert torch.equal(model.g(found, theta[rows]).argmax(1), labels)


def test_one_logit_stands_for_two_labels():
    model = SENN(nn.Linear(D, C), relevance_network(1), robustness_weight=0.01)
    fit(model, labels=CONCEPTS[:500, 0].long(), epochs=10)
    assert ((model(INPUTS)[:, 0] > 0) == CONCEPTS[:, 0]).float().mean() > 0.9


def test_relevances_are_those_of_eval_mode():
    model = SENN(nn.Linear(D, C), nn.Sequential(nn.Dropout(), relevance_network()))
    torch.testing.assert_close(model.relevances(INPUTS), model.theta[1](INPUTS))
    assert model.theta[0].training


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(SENN(nn.Linear(D, C), nn.Linear(D, C * M))), r"Unflatten\(1, \(5, -1\)\)"),
        (lambda: SENN(nn.Linear(D, 4), relevance_network()).relevances(INPUTS), r"\(rows, 4, l"),
        (lambda: SENN(relevance_network(), relevance_network())(INPUTS), "h must give shape"),
        (lambda: SENN(nn.GRU(D, C), relevance_network())(INPUTS), "h must return a tensor"),
        (lambda: SENN(nn.Linear(D, C), torch.ones(C, M)), "theta must be a torch module"),
        (lambda: senn(link="softmax"), "link must be"),
        (lambda: senn(robustness_weight=-1), "robustness_weight must be"),
        (lambda: fit(senn(decoder=nn.Linear(C, 3))), "the decoder gives shape"),
        (lambda: fit(senn(), labels=None), "pass labels="),
        (lambda: fit(senn(), labels=LABELS[:500] + 1), "there are 3 labels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
