"""``fullgraph=True`` makes any graph break an error."""

import importlib
import weakref

import pytest
import torch
from torch import nn

import senn_fast as sf
from senn_fast._ops import compiled as compiled_ops
from tests.support import BALLS, C, M, make_module, make_rows, randomise

ROWS = torch.tensor(make_rows(20))
LABELS = torch.arange(20) % M


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "head",
    [
        make_module("sigmoid_mlp"),
        sf.Head.from_module(make_module("linear")),
        randomise(nn.Sequential(nn.Tanh(), nn.Linear(C, M))),
    ],
    ids=["module", "stack", "autograd"],
)
def test_the_score_and_the_radius_stay_in_the_graph(head, dynamic):
    ball = BALLS["top_k"]

    def scores(rows, labels):
        rows = 2 * rows
        own = sf.label_radius(head, rows, labels) + sf.topk_score(
            rows, labels, k=2, tail_weight=0.5
        )
        return sf.label_radius(head, rows, ball=ball).neg(), own

    fast = compiled(scores, dynamic=dynamic)
    for n_rows in 20, 7:
        given = ROWS[:n_rows].clone().requires_grad_(), LABELS[:n_rows]
        torch.testing.assert_close(fast(*given), scores(*given), rtol=0, atol=0)


def test_another_head_or_new_weights_are_never_missed():
    fast = compiled(lambda head, rows: sf.label_radius(head, rows))
    first, second = make_module("mlp"), make_module("mlp", seed=1)
    for head in first, second, first:
        assert torch.equal(fast(head, ROWS), sf.label_radius(head, ROWS))
        head[0].weight.mul_(2)


def test_a_head_at_a_dead_ones_address_gets_another_key(monkeypatch):
    """torch's caches would give it the dead one's graph, with that one's number of labels."""
    monkeypatch.setattr(compiled_ops, "id", lambda _: 1, raising=False)
    monkeypatch.setattr(compiled_ops, "_OBJECTS", weakref.WeakValueDictionary())
    monkeypatch.setattr(compiled_ops, "_PASSES_OBJECTS", True)
    key = compiled_ops._key_of(head := nn.Linear(C, 2))
    assert compiled_ops._key_of(head) == key
    del head
    assert compiled_ops._key_of(nn.Linear(C, 3)) != key


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="torch 2.7 has no such tag")
@pytest.mark.parametrize("name", ["topk_score", "label_radius", "label_sets"])
def test_no_op_goes_into_a_cuda_graph(name):
    importlib.import_module("senn_fast.conformal.export.op")
    assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.senn_fast, name).default.tags


def test_context():
    def head(rows, shift):
        return rows[:, :M] + shift

    def radii(rows):
        return sf.label_radius(head, rows, context=(rows[:, -M:].sin(),))

    assert torch.equal(compiled(radii)(ROWS), radii(ROWS))
