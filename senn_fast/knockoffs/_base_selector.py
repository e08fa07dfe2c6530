"""What the selectors share: scikit-learn's interface, selection by class, and deciding again."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from senn_fast._core import options, tables
from senn_fast._core.arrays import (
    Array,
    Kind,
    column_names,
    flattened,
    header,
    sliceable,
    unless_positions,
)
from senn_fast._core.columns import check_columns, positions_by_name
from senn_fast._core.devices import to_numpy
from senn_fast._core.quantile import as_fraction
from senn_fast._core.sparse import is_sparse
from senn_fast._core.warn import warn
from senn_fast._inputs.targets import as_names
from senn_fast._ops.paths import check_names
from senn_fast.knockoffs import _limits, _matrices, _summary
from senn_fast.knockoffs._response import N_FOLDS, Y_TYPES, Response

MIN_ROWS = 2 * N_FOLDS

_AS_IT_IS = {"dtype": None, "accept_sparse": ["csr", "csc"]}


class Decision(NamedTuple):
    """One output's selection, over the user's columns.

    Attributes:
        values: ``(p,)`` statistics or p-values, which ``threshold`` cuts.
        slopes: ``(p,)``, or ``(classes, p)`` for more than two; 0 where not selected.
    """

    values: np.ndarray
    threshold: float
    slopes: np.ndarray


class Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """A fit keeps its evidence about each output: y as a whole, or each class against the rest."""

    fdr: float
    y_type: str
    groups: Array | None
    per_class: bool = False
    concept_names: Sequence[str] | None = None
    _concept_names: tuple[str, ...] | None = None
    classes_: Any
    threshold_: Any
    diagnostics_: Bunch

    def get_support(self, indices: bool = False, *, label: Any = None) -> np.ndarray:
        """Return a mask of the selected concepts, or their indices.

        After a fit with ``per_class=True`` they are those of the class ``label``. Without one, they
        are those selected for any class, among which the FDR is not controlled.
        """
        check_is_fitted(self)
        mask = self._get_support_mask() if label is None else self._support()[self._row_of(label)]
        return np.flatnonzero(mask) if indices else mask

    def select(self, fdr: float) -> Self:
        """Return a fitted copy that selects at another ``fdr``, from the evidence of this fit.

        The guarantee is for a rate that was chosen without looking at what it selects. The number
        of knockoffs stays what ``"auto"`` took for the first rate.
        """
        check_is_fitted(self)
        other, parameters = copy.copy(self), self.get_params(deep=False)
        for name, value in vars(self).items():
            if name not in parameters:  # the fit, and settings such as that of set_output
                setattr(other, name, copy.deepcopy(value))
        other.fdr = fdr
        other._decide(other.diagnostics_)
        return other

    def summary(self) -> str:
        """Return what was selected, the guarantee, and any reasons for caution, in words."""
        check_is_fitted(self)
        return _summary.as_text(self, self._wording())

    def table(self) -> Any:
        """Return ``signs_`` as a pandas frame: classes by the concepts that were selected.

        A cell is 1 if the concept favours the class, -1 if it counts against it, and 0 if it was
        not selected for it. A quantity has the one row ``"y"``.
        """
        import pandas as pd

        selected = self.get_support(indices=True)
        signs, labels = np.atleast_2d(self.signs_)[:, selected], self.classes_
        if labels is not None and len(signs) == 1:
            signs = np.concatenate([-signs, signs])
        rows = pd.Index(["y"] if labels is None else labels, name="class")
        return pd.DataFrame(signs, rows, pd.Index(self._names()[selected], name="concept"))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the selected concepts, from ``concept_names`` if it was given."""
        names = super().get_feature_names_out(input_features)
        return names if self._concept_names is None else self._names()[self.get_support()]

    def transform(self, X: Array) -> Array:
        """Return the selected columns, as the kind of array that ``X`` is.

        If both this ``X`` and that of the fit name their columns, they are found by name.
        """
        selected, library = self.get_support(indices=True), Kind.of(X).library
        given = X
        if library == "numpy" or X.ndim != 2:
            library, X = "numpy", check_array(X, input_name="X", estimator=self, **_AS_IT_IS)
        selected = self._places_in(given)[selected]
        if not len(selected):
            warn(
                f"{type(self).__name__} selected no concept at fdr={self.diagnostics_.fdr}, so "
                "transform returns no columns. summary() says why"
            )
        if library == "torch" and is_sparse(X):
            return X.to_sparse_coo().index_select(1, torch.as_tensor(selected, device=X.device))
        return (X.iloc if library == "pandas" else X)[:, selected.tolist()]

    def _places_in(self, X: Array) -> np.ndarray:
        """Return where X has each column of the fit, or raise if it lacks one."""
        names, fitted = header(X), getattr(self, "_header", None)
        if names and fitted and names != fitted and unless_positions(fitted):
            places = positions_by_name(names, fitted)
            if places is not None:
                return np.array(places)
        validate_data(self, X, reset=False, skip_check_array=True)
        check_columns(names, fitted, "X", "those at fit", same_input=True)
        return np.arange(self.n_features_in_)

    @abstractmethod
    def _decisions(self, fdr: Fraction, info: Bunch) -> Sequence[Decision]:
        """Return each output's decision."""

    @abstractmethod
    def _set_values(self, values: np.ndarray) -> None:
        """Keep the decisions' values, ``(p,)`` or ``(classes, p)``."""

    @abstractmethod
    def _support(self) -> np.ndarray:
        """Return the mask of the selected: ``(p,)``, or ``(classes, p)`` for a fit by class."""

    @abstractmethod
    def _wording(self) -> _summary.Wording: ...

    def _start_fit(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Forget any fit, check the input, and record X's width and names."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._check_options()
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        n_rows, n_columns = _matrices.shape(X)
        _limits.check_width(n_columns)
        self._header = header(X)
        check_columns(header(getattr(self, "covariance", None)), self._header, "covariance", "X")
        check_names(X, y, self.groups)
        self._concept_names = as_names(self.concept_names, "concept_names")
        if self._concept_names is not None and len(self._concept_names) != n_columns:
            raise ValueError(
                f"concept_names has {len(self._concept_names)} names, and X has {n_columns} columns"
            )
        check_columns(self._concept_names, column_names(X), "concept_names", "X", may_rename=True)
        is_plain = Kind.of(X).library == "numpy" and not is_sparse(X)
        checks = {"ensure_all_finite": False} if is_plain else {"skip_check_array": True}
        X = validate_data(self, X, **checks)
        if n_rows < MIN_ROWS:
            raise ValueError(f"X has {n_rows} sample(s), and selection needs {MIN_ROWS}")
        y = to_numpy(sliceable(y, "y") if header(y) is None else flattened(y, "y"))
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _names(self) -> np.ndarray:
        """Return each concept's name, or else its position."""
        of_columns = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        return np.array(self._concept_names or of_columns, object)

    def _named(self, columns: Any) -> Any:
        return replace(columns, names=self._concept_names or columns.names)

    def _check_options(self) -> None:
        options.false_discovery_rate(self.fdr)
        options.choice(self.y_type, "y_type", Y_TYPES)
        options.flag(self.per_class, "per_class")

    def _outputs(self, y: np.ndarray, n_rows: int, device: torch.device) -> list[Response]:
        response = Response.of(y, self.y_type, n_rows, device)
        self.classes_ = response.classes
        return response.against_the_rest() if self.per_class else [response]

    def _decide(self, info: Bunch) -> None:
        """Set the fitted attributes that depend on ``fdr``, and last of all ``diagnostics_``."""
        info.fdr = options.false_discovery_rate(self.fdr)
        decisions = self._decisions(as_fraction(info.fdr), info)
        if not info.per_class:
            values, self.threshold_, info.slopes = decisions[0]
        else:
            if len(decisions) == 1:  # of two classes, each is the other's rest
                decisions = [decisions[0]._replace(slopes=-decisions[0].slopes), *decisions]
            values, self.threshold_, info.slopes = map(np.array, zip(*decisions, strict=True))
        self._set_values(values)
        self.signs_, self.diagnostics_ = np.sign(info.slopes).astype(np.int64), info

    def _row_of(self, label: Any) -> int:
        if not np.ndim(self.threshold_):
            raise ValueError("label needs a selection for each class; fit with per_class=True")
        labels = self.classes_.tolist()
        if np.ndim(label) or label not in labels:
            raise ValueError(f"label must be one of {_summary.listed(labels)}; got {label!r}")
        return labels.index(label)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.atleast_2d(self._support()).max(0)

    def _repr_html_(self) -> str:
        if self.__sklearn_is_fitted__():
            return _summary.as_html(self, self._wording())
        settings = [(name, f"{value!r:.200}") for name, value in self.get_params().items()]
        title = f"{type(self).__name__}, not fitted"
        return tables.as_html([("setting", "value"), *settings], title)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "diagnostics_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
