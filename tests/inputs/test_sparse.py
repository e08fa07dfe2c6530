"""Sparse input gives the dense result, and is never made dense as a whole."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn

import senn_fast as sf
from tests.support import make_task

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")

MODULE, ROWS, CONCEPTS, LABELS = make_task(120, "mlp")
ROWS = np.where(ROWS > 1, ROWS, 0)
ROWS[[0, 57, -1]] = 0
HEAD = sf.Head.from_module(MODULE)


def with_repeated_entries(values):
    entries = torch.tensor(values).to_sparse()
    second = torch.zeros_like(entries.values())
    indices, both = entries.indices().repeat(1, 2), torch.cat([entries.values(), second])
    return torch.sparse_coo_tensor(
        indices.flip(1), both.flip(0), values.shape, check_invariants=True
    )


FORMS = {
    "csr": scipy.sparse.csr_array,
    "csc matrix": scipy.sparse.csc_matrix,
    "coo": scipy.sparse.coo_array,
    "torch coo": with_repeated_entries,
    "torch csr": lambda values: torch.tensor(values).to_sparse_csr(),
    "torch csc": lambda values: torch.tensor(values).to_sparse_csc(),
    "torch rows": lambda values: torch.tensor(values).to_sparse(1),
}


def results(form):
    rows, truth = form(ROWS), {"concepts": form(CONCEPTS), "labels": LABELS}
    cp = sf.ConformalPredictor(HEAD, 0.3, label_rule="radius")
    cp.calibrate(rows, **truth, concept_mask=form(ROWS < 4), logits=HEAD(ROWS))
    sets, report = cp.predict(rows), cp.evaluate(rows, **truth)
    row, label = np.argwhere(np.asarray(sets.labels) & (HEAD(ROWS) < 0))[-1]
    return [
        *(sets.labels, sets.concepts, sets.contains(truth["concepts"]), sets.witness(row, label)),
        *(sets.explain(row), report.labels.coverage, report.concepts.coverage, cp.p_values(rows)),
        *(sf.topk_score(rows, truth["concepts"], k=2), sf.label_radius(HEAD, rows, LABELS)),
        sf.label_search(HEAD, rows, 1.0).found,
    ]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_sparse_rows_give_the_dense_results(form, monkeypatch):
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 500)
    monkeypatch.setattr("senn_fast._search.witnesses._MOST_VALUES_COPIED", 0)
    found = results(form)
    for ours, expected in zip(found, results(np.asarray), strict=True):
        np.testing.assert_array_equal(ours, expected)
    assert type(found[0]) is (torch.Tensor if torch.is_tensor(form(ROWS)) else np.ndarray)
    np.testing.assert_allclose(HEAD(form(ROWS)), HEAD(ROWS), atol=1e-4)
    assert HEAD(form(ROWS[:0])).shape == sf.label_radius(HEAD, form(ROWS[:0])).shape == (0, 5)


@pytest.mark.parametrize("form", [FORMS["csr"], FORMS["torch coo"]])
def test_sparse_context_weights_and_bad_rows(form):
    def head(activations, side):
        return MODULE(activations + side)

    expected = sf.label_search(head, ROWS[:9], 0, context=(ROWS[9:18],)).found
    assert (sf.label_search(head, ROWS[:9], 0, context=(form(ROWS[9:18]),)).found == expected).all()
    assert (sf.Head([form(ROWS[:3])], [None]).weights[0] == ROWS[:3]).all()
    with pytest.raises(ValueError, match="nan in row 7, concept 0"):
        sf.topk_score(form(np.where(np.arange(120)[:, None] == 7, np.nan, ROWS)), k=1)


def test_memory_follows_one_batch():
    rows = scipy.sparse.random_array((3000, 4096), density=1e-3, rng=0, dtype=np.float32) * 9
    head = sf.Head([np.random.default_rng(0).standard_normal((3, 4096), np.float32)], [None])
    cp = sf.ConformalPredictor(head, label_rule="lac")
    tracemalloc.start()
    cp.calibrate(rows, labels=head(rows).argmax(1)).predict(rows)
    sf.topk_score(rows, k=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 4096 * 4 / 3


def test_collect_keeps_sparse_activations_sparse():
    class Sparsify(nn.Module):
        def forward(self, inputs):
            return inputs.to_sparse_csr()

    model = nn.Sequential(Sparsify(), MODULE)
    batches = zip(torch.tensor(ROWS).split(50), torch.tensor(LABELS).split(50), strict=True)
    held = sf.collect(model, batches, head=MODULE)
    assert held.activations.is_sparse
    assert (held.activations.to_dense().numpy() == ROWS).all()
    sf.ConformalPredictor(MODULE, label_rule="radius").calibrate(
        held.activations, labels=LABELS, logits=held.logits
    )


@pytest.mark.gpu
def test_sparse_rows_on_a_gpu_give_their_results_there():
    if not torch.cuda.is_available():
        pytest.skip("the pretend GPU has no sparse tensors")
    dense = torch.tensor(ROWS, device="cuda")
    for compute in lambda x: sf.topk_score(x, k=2), lambda x: sf.label_radius(HEAD, x):
        assert torch.equal(compute(dense.to_sparse_csr()), compute(dense))


def test_an_online_predictor_knows_served_rows_in_either_form():
    def coverage_after(served_as):
        online = sf.OnlinePredictor(sf.ConformalPredictor(HEAD).calibrate(ROWS, labels=LABELS))
        online.predict(served_as(ROWS[60:]))
        online.update(ROWS[:60], labels=(LABELS[:60] + 1) % 3)
        return online.update(ROWS[60:], labels=LABELS[60:]).coverage

    assert coverage_after(scipy.sparse.csr_array) == coverage_after(np.asarray)
    assert coverage_after(np.asarray) != coverage_after(lambda rows: rows + 1)
