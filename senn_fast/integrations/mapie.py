"""The radius as a conformity score in MAPIE."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array, header, real_array
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.extras import needs_extra
from senn_fast._core.quantile import conformal_quantile
from senn_fast._heads.stack import Head, softmax
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._search.call import prepare
from senn_fast.integrations._radii import Radii

with needs_extra("mapie"):
    from mapie.conformity_scores import LACConformityScore

__all__ = ["HeadClassifier", "RadiusScore"]

_TIE = 1e-4
"""Logits this close may be ranked either way in float32."""


class HeadClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A trained head as a fitted scikit-learn classifier of activations, into 0, 1, ...

    Args:
        head: a torch module, any function on tensors, or a ``Head``.
        n_labels: how many labels it has.
    """

    def __init__(self, head: Any, n_labels: int) -> None:
        self.head, self.n_labels = head, n_labels

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(self.n_labels)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Array, y: Array | None = None) -> Self:
        """Do nothing: the head is trained already."""
        return self

    def predict_proba(self, X: Array) -> np.ndarray:
        rows = Activations(X)
        head = prepare(self.head, rows, None, "auto")
        if head.n_labels != self.n_labels:
            raise ValueError(f"the head has {head.n_labels} labels, not {self.n_labels}")
        result = np.empty((rows.n_rows, self.n_labels))

        def fill(batch: Batch) -> None:
            result[batch.rows] = softmax(head.logits(batch.on_host()))

        head.for_each_batch(fill, rows, 1, "predict_proba")
        return result

    def predict(self, X: Array) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)


class RadiusScore(LACConformityScore):  # type: ignore[misc]
    """``label_radius`` as the ``conformity_score`` of MAPIE's split or conditional classifier.

    The head is MAPIE's estimator: a ``HeadClassifier`` or a linear classifier of scikit-learn's,
    alone or as a pipeline's last step. The arguments are those of ``label_radius``. It derives from
    MAPIE's LAC score only because no other kind is let in for two classes.
    """

    def __init__(
        self, *, ball: Ball | None = None, method: str = "auto", backend: str = "auto"
    ) -> None:
        super().__init__()
        self._options = ball, method, backend
        self._columns: Names = None

    def set_ref_predictor(self, predictor: Any) -> None:
        """Take the head. MAPIE does not say later which of its classifiers is calling."""
        if predictor.cv != "prefit":
            raise ValueError("RadiusScore needs one trained head: use SplitConformalClassifier")
        earlier = getattr(self, "predictor", predictor)
        if earlier.single_estimator_ is not predictor.single_estimator_:
            raise ValueError(
                "this RadiusScore already serves another estimator, whose sets would now come from "
                "this one's head. Give each classifier a RadiusScore() of its own"
            )
        super().set_ref_predictor(predictor)

    def get_conformity_scores(
        self, y: Array, y_pred: Array, y_enc: Array | None = None, **given: Any
    ) -> np.ndarray:
        self._columns = header(given["X"])
        radii, rows = self._radii_of(given["X"])
        return real_array(radii(rows, y_enc), "radii")[:, None]

    def get_sets(
        self,
        X: Array,
        alpha_np: Array,
        y_pred_proba: Array,
        cv: Any,
        conformity_scores: Array,
        **_: Any,
    ) -> np.ndarray:
        """The split classifier knows its thresholds, so no radius is searched past them."""
        check_columns(header(X), self._columns, "X", "those at conformalize", same_input=True)
        self.quantiles_ = self.get_conformity_score_quantiles(conformity_scores, alpha_np)
        radii, rows = self._radii_of(X)
        sets = [real_array(radii.within(rows, x), "sets") for x in self.quantiles_.tolist()]
        return np.stack(sets, axis=2)

    def get_predictions(self, X: Array, alpha_np: Array, *_: Any, **given: Any) -> np.ndarray:
        """Return every label's radius, which the conditional classifier takes for probabilities."""
        check_columns(header(X), self._columns, "X", "those at conformalize", same_input=True)
        radii, rows = self._radii_of(X)
        return real_array(radii(rows), "radii")

    def get_conformity_score_quantiles(
        self, conformity_scores: Array, alpha_np: Array, *_: Any, **given: Any
    ) -> np.ndarray:
        scores = conformity_scores.ravel()
        return np.array([conformal_quantile(scores, alpha) for alpha in alpha_np])

    def get_prediction_sets(self, y_pred_proba: Array, *_: Any, **given: Any) -> np.ndarray:
        # Most radii are 0, and the conditional classifier's solver may end just below that.
        return np.asarray(y_pred_proba[..., None] <= np.maximum(self.quantiles_, 0))

    def _radii_of(self, X: Array) -> tuple[Radii, Array]:
        """Return the radii of the estimator's last step, and the rows that reach that step."""
        estimator = self.predictor.single_estimator_
        while isinstance(estimator, Pipeline):
            X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
        return Radii(_head_of(estimator, X), *self._options), X


def _head_of(estimator: Any, X: Array) -> Any:
    if isinstance(estimator, HeadClassifier):
        return estimator.head
    # One-against-one models, such as SVC, have coefficients for pairs of classes.
    if not hasattr(estimator, "coef_") or hasattr(estimator, "support_vectors_"):
        raise TypeError(
            f"RadiusScore cannot search through a {type(estimator).__name__}. Pass a linear "
            "classifier, or your head in a HeadClassifier"
        )
    weight = real_array(estimator.coef_, "the estimator's coef_")
    head = Head([weight], [np.broadcast_to(estimator.intercept_, len(weight))])
    logits = real_array(head(X), "logits")
    if logits.shape[1] == 1:
        logits = np.pad(logits, ((0, 0), (1, 0)))
    is_predicted = np.ravel(estimator.predict(X))[:, None] == estimator.classes_
    is_best = np.isclose(logits, logits.max(axis=1, keepdims=True), _TIE, _TIE)
    if not (is_predicted & is_best).any(axis=1).all():
        raise ValueError(
            f"the {type(estimator).__name__}'s predict does not follow its coef_, through which "
            "RadiusScore would search. Use senn_fast.ConformalPredictor, which follows predict"
        )
    return head
