"""Options, one thread for both sides, and a closing table of each figure beside its target."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

import senn_fast as sf
from benchmarks import models, simulation
from senn_fast._kernels import native

_INSTRUCTION_SETS = [name for name in native.INSTRUCTION_SETS if name != "portable"] or ["portable"]
_FIGURES = pytest.StashKey[list]()
_RATIOS = pytest.StashKey[dict]()
_LINES = pytest.StashKey[list]()
_MISSED = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--heads", type=Path, help="a folder of .npz models, in place of trained ones")
    parser.addoption("--class-table", type=Path, help="a .npy of classes by concepts, 0 or 1")
    parser.addoption("--phrases", type=Path, help="a .npz of phrase activations and labels")
    parser.addoption("--adelie", help="the absolute path of a Python that has adelie")
    parser.addoption("--streams", type=int, default=100, help="to count false alarms on")
    parser.addoption("--chart", type=Path, help="run only what feeds the chart, and draw it there")
    parser.addoption("--figures", type=Path, help="a file to append each figure to, as JSON")
    parser.addoption("--emulator", action="store_true", help="run the GPU's job without a GPU")


def pytest_configure(config):
    config.stash[_FIGURES], config.stash[_RATIOS], config.stash[_LINES] = [], {}, []


def sources_of(config):
    """Return the models' sources, and the one on whose activations other heads are trained."""
    folder = config.getoption("--heads")
    sources = models.KINDS if folder is None else sorted(folder.glob("*.npz"))
    if not sources:
        raise pytest.UsageError(f"--heads: there is no .npz file in {folder}")
    return sources, max(sources, key=lambda source: "sigmoid_mlp" in str(source))


def pytest_generate_tests(metafunc):
    sources, chosen = sources_of(metafunc.config)
    for name, own in ("model", sources), ("one_model", [chosen]):
        if name in metafunc.fixturenames:
            ids = [Path(source).stem for source in own]
            metafunc.parametrize(name, own, indirect=True, scope="session", ids=ids)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--chart"):
        config.hook.pytest_deselected(items=[item for item in items if not feeds_chart(item)])
        items[:] = filter(feeds_chart, items)


def feeds_chart(item):
    """Whether a case has the parameters that one of its ``chart`` markers names."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    narrowest = {"instruction_set": _INSTRUCTION_SETS[-1]}
    return any(
        all(given.get(name, value) == value for name, value in (narrowest | mark.kwargs).items())
        for mark in item.iter_markers("chart")
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a benchmark that missed a target, once it has reported all its figures."""
    result = yield
    if missed := item.stash.get(_MISSED, None):
        pytest.fail("\n".join(missed), pytrace=False)
    return result


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("figures")
    for line in config.stash[_FIGURES]:
        terminalreporter.write_line(line)
    if config.stash[_LINES]:
        terminalreporter.section("every case, worst first")
        for _, line in sorted(config.stash[_LINES], reverse=True):
            terminalreporter.write_line(line)
    if config.stash[_RATIOS] and (path := config.getoption("--chart")):
        from benchmarks import chart  # matplotlib, which the GPU check does without

        chart.draw(config.stash[_RATIOS], path)


@pytest.fixture(scope="session")
def model(request):
    return models.load(request.param)


@pytest.fixture(scope="session")
def one_model(request):
    """The model on whose activations other heads are trained."""
    return models.load(request.param)


@pytest.fixture(scope="session")
def one_source(request):
    return sources_of(request.config)[1]


@pytest.fixture(scope="session")
def phrases(request):
    """The ``activations`` and ``labels`` of a label-free model, by default simulated."""
    if path := request.config.getoption("--phrases"):
        return dict(np.load(path))
    labels, rng = np.arange(4000) % 100, np.random.default_rng(0)
    scores = simulation.phrase_scores(rng, labels, np.empty((4000, 892), np.float32))
    return {"activations": scores, "labels": labels}


@pytest.fixture(scope="session")
def class_table_model(request):
    if (path := request.config.getoption("--class-table")) is None:
        pytest.skip("pass --class-table, such as CUB's 200 classes by 112 attributes")
    return models.on_class_table(np.load(path))


@pytest.fixture
def calibrated(model):
    def calibrate(**options):
        rows = model.calibration
        predictor = sf.ConformalPredictor(model.head, **{"label_rule": "radius"} | options)
        return predictor.calibrate(rows.activations, concepts=rows.concepts, labels=rows.labels)

    return calibrate


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture(params=_INSTRUCTION_SETS)
def instruction_set(request):
    with native.forced(request.param):
        yield request.param


@pytest.fixture
def report(request):
    """Return a function that records a figure. One that misses its target fails the benchmark.

    ``chart`` names a ratio's bar, in a benchmark that has the marker of that name.
    """

    def record(name, value, *, at_least=None, at_most=None, chart=None):
        if chart:
            request.config.stash[_RATIOS][f"{chart}, against {name.removeprefix('times ')}"] = value
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        target = " and ".join(
            f"at {side} {limit:.4g}"
            for side, limit in (("least", at_least), ("most", at_most))
            if limit is not None
        )
        line = f"{request.node.name:<56} {name:<34} {value:>9.4g}"
        if target:
            line += f"  (target: {target}{'' if met else ', MISSED'})"
        request.config.stash[_FIGURES].append(line)
        if not met:
            request.node.stash.setdefault(_MISSED, []).append(line)
        if path := request.config.getoption("--figures"):
            figure = {"name": name, "value": float(value), "target": target, "met": bool(met)}
            with path.open("a") as file:
                print(json.dumps(_case_of(request.node) | figure), file=file)

    return record


@pytest.fixture
def report_line(request):
    """Return a function that records a line of the table of cases, as ``report`` does a figure."""

    def record(work, shape, size, seconds, floor, ratio, at_most):
        line = f"{work:<42} {shape:<12} {size:<4} {1e3 * seconds:>9.3f} ms {ratio:>8.2f} x {floor}"
        if at_most is not None:
            line += f"  (target: at most {at_most}{'' if ratio <= at_most else ', MISSED'})"
            if ratio > at_most:
                request.node.stash[_MISSED] = [line]
        request.config.stash[_LINES].append((ratio, line))

    return record


def _case_of(item):
    """Return a benchmark's model, and as its ``work`` its name and its other parameters."""
    given = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    source = given.pop("model", None) or given.pop("one_model", "")
    settings = [f"{name}={value}" for name, value in given.items()]
    work = " ".join([item.originalname.removeprefix("test_"), *settings])
    return {"work": work, "model": Path(source).stem}
