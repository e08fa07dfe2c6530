"""Heads whose outputs are read as they are: those of regression, and of several labels at once."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._heads import estimators, sklearn
from senn_fast._heads.agreement import LEAST_ROWS
from senn_fast._heads.base import BaseHead
from senn_fast._heads.black_box import BlackBoxHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.tasks import MULTILABEL, REGRESSION

_ONE_FOR_EACH = "MultiOutputClassifier", "MultiOutputRegressor", "OneVsRestClassifier"
_TOLERANCE = 1e-4
_LEAST_PROBABILITY = 1e-15


class EstimatorOutputs(BlackBoxHead):
    """A scikit-learn regressor, or a classifier of several labels."""

    kind = "estimator_outputs"


def task_of(head: Any) -> str | None:
    """Return that of a scikit-learn regressor or multi-label classifier, and else ``None``."""
    if not sklearn.is_estimator(head):
        return None
    if not (hasattr(head, "predict_proba") or hasattr(head, "decision_function")):
        return None if hasattr(head, "classes_") else REGRESSION
    return MULTILABEL if sklearn.is_multilabel(head) else None


def capture(estimator: Any, sample: Batch) -> BaseHead:
    """Return it as a plain stack if that gives its outputs, and else as a black box."""
    black_box, function = as_black_box(estimator, sample), _Outputs.of(estimator)
    width = sample.values.shape[1]
    if (folded := _folded(estimator, width)) is None:
        return black_box
    noise = np.random.default_rng(0).standard_normal((LEAST_ROWS, width))
    rows = np.vstack([sample.values, sample.values[:1].sum(axis=0) + noise]).astype(np.float32)
    expected = function(rows.astype(np.float64))
    if task_of(estimator) == MULTILABEL:  # whose probabilities round to 0 and 1
        is_same = are_same(*(np.tanh(x / 2) for x in (folded(rows), expected)))
    else:
        is_same = are_same(folded(rows), expected)
    if not is_same:
        return black_box
    fused = MlpHead(folded)
    fused.columns = black_box.columns
    return fused


def as_black_box(estimator: Any, sample: Batch) -> BlackBoxHead:
    if task_of(estimator) is None:
        raise ValueError(
            "the head was calibrated as a scikit-learn regressor or multi-label classifier. Pass "
            "that, not a function around it"
        )
    sklearn.check_takes(estimator, sample)
    function = _Outputs.of(copy.deepcopy(estimator))
    captured = EstimatorOutputs(function, sample, gives_probabilities=False)
    captured.columns = function.method.columns
    return captured


def are_same(outputs: np.ndarray, expected: np.ndarray) -> bool:
    """Whether they differ by far less than the rows do, as by rounding alone."""
    if outputs.shape != expected.shape:
        return False
    room = _TOLERANCE * np.ptp(expected, axis=0) + 1e-6 * np.abs(expected).max(axis=0)
    return bool((np.abs(outputs - expected) <= room).all())


@dataclass(frozen=True)
class _Outputs:
    """A regressor's predictions, or each label's logit, as ``(N, M)``."""

    method: sklearn.Method

    @classmethod
    def of(cls, estimator: Any) -> "_Outputs":
        name = (
            "predict" if task_of(estimator) == REGRESSION else estimators.scoring_method(estimator)
        )
        return cls(sklearn.Method(estimator, name, sklearn.columns_of(estimator)))

    def __call__(self, activations: np.ndarray) -> np.ndarray:
        outputs = self.method(activations)
        if isinstance(outputs, list):  # with a table of its classes for each label
            classes = self.method.estimator.classes_
            if any(set(own.tolist()) - {0, 1} for own in classes):
                raise ValueError("each of its outputs must have the classes 0 and 1")
            pairs = zip(outputs, classes, strict=True)
            outputs = np.stack([table[:, own == 1].sum(axis=1) for table, own in pairs], axis=1)
        outputs = np.asarray(outputs, np.float64).reshape(len(activations), -1)
        if self.method.name != "predict_proba":
            return outputs
        shares = outputs.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.log(shares / (1 - shares))


def _folded(estimator: Any, width: int) -> Head | None:
    """A wrapper with a linear model for each output is one linear layer."""
    *scalers, final = estimators.steps(estimator)
    parts = list(final.estimators_) if type(final).__name__ in _ONE_FOR_EACH else [final]
    folds = [sklearn.fold([*scalers, *estimators.steps(part)], width) for part in parts]
    if None in folds or not all(map(estimators.is_own, estimators.deciders(estimator))):
        return None
    layers = [fold.weights_and_biases(np.float64) for fold in folds if fold]
    if len(layers) == 1:
        return Head(*layers[0])
    if any(len(weights) > 1 for weights, _ in layers):
        return None
    weights, biases = (np.concatenate([own[0] for own in x]) for x in zip(*layers, strict=True))
    return Head([weights], [biases])
