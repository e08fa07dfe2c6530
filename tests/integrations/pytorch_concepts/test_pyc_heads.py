"""The head and the activations are the model's own, for each kind of model and of concept."""

import re

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import senn_fast as sf
from tests.integrations.pytorch_concepts import zoo
from tests.integrations.pytorch_concepts.zoo import CONCEPTS, INPUTS, KINDS, build, collect
from tests.support import without_levels

ROWS = INPUTS[:50]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}
every_kind = pytest.mark.parametrize("kind", KINDS)
every_concept = pytest.mark.parametrize("concepts", CONCEPTS)


def assert_is_the_models_head(model, found, task="animal"):
    """It must agree on the rows, and on other activations, such as a search would try."""
    assert_close(found.logits, zoo.own_logits(model, task, ROWS), **CLOSE)
    assert_close(found.head(found.activations, *found.context), found.logits, **CLOSE)
    other = 3 * torch.randn_like(found.activations)
    expected = zoo.logits_if(model, found, other, ROWS, task)
    assert_close(found.head(other, *found.context), expected, **CLOSE)


def route(found):
    """Name the form of the head, and check the contract by which it shows probabilities."""
    head = found.head
    if type(head) is nn.Sequential:
        assert type(head[0]) is nn.Sigmoid
        predictor = sf.ConformalPredictor(head, label_rule="lac")
        predictor.calibrate(found.activations, labels=found.logits.argmax(1))
        return "fused" if "head=fused" in repr(predictor) else "stack"
    assert head.link == "sigmoid"
    if type(head) is sf.PerRowHead:
        return "per row"
    after = head.after_link(found.activations.sigmoid(), *found.context)
    assert torch.equal(after, head(found.activations, *found.context))
    return "linked"


@every_kind
@every_concept
def test_the_head_is_the_models_in_the_fastest_exact_form(pyc, kind, concepts):
    found = collect(model := build(pyc, kind, concepts))
    assert_is_the_models_head(model, found)
    expected = [zoo.own_probabilities(model, name, ROWS) for name in CONCEPTS[concepts]]
    assert_close(found.activations.sigmoid(), torch.cat(expected, 1))
    routes = ("fused", "stack") if kind in ("bottleneck", "graph") else ("per row", "linked")
    assert route(found) == routes[concepts != "binary"]


@pytest.mark.parametrize("kind", ["bottleneck", "embedding"])
@pytest.mark.parametrize("plate", [None, False])
@pytest.mark.parametrize("task", ["diet", "tame", "animal"])
def test_one_of_several_tasks(pyc, kind, plate, task):
    model = build(pyc, kind, tasks=("diet", "tame", "animal"), plate=plate)
    found = collect(model, task=task)
    assert_is_the_models_head(model, found, task)
    assert list(dict.fromkeys(found.concept_groups)) == CONCEPTS["mixed"]
    assert found.label_names == (("not tame", "tame") if task == "tame" else (*zoo.STATES[task],))


@pytest.mark.parametrize("kind", ["graph", "causal"])
def test_any_node_with_parents_can_be_the_task(pyc, kind):
    found = collect(model := build(pyc, kind), task="fur")
    assert_is_the_models_head(model, found, "fur")
    assert "animal=owl" in found.concept_names


def test_names_and_groups_are_in_annotation_order(pyc):
    found = collect(build(pyc, "embedding"))
    assert " ".join(found.concept_names) == (
        "colour=red colour=grey colour=blue fur size=small size=large home=sea home=land home=air "
        "fins"
    )
    assert found.concept_groups == tuple(name.split("=")[0] for name in found.concept_names)
    assert isinstance(found, sf.Collected)


class WithEmbeddings(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, concepts, embeddings):
        return self.inner(concepts, embeddings).tanh()


@pytest.mark.parametrize("concepts", ["binary", "mixed"])
@pytest.mark.parametrize("change", ["hidden layer", "plain module", "deep top", "wrapped"])
def test_a_layer_of_the_users_own(pyc, concepts, change):
    kind = "bottleneck" if change in ("hidden layer", "plain module") else "embedding"
    model = build(pyc, kind, concepts, tasks=("diet", "animal"))
    factor = model.pgm.factors["tasks"]
    layer = factor.parametrization["logits"]
    width = layer.predictor.in_features
    deep = nn.Sequential(nn.Linear(width, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 8))
    if change == "plain module":
        factor.__init__(factor.variable, {"logits": deep}, factor.parents)
    elif change == "wrapped":
        factor.parametrization["logits"] = WithEmbeddings(layer)
    else:
        layer.predictor = deep
    found = collect(model, task="animal")
    assert_is_the_models_head(model, found)
    stack = "fused" if concepts == "binary" else "stack"
    assert route(found) == (stack if kind == "bottleneck" else "linked")


def test_a_shared_trunk(pyc):
    model = build(pyc, "bottleneck", "binary")
    factor, trunk = model.pgm.factors["tasks"], pyc.nn.MLPConceptToConcept(3, 7, 9)
    factor.__init__(factor.variable, {"logits": nn.Linear(7, 4)}, factor.parents, trunk=trunk)
    assert_is_the_models_head(model, collect(model))


def test_pruned_weights(pyc):
    model = build(pyc, "bottleneck", "binary")
    prune.l1_unstructured(model.pgm.factors["tasks"].parametrization.logits.predictor, "weight", 5)
    found = collect(model)
    assert_is_the_models_head(model, found)
    assert (found.head[1].weight == 0).sum() == 5


@pytest.mark.parametrize("kind", ["bottleneck", "embedding"])
def test_other_precisions(pyc, kind):
    expected = collect(build(pyc, kind))
    double, half = (collect(build(pyc, kind).to(x)) for x in (torch.float64, torch.bfloat16))
    with torch.autocast("cpu"):
        mixed = collect(build(pyc, kind, "categorical"))
    assert_close(
        double.head(double.activations, *double.context), expected.logits.double(), **CLOSE
    )
    for found in half, mixed:
        assert {x.dtype for x in (found.activations, *found.context)} == {torch.float32}
        assert_close(found.head(found.activations, *found.context), found.logits, atol=0.2, rtol=0)


def test_certain_states_stay_finite(pyc):
    model = build(pyc, "bottleneck", "categorical")
    found = collect(model, [1000 * ROWS])
    assert found.activations.isfinite().all()
    assert found.activations.abs().max() > 1000
    assert found.head(torch.full_like(found.activations, -1e4)).isfinite().all()


@every_kind
def test_the_model_is_left_as_found_and_the_head_is_a_copy(pyc, kind):
    model = build(pyc, kind, backbone=nn.Dropout(), latent_size=zoo.D)
    found = collect(model)
    assert all(part.training and not part._forward_pre_hooks for part in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert_is_the_models_head(model, found)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_close(found.head(found.activations, *found.context), found.logits, **CLOSE)


@pytest.mark.parametrize("kind", ["bottleneck", "embedding"])
@pytest.mark.parametrize("concepts", ["binary", "mixed"])
def test_sets_cover_and_the_model_accepts_their_witnesses(pyc, kind, concepts, tmp_path):
    model = build(pyc, kind, concepts)
    truth = zoo.truth(model, [*CONCEPTS[concepts], "animal"], INPUTS)
    held, new = (
        collect(model, [(INPUTS[rows], truth[rows, :-1], truth[rows, -1])])
        for rows in (slice(300), slice(300, None))
    )
    predictor = sf.ConformalPredictor(
        held.head,
        concept_rule=sf.rules.Exclusive(held.concept_groups),
        concept_names=held.concept_names,
        label_names=held.label_names,
        label_rule="radius",
    )
    given = {"concepts": held.concepts, "labels": held.labels, "logits": held.logits}
    predictor.calibrate(held.activations, context=held.context, **given).save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file", new.head)
    sets = loaded.predict(new.activations, context=new.context)
    assert sets.labels[range(200), new.labels].float().mean() > 0.83
    assert sets.concepts[new.concepts == 1].float().mean() > 0.83
    rows, labels = sets.labels[:30].nonzero().T
    found = torch.stack([sets.witness(row, label) for row, label in zip(rows, labels, strict=True)])
    assert len(rows) > 30
    logits = zoo.logits_if(model, new, found, INPUTS[300:][rows])
    assert (logits[range(len(rows)), labels] >= logits.amax(1) - 1e-4).all()


@pytest.mark.parametrize(
    ("kind", "concepts"),
    [("bottleneck", "binary"), ("embedding", "binary"), ("embedding", "mixed")],
)
def test_explanations_show_probabilities(pyc, kind, concepts):
    model = build(pyc, kind, concepts)
    found = collect(model, [(INPUTS, zoo.truth(model, ["animal"], INPUTS))])
    predictor = sf.ConformalPredictor(
        found.head, concept_names=found.concept_names, label_rule="radius"
    )
    predictor.calibrate(found.activations, labels=found.labels, context=found.context)
    sets = without_levels(predictor).predict(found.activations, context=found.context)
    text = " ".join(sets.explain(row) for row in range(30))
    changes = re.findall(r" (-?[\d.]+\d) -> (-?[\d.]+\d)", text)
    assert changes
    assert all(0 <= float(value) <= 1 for change in changes for value in change)


@pytest.mark.filterwarnings("ignore:.*VariationalInference")
@pytest.mark.parametrize(
    "name", ["BlackBox", "BlackBoxTaskOnly", "ConceptBottleneckVAE", "ConditionalVAE"]
)
def test_a_model_whose_task_does_not_come_from_concepts_is_refused(pyc, name):
    options = {"task_names": "animal"} if name == "BlackBoxTaskOnly" else {}
    if name.endswith("VAE"):
        options = {"encoder": pyc.nn.MLP(zoo.D, 4, 4), "decoder": pyc.nn.MLP(4, 4, zoo.D)}
    model = getattr(pyc.nn, name)(zoo.D, zoo.annotations(pyc, ["fur", "animal"]), **options)
    with pytest.raises(TypeError, match=f"must predict a task from concepts.*Got {name}"):
        collect(model)


def test_a_model_that_cannot_be_served_gets_the_cause(pyc):
    def refused(model, message, **options):
        with pytest.raises(ValueError, match=message):
            collect(model, **options)
        assert all(part.training and not part._forward_pre_hooks for part in model.modules())

    for kind in "bottleneck", "graph":
        refused(build(pyc, kind, tasks=("diet", "animal")), "task= must name.*'diet'.*got None")
        refused(build(pyc, kind), "task= must name.*got 'colour'", task="colour")
    refused(build(pyc, "causal", hypernet_use_bias=True), "hypernet_use_bias=False")
    refused(build(pyc, "bottleneck"), "NaN or infinity", loader=[ROWS * torch.nan])
    refused(build(pyc, "bottleneck"), "input_size", loader=[ROWS.view(25, 2, -1)])
    real = pyc.Annotations(["mass", "tame"], cardinalities=[1, 1], types=["continuous", "binary"])
    refused(pyc.nn.ConceptBottleneckModel(zoo.D, real, "tame"), "'mass' is continuous")

    class OfProbabilities(pyc.nn.ConceptBottleneckModel):
        param_for_discrete_var = "probs"

    refused(OfProbabilities(zoo.D, zoo.annotations(pyc, ["fur", "tame"]), "tame"), "give logits")

    class OnLogits(pyc.nn.DeterministicInference):
        activate_before_propagation = False

    refused(build(pyc, "embedding", inference=OnLogits), "does not reproduce the model's logits")
    sampling = build(pyc, "bottleneck", inference=pyc.nn.AncestralSamplingInference)
    refused(sampling, "AncestralSamplingInference.*setup_inference")
    sampling.setup_inference(pyc.nn.DeterministicInference)
    assert_is_the_models_head(sampling, collect(sampling))
