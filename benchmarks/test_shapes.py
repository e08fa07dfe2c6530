"""Other shapes than the targets': no cliffs, and ``"auto"`` is never the slower choice."""

import timeit

import numpy as np
import pytest

import senn_fast as sf
from benchmarks.memory import needs_glibc, reset_peak, resident_megabytes


def fastest(*calls):
    """Return the least time of each call, taken in turns."""
    return np.min([[timeit.timeit(call, number=1) for call in calls] for _ in range(5)], axis=0)


def make_task(n_rows, n_concepts, n_labels, kind="linear"):
    """Each row is a pattern of its label plus noise, under a head that knows the patterns."""
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((n_labels, n_concepts), np.float32)
    patterns /= np.linalg.norm(patterns, axis=1, keepdims=True)
    labels = rng.integers(n_labels, size=n_rows)
    rows = rng.standard_normal((n_rows, n_concepts), np.float32)
    rows += (
        np.float32(0.4 + np.sqrt(2 * np.log(n_labels))) * patterns[labels] / (1 + (n_labels < 3))
    )
    if kind == "linear":
        return sf.Head([patterns], [None]), rows, labels
    # The hidden units keep the patterns' 32 main directions, each with both signs.
    axes = np.linalg.svd(patterns, full_matrices=False)[2][:32]
    first = np.vstack([axes, -axes])
    head = sf.Head([first, patterns @ first.T], [-first.sum(1) / 2, None], link="sigmoid")
    return head, rows, labels


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("n_concepts", "k"),
    [(10, 1), (10, 5), *((c, k) for c in (100, 1000, 4750) for k in (1, 5, 10, 20, 50))],
)
def test_score(report, n_concepts, k, dtype):
    _, rows, concepts = make_task(10_000_000 // n_concepts, n_concepts, n_concepts // 5 + 1)
    rows = rows.astype(dtype)
    calls = [lambda b=b: sf.topk_score(rows, concepts, k=k, backend=b) for b in ("auto", "numba")]
    np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-4, atol=1e-5)
    auto, numba = fastest(*calls)
    report("nanoseconds a value", 1e9 * auto / rows.size)
    report("auto's time over Numba's", auto / numba, at_most=1.1)


@pytest.mark.parametrize("kind", ["linear", "sigmoid_mlp"])
@pytest.mark.parametrize(
    ("n_concepts", "n_labels"),
    [(10, 2), (10, 10), (100, 2), (100, 20), (100, 200), (1000, 20), (1000, 200), (4750, 1000)],
)
def test_label_sets(report, n_concepts, n_labels, kind):
    n_rows = min(20_000, 20_000_000 // (n_concepts * n_labels) + 500)
    head, rows, _ = make_task(n_rows, n_concepts, n_labels, kind)
    # At this radius, a set has about two labels whatever the head's accuracy.
    second = np.argsort(np.asarray(head(rows[:200])))[:, -2]
    radius = float(np.median(sf.label_radius(head, rows[:200], second)))
    calls = [lambda b=b: sf.label_search(head, rows, radius, backend=b) for b in ("auto", "numba")]
    assert (calls[0]().found == calls[1]().found).mean() > 0.995
    auto, numba = fastest(*calls)
    report("microseconds a row", 1e6 * auto / n_rows)
    report("auto's time over Numba's", auto / numba, at_most=1.1)


@needs_glibc
@pytest.mark.parametrize(
    "shape",
    [(20_000, 100, 20), (200_000, 100, 20), (20_000, 1000, 20), (20_000, 100, 200)],
    ids=str,
)
def test_tenfold(report, shape):
    head, rows, labels = make_task(*shape)

    def run():
        predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(
            rows[::2], labels=labels[::2]
        )
        return predictor.predict(rows[1::2]).labels

    assert run()[range(len(rows) // 2), labels[1::2]].mean() > 0.88
    before = reset_peak()
    report("milliseconds", 1e3 * fastest(run)[0])
    report("MB beyond the input", resident_megabytes("VmHWM") - before)
