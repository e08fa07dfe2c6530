import copy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import distributions, nn
from torch.nn.functional import cross_entropy

import senn_fast as sf
from senn_fast import models
from senn_fast.models import Objective

GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(900, 8, generator=GENERATOR)
CONCEPTS = INPUTS[:, :6] > 0
LABELS = (CONCEPTS[:, :3].sum(1) >= 2).long()
PRESETS = {
    "beta_vae": (Objective.beta_vae(4), (1, 4, 0, 0, 0)),
    "csr_vae": (Objective.csr_vae(0.5, beta=2), (1, 2, 0, 50, 0.5)),
    "cbm": (Objective.cbm(), (0, 0, 1, 1, 0)),
    "full_vae": (Objective.full_vae(), (1, 1, 1, 0, 0)),
    "csr_cbm": (Objective.csr_cbm(0.02), (0, 0, 1, 2, 0.02)),
}


def bottleneck(mode="joint", **options):
    head = nn.Sequential(nn.Sigmoid(), nn.Linear(6, 2))
    return models.ConceptBottleneck(nn.Linear(8, 6), head, mode=mode, **options)


def prototypes(**options):
    sizes = {"latent_size": 4, "n_prototypes": 6, "n_labels": 2}
    return models.PrototypeNetwork(nn.Linear(8, 4), nn.Linear(4, 8), **sizes, **options)


def concept_model(objective):
    encoder = nn.Linear(8, 12 if objective.divergence else 6)
    return models.ConceptModel(
        encoder, objective, n_concepts=6, n_labels=2, decoder=nn.Linear(6, 8)
    )


BUILDERS = {
    **{mode: lambda mode=mode: bottleneck(mode) for mode in ("joint", "independent", "standard")},
    "prototypes": lambda: prototypes(prototype_weight=0.05, cluster_weight=0.05),
    **{name: lambda name=name: concept_model(PRESETS[name][0]) for name in ("csr_vae", "csr_cbm")},
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fit(model, **options):
    settings = {"concepts": CONCEPTS, "labels": LABELS, "learning_rate": 0.1, "random_state": 0}
    return models.train(model, options.pop("inputs", INPUTS), **settings | options)


def log_loss(activations):
    return -distributions.Bernoulli(logits=activations).log_prob(CONCEPTS.float()).sum(1).mean()


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_each_model_learns_and_goes_straight_into_the_library(build):
    losses = fit(model := build())
    assert losses[-1] < losses[0]
    assert (model(INPUTS).argmax(1) == LABELS).float().mean() > 0.8
    activations = model.activations(INPUTS.numpy())
    torch.testing.assert_close(activations, model.h(INPUTS))
    assert "head=fused" in repr(
        sf.ConformalPredictor(model.g, label_rule="radius").calibrate(activations, labels=LABELS)
    )


def test_the_bottlenecks_three_losses():
    joint = bottleneck(concept_weight=3)
    independent, standard = (
        models.ConceptBottleneck(joint.h, joint.g, mode=mode)
        for mode in ("independent", "standard")
    )
    of_labels, of_concepts = cross_entropy(joint(INPUTS), LABELS), log_loss(joint.h(INPUTS))
    of_truth = cross_entropy(joint.g[1](CONCEPTS.float()), LABELS)
    expected = of_labels + 3 * of_concepts, of_truth + of_concepts, of_labels
    for model, value in zip((joint, independent, standard), expected, strict=True):
        torch.testing.assert_close(model.loss(INPUTS, CONCEPTS, LABELS), value)


def test_the_prototype_networks_loss():
    model = prototypes(reconstruction_weight=2, prototype_weight=3, cluster_weight=5)
    latents = model.h.encoder(INPUTS)
    distances = torch.cdist(latents, model.prototypes) ** 2
    expected = (
        cross_entropy(model.g(distances), LABELS)
        + 2 * torch.pairwise_distance(model.decoder(latents), INPUTS).mean()
        + 3 * np.mean([min(column) for column in distances.T.tolist()])
        + 5 * np.mean([min(row) for row in distances.tolist()])
    )
    torch.testing.assert_close(model.loss(INPUTS, None, LABELS), expected)


@pytest.mark.parametrize(("objective", "weights"), PRESETS.values(), ids=PRESETS)
def test_each_preset_is_eq_10_with_its_weights(objective, weights):
    model, divergence = concept_model(objective), 0
    z = model.h(INPUTS)
    if objective.divergence:
        posterior = distributions.Normal(z, (model.h.encoder(INPUTS)[:, 6:] / 2).exp())
        divergence = distributions.kl_divergence(posterior, distributions.Normal(0, 1)).sum() / 900
        torch.manual_seed(1)
        z = posterior.rsample()
    misfit, of_labels = (
        (model.decoder(z) - INPUTS).square().sum() / 900,
        cross_entropy(model.g(z), LABELS),
    )
    terms = misfit, divergence, log_loss(z), of_labels, model.g.weight.abs().sum()
    torch.manual_seed(1)
    loss = model.loss(INPUTS, CONCEPTS, LABELS if objective.labels else None)
    torch.testing.assert_close(loss, sum(w * term for w, term in zip(weights, terms, strict=True)))


def test_labels_without_a_weight_train_the_head_alone():
    first = concept_model(Objective.beta_vae())
    second = copy.deepcopy(first)
    fit(first, epochs=2), fit(second, epochs=2, labels=None)
    assert torch.equal(first.h(INPUTS), second.h(INPUTS))
    assert not torch.equal(first.g.weight, second.g.weight)


def test_a_sample_has_the_posteriors_spread():
    model = concept_model(Objective.beta_vae())
    means, log_variances = model.h.encoder(INPUTS).detach().chunk(2, 1)
    noise = (model.sample(INPUTS, random_state=0) - means) / (log_variances / 2).exp()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.04)


def test_a_seed_repeats_and_leaves_torchs_generator_alone():
    first = models.ConceptBottleneck(nn.Sequential(nn.Dropout(), nn.Linear(8, 6)), nn.Linear(6, 1))
    second, third, state = copy.deepcopy(first), copy.deepcopy(first), torch.get_rng_state()
    with torch.no_grad():
        assert fit(first, epochs=2) == fit(second, epochs=2) != fit(third, epochs=2, random_state=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert not first.training
    assert torch.equal(first.train().activations(INPUTS), second.activations(INPUTS))
    assert first.h[0].training


def test_one_concept_per_row_is_its_matrix():
    first, codes = bottleneck(), INPUTS[:, :6].argmax(1)
    matrix = np.eye(6)[codes]
    assert fit(copy.deepcopy(first), concepts=codes, epochs=1) == fit(
        first, concepts=matrix, epochs=1
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(bottleneck(), concepts=None), "pass concepts="),
        (lambda: fit(prototypes(), labels=None), "pass labels="),
        (lambda: fit(bottleneck(), labels=LABELS + 1), "there are 2 labels"),
        (lambda: fit(bottleneck(), concepts=CONCEPTS[:, :5]), r"\(rows, 6\)"),
        (lambda: fit(bottleneck(), inputs=INPUTS * torch.nan), "Check inputs for NaN"),
        (lambda: fit(nn.Linear(8, 2)), "one of senn_fast.models"),
        (
            lambda: models.ConceptBottleneck(nn.Identity(), nn.Linear(6, 2), mode="independent"),
            "Sigmoid",
        ),
        (lambda: Objective(sparsity=1), "nothing is learnt"),
        (
            lambda: models.ConceptModel(
                nn.Identity(), Objective.beta_vae(), n_concepts=4, n_labels=2
            ),
            "decoder",
        ),
        (lambda: concept_model(Objective.cbm()).h.moments(INPUTS[None]), r"shape \(rows, 6\)"),
        (
            lambda: models.select_concepts(bottleneck(), INPUTS, LABELS, selection_share=1),
            "900 of 900",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(
    "labels", [LABELS, CONCEPTS[:, :3].sum(1).clamp(max=2)], ids=["two", "three"]
)
def test_algorithm_1_learns_and_selects_on_different_rows(labels):
    model = models.ConceptBottleneck(nn.Linear(8, 6), nn.Linear(6, 4))
    twin, selector = copy.deepcopy(model), sf.KnockoffSelector(statistic="linear")
    options = {"concepts": CONCEPTS, "selector": selector, "random_state": 0, "learning_rate": 0.1}
    options["epochs"] = 50
    found = models.select_concepts(model, INPUTS, labels, **options)
    support = found.selector.get_support()
    assert sorted([*found.learning_rows, *found.selection_rows]) == list(range(900))
    assert support[:3].all()
    assert found.head.weight.any(0).tolist() == support.tolist()
    seen, peer = model.activations(INPUTS), make_pipeline(StandardScaler(), LogisticRegression())
    peer.fit(seen.numpy()[found.selection_rows][:, support], labels[found.selection_rows].numpy())
    expected = peer.predict_proba(seen.numpy()[:, support])
    shares = found.head(seen).softmax(1).detach().numpy()
    assert shares[:, : expected.shape[1]] == pytest.approx(expected, abs=0.01)
    assert not hasattr(selector, "statistics_")

    changed = INPUTS.index_fill(0, torch.tensor(found.selection_rows[:9]), 5)
    models.select_concepts(twin, changed, labels, **options)
    assert torch.equal(twin.h.weight, model.h.weight)


def test_with_nothing_selected_the_head_gives_the_labels_frequencies():
    model, selector = (
        concept_model(Objective.beta_vae()),
        sf.KnockoffSelector(n_copies=1, statistic="lasso"),
    )
    found = models.select_concepts(
        model, INPUTS, LABELS, selector=selector, epochs=1, random_state=0
    )
    share = found.head(model.h(INPUTS[:1])).softmax(1)[0, 1].item()
    assert share == pytest.approx(LABELS[found.selection_rows].float().mean())
