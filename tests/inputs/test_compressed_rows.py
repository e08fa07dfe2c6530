"""Where the rules allow it, sparse rows are never made dense, and give the dense results."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import senn_fast as sf
from senn_fast._core import batches
from senn_fast._core.sparse import CompressedRows
from senn_fast._kernels import native
from tests.support import logits_of, make_module

WIDTH, RNG = 300, np.random.default_rng(0)
ROWS = np.float32(3 * RNG.standard_normal((400, WIDTH)) * (RNG.random((400, WIDTH)) < 0.04))
ROWS[[0, 57, -1]] = 0
ROWS += 0  # which turns -0.0 into 0.0
CONCEPTS = ROWS + (RNG.random(ROWS.shape) < 0.002) * 9 > 2


@pytest.fixture
def rows_made_dense(monkeypatch):
    counts, as_dense = [], CompressedRows.__getitem__

    def counted(self, rows):
        counts.append(len(dense := as_dense(self, rows)))
        return dense

    monkeypatch.setattr(CompressedRows, "__getitem__", counted)
    monkeypatch.setattr(batches, "_VALUES_PER_BATCH", 2**12)
    return counts


def task(kind):
    module = make_module(kind, WIDTH)
    return module, (
        logits_of(module, ROWS) + 5 * np.random.default_rng(1).gumbel(size=(400, 5))
    ).argmax(1)


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
@pytest.mark.parametrize(
    ("kind", "label_rule", "concept_rule"),
    [("linear", "auto", "recall"), ("mlp", "aps", "joint"), ("linear", "logit_gap", "per_concept")],
)
@pytest.mark.filterwarnings("ignore:.*rare concepts")
def test_sets(rows_made_dense, tmp_path, instruction_set, kind, label_rule, concept_rule):
    (head, labels), results = task(kind), []
    for form in np.asarray, sparse.csr_array:
        rules = {"label_rule": label_rule, "concept_rule": concept_rule, "random_state": 0}
        rows, truth = form(ROWS), {"concepts": form(CONCEPTS), "labels": labels}
        with native.forced(instruction_set):
            cp = sf.ConformalPredictor(head, 0.3, **rules).calibrate(rows, **truth)
            cp.save(tmp_path / "saved")
            rows_made_dense.clear()
            sets, p_values = cp.predict(rows), cp.p_values(rows)
            assert sum(rows_made_dense) < 50  # the first few show their scale
            figures = dataclasses.asdict(cp.evaluate(rows, **truth))
        saved = (tmp_path / "saved").read_bytes()
        results.append([saved, sets.labels, sets.concepts, p_values, figures, str(sets.explain(3))])
    np.testing.assert_equal(*results)


def test_the_kernels_logits_are_the_references():
    head, labels = task("mlp")
    p_values = [
        sf.ConformalPredictor(head, label_rule="logit_gap", backend=backend)
        .calibrate(ROWS[:200], labels=labels[:200])
        .p_values(sparse.csr_array(ROWS[200:]))
        for backend in ("native", "reference")
    ]
    assert (p_values[0] == p_values[1]).mean() > 0.99


@pytest.mark.parametrize(
    "concepts", [None, CONCEPTS, sparse.csr_array(CONCEPTS), np.arange(400) % WIDTH]
)
@pytest.mark.parametrize(("k", "tail_weight"), [(3, 0), (20, 0), (3, 0.1), (None, 0), (None, 0.1)])
def test_topk_score(rows_made_dense, concepts, k, tail_weight):
    if concepts is None and k is None:
        k = 1
    expected = sf.topk_score(ROWS, concepts, k=k, tail_weight=tail_weight, backend="reference")
    rows_made_dense.clear()
    found = sf.topk_score(sparse.csr_array(ROWS), concepts, k=k, tail_weight=tail_weight)
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-6)
    assert sum(rows_made_dense) < 50


def test_a_bad_entry_is_named():
    (head, labels), rows = task("linear"), ROWS.copy()
    rows[333, 7] = np.nan
    cp = sf.ConformalPredictor(head).calibrate(ROWS, labels=labels)
    with pytest.raises(ValueError, match="nan in row 333, concept 7"):
        cp.predict(sparse.csr_array(rows))
    with pytest.raises(ValueError, match="nan in row 333, concept 7"):
        sf.topk_score(sparse.csr_array(rows), k=2)


def test_a_job(rows_made_dense, tmp_path):
    head, labels = task("linear")
    cp = sf.ConformalPredictor(head).calibrate(ROWS, labels=labels)
    cp.save(saved := tmp_path / "saved")
    sparse.save_npz(path := tmp_path / "rows.npz", sparse.csr_array(ROWS))
    sf.jobs.predict(path, calibration=saved, out=tmp_path / "sets")
    written = np.concatenate(pd.read_parquet(tmp_path / "sets")["labels"])
    assert np.array_equal(written, cp.predict(ROWS).labels.nonzero()[1])
    assert sum(rows_made_dense) < 50
