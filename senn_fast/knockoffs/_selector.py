"""The knockoff filter as a scikit-learn selector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from senn_fast._core import options, tables
from senn_fast._core.arrays import Array, Kind, sliceable
from senn_fast._core.batches import progress
from senn_fast._core.devices import device_of, to_numpy
from senn_fast._core.quantile import as_fraction
from senn_fast._paths.solver import LassoSolver, load_lasso
from senn_fast.knockoffs import _diagnostics, _filter, _random, _samplers, _statistics, _summary
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._draw import Draw, contest, draws_at_once
from senn_fast.knockoffs._gaussian import copy_count
from senn_fast.knockoffs._response import N_FOLDS, Y_TYPES, Response
from senn_fast.knockoffs._s_matrix import S_METHODS

MIN_ROWS = 2 * N_FOLDS


class KnockoffSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Selects the concepts that tell something about y beyond what the other concepts tell.

    Each concept competes with knockoffs: copies that mimic it, but are drawn without seeing y.
    If they are exact, the expected share of selected concepts that are null is at most ``fdr``.
    Estimated knockoffs are approximate, so read ``summary()``. Fit on rows that did not train the
    concepts.

    ``sampler="gaussian", statistic="lasso", n_copies=1`` is the selection step of Algorithm 1 in
    Xu et al. (2023), whose q is ``fdr``. What an ``"auto"`` option picks may improve from release
    to release.

    Args:
        fdr: the false discovery rate to hold.
        sampler: ``"copula"`` keeps each column's own distribution; ``"gaussian"`` keeps only means
            and covariances; ``"deep"`` trains a network, and draws one copy. ``"auto"`` is
            ``"gaussian"`` if ``covariance`` is given, and else ``"copula"``.
        s_method: ``"mvr"``, ``"maxent"``, ``"sdp"`` or ``"equi"``; see ``gaussian_knockoffs``.
        statistic: the model that measures importance. ``"auto"`` takes whichever of ``"linear"``,
            ``"additive"`` and ``"network"`` best predicts held-out rows. ``"lasso"`` and
            ``"path_entry"`` use the squared loss. A function ``(X, y)`` gets the columns and their
            copies side by side, shuffled, as a NumPy array, and returns an importance for each.
        n_copies: the knockoffs of each concept. No fewer than ``1 / (n_copies * fdr)`` concepts
            can be selected, so ``"auto"`` takes more copies for fewer concepts.
        n_draws: above 1, that many draws are pooled, and the result depends less on the seed.
        groups: a label for each column. Groups are selected whole, and the rate is over groups.
        covariance: that of the columns, if it is known.
        y_type: ``"classes"`` or ``"numbers"``. To ``"auto"``, strings, whole numbers and any two
            values are classes.
        random_state: a seed or a NumPy generator. No global generator is used.
        backend: that of the lasso kernel.

    Attributes:
        statistics_: each concept's lead over its best copy, or minus the best copy's lead; with
            several draws, its mean e-value.
        threshold_: the concepts with ``statistics_ >= threshold_`` are selected.
        signs_: 1 or -1 for a selected concept that raises or lowers y, or the odds of the last
            class, and 0 for the rest. With more than two classes, one row for each.
        classes_: the sorted classes, or ``None`` if y is numbers.
        n_copies_: the number of copies.
        diagnostics_: the figures behind ``summary()``, by name.
    """

    def __init__(
        self,
        fdr: float = 0.1,
        *,
        sampler: str = "auto",
        s_method: str = "mvr",
        statistic: str | Callable[[np.ndarray, np.ndarray], Array] = "auto",
        n_copies: int | str = "auto",
        n_draws: int = 1,
        groups: Array | None = None,
        covariance: Array | None = None,
        y_type: str = "auto",
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.fdr = fdr
        self.sampler = sampler
        self.s_method = s_method
        self.statistic = statistic
        self.n_copies = n_copies
        self.n_draws = n_draws
        self.groups = groups
        self.covariance = covariance
        self.y_type = y_type
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Array, y: Array) -> Self:
        """Select among ``(n, p)`` activations ``X`` for ``(n,)`` labels or numbers ``y``."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._check_options()
        values, y = self._checked(X, y)
        columns = Columns.of(values, self.groups)
        response = Response.of(y, self.y_type, len(values), columns.values.device)
        with torch.autocast(columns.values.device.type, enabled=False):
            self._select(columns, response)
        return self

    def summary(self) -> str:
        """Return what was selected, what that promises, and any reasons for caution, in words."""
        check_is_fitted(self)
        return _summary.as_text(self)

    def _repr_html_(self) -> str:
        if self.__sklearn_is_fitted__():
            return _summary.as_html(self)
        settings = [(name, f"{value!r:.200}") for name, value in self.get_params().items()]
        return tables.as_html([("setting", "value"), *settings], "KnockoffSelector, not fitted")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def transform(self, X: Array) -> Array:
        """Return the selected columns, as the kind of array that ``X`` is."""
        check_is_fitted(self)
        library = Kind.of(X).library
        if library == "numpy" or X.ndim != 2:
            return super().transform(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return (X.iloc if library == "pandas" else X)[:, self.get_support(indices=True).tolist()]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.statistics_ >= self.threshold_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "diagnostics_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_options(self) -> None:
        options.false_discovery_rate(self.fdr)
        options.choice(self.sampler, "sampler", ["auto", *_samplers.SAMPLERS])
        options.choice(self.s_method, "s_method", S_METHODS)
        options.choice(self.y_type, "y_type", Y_TYPES)
        options.count(self.n_draws, "n_draws")
        if not callable(self.statistic):
            choices = ["auto", *_statistics.STATISTICS]
            options.choice(self.statistic, "statistic, unless it is a function,", choices)
        if not (isinstance(self.n_copies, str) and self.n_copies == "auto"):
            copy_count(self.n_copies, "n_copies, unless it is 'auto',")
        if self.sampler == "deep" and self.n_copies not in ("auto", 1):
            raise ValueError("sampler='deep' draws one copy; pass n_copies=1, or sampler='copula'")
        if self.sampler not in ("auto", "gaussian") and self.covariance is not None:
            raise ValueError(
                f"covariance is of no use to sampler={self.sampler!r}; pass sampler='gaussian'"
            )

    def _checked(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Record X's width and names, and apply scikit-learn's conventions for shapes."""
        if y is None:
            raise ValueError("KnockoffSelector requires y to be passed, but the target y is None")
        is_plain = Kind.of(X).library == "numpy"
        shape = sliceable(X, "X").shape
        if len(shape) != 2:
            raise ValueError(f"X must have shape (rows, concepts), got {tuple(shape)}")
        checks = {"ensure_all_finite": False} if is_plain else {"skip_check_array": True}
        X = validate_data(self, X, **checks)
        if shape[0] < MIN_ROWS:
            raise ValueError(f"X has {shape[0]} sample(s), and selection needs {MIN_ROWS}")
        y = to_numpy(sliceable(y, "y"))
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _select(self, columns: Columns, response: Response) -> None:
        fdr = options.false_discovery_rate(self.fdr)
        n_draws, n_groups = int(self.n_draws), int(columns.groups.max()) + 1
        name = "copula" if self.covariance is None else "gaussian"
        name = name if self.sampler == "auto" else self.sampler
        enough = 1 if name == "deep" else _filter.auto_copies(n_groups, as_fraction(fdr), n_draws)
        n_copies = enough if self.n_copies == "auto" else int(self.n_copies)
        candidates = self._candidates(columns)
        solver = load_lasso(self.backend, device_of(columns.values))
        first, *seeds = _random.root(self.random_state).spawn(1 + n_draws)
        stream = _random.Stream(first, columns.values.device)
        sampler = _samplers.fitted(name, columns, self.s_method, n_copies, stream, self.covariance)
        found = Bunch(fdr=fdr, sampler=name, shrinkage=sampler.correlation.shrinkage)
        found.update(columns.flaws(), discrete=columns.named(_diagnostics.discrete(columns)))

        draws: list[Draw] = []
        at_once = draws_at_once(1 + n_copies, len(columns.values), len(response.codes), solver)
        with progress(n_draws, "draws" if n_draws > 1 else None, "draw") as advance:
            while some := seeds[len(draws) : len(draws) + at_once]:
                stacks = [torch.cat([columns.values[None], sampler.sample(stream)]) for _ in some]
                if not draws:
                    found.mismatch = _diagnostics.mismatch(columns, stacks[0][1])
                    found.likeness = columns.spread(_diagnostics.likeness(columns, stacks[0][1]))
                draws += self._contest(stacks, columns, sampler, response, candidates, solver, some)
                advance(len(some))
        found.models = [draw.model for draw in draws]
        found.held_out_loss = draws[0].losses
        found.groups = columns.spread(columns.groups + 1) - 1

        if n_draws == 1:
            statistics = draws[0].statistics
            self.threshold_ = _filter.threshold(statistics, as_fraction(fdr), n_copies)
        else:
            each = [draw.statistics for draw in draws]
            statistics, self.threshold_ = _filter.pooled(each, as_fraction(fdr), n_copies)
        statistics = statistics[columns.groups]
        self.statistics_ = columns.spread(statistics)
        selected = statistics >= self.threshold_
        found.slopes = _spread(
            columns, self._selected_slopes(columns, response, selected), selected
        )
        self.signs_ = np.sign(found.slopes).astype(np.int64)
        self.classes_, self.n_copies_, self.diagnostics_ = response.classes, n_copies, found

    def _contest(
        self,
        stacks: Sequence[torch.Tensor],
        columns: Columns,
        sampler: _samplers.Sampler,
        response: Response,
        candidates: Mapping[str, _statistics.Statistic],
        solver: LassoSolver,
        seeds: Sequence[np.random.SeedSequence],
    ) -> list[Draw]:
        return contest(stacks, columns.groups, response, candidates, solver, seeds)

    def _selected_slopes(
        self, columns: Columns, response: Response, selected: np.ndarray
    ) -> np.ndarray:
        return response.slopes(columns.values[selected])

    def _candidates(self, columns: Columns) -> dict[str, _statistics.Statistic]:
        if callable(self.statistic):
            return {"custom": _statistics.users_own(self.statistic, columns)}
        return _statistics.named(self.statistic)


def _spread(columns: Columns, own: np.ndarray, selected: np.ndarray) -> np.ndarray:
    slopes = np.zeros((*own.shape[:-1], len(selected)))
    slopes[..., selected] = own
    return columns.spread(slopes) * columns.scale.sign().numpy(force=True)
