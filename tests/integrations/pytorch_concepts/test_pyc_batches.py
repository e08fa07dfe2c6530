"""Each form of batch gives the same truth, and one that cannot be read gets the cause."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.testing import assert_close

import senn_fast as sf
from tests.integrations.pytorch_concepts import zoo
from tests.integrations.pytorch_concepts.zoo import build, collect

X = zoo.INPUTS[:3]
NAMES = [*zoo.CONCEPTS["mixed"], "animal"]
INDICES = torch.tensor([[2, 1, 0, 1, 0], [0, 0, 1, 2, 1], [1, 1, 1, 0, 1]])
LABELS = torch.tensor([3, 0, 2])
BY_STATE = torch.tensor(
    [
        [0.0, 0, 1, 1, 1, 0, 0, 1, 0, 0],
        [1.0, 0, 0, 0, 0, 1, 0, 0, 1, 1],
        [0.0, 1, 0, 1, 0, 1, 1, 0, 0, 1],
    ]
)
TOGETHER = torch.column_stack([INDICES, LABELS])
IN_ANNOTATION_ORDER = TOGETHER[:, [0, 5, 1, 2, 3, 4]]


@pytest.fixture
def model(pyc):
    return build(pyc, "bottleneck")


def by_index(pyc, values, names):
    return pyc.AnnotatedTensor(values, zoo.annotations(pyc, names).to_concept_space())


def test_each_form_gives_the_same_truth(pyc, model):
    by_state = torch.column_stack([BY_STATE, one_hot(LABELS)])
    backwards = by_index(pyc, TOGETHER.flip(1), NAMES[::-1])
    for batch in (
        (X, INDICES, LABELS),
        [X.numpy(), INDICES.numpy(), LABELS[:, None].float()],
        (X, BY_STATE.bool(), one_hot(LABELS)),
        (X, list(INDICES.T), LABELS.tolist()),
        (X, backwards),
        (X, backwards, backwards),
        (X, pyc.AnnotatedTensor(by_state, zoo.annotations(pyc, NAMES))),
        {"inputs": {"x": X}, "concepts": {"c": backwards}},
        {"inputs": {"x": X}, "concepts": {"c": IN_ANNOTATION_ORDER}},
    ):
        found = collect(model, [batch, batch])
        assert torch.equal(found.concepts, BY_STATE.repeat(2, 1))
        assert torch.equal(found.labels, LABELS.repeat(2))


def test_either_truth_may_be_missing(pyc, model):
    for batch in X, (X,), {"inputs": {"x": X}}, {"inputs": {"x": X}, "concepts": {"c": None}}:
        found = collect(model, [batch])
        assert (found.concepts, found.labels, len(found.activations)) == (None, None, 3)
    found = collect(model, [{"image": X}], unpack=lambda batch: (batch["image"], LABELS))
    assert (found.concepts, found.labels.tolist()) == (None, LABELS.tolist())
    for batch in (X, INDICES, None), (X, by_index(pyc, INDICES, NAMES[:-1])):
        found = collect(model, [batch])
        assert (found.concepts.tolist(), found.labels) == (BY_STATE.tolist(), None)


def test_named_labels_and_unknown_concepts_reach_calibrate(model):
    concepts = INDICES.float()
    concepts[0, :2] = torch.nan
    found = collect(model, [(X + i, concepts, ("bat", "seal", "owl")) for i in range(20)])
    assert found.concepts[:3].isnan().nonzero().tolist() == [[0, 0], [0, 1], [0, 2], [0, 3]]
    predictor = sf.ConformalPredictor(found.head, label_rule="lac", label_names=found.label_names)
    truth = {"concepts": found.concepts, "labels": found.labels}
    with pytest.raises(ValueError, match="pass concept_mask="):
        predictor.calibrate(found.activations, **truth)
    predictor.calibrate(found.activations, **truth, concept_mask=~found.concepts.isnan())
    assert predictor.predict(found.activations).labels[range(60), LABELS.repeat(20)].sum() >= 54


def test_a_lightning_model_scales_its_inputs_as_in_training(pyc, model):
    class Halve:
        def transform(self, inputs):
            return inputs / 2

    batch = {"inputs": {"x": X}, "concepts": {"c": None}, "scalers": {"input": Halve()}}
    lightning = build(pyc, "bottleneck", lightning=True)
    assert_close(collect(lightning, [batch]).logits, zoo.own_logits(lightning, "animal", X / 2))
    assert batch["inputs"]["x"] is X
    with pytest.raises(ValueError, match="carries a scaler"):
        collect(model, [batch])


def test_images_go_through_the_backbone(pyc):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(6, 4))
    annotations = zoo.annotations(pyc, NAMES)
    model = pyc.nn.ConceptEmbeddingModel(
        (1, 2, 3), annotations, "animal", backbone=backbone, latent_size=4
    )
    images = X.view(3, 1, 2, 3)
    found = collect(model, [images[:1], images[1:]])
    assert_close(
        found.head(found.activations, *found.context), zoo.own_logits(model, "animal", images)
    )


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([], "no batch"),
        (X, r"inputs have shape \(6,\)"),
        ([(["a", "b"], LABELS)], "inputs are a list"),
        ([{"image": X}], r"dict of \['image'\]; pass unpack="),
        ([(X, INDICES, LABELS, LABELS)], "Got 4 entries"),
        ([(X, LABELS, INDICES)], "the concepts of a batch must have a column for each of"),
        ([(X, TOGETHER)], r"\['animal'\], or 4 if one-hot.*AnnotatedTensor"),
        ([(X, INDICES[:, :4])], "not one-hot"),
        ([(X, LABELS + 1)], "'animal' holds 4, but must be the index of one of its 4 states"),
        ([(X, INDICES - 1, LABELS)], "'colour' holds -1"),
        ([(X, LABELS[1:])], "in batch 0, .* number of rows"),
        ([(X, LABELS), X], "of batches 0 and 1, only one has"),
    ],
)
def test_a_batch_that_cannot_be_read(model, loader, message):
    with pytest.raises((ValueError, TypeError), match=message):
        collect(model, loader)


def test_annotations_that_are_not_the_models(pyc, model):
    swapped = pyc.Annotations(["animal"], states=[["cod", "seal", "owl", "bat"]])
    for truth, message in (
        (by_index(pyc, LABELS[:, None], ["diet"]), "none of the model's"),
        (by_index(pyc, INDICES[:, :2], NAMES[:2]), "some of the true concepts, but not.*'size'"),
        (pyc.AnnotatedTensor(one_hot(LABELS), swapped), "'animal' has the states"),
    ):
        with pytest.raises(ValueError, match=message):
            collect(model, [(X, truth)])


def test_annotated_tensors_name_the_columns_of_a_users_own_module(pyc):
    names = zoo.CONCEPTS["binary"]

    class Naming(nn.Linear):
        def forward(self, inputs):
            return pyc.AnnotatedTensor(super().forward(inputs), zoo.annotations(pyc, names))

    torch.manual_seed(0)
    model = nn.Sequential(Naming(zoo.D, 3), Naming(3, 3))
    held = sf.collect(model, [(zoo.INPUTS, np.arange(500) % 3)], head=model[1])
    assert held.concept_names == tuple(names)
    predictor = sf.ConformalPredictor(model[1], label_rule="radius")
    predictor.calibrate(model[0](zoo.INPUTS), labels=held.labels, logits=held.logits)
    assert "head=fused" in repr(predictor)
    assert any(f" if {name} " in predictor.predict(model[0](X)).explain(0) for name in names)
