"""Users' own label and concept scores."""

import pickle
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.support import logits_of, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(260)
HELD, NEW = slice(200), slice(200, None)
TRUTH = {"concepts": CONCEPTS[HELD], "labels": LABELS[HELD]}


@dataclass
class Gap(sf.rules.LabelScore):
    scale: float = 1.0

    def scores(self, batch):
        return self.scale * (batch.logits.amax(1, keepdim=True) - batch.logits)


class Jittered(sf.rules.ConceptScore):
    def scores(self, batch):
        return batch.uniform[:, None] - batch.activations


def calibrated(head=HEAD, alpha=0.2, extras=None, **options):
    predictor = sf.ConformalPredictor(head, alpha, **options, random_state=0)
    return predictor.calibrate(ROWS[HELD], **TRUTH, **extras or {})


def test_sets_are_the_scores_within_their_conformal_quantile():
    logits = logits_of(HEAD, ROWS)
    scores = logits.max(axis=1, keepdims=True) - logits
    threshold = sf.conformal_quantile(scores[range(260), LABELS][HELD], 0.2)
    sets = calibrated(label_rule=Gap()).predict(ROWS[NEW])
    assert (sets.labels == (scores[NEW] <= threshold)).all()
    assert (sets.guaranteed, sets.radius) == (True, None)


@pytest.mark.parametrize("option", ["class_conditional", "groups", "weights"])
@pytest.mark.filterwarnings("ignore:.*rare labels")
def test_it_gets_classes_groups_weights_and_p_values(option):
    extras = {"groups": np.arange(260) % 3, "weights": 0.5 + np.arange(260) % 4}
    held, new = ({option: extras[option][x]} if option in extras else {} for x in (HELD, NEW))
    predictor = calibrated(label_rule=Gap(), class_conditional=not held, extras=held)
    sets = predictor.predict(ROWS[NEW], **new)
    assert (sets.labels == (predictor.p_values(ROWS[NEW], **new) > 0.2)).all()
    assert 1 < sets.labels.sum(1).mean() < 5


@pytest.mark.parametrize("name", ["LAC", "APS", "RAPS", "SAPS", "Radius"])
def test_our_label_rules_use_the_same_interface(name):
    ours = getattr(sf.rules, name)

    class Unchanged(ours):
        pass

    class Doubled(ours):
        def scores(self, batch):
            return 2 * super().scores(batch)

    class Wrapping(sf.rules.LabelScore):
        def scores(self, batch):
            return ours().scores(batch)

        def within(self, batch, thresholds):
            return ours().within(batch, thresholds)

    expected = calibrated(label_rule=ours()).predict(ROWS[NEW]).labels
    for rule in Unchanged(), Doubled(), Wrapping():
        assert (calibrated(label_rule=rule).predict(ROWS[NEW]).labels == expected).all()


def test_a_subclass_is_not_overruled_by_the_fast_path_of_its_base():
    class Reversed(sf.rules.Radius):
        def scores(self, batch):
            return -super().scores(batch).clamp_max(99)

    sets = calibrated(alpha=0.7, label_rule=Reversed()).predict(ROWS[NEW])
    assert not sets.labels[range(60), logits_of(HEAD, ROWS[NEW]).argmax(1)].any()
    row, label = np.argwhere(sets.labels)[0]
    assert sets.radius is None
    assert logits_of(HEAD, sets.witness(row, label)).argmax() == label


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Recall", ()), ("Joint", ()), ("PerConcept", ()), ("Exclusive", ([0] * 5 + [1] * 5 + [2],))],
)
def test_a_subclass_of_a_concept_rule_keeps_its_guarantee(name, arguments):
    class Cubed(getattr(sf.rules, name)):
        def scores(self, batch):
            return super().scores(batch).double() ** 3

    ours, theirs = (calibrated(concept_rule=x(*arguments)) for x in (Cubed.__base__, Cubed))
    sets, expected = theirs.predict(ROWS[NEW]), ours.predict(ROWS[NEW])
    assert (sets.concepts == expected.concepts).all()
    assert (sets.contains(CONCEPTS[NEW]) == expected.contains(CONCEPTS[NEW])).all()
    reports = [x.evaluate(ROWS[NEW], concepts=CONCEPTS[NEW]).concepts for x in (ours, theirs)]
    assert reports[0].coverage == reports[1].coverage


def test_both_guarantees_by_simulation():
    """With 16 rows of one true concept and one label, the coverage at alpha 0.2 is 14/17."""
    head, rows, _, labels = make_task(200 * 76)
    concepts, covered = (rows + np.random.default_rng(1).gumbel(size=rows.shape)).argmax(1), []
    rules = {"label_rule": Gap(), "concept_rule": Jittered()}
    predictor = sf.ConformalPredictor(sf.Head.from_module(head), 0.2, **rules, random_state=0)
    for held, new in (np.split(x, [16]) for x in np.arange(len(rows)).reshape(200, -1)):
        predictor.calibrate(rows[held], concepts=concepts[held], labels=labels[held])
        report = predictor.evaluate(rows[new], concepts=concepts[new], labels=labels[new])
        covered.append([report.concepts.coverage, report.labels.coverage])
    assert np.mean(covered, axis=0) == pytest.approx(14 / 17, abs=0.025)


def test_the_batch_holds_copies_as_tensors_and_stays_on_the_callers_thread(
    monkeypatch, set_threads
):
    seen = []

    class Spy(sf.rules.LabelScore):
        def scores(self, batch):
            parts = batch.logits, batch.activations, *batch.context, batch.uniform
            seen.append((threading.get_ident(), *(x.shape[1:] for x in parts), batch.uniform))
            batch.activations.zero_()
            return -batch.logits

    set_threads(2)
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 300)
    rows, theta = ROWS.copy(), np.ones((260, 11, 5), np.float32)
    predictor = sf.ConformalPredictor(sf.PerRowHead(), label_rule=Spy(), random_state=0)
    predictor.calibrate(rows, labels=LABELS, context=(theta,))
    assert {call[:-1] for call in seen} == {(threading.get_ident(), (5,), (11,), (11, 5), ())}
    assert (rows == ROWS).all()
    draws = torch.cat([call[-1] for call in seen]).unique()
    assert (len(draws), float(draws.mean())) == (260 + 16, pytest.approx(0.5, abs=0.06))


def test_it_is_passed_back_to_load_and_checked(tmp_path):
    rules, path = {"label_rule": Gap(2.0), "concept_rule": Jittered()}, tmp_path / "file"
    predictor = calibrated(**rules)
    predictor.save(path)
    expected = predictor.predict(ROWS[NEW])
    for again in sf.ConformalPredictor.load(path, **rules), pickle.loads(pickle.dumps(predictor)):
        sets = again.predict(ROWS[NEW])
        assert (sets.labels == expected.labels).all()
        assert (sets.concepts == expected.concepts).all()
        assert again.label_rule == Gap(2.0)
    for change, message in (
        ({"label_rule": None}, r"load\(path, label_rule=Gap"),
        ({"concept_rule": None}, r"load\(path, concept_rule=Jittered"),
        ({"label_rule": Gap(3.0)}, "label_rule, a Gap, is not the one that was calibrated"),
        ({"concept_rule": sf.rules.Recall()}, "concept_rule, a Recall, is not the one"),
    ):
        with pytest.raises(ValueError, match=message):
            sf.ConformalPredictor.load(path, **rules | change)


def test_load_takes_back_one_of_our_rules_only_if_it_is_the_stored_one(tmp_path):
    calibrated(label_rule="radius").save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file", label_rule=sf.rules.Radius())
    assert loaded.label_rule == sf.rules.Radius("adaptive")
    for rule in Gap(), sf.rules.LAC(), sf.rules.Radius("greedy"):
        with pytest.raises(ValueError, match="label_rule is Radius"):
            sf.ConformalPredictor.load(tmp_path / "file", label_rule=rule)


def test_a_score_that_has_changed_is_an_error_and_like_scores_merge():
    predictor = calibrated(label_rule=(rule := Gap()))
    other, unlike = (
        sf.ConformalPredictor(HEAD, label_rule=Gap(scale)).calibrate(
            ROWS[NEW], concepts=CONCEPTS[NEW], labels=LABELS[NEW]
        )
        for scale in (1.0, 2.0)
    )
    with pytest.raises(ValueError, match="is not the one that was calibrated"):
        predictor.merge(unlike)
    whole = sf.ConformalPredictor(HEAD, label_rule=Gap()).calibrate(ROWS, labels=LABELS)
    assert (predictor.merge(other).p_values(-ROWS) == whole.p_values(-ROWS)).all()
    predictor.predict(ROWS[:1])
    rule.scale = 2.0
    with pytest.raises(ValueError, match="is not the one that was calibrated"):
        predictor.predict(ROWS[:1])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"scores": lambda _, b: b.logits[:, 0]}, r"must return shape \(rows, labels\)"),
        ({"scores": lambda _, b: None}, "must return shape"),
        ({"scores": lambda _, b: b.logits.log()}, "gives NaN in row"),
        ({"scores": lambda _, b: torch.rand_like(b.logits)}, "two answers for one input"),
        ({"scores": lambda _, b: b.logits - b.logits.mean(0)}, "depend on the other rows"),
        ({"within": lambda s, b, t: s.scores(b) >= t}, "differs from scores"),
        ({"within": lambda s, b, t: s.scores(b) - t}, "must return booleans"),
    ],
)
def test_a_score_that_could_not_keep_the_guarantee_is_refused(methods, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrated(label_rule=type("Mine", (Gap,), methods)())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_rule": Gap}, "must be an instance"),
        ({"label_rule": Jittered()}, "or a LabelScore"),
        ({"concept_rule": Gap()}, "or a ConceptScore"),
        (
            {"concept_rule": type("Mine", (Jittered,), {"scores": Gap.scores, "scale": 1})()},
            "no logits",
        ),
        (
            {"concept_rule": type("Mine", (sf.rules.WeightedL1,), {"scores": Jittered.scores})()},
            "whole vector",
        ),
    ],
)
def test_a_rule_of_the_wrong_kind_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrated(**options)
