"""Each way to spare searches gives what searching every label to the end gives."""

import dataclasses

import numpy as np
import pytest
from torch import nn

import senn_fast as sf
from senn_fast._ball import top_k_mask
from senn_fast._inputs.activations import Activations
from senn_fast._kernels import native
from senn_fast._search import single_moves
from senn_fast._search.call import prepare_for_radii
from senn_fast._search.labels import labels_within, radii_of, radii_up_to
from tests import dialogues
from tests.support import make_module, make_rows, randomise

N_CONCEPTS, N_LABELS = 36, 30
ROWS = make_rows(40, N_CONCEPTS)


def make_head(kind):
    if kind == "layered":
        layers = nn.Linear(N_CONCEPTS, 24), nn.GELU(), nn.Linear(24, N_LABELS)
        return randomise(nn.Sequential(*layers))
    module = make_module(kind.removesuffix(" with twins"), N_CONCEPTS, N_LABELS)
    if kind.endswith("twins"):
        module[-1].weight[7], module[-1].bias[7] = module[-1].weight[2], module[-1].bias[2]
    return module


def prepared(kind, method, patience):
    rows = Activations(ROWS)
    head, search = prepare_for_radii(make_head(kind), rows, None, method, "native")
    search, batch = dataclasses.replace(search, patience=patience), rows.read(slice(0, len(ROWS)))
    return (head, search, batch), radii_of(head, search, batch, None)


CASES = pytest.mark.parametrize(
    "case",
    [
        *((kind, "greedy", 3) for kind in ("sigmoid_linear", "mlp", "layered", "mlp with twins")),
        *(("sigmoid_mlp", "greedy", patience) for patience in (1, 2, 40, None)),
        ("linear", "exact", 2),
        ("linear with twins", "exact", None),
    ],
    ids=str,
)


@CASES
def test_the_score_of_one_label(case):
    given, scores = prepared(*case)
    for labels in np.random.default_rng(0).integers(N_LABELS, size=(4, len(ROWS))):
        assert np.array_equal(radii_of(*given, labels), scores[range(len(ROWS)), labels])


@CASES
@pytest.mark.parametrize("shape", [(1, N_LABELS), (len(ROWS), 1), (len(ROWS), N_LABELS)])
def test_sets_with_thresholds_of_their_own(case, shape):
    given, scores = prepared(*case)
    choices = [*np.quantile(scores, [0.05, 0.1, 0.2, 0.5, 0.8], method="lower"), 0, np.inf]
    if case[2]:  # a gate's threshold may be this
        choices.append(-np.inf)
    thresholds = np.random.default_rng(0).choice(choices, shape).astype(np.float32)
    assert np.array_equal(labels_within(*given, thresholds), scores <= thresholds)


@CASES
@pytest.mark.parametrize("has_limits", [False, True])
def test_scores_up_to_a_limit(case, has_limits):
    given, scores = prepared(*case)
    limits = np.sort(scores)[:, [5 if has_limits else 1]]
    found = radii_up_to(*given, limits if has_limits else None)
    assert np.array_equal(found[scores <= limits], scores[scores <= limits])
    assert (found > limits)[scores > limits].all()


def test_the_last_labels_score_takes_under_two_thirds_of_the_searches(monkeypatch):
    given, scores = prepared("sigmoid_linear", "greedy", 3)
    counts, greedy = [], native.greedy

    def counted(model, pairs, *others):
        counts.append(len(pairs.rows))
        return greedy(model, pairs, *others)

    monkeypatch.setattr(native, "greedy", counted)
    radii_of(*given, given[0].logits(given[2]).argmin(axis=1))
    assert 0 < sum(counts) < 2 / 3 * scores.size


@pytest.mark.parametrize("kind", ["linear", "sigmoid_linear"])
def test_the_tangent_keeps_the_best_single_moves(kind, monkeypatch):
    (head, _, batch), _ = prepared(kind, "greedy", None)
    given = (
        head,
        head.region(batch),
        np.arange(len(ROWS)) % N_LABELS,
        np.float32(3) + 0 * ROWS[:, :1],
    )
    pruned = single_moves.margins_of_best_moves(*given, 3)
    monkeypatch.setattr(type(head.distinct), "is_affine", False)
    every = single_moves.margins_of_best_moves(*given, 3)
    assert np.isfinite(every).all()
    assert np.isinf(pruned).mean() > 0.3
    assert np.array_equal(top_k_mask(pruned, 3), top_k_mask(every, 3))


class EveryRadius(sf.rules.Radius):
    """A user's rule is asked for all its scores."""

    def scores(self, batch):
        return super().scores(batch)


@pytest.mark.parametrize("method", ["greedy", "adaptive"])
def test_dialogues_by_radius(method):
    held, new, results = dialogues.make_task(120), dialogues.make_task(30, 1), []
    for rule in sf.rules.Radius(method), EveryRadius(method):
        asker = dialogues.calibrated(held, label_rule=rule, max_questions=2)
        dialogue = asker.start(new.rows)
        dialogue.answer(new.concepts)
        why_not = dialogue.sets.why_not(0, int(dialogue.labels[0].argmin()))
        simulation = dataclasses.asdict(asker.simulate(new.rows, **new.truth))
        results.append(
            [dialogue.questions, dialogue.labels, why_not.score, why_not.threshold, simulation]
        )
    np.testing.assert_equal(*results)
