import numpy as np
import pandas as pd
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from mapie.conditional_conformal_prediction import ConditionalSplitConformalClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import senn_fast as sf
from senn_fast.integrations.mapie import HeadClassifier, RadiusScore
from tests.support import BALLS, C, M, logits_of, make_task

HEAD, ROWS, _, LABELS = make_task(900)


def conformalized(estimator, labels=LABELS, **options):
    classifier = SplitConformalClassifier(estimator, [0.9, 0.7], RadiusScore(**options))
    return classifier.conformalize(ROWS[:400], labels[:400])


def assert_gives_our_sets(classifier, head, rows, labels, ball=None):
    _, sets = classifier.predict_set(ROWS[400:500])
    ours = sf.ConformalPredictor(head, ball=ball, label_rule="radius").calibrate(
        rows[:400], labels=labels[:400]
    )
    for place, alpha in enumerate([0.1, 0.3]):
        assert (sets[..., place] == ours.predict(rows[400:500], alpha=alpha).labels).all()


def test_a_torch_head():
    classifier = conformalized(HeadClassifier(HEAD, M), ball=BALLS["top_k"])
    assert_gives_our_sets(classifier, HEAD, ROWS, LABELS, BALLS["top_k"])
    assert (classifier.predict(ROWS) == logits_of(HEAD, ROWS).argmax(1)).all()


@pytest.mark.parametrize("n_classes", [2, M])
def test_a_linear_classifier_at_the_end_of_a_pipeline(n_classes):
    labels = LABELS % n_classes
    names = np.array(list("abcde"))[labels]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(ROWS[500:], names[500:])
    head = sf.Head([pipeline[-1].coef_], [pipeline[-1].intercept_])
    assert_gives_our_sets(conformalized(pipeline, names), head, pipeline[0].transform(ROWS), labels)


def test_what_has_no_single_head_is_refused():
    with pytest.raises(TypeError, match="cannot search through a DecisionTreeClassifier"):
        conformalized(DecisionTreeClassifier().fit(ROWS, LABELS))
    with pytest.raises(ValueError, match="use SplitConformalClassifier"):
        CrossConformalClassifier(conformity_score=RadiusScore()).fit_conformalize(ROWS, LABELS)


def test_its_conditional_classifier_compares_radii_with_its_cutoffs():
    def one_group(rows):
        return np.ones((len(rows), 1))

    theirs = ConditionalSplitConformalClassifier(
        one_group, HeadClassifier(HEAD, M), 0.9, RadiusScore()
    )
    _, sets = theirs.conformalize(ROWS[:400], LABELS[:400]).predict_set(ROWS[400:430])
    expected = conformalized(HeadClassifier(HEAD, M)).predict_set(ROWS[400:430])[1]
    assert (sets[..., 0] == expected[..., 0]).all()


def test_one_score_serves_one_estimator():
    score, estimator = RadiusScore(), HeadClassifier(HEAD, M)
    first, second = (SplitConformalClassifier(estimator, x, score) for x in (0.9, 0.7))
    first.conformalize(ROWS[:400], LABELS[:400])
    second.conformalize(ROWS[400:], LABELS[400:])
    other = SplitConformalClassifier(LogisticRegression().fit(ROWS, LABELS), 0.9, score)
    with pytest.raises(ValueError, match="of its own"):
        other.conformalize(ROWS, LABELS)
    expected = conformalized(estimator).predict_set(ROWS[400:500])[1]
    assert (first.predict_set(ROWS[400:500])[1][..., 0] == expected[..., 0]).all()


def test_a_classifier_whose_predict_leaves_its_coefficients_is_refused():
    class Cautious(LogisticRegression):
        def predict(self, rows):
            return (self.decision_function(rows) > 1).astype(int)

    with pytest.raises(ValueError, match="predict does not follow its coef_"):
        conformalized(Cautious().fit(ROWS, LABELS % 2), LABELS % 2)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(ROWS[:100], columns=list("abcdefghijk"))
    classifier = SplitConformalClassifier(HeadClassifier(HEAD, M), 0.8, RadiusScore())
    classifier.conformalize(frame, LABELS[:100]).predict_set(frame)
    with pytest.raises(ValueError, match="columns of X differ from those at conformalize"):
        classifier.predict_set(frame.iloc[:, ::-1])


def test_a_head_that_reads_only_its_first_columns():
    class FirstColumns(nn.Sequential):
        def forward(self, rows):
            return super().forward(rows[:, :C])

    rows = np.hstack([ROWS, ROWS])
    classifier = SplitConformalClassifier(HeadClassifier(FirstColumns(HEAD), M), 0.9, RadiusScore())
    _, sets = classifier.conformalize(rows[:400], LABELS[:400]).predict_set(rows[400:500])
    expected = conformalized(HeadClassifier(HEAD, M)).predict_set(ROWS[400:500])[1]
    assert (sets[..., 0] == expected[..., 0]).mean() > 0.99
