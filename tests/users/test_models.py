"""From each kind of model to its sets, as a user would go."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.cluster import FeatureAgglomeration
from torch import nn

import senn_fast as sf
from senn_fast._search import witnesses
from tests.support import randomise
from tests.users.stand_ins import MODELS, N_INPUTS

INPUTS = torch.randn(1000, N_INPUTS, generator=torch.Generator().manual_seed(0))
HELD, NEW = slice(0, 600), slice(600, None)


def predicted(head, activations, *context):
    outputs = head(activations, *context).reshape(len(activations), -1)
    if outputs.shape[1] > 1:
        return outputs.argmax(1)
    return (outputs[:, 0] > 0.5 * isinstance(head[-1], nn.Sigmoid)).long()


def prepared(kind):
    """Return a model, and what ``collect`` gives for rows to calibrate on and for new ones."""
    model = randomise(MODELS[kind]())
    noisy = INPUTS + 0.6 * INPUTS.roll(1, 0)
    seen = sf.collect(model, [(noisy, None)], head="head")
    labels = predicted(model.head, seen.activations, *seen.context)
    loaders = (zip(INPUTS[p].split(128), labels[p].split(128), strict=True) for p in (HELD, NEW))
    return model, *(sf.collect(model, loader, head=model.head) for loader in loaders)


@pytest.mark.parametrize("kind", MODELS)
def test_sets_cover_and_the_users_own_head_accepts_their_witnesses(kind):
    model, held, new = prepared(kind)
    bounds = {"bottleneck": (0, 1), "ProtoPNet": (0, None), "prototypes": (0, None)}.get(kind)
    predictor = sf.ConformalPredictor(model.head, ball=sf.Ball(bounds=bounds), label_rule="radius")
    predictor.calibrate(
        held.activations, labels=held.labels, context=held.context, logits=held.logits
    )
    assert ("head=fused" in repr(predictor)) == (not held.context)
    sets = predictor.predict(new.activations, context=new.context)
    assert sets.labels[range(len(sets)), new.labels].float().mean() == pytest.approx(0.9, abs=0.05)
    assert sets.labels[range(len(sets)), predicted(model.head, new.activations, *new.context)].all()
    rows, labels = sets.labels[:60].nonzero().T
    found = torch.stack([sets.witness(row, label) for row, label in zip(rows, labels, strict=True)])
    assert len(rows) > 60
    assert (predicted(model.head, found, *(x[rows] for x in new.context)) == labels).all()
    assert bounds is None or found.min() >= 0


def test_a_head_that_is_not_the_models_is_named_as_that():
    model, held, _ = prepared("bottleneck")
    whole, raw = nn.Sequential(nn.Sigmoid(), model.head), model.h(INPUTS[HELD])

    def calibrate(head, activations, logits=held.logits):
        return sf.ConformalPredictor(head, label_rule="radius").calibrate(
            activations, labels=held.labels, logits=logits
        )

    assert "head=fused" in repr(calibrate(whole, raw))
    for logits in held.logits.softmax(1), held.logits.log_softmax(1), held.logits.bfloat16():
        calibrate(whole, raw, logits)
    with pytest.raises(ValueError, match="applies a sigmoid first, which the head lacks"):
        calibrate(model.head, raw)
    with pytest.raises(ValueError, match="applies a ReLU first"):
        calibrate(model.head, raw, model.head(torch.cat(raw, 1).relu()))
    with pytest.raises(ValueError, match="it again"):
        calibrate(whole, held.activations)
    with pytest.raises(ValueError, match="not all that the model does"):
        calibrate(whole, raw, held.logits / 1.5)
    with pytest.raises(ValueError, match="logits in row 598,"):
        calibrate(whole, raw, held.logits[[*range(598), 599, 598]])
    with pytest.raises(ValueError, match=r"shape \(600, 3\), but the head gives 4 labels"):
        calibrate(whole, raw, held.logits[:, :3])


def test_context_that_does_not_line_up():
    model, held, _ = prepared("post-hoc hybrid")
    (side,), predictor = held.context, sf.ConformalPredictor(model.head, label_rule="lac")
    frame = pd.DataFrame(held.activations.numpy())

    def calibrate(context, **options):
        return predictor.calibrate(frame, labels=held.labels, context=context, **options)

    for context, options, message in (
        (None, {}, r"0 side inputs \(context=\)"),
        (side[1:], {}, r"context\[0\] has shape \(599, 4\), but activations has 600 rows"),
        (side.roll(1, 0), {"logits": held.logits}, "context and logits are not in one order"),
        (pd.DataFrame(side.numpy())[::-1], {}, "index of activations in another order"),
        (side.index_fill(0, torch.tensor(77), torch.nan), {}, "NaN or infinity in row 77"),
    ):
        with pytest.raises(ValueError, match=message):
            calibrate(context, **options)
    calibrate(side.double().numpy())
    for context in None, (side, side), side[:, :1]:
        with pytest.raises(ValueError, match=r"at calibrate it had 1: \[\(4,\)\]"):
            predictor.predict(frame, context=context)
    with pytest.raises(ValueError, match="takes the activations alone"):
        sf.label_radius(sf.Head.from_module(model.head.layer), frame, context=side)


def test_every_search_holds_each_rows_own_context():
    model, held, _ = prepared("post-hoc hybrid")
    rows, side, labels = held.activations[:6], held.context[0][:6], held.labels[:6]
    layer, steps = model.head.layer, {"steps": 10, "step_size": 0.1}
    for search in (
        lambda *given, **extra: sf.label_radius(*given, **extra),
        lambda *given, **extra: sf.label_search(*given, 3, **extra).found,
        lambda *given, **extra: sf.pgd_search(*given, 3, **steps, **extra).found,
        lambda head, a, **extra: sf.prototype_score(
            head, a, 0 * labels[: len(a)], max_loss=0.1, **steps, **extra
        ),
    ):
        together = search(model.head, rows, context=(side,))
        for i in 0, 5:
            alone = search(lambda a, i=i: layer(a) + side[i], rows[[i]])
            torch.testing.assert_close(together[[i]], alone)


def test_context_is_saved_for_the_check_and_kept_for_witnesses(tmp_path, monkeypatch):
    model, held, _ = prepared("post-hoc hybrid")
    predictor = sf.ConformalPredictor(model.head, label_rule="radius")
    predictor.calibrate(
        held.activations[:50], labels=held.labels[:50], context=held.context[0][:50]
    )
    predictor.save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file", model.head)
    rows, side = held.activations[:20], held.context[0][:20]
    small, expected = loaded.predict(rows, context=side), predictor.predict(rows, context=side)
    monkeypatch.setattr(witnesses, "_MOST_VALUES_COPIED", 0)
    large = loaded.predict(rows, context=side)
    side += torch.arange(4)
    assert [small.explain(row) for row in range(20)] == [expected.explain(row) for row in range(20)]
    with pytest.raises(ValueError, match="row 3 of activations or context has changed"):
        large.explain(3)


def test_near_duplicate_prototypes_are_selected_as_groups():
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((1500, 20))
    similarities = parts.repeat(3, 1) + 0.01 * rng.standard_normal((1500, 60))
    labels = parts[:, :8].sum(1) + rng.logistic(size=1500) > 0
    clusters = FeatureAgglomeration(
        None, metric="correlation", linkage="average", distance_threshold=0.05
    )
    selector = sf.KnockoffSelector(
        groups=clusters.fit(similarities).labels_, statistic="linear", random_state=0
    )
    support = selector.fit(similarities, labels).get_support()
    assert support[:24].all()
    assert support[24:].sum() <= 6
