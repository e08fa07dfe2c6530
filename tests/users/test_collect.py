import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import senn_fast as sf
from tests.support import randomise

X, CONCEPTS, LABELS = (
    torch.linspace(-2, 2, 60).view(10, 6),
    torch.arange(40).view(10, 4) % 2,
    torch.arange(10) % 3,
)


class Model(nn.Module):
    def __init__(self, finish=lambda model, activations: model.head(activations)):
        super().__init__()
        self.h = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.head, self.finish = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 3)), finish
        randomise(self).requires_grad_()

    def forward(self, x, shift=0):
        return self.finish(self, self.h(x + shift))


def test_it_records_the_eval_mode_pass_and_leaves_the_model_as_found():
    model = Model(lambda model, activations: model.head(activations).mul_(1).softmax(1))
    model.h[1].eval()
    modes = [part.training for part in model.modules()]
    found = sf.collect(
        model, DataLoader(list(zip(X, CONCEPTS, LABELS, strict=True)), 4), head=model.head
    )
    assert [part.training for part in model.modules()] == modes
    assert not model.head._forward_hooks and not model.head._forward_pre_hooks  # noqa: PT018
    torch.testing.assert_close(found.activations, model.eval().h(X))
    torch.testing.assert_close(found.logits, model.head(model.h(X)))
    assert found.activations.min() < 0  # from before the head wrote into them
    assert not found.logits.requires_grad
    assert torch.equal(found.concepts, CONCEPTS)
    assert torch.equal(found.labels, LABELS)
    assert found.context == ()


def test_other_batches():
    model = Model()
    rows = [
        {"x": x, "parts": c.tolist(), "name": "abc"[y]}
        for x, c, y in zip(X, CONCEPTS, LABELS, strict=True)
    ]
    expected = model.eval().h(X + 1)
    for inputs in lambda x: (x, 1), lambda x: {"shift": 1, "x": x}:
        found = sf.collect(
            model,
            DataLoader(rows, 4),
            head="head",
            unpack=lambda batch, inputs=inputs: (inputs(batch["x"]), batch["parts"], batch["name"]),
        )
        torch.testing.assert_close(found.activations, expected)
        assert torch.equal(found.concepts, CONCEPTS)
        assert "".join(found.labels) == "abcabcabca"


@pytest.mark.parametrize(
    ("model", "loader", "head", "message"),
    [
        (Model(), [(X, LABELS)], nn.Linear(4, 3), "not one of the model's submodules.*h, head"),
        (Model(), [(X, LABELS)], "h", "goes on after the head"),
        (Model(lambda m, a: m.head(a) + a[:, :3]), [(X, LABELS)], "head", "goes on after the head"),
        (Model(lambda m, a: (m.head(a) / 2, a)), [(X, LABELS)], "head", "goes on after the head"),
        (Model(lambda m, a: m.head(a) + m.head(a)), [(X, LABELS)], "head", "head 2 times"),
        (Model(lambda m, a: m.head.forward(a)), [(X, LABELS)], "head", "head 0 times"),
        (Model(), [(X, LABELS, CONCEPTS)], "head", "If the concepts come last"),
        (Model(), [(X, LABELS[1:])], "head", "in batch 0, .* number of rows"),
        (Model(), [{"x": X}], "head", "got a dict. Pass unpack="),
        (Model(), [], "head", "no batch"),
    ],
)
def test_errors_leave_the_model_as_found(model, loader, head, message):
    with pytest.raises(ValueError, match=message):
        sf.collect(model, loader, head=head)
    assert all(part.training and not part._forward_hooks for part in model.modules())


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_model_that_returns_labels_must_choose_them_as_its_head_does(n_outputs):
    class Chooses(nn.Module):
        def __init__(self, prior):
            super().__init__()
            self.head, self.prior = nn.Identity(), prior

        def forward(self, rows):
            logits = self.head(rows).clone()
            logits[:, 0] += self.prior
            return logits.argmax(1) if n_outputs > 1 else logits[:, 0] > 0

    rows = torch.randn(50, n_outputs, generator=torch.Generator().manual_seed(0))
    loader = [(rows, torch.zeros(50))]
    assert torch.equal(sf.collect(Chooses(0), loader, head="head").logits, rows)
    with pytest.raises(ValueError, match="labels are not those that its head ranks first"):
        sf.collect(Chooses(1), loader, head="head")
