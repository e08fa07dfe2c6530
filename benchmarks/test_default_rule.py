"""The default rule's sets beside those of LAC and of the radius, and its counterfactuals.

Sizes are taken on the calibration rows, where every rule has the same coverage. An empty set of
LAC's counts as one label, which is the least that a rule that is never empty can give.
"""

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

import senn_fast as sf
from benchmarks import other_heads
from benchmarks.other_heads import Rows

ALPHAS = 0.1, 0.05, 0.02
N_EXPLAINED = 1000


def compare(report, head, rows, n_explained=N_EXPLAINED, **truth):
    given = {"labels": rows.labels, "context": rows.context or None}
    default, *others = (
        sf.ConformalPredictor(head, label_rule=rule).calibrate(rows.activations, **given)
        for rule in ("auto", "lac", "radius")
    )

    def sizes(predictor, alpha):
        sets = predictor.predict(rows.activations, alpha=alpha, context=given["context"])
        return sets.labels.sum(1).double()

    for alpha in ALPHAS:
        ours = sizes(default, alpha)
        lac, radius = (sizes(other, alpha).clamp_min(1).mean() for other in others)
        report(f"{alpha}: LAC's size", lac)
        report(f"{alpha}: the radius's size", radius)
        report(f"{alpha}: size over the smaller", ours.mean() / min(lac, radius), at_most=1.03)
        report(f"{alpha}: empty sets", (ours == 0).sum(), at_most=0)
    count_changes(report, "labels alone", default, rows.at(slice(n_explained)))
    if truth:
        default.calibrate(rows.activations, **given, **truth)
        count_changes(report, "true concepts", default, rows.at(slice(n_explained)))


def count_changes(report, title, predictor, rows):
    """Of the labels of the sets at ``alpha=0.1``, but for the head's own choice."""
    sets = predictor.predict(rows.activations, context=rows.context or None)
    frame = sets.to_frame()
    others = frame[frame["id"].duplicated()]
    if others.empty:
        return
    results = list(map(sets.counterfactual, others["id"], others["label"]))
    found = others[[changed is not None for changed in results]]
    changed = torch.stack([changed for changed in results if changed is not None])
    start = rows.at(found["id"].tolist())
    if hasattr(predictor.head, "predict"):
        chosen = predictor.head.predict(changed.numpy())
    else:
        chosen = np.asarray(predictor.head(changed, *start.context)).argmax(1)
    n_changes = (changed != start.activations).sum(1).double().mean()
    report(f"{title}: found", len(found) / len(others), at_least=0.95)
    report(f"{title}: changes", n_changes, at_most=2.5)
    report(f"{title}: that do not win", (chosen != found["label"]).sum(), at_most=0)


def compare_on(report, model):
    truth = {"concepts": model.concepts}
    if model.concepts.ndim == 2:
        truth["concept_mask"] = (model.concepts == 0) | (model.concepts == 1)
    compare(report, model.head, Rows(model.activations, (), model.labels), **truth)


def test_on_the_models(report, model):
    compare_on(report, model if len(model.labels) < 16_000 else model.calibration)


def test_on_a_class_table(report, class_table_model):
    compare_on(report, class_table_model.calibration)


def test_on_phrases(report, phrases):
    """The last two fifths of the rows must not have trained the head."""
    if "W0" not in phrases:
        pytest.skip("pass --phrases with a head, W0 and b0")
    held = slice(3 * len(phrases["labels"]) // 5, None)
    activations, labels = (torch.tensor(phrases[name][held]) for name in ("activations", "labels"))
    compare(
        report, sf.Head([phrases["W0"]], [phrases["b0"]]), Rows(activations.float(), (), labels)
    )


@pytest.mark.parametrize("kind", other_heads.KINDS)
def test_on_other_heads(report, one_model, kind):
    head, held, _ = other_heads.train(kind, one_model)
    compare(report, head, held)


def test_on_gradient_boosting(report, one_model, monkeypatch):
    spare, held = one_model.spare, one_model.calibration
    boosting = HistGradientBoostingClassifier(max_iter=40, max_depth=4, l2_regularization=1)
    boosting.fit(spare.activations.numpy(), spare.labels.numpy())
    rows = Rows(held.activations, (), held.labels).at(slice(2000))
    compare(report, boosting, rows, n_explained=100)

    predictor = sf.ConformalPredictor(boosting).calibrate(rows.activations, labels=rows.labels)
    sizes, predict_proba = [], type(boosting).predict_proba

    def counted(own, values):
        sizes.append(len(values))
        return predict_proba(own, values)

    monkeypatch.setattr(type(boosting), "predict_proba", counted)
    predictor.predict(rows.activations)
    report("passes of the model", sum(sizes) / len(rows.labels), at_most=2)
