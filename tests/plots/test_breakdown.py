import numpy as np
import pytest
from matplotlib.figure import Figure

import senn_fast as sf
from tests.support import make_module, make_rows, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(1200)
NAMES = ["a", "b", r"$\bad$", "d", "e"]
GROUPS = np.arange(1200) % 2


def drawn(plot, result, **options):
    ax = plot(result, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax, [text.get_text() for text in ax.get_legend().get_texts()]


def intervals_by_name(ax):
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    segments = (x for lines in ax.collections for x in lines.get_segments())
    return {names[round(place) - 1]: (low, high) for (low, place), (high, _) in segments}


@pytest.mark.parametrize("kind", [sf.ConformalPredictor, sf.InteractivePredictor])
def test_each_class_is_drawn_against_its_own_level(kind):
    predictor = kind(HEAD, 0.2, alpha_by_label={"b": 0.05}, label_names=NAMES)
    truth = {"concepts": CONCEPTS, "labels": LABELS}
    predictor.calibrate(ROWS, **truth)
    result = (getattr(predictor, "simulate", None) or predictor.evaluate)(ROWS, **truth)
    figures = getattr(result, "labels", result)
    assert figures.alpha_by_class == {"b": 0.05}
    ax, legend = drawn(sf.plots.by_class, result)
    assert intervals_by_name(ax) == {name: x.interval for name, x in figures.by_class.items()}
    assert legend[-2:] == ["target: 80%", "its own target"]
    ((level, place),) = ax.lines[-1].get_xydata()
    assert (level, ax.get_yticklabels()[round(place) - 1].get_text()) == (0.95, "b")


def test_a_gate_by_class_and_by_group():
    gate = sf.SelectivePredictor(HEAD, 0.45, max_miss={"a": 0.4}, label_names=NAMES)
    result = gate.calibrate(ROWS, labels=LABELS).evaluate(ROWS, labels=LABELS, groups=GROUPS)
    ax, _ = drawn(sf.plots.by_class, result)
    assert intervals_by_name(ax) == {name: x.interval for name, x in result.by_class.items()}
    assert ax.lines[-1].get_xdata() == [0.4]
    ax, legend = drawn(sf.plots.by_group, result)
    assert intervals_by_name(ax) == {f"group {x}": own.interval for x, own in result.groups.items()}
    assert legend[-1] == "target: 45%"


def test_of_200_classes_the_weakest_are_named():
    rows, labels = make_rows(4000), np.arange(4000) % 200
    predictor = sf.ConformalPredictor(make_module("linear", n_labels=200), label_rule="lac")
    result = predictor.calibrate(rows, labels=labels).evaluate(rows, labels=labels)
    ax, legend = drawn(sf.plots.by_class, result)
    assert sum(len(lines.get_segments()) for lines in ax.collections) == 200
    assert f"weakest:\nlabel {result.labels.worst_class}: " in legend[-1]


def test_concepts_and_what_cannot_be_drawn():
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)
    both = predictor.evaluate(ROWS, concepts=CONCEPTS, labels=LABELS)
    assert len(intervals_by_name(drawn(sf.plots.by_class, both, concepts=True)[0])) == 11
    with pytest.raises(ValueError, match="no figures for concept sets"):
        sf.plots.by_class(predictor.evaluate(ROWS, labels=LABELS), concepts=True)
    with pytest.raises(ValueError, match="has no groups"):
        sf.plots.by_group(both)
    with pytest.raises(TypeError, match="what evaluate or simulate returned"):
        sf.plots.by_class(predictor)
