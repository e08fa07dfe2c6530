"""A fitted classifier or pipeline with scikit-learn's interface. This does not import that."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from senn_fast._heads import estimators
from senn_fast._heads.agreement import LEAST_ROWS, Agreement
from senn_fast._heads.base import BaseHead
from senn_fast._heads.black_box import BlackBoxHead
from senn_fast._heads.folding import Folded
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import ClassifierHead, Head, softmax
from senn_fast._inputs.activations import Batch

_METHODS = {
    "predict_proba": "predict_proba",
    "predict_log_proba": "predict_proba",
    "decision_function": "decision_function",
}
_SCALERS = "StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"
_TOLERANCE = 1e-4
_NOT_BY_CLASS = (
    "the head's {} does not give one score for each of its {} classes. For an SVC, set "
    "decision_function_shape='ovr'"
)

_LEAD = 1e-3
"""The margin of a label that ``predict`` chooses against the scores."""


@dataclass(frozen=True)
class Method:
    """One method of an estimator, as a function on arrays."""

    estimator: Any
    name: str
    columns: tuple[str, ...] | None

    def __call__(self, activations: np.ndarray) -> np.ndarray:
        if self.columns is not None:  # it was fitted on a data frame, and may select by name
            import pandas

            activations = pandas.DataFrame(activations, columns=list(self.columns), copy=False)
        return getattr(self.estimator, self.name)(activations)


@dataclass(frozen=True)
class _Predicted:
    """A classifier's scores, moved so that the label of its ``predict`` is first in every row."""

    scores: Method
    boundary: float

    def __call__(self, activations: np.ndarray) -> np.ndarray:
        labels = self._labels(activations.copy())  # a transformer may write into its input
        scores = np.array(self.scores(activations), np.float64).reshape(len(labels), -1)
        are_probabilities = self.scores.name == "predict_proba"
        logits = np.log(scores) if are_probabilities else scores
        if logits.shape[1] == 1:
            logits = np.pad(logits, ((0, 0), (1, 0)))
        logits[:, 1] -= self.boundary
        rows = np.flatnonzero(logits.argmax(axis=1) != labels)
        best = logits[rows].max(axis=1)
        logits[rows, labels[rows]] = best + _LEAD * (1 + np.abs(best))
        return softmax(logits) if are_probabilities else logits

    def _labels(self, activations: np.ndarray) -> np.ndarray:
        predicted = np.ravel(replace(self.scores, name="predict")(activations))
        matches = predicted[:, None] == np.asarray(self.scores.estimator.classes_)
        if not (is_class := matches.any(axis=1)).all():
            raise ValueError(
                f"its predict gives {predicted[~is_class][0]}, which is not among its classes_"
            )
        return matches.argmax(axis=1)


class PredictedHead(BlackBoxHead):
    """A classifier that is asked for its label, since that need not have the best score."""

    kind = "classifier"


def is_estimator(head: Any) -> bool:
    return not callable(head) and all(hasattr(head, name) for name in ("fit", "predict"))


def check_classifier(estimator: Any) -> None:
    """Raise unless it is a fitted classifier of one target that scores its classes."""
    name = type(estimator).__name__
    if not any(hasattr(estimator, method) for method in _METHODS):
        raise TypeError(
            f"head must be a classifier with predict_proba or decision_function; {name} has "
            "neither. For a regressor, pass task='regression'"
        )
    if not hasattr(estimator, "classes_"):
        raise ValueError(f"the head, a {name}, has no classes_: fit it first")
    if is_multilabel(estimator) or len(estimator.classes_) < 2:
        raise ValueError(
            f"the head, a {name}, must predict one of two or more classes for a row. For several "
            "labels at once, pass task='multilabel'"
        )


def is_multilabel(classifier: Any) -> bool:
    final, classes = estimators.steps(classifier)[-1], getattr(classifier, "classes_", [])
    if getattr(final, "out_activation_", None) == "logistic":
        return bool(final.n_outputs_ > 1)
    return bool(getattr(final, "multilabel_", False) or (len(classes) and np.ndim(classes[0])))


def capture(head: Any, sample: Batch) -> BaseHead | None:
    """Return a classifier, or a method of one, as a plain stack if it is one."""
    if (found := _estimator_and_method(head)) is None:
        return None
    classifier, classes = _checked(*found, sample)
    if (fused := _fused(classifier, classes, sample.values)) is not None:
        return fused
    if estimators.predicts_best_score(classifier.estimator):
        return as_black_box(head, sample)
    return as_predicted(head, sample)


def as_black_box(head: Any, sample: Batch) -> BlackBoxHead:
    """Return the scores of a copy of a classifier, or any other function as it is."""
    if (found := _estimator_and_method(head)) is None:
        return BlackBoxHead(head, sample)
    estimator, method = found
    method = method or next((name for name in _METHODS if hasattr(estimator, name)), None)
    classifier, classes = _checked(copy.deepcopy(estimator), method, sample)
    return _black_box(classifier, classes, sample)


def as_predicted(head: Any, sample: Batch) -> BlackBoxHead:
    """Return a copy of a classifier, whose first label is always that of its ``predict``."""
    if (found := _estimator_and_method(head)) is None:
        raise ValueError(
            "the head was calibrated as a classifier. Pass that, not a function around it"
        )
    estimator, method = found
    classifier, classes = _checked(copy.deepcopy(estimator), method, sample)
    scorer = _black_box(classifier, classes, sample)
    function = _Predicted(classifier, _boundary(classifier))
    captured = PredictedHead(function, sample, scorer.gives_probabilities)
    captured.classes, captured.columns, captured.scorer = classes, classifier.columns, scorer
    return captured


def _black_box(classifier: Method, classes: tuple[Any, ...], sample: Batch) -> BlackBoxHead:
    captured = BlackBoxHead(classifier, sample, classifier.name == "predict_proba")
    if captured.n_labels != len(classes):
        raise ValueError(_NOT_BY_CLASS.format(classifier.name, len(classes)))
    captured.classes, captured.columns = classes, classifier.columns
    return captured


def _boundary(classifier: Method) -> float:
    """A decision threshold says nothing of the scores of another method than its own."""
    is_its_method = classifier.name == estimators.scoring_method(classifier.estimator)
    return estimators.boundary(classifier.estimator) if is_its_method else 0.0


def _estimator_and_method(head: Any) -> tuple[Any, str | None] | None:
    """A method of any other object is a plain function, which may work on tensors."""
    owner, method = getattr(head, "__self__", None), getattr(head, "__name__", None)
    if method in _METHODS and is_estimator(owner) and hasattr(owner, "get_params"):
        return owner, method
    return (head, None) if is_estimator(head) else None


def _checked(estimator: Any, method: str | None, sample: Batch) -> tuple[Method, tuple[Any, ...]]:
    check_classifier(estimator)
    check_takes(estimator, sample)
    method = _METHODS[method or estimators.scoring_method(estimator)]
    classes = tuple(np.asarray(estimator.classes_).tolist())
    final = estimators.steps(estimator)[-1]
    is_by_pair = getattr(final, "decision_function_shape", None) == "ovo"
    if is_by_pair and len(classes) > 2 and method == "decision_function":
        raise ValueError(_NOT_BY_CLASS.format(method, len(classes)))
    return Method(estimator, method, columns_of(estimator)), classes


def check_takes(estimator: Any, sample: Batch) -> None:
    if sample.context:
        raise ValueError("an estimator takes the activations alone; leave out context=")
    width = sample.values.shape[1]
    if (expected := getattr(estimator, "n_features_in_", width)) != width:
        raise ValueError(f"the head takes {expected} concepts, but activations has {width}")


def columns_of(estimator: Any) -> tuple[str, ...] | None:
    """A wrapper around an estimator that came fitted has no names of its own."""
    for part in estimator, estimators.steps(estimator)[0]:
        if (names := getattr(part, "feature_names_in_", None)) is not None:
            return tuple(map(str, names))
    return None


def _fused(classifier: Method, classes: tuple[Any, ...], sample: np.ndarray) -> MlpHead | None:
    """Return the classifier as a plain stack, if that gives its scores and its labels."""

    def as_head(folded: Folded) -> MlpHead:
        layers = folded.weights_and_biases(np.float64)
        return MlpHead(ClassifierHead(*layers, classes, classifier.columns))

    estimator = classifier.estimator
    if not all(map(estimators.is_own, estimators.deciders(estimator))):
        return None
    if estimators.boundary(estimator) != _boundary(classifier):
        return None
    folded = fold(estimators.steps(estimator), sample.shape[1])
    if folded is None or max(2, folded.width) != len(classes):
        return None
    if not _agrees(folded, classifier, sample):
        return None
    if not (boundary := _boundary(classifier)):
        return as_head(folded)
    moved = as_head(folded.scaled(1.0, -boundary))
    moved.scorer = as_head(folded)
    return moved


def fold(steps: list[Any], width: int) -> Folded | None:
    """Fold scalers, and then a linear model or a ReLU network."""
    *scalers, final = steps
    folded = Folded.identity(width)
    for scaler in scalers:
        is_scaler = type(scaler).__name__ in _SCALERS and estimators.is_own(scaler)
        if not is_scaler or vars(scaler).get("clip"):
            return None
        transform = Method(scaler, "transform", columns_of(scaler))
        at_0, at_1 = np.asarray(transform(np.repeat([[0.0], [1.0]], folded.width, axis=1)))
        folded = folded.scaled(at_1 - at_0, at_0)
    if estimators.is_own(final, "coefs_", "intercepts_") and final.activation == "relu":
        for index, (weight, bias) in enumerate(zip(final.coefs_, final.intercepts_, strict=True)):
            folded = (folded.activated("relu") if index else folded).linear(weight.T, bias)
        return folded
    if estimators.is_own(final, "coef_", "intercept_"):
        weight = final.coef_.toarray() if hasattr(final.coef_, "toarray") else final.coef_
        return folded.linear(np.atleast_2d(weight), final.intercept_)
    return None


def _agrees(folded: Folded, classifier: Method, sample: np.ndarray) -> bool:
    """Whether the stack, in the kernels' float32, gives the classifier's own answers."""
    scales = np.geomspace(0.1, 10, LEAST_ROWS)[:, None]
    noise = scales * np.random.default_rng(0).standard_normal((LEAST_ROWS, sample.shape[1]))
    rows = np.vstack([sample, noise + sample[:1].sum(axis=0)]).astype(np.float32)
    logits = Head(*folded.weights_and_biases(np.float32))(rows).astype(np.float64)
    expected = np.asarray(classifier(rows.astype(np.float64))).reshape(len(rows), -1)
    are_probabilities = classifier.name == "predict_proba"
    if are_probabilities and logits.shape[1] == 1:
        logits = np.pad(logits, ((0, 0), (1, 0)))
    if logits.shape != expected.shape:
        return False
    agreement = Agreement(logits, _TOLERANCE)
    if are_probabilities:
        return bool(agreement.as_probabilities(expected, "softmax").all())
    return bool(agreement.as_logits(expected).all())
