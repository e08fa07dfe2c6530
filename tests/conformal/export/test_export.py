"""torch's tools are slow, so each gets a few calibrations in one module; --all-cases gives all."""

import copy
import functools
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import senn_fast as sf
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast.conformal.export import op
from senn_fast.conformal.export.uniform import Uniform
from tests.support import C, HiddenSigmoid, logits_of, make_deep_module, make_task, make_theta

HEAD, ROWS, CONCEPTS, LABELS = make_task(500)
THETA = make_theta(500)[0]
HELD, NEW = slice(400), slice(400, None)
ANY_ROWS = torch.export.Dim("rows")
EXCLUSIVE = sf.rules.Exclusive([0, 0, 0, 1, 2, 2, 3, 3, 3, 3, 0])
pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning"
)  # torch's


class Noisy(sf.rules.LabelScore):
    def scores(self, batch):
        return batch.uniform[:, None] - batch.logits.log_softmax(1)


class Doubled(sf.rules.LAC):
    def scores(self, batch):
        return 2 * super().scores(batch)


class Squashed(sf.rules.PerConcept):
    def scores(self, batch):
        return super().scores(batch).tanh()


def tied_labels():
    head = copy.deepcopy(HEAD)
    head[-1].weight[3], head[-1].bias[3] = head[-1].weight[1], head[-1].bias[1]
    return head


IN_ONNX = {
    "default": {"head": tied_labels(), "alpha": 0.6},
    "lac": {"label_rule": "lac", "class_conditional": True},
    "raps": {"head": tied_labels(), "label_rule": sf.rules.RAPS(k=1), "concept_rule": EXCLUSIVE},
    "deep": {
        "head": make_deep_module("gelu"),
        "label_rule": "saps",
        "concept_rule": sf.rules.WeightedL1(3, 0.1),
    },
    "per_row": {"head": sf.PerRowHead(), "label_rule": "logit_gap", "concept_rule": "interval"},
}
WITH_THE_OP = {
    "radius": {"label_rule": "radius", "concept_rule": "three_way"},
    "autograd": {
        "label_rule": "radius",
        "head": HiddenSigmoid(),
        "class_conditional": [0, 0, 1, 1, 1],
    },
}
OTHERS = {
    "own": {"label_rule": Noisy(), "concept_rule": Squashed()},
    "subclass": {"label_rule": Doubled(), "concept_rule": "weighted_l1"},
    "naive": {"label_rule": "naive", "concept_rule": "joint"},
    "probabilities": {"head": nn.Sequential(HEAD, nn.Softmax(1)), "label_rule": "aps"},
    "tree": {
        "head": DecisionTreeClassifier(max_depth=3, random_state=0).fit(ROWS, LABELS),
        "label_rule": "lac",
    },
}
CASES, WITH_CONTEXT = IN_ONNX | WITH_THE_OP | OTHERS, ("per_row", "autograd")


@functools.cache
def calibrated(name):
    cp = sf.ConformalPredictor(**{"head": HEAD, "random_state": 0} | CASES[name])
    context = THETA[HELD] if name in WITH_CONTEXT else None
    return cp.calibrate(ROWS[HELD], concepts=CONCEPTS[HELD], labels=LABELS[HELD], context=context)


class Several(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.parts = nn.ModuleDict({name: calibrated(name).as_module(0.2) for name in names})

    def forward(self, rows, theta):
        return [
            sets
            for name, part in self.parts.items()
            for sets in (part(rows, theta) if name in WITH_CONTEXT else part(rows))
        ]


def inputs(rows):
    return torch.tensor(ROWS[rows]), torch.tensor(THETA[rows])


def assert_predicts(function, names):
    for rows in NEW, slice(497, 500):
        found = iter(function(*inputs(rows)))
        for name in names:
            context = THETA[rows] if name in WITH_CONTEXT else None
            sets = calibrated(name).predict(ROWS[rows], alpha=0.2, context=context)
            for expected in sets.intervals if sets.concepts is None else sets.concepts, sets.labels:
                np.testing.assert_array_equal(next(found), expected, name, strict=True)


def test_the_module_gives_the_sets_of_predict():
    assert_predicts(Several(CASES).train(), CASES)


@pytest.fixture
def all_cases(request):
    return request.config.getoption("--all-cases")


def test_torch_export(all_cases):
    names = CASES if all_cases else ["own", "autograd"]
    program = torch.export.export(
        Several(names), inputs(slice(7)), dynamic_shapes=[{0: ANY_ROWS}] * 2
    )
    assert "ops.senn_fast.label_sets" in str(program)
    assert_predicts(program.module(), names)


def test_torch_compile(all_cases):
    torch.compiler.reset()
    names, backend = (CASES, "inductor") if all_cases else (["lac", "radius"], "aot_eager")
    compiled = torch.compile(Several(names), fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_predicts(compiled, names)


def test_onnx_runtime(all_cases):
    import onnxruntime

    names = [*IN_ONNX, "own", "naive", "probabilities"] if all_cases else ["raps", "per_row"]
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.onnx.export(
        Several(names).eval(),
        inputs(slice(7)),
        dynamic_shapes=shapes,
        optimize=all_cases,
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(rows, theta):
        return session.run(None, {"rows": rows.numpy(), "theta": theta.numpy()})

    assert_predicts(run, names)
    assert run(torch.full((1, C), torch.nan), inputs(slice(1))[1])[1].all()


def test_a_saved_program_runs_once_its_calibration_is_loaded(tmp_path, monkeypatch):
    cp, rows = (
        sf.ConformalPredictor(HEAD, label_rule="radius").calibrate(ROWS, labels=LABELS),
        inputs(NEW)[0],
    )
    cp.save(tmp_path / "saved")
    program = torch.export.export(cp.as_module(), (rows[:5],), dynamic_shapes=[{0: ANY_ROWS}])
    torch.export.save(program, stored := io.BytesIO())
    monkeypatch.setattr(op, "_SCORERS", {})  # as in a new process
    stored.seek(0)
    served = torch.export.load(stored).module()
    with pytest.raises(ValueError, match=r"load\(path\).as_module\(\)"):
        served(rows)
    sf.ConformalPredictor.load(tmp_path / "saved").as_module()
    assert torch.equal(served(rows), cp.predict(rows).labels)


@pytest.mark.parametrize(
    ("name", "head", "digest"),
    [
        ("v1-adaptive", None, "bfeb86d644cb2a13ea297158d706111e"),
        ("v2-classifier", None, "1e9df23841895ce6f5ce6102935d69b2"),
        ("v2-per-row", None, "47935c54d0a118d3a4d2e2df0a179d43"),
        ("v2-gradient-free", lambda rows: np.sin(rows[:, :5]), "41b37573cac4500bf77bb436abe98255"),
    ],
)
def test_an_earlier_file_keeps_the_key_that_its_programs_hold(name, head, digest):
    path = Path(__file__).parents[1] / "saved" / f"{name}.safetensors"
    assert (
        sf.ConformalPredictor.load(path, head)
        .as_module()
        .targets["labels"]
        .ops.key.startswith(digest)
    )


@pytest.mark.parametrize("name", ["radius", "autograd", "deep", "tree"])
def test_a_saved_module_holds_no_calibration_row(name):
    torch.save(calibrated(name).as_module(), stored := io.BytesIO())
    assert not any(row.tobytes() in stored.getvalue() for row in (*ROWS[HELD], *THETA[HELD]))


@pytest.mark.parametrize("name", ["lac", "radius"])
def test_a_bad_row_gets_full_sets_and_another_width_raises(name):
    module, rows = calibrated(name).as_module(), inputs(NEW)[0]
    expected, rows[3, 0], rows[5, 2] = module(rows), torch.nan, -torch.inf
    for sets, before in zip(module(rows), expected, strict=True):
        before[[3, 5]] = True
        assert torch.equal(sets, before)
    with pytest.raises(ValueError, match=r"shape \(rows, 11\)"):
        module(rows[:, 1:])


def test_rows_that_tie_with_the_threshold_stay_covered():
    rows = ROWS[:40].repeat(12, 0)
    cp = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(
        rows, labels=LABELS[:40].repeat(12)
    )
    for alpha in np.linspace(0.05, 0.8, 16):
        assert np.array_equal(
            cp.as_module(alpha)(torch.tensor(rows)), cp.predict(rows, alpha=alpha).labels
        )


@pytest.mark.parametrize("rule", ["lac", "aps", "raps", "saps", "logit_gap"])
@pytest.mark.parametrize(("scale", "offset"), [(100, 0), (1, 2020)])
def test_large_logits_or_terms_lose_no_member(rule, scale, offset):
    weight = ROWS[:5]
    head = sf.Head([weight], [-offset * weight.sum(1)])
    rows, labels = scale * ROWS[:60].repeat(8, 0) + offset, LABELS[:60].repeat(8)
    cp = sf.ConformalPredictor(head, label_rule=rule, random_state=0).calibrate(rows, labels=labels)
    for alpha in 0.02, 0.3, 0.6:
        found = cp.as_module(alpha)(torch.tensor(rows)).numpy()
        assert (found >= cp.predict(rows, alpha=alpha).labels).all()


@pytest.mark.parametrize("name", ["lac", "deep"])
def test_autocast_and_casts_change_no_set(name):
    module, rows = calibrated(name).as_module(), torch.tensor(ROWS)
    expected = module(rows)
    program = torch.export.export(module, (rows,)).module()
    with torch.autocast("cpu"):
        results = [module(rows), program(rows)]
    for sets in *results, nn.Sequential(module).bfloat16()(rows):
        assert all(map(torch.equal, sets, expected))


def test_the_hash_is_that_of_predict_for_every_kind_of_float():
    bits = (
        np.random.default_rng(0).integers(2**32, size=(2000, 2), dtype=np.uint32).view(np.float32)
    )
    edges = np.float32([0, 1e-45, 2**-126, 2**-127, 1 - 2**-24, 1, 2**20, 3.4e38])
    rows = np.vstack([bits[np.isfinite(bits).all(1)], np.column_stack([edges, -edges])])
    expected = fingerprints(rows, 2**64 - 1) * 2.0**-64
    assert Uniform(2, 2**64 - 1)(torch.tensor(rows)).numpy() == pytest.approx(expected, abs=1e-15)


def test_thresholds_are_all_that_a_server_needs():
    sites, weights = np.arange(500) % 2, np.linspace(0.5, 2, 500)
    cp = sf.ConformalPredictor(
        HEAD, concept_rule="three_way", label_rule="lac", class_conditional=list("abbab")
    )
    cp.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS, groups=sites, weights=weights)
    numbers, rows = cp.thresholds(0.2, group=1, weight=1.5), ROWS + 0.01
    sets = cp.predict(rows, alpha=0.2, groups=np.ones(500), weights=np.full(500, 1.5))
    assert np.array_equal(
        1 - softmax(logits_of(HEAD, rows).astype(float), 1) <= numbers["labels"], sets.labels
    )
    assert np.array_equal(-rows <= numbers["concepts"], sets.concepts)
    assert np.array_equal(-rows <= numbers["present"], sets.present)
    assert (numbers["alpha"], numbers["label_groups"].tolist()) == (0.2, [0, 1, 1, 0, 1])
    assert np.array_equal(
        cp.as_module(0.2, group=1, weight=1.5)(torch.tensor(rows))[1], sets.labels
    )
    with pytest.raises(ValueError, match="pass one as group="):
        cp.as_module(weight=1)
    with pytest.raises(ValueError, match="leave out weight="):
        calibrated("lac").thresholds(weight=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: calibrated("lac").predict(rows).labels,
        lambda rows: calibrated("radius").p_values(rows),
        lambda rows: sf.label_radius(HEAD, rows),
        lambda rows: sf.topk_score(rows, k=2),
    ],
)
def test_jit_trace_raises_where_it_would_keep_the_traced_rows(function):
    function(rows := inputs(NEW)[0])
    for trace in lambda: torch.jit.trace(function, rows), lambda: make_fx(function)(rows):
        with pytest.raises(RuntimeError, match="cannot follow activations"):
            trace()
