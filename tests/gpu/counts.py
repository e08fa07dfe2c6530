"""Counts what the GPU kernels and the public calls do, on the emulator, beside their budgets.

    python -m tests.gpu.counts [--heads FOLDER]

A count is not a time. It shows a change that adds work, on a machine that has no GPU.
"""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from benchmarks import models
from senn_fast.knockoffs import _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs.samplers._base import SamplerOptions
from senn_fast.knockoffs.samplers._copula import CopulaSampler
from tests.gpu import emulator, pretend
from tests.regressions import make_columns
from tests.support import make_rows

N_ROWS = 500
SCORE_BUDGETS = {"float32": 120, "float16": 70}
LABEL_BUDGETS = {"linear": 6000, "sigmoid_linear": 15_000, "mlp": 35_000, "sigmoid_mlp": 50_000}
MANY_LABELS_BUDGET, LONGEST_BUDGET, REGISTER_BUDGET = 25_000, 100_000, 128


class Count(NamedTuple):
    name: str
    value: float
    budget: int | None = None

    @property
    def is_over(self):
        return self.budget is not None and self.value > self.budget

    def __str__(self):
        budget = "" if self.budget is None else f"{self.budget:>9,}{' OVER' * self.is_over}"
        return f"  {self.name:<48}{self.value:>11,.{self.value % 1 > 0:d}f}{budget}"


@contextlib.contextmanager
def pretend_gpu():
    with pytest.MonkeyPatch.context() as monkeypatch, pretend.gpu_here(monkeypatch) as gpu:
        yield gpu


def watched(gpu, call):
    """Return the record and the Triton launches of a call, once its one-time work is done."""
    call(slice(16))
    with gpu.recording() as record, emulator.installed() as launches:
        call(slice(None))
    return record, launches


def of_call(name, record, launches=None, syncs=None):
    yield Count(f"{name}: launches", len(record.launches), launches)
    yield Count(f"{name}: host syncs", len(record.syncs), syncs)


def score(dtype):
    with pretend_gpu() as gpu:
        rows = torch.tensor(make_rows(2048, 100, scale=3), device="cuda").to(getattr(torch, dtype))
        concepts = torch.arange(len(rows), device="cuda") % 100
        record, (launch,) = watched(
            gpu, lambda own: sf.topk_score(rows[own], concepts[own], k=5, backend="cuda")
        )
    yield Count("warp instructions a row", launch.instructions / len(rows), SCORE_BUDGETS[dtype])
    yield Count("registers", launch.registers)
    yield Count("spills", launch.spills, 0)
    yield from of_call("topk_score", record, 1, 1)


def of_kernel(name, launch, n_rows):
    yield Count(f"{name}: warp instructions a row", launch.instructions / n_rows)
    yield Count(f"{name}: registers", launch.registers, REGISTER_BUDGET)
    yield Count(f"{name}: spills", launch.spills, 0)


def calibrated(model):
    """Calibrate with the GPU's default search, but on the CPU, which is faster than emulation."""
    _, activations, concepts, labels = model.calibration
    predictor = sf.ConformalPredictor(model.head, label_rule=sf.rules.Radius("greedy"))
    return predictor.calibrate(activations, concepts=concepts, labels=labels)


def label_sets(model, budget):
    predictor = calibrated(model)
    predictor.backend = "cuda"
    with pretend_gpu() as gpu:
        rows = model.test.activations[:N_ROWS].cuda()
        with pytest.warns(UserWarning, match="now runs on 'cuda'"):
            record, (launch,) = watched(gpu, lambda own: predictor.predict(rows[own]))
    yield Count("warp instructions a row", launch.instructions / len(rows), budget)
    yield Count("those of the longest row", int(launch.by_program.max()), LONGEST_BUDGET)
    yield Count("registers", launch.registers, REGISTER_BUDGET)
    yield Count("spills", launch.spills, 0)
    yield from of_call("predict", record, 8, 2)


def label_search(model, budget):
    """This runs the bound and the adaptive search, whose longest pair has no budget."""
    rows, head = model.test.activations[:N_ROWS], sf.Head.from_module(model.head)
    radius = calibrated(model).predict(rows).radius
    with pretend_gpu() as gpu:
        rows = rows.cuda()
        record, (bound, search) = watched(
            gpu, lambda own: sf.label_search(head, rows[own], radius, backend="cuda")
        )
    yield Count(
        "warp instructions a row", (bound.instructions + search.instructions) / len(rows), budget
    )
    yield Count("those of the longest pair", int(search.by_program.max()))
    yield from of_kernel("bound", bound, len(rows))
    yield from of_kernel("adaptive", search, len(rows))
    yield from of_call("label_search", record)


def with_a_label_for_each_concept(model):
    """Return a linear model of 100 labels, on the same activations."""
    _, activations, concepts, _ = model.spare
    fitted = LogisticRegression(C=0.01, tol=0.01).fit(activations, concepts)
    head = sf.Head([fitted.coef_.astype(np.float32)], [fitted.intercept_.astype(np.float32)])
    return model._replace(head=head, labels=model.concepts)


def knockoff_draw(n_columns):
    with pretend_gpu() as gpu:
        columns = Columns.of(torch.tensor(make_columns(2000, n_columns), device="cuda"), None)
        stream = _random.Stream(_random.root(0), columns.values.device)
        with gpu.recording() as record:
            CopulaSampler(columns, SamplerOptions("mvr"), stream).sample(stream)
    yield from of_call("fitting a copula and drawing", record, 199)


def sections(folder=None):
    """Return each title, and a function that yields its counts. Models are read or else trained."""
    sources = dict(zip(models.KINDS, models.KINDS, strict=True))
    if folder:
        sources |= {models.load(path).kind: path for path in sorted(folder.glob("*.npz"))}
    found = {f"score, k=5, {dtype}": lambda dtype=dtype: score(dtype) for dtype in SCORE_BUDGETS}
    for kind, source in sources.items():
        found[f"label sets, {kind}"] = lambda kind=kind, source=source: label_sets(
            models.load(source), LABEL_BUDGETS[kind]
        )
    found["label sets, linear, 100 labels"] = lambda: label_sets(
        with_a_label_for_each_concept(models.load(sources["linear"])), MANY_LABELS_BUDGET
    )
    found["label_search, sigmoid_mlp"] = lambda: label_search(
        models.load(sources["sigmoid_mlp"]), LABEL_BUDGETS["sigmoid_mlp"]
    )
    for n in 100, 300:
        found[f"knockoff draw, {n} columns"] = lambda n=n: knockoff_draw(n)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--heads", type=Path, help="a folder of .npz models, as for the benchmarks")
    folder = parser.parse_args().heads
    print(f"{'count':>61}{'budget':>9}")
    is_over = False
    for title, section in sections(folder).items():
        counts = list(section())
        print(title, *counts, sep="\n", flush=True)
        is_over |= any(count.is_over for count in counts)
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
