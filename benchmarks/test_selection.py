import time

import numpy as np
import pytest
from sklearn.linear_model import LassoCV, LogisticRegressionCV

import senn_fast as sf
from benchmarks import simulation
from benchmarks.timing import side_by_side


@pytest.mark.chart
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


def labelled(n_rows, n_columns, binary=True):
    rng = np.random.default_rng(0)
    x = simulation.correlated(rng, n_rows, n_columns)
    scores = simulation.linear_scores(rng, x[:, :20], 1)
    return x, simulation.draw_labels(rng, scores).astype(int) if binary else rng.normal(
        scores[:, 0]
    )


def finds_20(selector, x, y):
    def fit():
        assert selector.fit(x, y).get_support()[:20].all()

    return fit


def test_p_values_against_the_knockoff_default(benchmark, report):
    x, y = labelled(16_000, 100)
    selectors = sf.RandomizationSelector(random_state=0), sf.KnockoffSelector(random_state=0)
    seconds, peer = side_by_side(benchmark, *(finds_20(own, x, y) for own in selectors), rounds=3)
    report("seconds", seconds)
    report("times the knockoff default", peer / seconds, at_least=1)


@pytest.mark.chart(binary=True, statistic="auto")
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize("statistic", ["linear", "auto"])
@pytest.mark.parametrize("binary", [False, True], ids=["numbers", "binary"])
def test_p_values_against_hidimstat(benchmark, report, binary, statistic):
    """Both give every concept a p-value. D0CRT fits a linear model, here once for all concepts."""
    hidimstat = pytest.importorskip("hidimstat")
    x, y = labelled(16_000, 100, binary)
    logistic = LogisticRegressionCV(Cs=5, l1_ratios=[1], solver="liblinear")

    def theirs():
        model = logistic if binary else LassoCV(alphas=10)
        test = hidimstat.D0CRT(model, screening_threshold=None, fit_y=False, random_state=0)
        test.fit_importance(x, y)
        assert test.pvalues_[:20].max() < 0.01

    ours = finds_20(sf.RandomizationSelector(statistic=statistic, random_state=0), x, y)
    seconds, peer = side_by_side(benchmark, ours, theirs, rounds=3)
    report("seconds", seconds)
    report("times hidimstat", peer / seconds, at_least=10, chart="p-values, binary labels")


@pytest.mark.parametrize("selector", [sf.KnockoffSelector, sf.RandomizationSelector])
def test_ten_times_the_sparse_columns(benchmark, report, selector):
    rng = np.random.default_rng(0)
    x = simulation.sparse_latents(rng, 20_000, 21_000)
    y = simulation.draw_labels(rng, simulation.linear_scores(rng, x[:, :20].toarray(), 1))
    wide, narrow = (finds_20(selector(random_state=0), own, y) for own in (x, x[:, :2100]))
    seconds, of_a_tenth = side_by_side(benchmark, wide, narrow, rounds=3)
    report("seconds", seconds)
    report("times a tenth of the columns", seconds / of_a_tenth, at_most=15)


def test_the_default_fit_on_a_models_own_labels(report, model):
    start = time.perf_counter()
    selector = sf.KnockoffSelector(random_state=0).fit(model.activations, model.labels)
    seconds = time.perf_counter() - start
    report("concepts selected", selector.get_support().sum())
    report("seconds", seconds, at_most=10)


def test_the_default_fit_with_200_labels(report, request):
    """Each concept's logit is 2 or -2, by the class, with noise of standard deviation 4."""
    rng, path = np.random.default_rng(0), request.config.getoption("--class-table")
    table = np.load(path) if path else rng.random((200, 112)) < 0.2
    labels = np.arange(6000) % len(table)
    x = rng.normal(4.0 * table[labels] - 2, 4).astype(np.float32)
    start = time.perf_counter()
    selector = sf.KnockoffSelector(random_state=0).fit(x, labels)
    seconds = time.perf_counter() - start
    report("concepts selected", selector.get_support().sum())
    report("seconds", seconds, at_most=40)


def test_three_draws_against_one(benchmark, report):
    x, y = labelled(4000, 100)
    three, one = (finds_20(sf.KnockoffSelector(n_draws=k, random_state=0), x, y) for k in (3, 1))
    seconds, of_one = side_by_side(benchmark, three, one, rounds=3)
    report("times one draw", seconds / of_one, at_most=3)


@pytest.mark.parametrize("label", [3, 30, 58, 82])
def test_a_class_among_phrase_scores(report, phrases, label):
    x, y = phrases["activations"], phrases["labels"] == label

    def n_selected(labels, seed):
        return sf.KnockoffSelector(random_state=seed).fit(x, labels).get_support().sum()

    found = np.array([n_selected(y, seed) for seed in range(10)])
    shuffled = [n_selected(np.random.default_rng(seed).permutation(y), seed) for seed in range(10)]
    report("median selected", np.median(found))
    report("seeds of 10 that select 3 or more", (found >= 3).sum(), at_least=9)
    report("shuffles of 10 that select any", np.count_nonzero(shuffled), at_most=0)
