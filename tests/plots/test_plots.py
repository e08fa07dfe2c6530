"""The pictures, and the tables for notebooks."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.special import expit

import senn_fast as sf
from tests.support import C, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(400)
AWKWARD = ["<b>&x", r"$\bad$", "_hidden", "a$b$", "</table>"]
FRAME = pd.DataFrame(ROWS, columns=AWKWARD + list("fghijk"))
TRUTH = {"concepts": CONCEPTS, "labels": LABELS}


@pytest.fixture
def ax():
    """Axes that are drawn afterwards, which fails if a name is read as maths."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO())


@pytest.fixture(scope="module")
def predictor():
    return sf.ConformalPredictor(HEAD, label_names=AWKWARD, label_rule="radius").calibrate(
        FRAME, **TRUTH
    )


@pytest.fixture(scope="module")
def selector():
    y = ROWS[:, :6].sum(1)
    return sf.KnockoffSelector(0.2, statistic="lasso", random_state=0).fit(FRAME, y)


@pytest.mark.parametrize(("plot", "figure"), [("coverage", "coverage"), ("set_size", "mean_size")])
def test_curves_over_alpha(predictor, ax, plot, figure):
    reports = [predictor.evaluate(FRAME, **TRUTH, alpha=alpha) for alpha in (0.3, 0.1)]
    assert getattr(sf.plots, plot)(reports, ax=ax) is ax
    expected = [[report.alpha, getattr(report.labels, figure)] for report in reports[::-1]]
    assert ax.lines[1].get_xydata().tolist() == expected


def test_a_row_shows_where_each_counterfactual_goes(predictor, ax):
    sets = predictor.predict(FRAME)
    row = int(sets.labels.sum(axis=1).argmax())
    sf.plots.row(sets, row, n_concepts=C, ax=ax)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == FRAME.iloc[row].sort_values(ascending=False).index.tolist()
    tips = {
        (names[round(line.get_ydata()[0])], round(line.get_xdata()[0], 4))
        for line in ax.lines
        if len(line.get_xdata()) == 1
    }
    inside, expected = sets.labels.columns[sets.labels.iloc[row]], set()
    for changed in (sets.counterfactual(row, label) for label in inside):
        moved = expit(changed[changed != FRAME.iloc[row]].astype(float))
        expected |= set(moved.round(4).items())
    assert len(tips) > 1
    assert tips == expected
    assert any(": if " in x.get_text() for x in ax.figure.axes[1].get_legend().get_texts())
    _, panel = ax.figure.axes
    evidence = [sets.evidence(row, label)[names].tolist() for label in inside]
    drawn = [[bar.get_width() for bar in bars] for bars in panel.containers]
    np.testing.assert_allclose(sorted(drawn), sorted(evidence))


def test_a_row_tells_present_concepts_from_unsure_ones(ax):
    predictor = sf.ConformalPredictor(concept_rule="three_way").calibrate(ROWS, concepts=CONCEPTS)
    sf.plots.row(predictor.predict([[9, 9, 0.5, *[-9] * 8]]), 0, ax=ax)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert dict(zip(names, map(len, ax.containers), strict=True)) == {
        "present": 2,
        "unsure": 1,
        "absent": 7,
    }


def test_set_size_and_coverage_by_questions(ax):
    askers = [
        sf.InteractivePredictor(HEAD, policy=x, max_questions=3) for x in ("margin", "random")
    ]
    results = [asker.calibrate(ROWS, **TRUTH).simulate(ROWS, **TRUTH) for asker in askers]
    assert sf.plots.questions(results, ax=ax) is ax
    for result, size, coverage in zip(results, ax.lines, ax.figure.axes[1].lines, strict=False):
        assert tuple(size.get_ydata()) == result.size_by_questions
        assert tuple(coverage.get_ydata()) == result.coverage_by_questions
    names = [x.get_text() for x in ax.get_legend().get_texts()]
    assert names == ["widest swing first", "random order", "target coverage"]
    assert "<table" in results[0]._repr_html_()
    assert "margin" in askers[0]._repr_html_()
    with pytest.raises(TypeError, match="pass a list"):
        sf.plots.questions(askers)


@pytest.mark.parametrize("truth", ["concepts", "labels"])
def test_a_row_with_one_kind_of_set_on_new_axes(truth):
    predictor = sf.ConformalPredictor(HEAD, label_rule="lac").calibrate(
        ROWS, **{truth: TRUTH[truth]}
    )
    ax = sf.plots.row(predictor.predict(ROWS), 0, n_concepts=4)
    assert len(ax.patches) == 4
    pyplot.close(ax.figure)


def test_knockoff_statistics(selector, ax):
    sf.plots.knockoffs(selector, ax=ax)
    assert sorted(bar.get_height() for bar in ax.patches) == sorted(selector.statistics_)
    assert ax.lines[0].get_ydata()[0] == selector.threshold_


@pytest.mark.parametrize(
    ("n_concepts", "n_useful", "fdr"), [(11, 6, 0.2), (150, 50, 0.2), (11, 6, 1e-6)]
)
def test_knockoffs_names_the_selected_and_fits_its_bars(n_concepts, n_useful, fdr, ax):
    rows = np.random.default_rng(0).normal(size=(600, n_concepts))
    frame = pd.DataFrame(rows, columns=[f"$c_{j}^$" for j in range(n_concepts)])
    selector = sf.KnockoffSelector(0.2, statistic="lasso", sampler="gaussian", random_state=0)
    selector = selector.fit(frame, rows[:, :n_useful].sum(1)).select(fdr)
    sf.plots.knockoffs(selector, ax=ax)
    selected = set(selector.get_feature_names_out())
    assert ax.get_title().startswith(f"{len(selected) or 'None'} of {n_concepts} concepts selected")
    named = {x.get_text() for x in ax.get_xticklabels() if x.get_color() == "black"}
    named |= set(ax.get_legend().get_texts()[-1].get_text().split("\n"))
    assert len(named & selected) == min(len(selected), 15)
    assert np.ptp(ax.get_xlim()) < len(ax.patches) + 1
    assert ax.get_ylim()[1] < 1.1 * max(bar.get_height() for bar in ax.patches)


def test_a_selection_by_class(ax):
    y = np.take(AWKWARD, FRAME.iloc[:, :3].to_numpy().argmax(1))
    selector = sf.KnockoffSelector(per_class=True, statistic="lasso", random_state=0).fit(FRAME, y)
    sf.plots.heat_map(selector, ax=ax)
    concepts, classes = (
        [t.get_text() for t in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis)
    )
    cells = ax.images[0].get_array().filled(0)
    np.testing.assert_array_equal(np.sign(cells), selector.table().loc[classes, concepts])
    assert [concepts[j] for j in cells.argmax(1)] == classes

    bars = sf.plots.knockoffs(selector, label=classes[1], ax=Figure().subplots()).patches
    assert sorted(bar.get_height() for bar in bars) == sorted(selector.statistics_[1])
    with pytest.raises(ValueError, match="pass label="):
        sf.plots.knockoffs(selector)
    empty = sf.plots.heat_map(selector.select(1e-6), ax=Figure().subplots())
    assert empty.texts[0].get_text() == "nothing was selected"


@pytest.mark.parametrize("path", [sf.lasso_path, sf.logistic_path])
def test_a_path_names_concepts_as_they_enter(path, ax):
    y = np.digitize(3 * ROWS[:, 2] + ROWS[:, 1] + make_task(400, seed=1)[1][:, 0], [-2, 2])
    sf.plots.path(path(ROWS, y, alphas=20, eps=0.01), names=FRAME.columns, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["_hidden", r"$\bad$"]


def test_names_stay_text_in_a_notebook(selector):
    groups = np.array(AWKWARD)[np.arange(400) % 2]
    predictor = sf.ConformalPredictor(HEAD, label_names=AWKWARD, label_rule="radius").calibrate(
        FRAME, **TRUTH, groups=groups
    )
    results = (
        predictor.predict(FRAME, groups=groups),
        predictor.evaluate(FRAME, **TRUTH, groups=groups),
    )
    for shown in predictor, *results, selector:
        page = shown._repr_html_()
        assert "&lt;b&gt;&amp;x" in page
        assert "<b>" not in page
        assert page.count("<table") == page.count("</table>") == page.count("mathjax_ignore")
    assert selector._repr_mimebundle_()["text/html"] == selector._repr_html_()
    assert "not fitted" in sf.KnockoffSelector()._repr_html_()
