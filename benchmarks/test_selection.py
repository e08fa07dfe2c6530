import time

import numpy as np
import pytest

import senn_fast as sf
from benchmarks import simulation
from benchmarks.timing import side_by_side


@pytest.mark.parametrize(
    ("binary", "options", "target"),
    [(False, simulation.PAPERS_RECIPE, 10), (True, {}, 1)],
    ids=["same", "defaults"],
)
def test_the_filter_against_knockpy(benchmark, report, binary, options, target):
    """For numbers, knockpy's defaults are MVR Gaussian knockoffs and a cross-validated lasso."""
    knockpy = pytest.importorskip("knockpy")
    rng = np.random.default_rng(0)
    x, known = simulation.correlated(rng, 2000, 200), rng.permutation(200)[:30]
    scores = simulation.linear_scores(rng, x[:, known], 1)
    y = simulation.draw_labels(rng, scores).astype(int) if binary else rng.normal(scores[:, 0])

    def ours():
        return sf.KnockoffSelector(0.1, random_state=0, **options).fit(x, y).get_support()

    def theirs():
        return knockpy.KnockoffFilter(ksampler="gaussian", fstat="lasso").forward(x, y, fdr=0.1) > 0

    for select in ours, theirs:
        assert simulation.error_rates(select(), known)[1] >= 0.9
    seconds, peer = side_by_side(benchmark, ours, theirs, rounds=3 if binary else 9)
    report("milliseconds", 1e3 * seconds)
    chart = "selection, " + ("binary labels, defaults" if binary else "same method")
    report("times knockpy", peer / seconds, at_least=target, chart=chart)


def test_the_default_fit_on_a_models_own_labels(report, model):
    start = time.perf_counter()
    selector = sf.KnockoffSelector(random_state=0).fit(model.activations, model.labels)
    report("seconds", time.perf_counter() - start)
    report("concepts selected", selector.get_support().sum())
