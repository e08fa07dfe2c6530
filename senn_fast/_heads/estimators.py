"""What can be told of a scikit-learn estimator from its parts. This does not import that."""

import math
from typing import Any

from senn_fast._core.arrays import is_instance

_PREDICT_THEIR_BEST_SCORE = {
    "AdaBoostClassifier",
    "BaggingClassifier",
    "BernoulliNB",
    "CalibratedClassifierCV",
    "DecisionTreeClassifier",
    "ExtraTreesClassifier",
    "GaussianNB",
    "GradientBoostingClassifier",
    "HistGradientBoostingClassifier",
    "KNeighborsClassifier",
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MLPClassifier",
    "MultinomialNB",
    "QuadraticDiscriminantAnalysis",
    "RandomForestClassifier",
    "RidgeClassifier",
    "VotingClassifier",
}
_BOOSTERS = "lightgbm.sklearn.LGBMClassifier", "xgboost.sklearn.XGBClassifier"
"""These need not be asked for their label. Any other classifier is, which doubles its calls."""

_LEAST_PROBABILITY = 2.0**-53


def is_own(estimator: Any, *attributes: str) -> bool:
    """Whether it has these, and is scikit-learn's own: a subclass may compute anything."""
    if not type(estimator).__module__.startswith("sklearn.") or "predict" in vars(estimator):
        return False
    return all(hasattr(estimator, name) for name in attributes)


def steps(estimator: Any) -> list[Any]:
    """Return the transformers and the classifier inside pipelines and other wrappers."""
    if is_instance(estimator, "sklearn.pipeline", "Pipeline"):
        return [step for part in _parts(estimator) for step in steps(part)]
    inner = _wrapped(estimator)
    return [estimator] if inner is None else steps(inner)


def deciders(estimator: Any) -> list[Any]:
    """Return the estimators that ``predict`` passes through, from this one to the classifier."""
    is_pipeline = is_instance(estimator, "sklearn.pipeline", "Pipeline")
    inner = _parts(estimator)[-1] if is_pipeline else _wrapped(estimator)
    return [estimator] if inner is None else [estimator, *deciders(inner)]


def predicts_best_score(estimator: Any) -> bool:
    """Whether ``predict`` is known to choose the class with the highest score."""
    *wrappers, final = deciders(estimator)
    if not all(map(is_own, wrappers)) or any(map(_is_threshold, wrappers)):
        return False
    if is_own(final):
        return type(final).__name__ in _PREDICT_THEIR_BEST_SCORE
    name = f"{type(final).__module__}.{type(final).__name__}"
    return name in _BOOSTERS and "predict" not in vars(final)


def scoring_method(estimator: Any) -> str:
    """Return the method that a decision threshold applies to, or else the best one at hand."""
    threshold = _threshold_classifier(estimator)
    if threshold is not None and threshold.response_method != "auto":
        return str(threshold.response_method)
    return "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"


def boundary(estimator: Any) -> float:
    """Return the logit of ``scoring_method`` from which on the second of two classes is chosen."""
    if (classifier := _threshold_classifier(estimator)) is None:
        return 0.0
    if hasattr(classifier, "best_threshold_"):
        threshold, positive = classifier.best_threshold_, classifier._curve_scorer._get_pos_label()
    else:
        threshold, positive = classifier.threshold, classifier.pos_label
    if isinstance(threshold, str):  # "auto"
        return 0.0
    logit = float(threshold)
    if scoring_method(estimator) == "predict_proba":
        logit = math.log(max(logit, _LEAST_PROBABILITY) / max(1 - logit, _LEAST_PROBABILITY))
    is_of_first = positive is not None and positive == classifier.classes_[0]
    return -logit if is_of_first else logit


def _parts(pipeline: Any) -> list[Any]:
    return [part for _, part in pipeline.steps if part not in (None, "passthrough")]


def _wrapped(estimator: Any) -> Any:
    """Return the one estimator whose scores this passes on, if there is one."""
    if not is_own(estimator):
        return None
    if type(estimator).__name__ == "FrozenEstimator":
        return estimator.estimator
    if _is_threshold(estimator):
        return getattr(estimator, "estimator_", estimator.estimator)  # that may have come fitted
    return getattr(estimator, "best_estimator_", None)


def _is_threshold(estimator: Any) -> bool:
    names = "FixedThresholdClassifier", "TunedThresholdClassifierCV"
    return is_own(estimator) and type(estimator).__name__ in names


def _threshold_classifier(estimator: Any) -> Any:
    """The outermost decides, since it reads the scores of those within."""
    return next(filter(_is_threshold, deciders(estimator)), None)
