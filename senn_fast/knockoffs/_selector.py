"""The knockoff filter as a scikit-learn selector."""

from collections.abc import Callable, Sequence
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
from senn_fast._paths.solver import load_lasso
from senn_fast.knockoffs import _decisions, _diagnostics, _random, _summary
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._response import N_FOLDS, Y_TYPES, Response
from senn_fast.knockoffs._scoring import ScoredDraw, Scorer
from senn_fast.knockoffs.samplers import SAMPLERS
from senn_fast.knockoffs.samplers._base import Sampler, SamplerOptions
from senn_fast.knockoffs.samplers._custom import CustomSampler
from senn_fast.knockoffs.samplers._gaussian import check_n_copies
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS
from senn_fast.knockoffs.statistics import STATISTICS, candidates
from senn_fast.knockoffs.statistics._custom import custom

MIN_ROWS = 2 * N_FOLDS


class KnockoffSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Selects the concepts that tell something about y beyond what the other concepts tell.

    Each concept is compared with knockoffs: copies that mimic it, but are drawn without seeing y.
    If they are exact, the expected fraction of selected concepts that are null is at most ``fdr``.
    Estimated knockoffs are approximate, so read ``summary()``. Fit on rows that did not train the
    concepts.

    ``sampler="gaussian", statistic="lasso", n_copies=1`` is the selection step of Algorithm 1 in
    Xu et al. (2023), whose q is ``fdr``. What an ``"auto"`` option picks may improve from release
    to release.

    Args:
        fdr: the false discovery rate to control.
        sampler: ``"copula"`` keeps each column's own distribution; ``"gaussian"`` keeps only means
            and covariances; ``"deep"`` trains a network, and draws one copy. ``"auto"`` is
            ``"gaussian"`` if ``covariance`` is given, and else ``"copula"``. A function
            ``(X, n_copies=..., random_state=...)`` returns ``(n_copies, n, p)`` knockoffs, as
            ``gaussian_knockoffs`` does; it is asked for one copy unless ``n_copies`` is given.
        s_method: ``"mvr"``, ``"maxent"``, ``"sdp"`` or ``"equi"``; see ``gaussian_knockoffs``.
        statistic: the model that measures importance. ``"auto"`` takes whichever of ``"linear"``,
            ``"additive"`` and ``"network"`` best predicts held-out rows. ``"lasso"`` and
            ``"path_entry"`` use the squared loss. A function ``(X, y)`` gets the columns and their
            copies side by side, shuffled, as a NumPy array, and returns an importance for each.
        n_copies: the knockoffs of each concept. No fewer than ``1 / (n_copies * fdr)`` concepts
            can be selected, so ``"auto"`` takes more copies for fewer concepts.
        n_draws: above 1, that many draws are aggregated, and the result depends less on the seed.
        groups: a label for each column. Groups are selected whole, and the rate is over groups.
        covariance: that of the columns, if it is known.
        y_type: ``"classes"`` or ``"numbers"``. To ``"auto"``, strings, whole numbers and any two
            values are classes.
        random_state: a seed or a NumPy generator. No global generator is used.
        backend: that of the lasso kernel.

    Attributes:
        statistics_: each concept's W (see ``knockoff_threshold``); with several draws, its mean
            e-value.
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
        sampler: str | Callable[..., Array] = "auto",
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
        X, y = self._check_input(X, y)
        columns = Columns.of(X, self.groups)
        device, fdr = columns.values.device, options.false_discovery_rate(self.fdr)
        response = Response.of(y, self.y_type, len(X), device)
        n_copies, scorer = self._resolve_n_copies(columns), self._scorer(columns, response)
        sampler_seed, *seeds = _random.root(self.random_state).spawn(1 + int(self.n_draws))
        stream, title = _random.Stream(sampler_seed, device), "draws" if len(seeds) > 1 else None

        with torch.autocast(device.type, enabled=False):
            sampler = self._fit_sampler(X, columns, n_copies, stream)
            info = Bunch(fdr=fdr, sampler=self._sampler_name(), shrinkage=sampler.shrinkage)
            info.update(columns.check_degenerate(), discrete=_diagnostics.discrete(columns))

            # Sample and score, a batch of draws at a time to bound the memory.
            draws: list[ScoredDraw] = []
            with progress(len(seeds), title, "draw") as advance:
                while some := seeds[len(draws) : len(draws) + scorer.batch_size(n_copies)]:
                    batch = [columns.augment(sampler.sample(stream)) for _ in some]
                    if not draws:
                        info.update(self._diagnose(columns, batch[0][1]))
                    draws += self._score(scorer, batch, some, columns, sampler)
                    advance(len(some))
            self._evidence_ = scorer.evidence(draws)

            # Decide, and find the direction of each selected concept's effect.
            statistics, self.threshold_ = _decisions.decide(self._evidence_, as_fraction(fdr))
            selected = statistics >= self.threshold_
            slopes = columns.expand_slopes(self._slopes(columns, response, selected), selected)

        info.update(models=[draw.statistic for draw in draws], held_out_loss=draws[0].losses)
        info.update(groups=columns.expand(columns.groups + 1) - 1, slopes=slopes)
        self.statistics_, self.signs_ = columns.expand(statistics), np.sign(slopes).astype(np.int64)
        self.classes_, self.n_copies_, self.diagnostics_ = response.classes, n_copies, info
        return self

    def summary(self) -> str:
        """Return what was selected, the guarantee, and any reasons for caution, in words."""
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
        options.choice(self.s_method, "s_method", S_METHODS)
        options.choice(self.y_type, "y_type", Y_TYPES)
        options.count(self.n_draws, "n_draws")
        for name, table in ("sampler", SAMPLERS), ("statistic", STATISTICS):
            if not callable(value := getattr(self, name)):
                options.choice(value, f"{name}, unless it is a function,", ["auto", *table])
        if not (isinstance(self.n_copies, str) and self.n_copies == "auto"):
            check_n_copies(self.n_copies, "n_copies, unless it is 'auto',")
        sampler, given = SAMPLERS.get(self._sampler_name(), Sampler), f"sampler={self.sampler!r}"
        if sampler.single_copy and self.n_copies not in ("auto", 1):
            raise ValueError(f"{given} draws one copy; pass n_copies=1, or sampler='copula'")
        if self.covariance is not None and not sampler.accepts_covariance:
            raise ValueError(f"covariance is of no use to {given}; pass sampler='gaussian'")
        if callable(self.sampler) and self.s_method != "mvr":
            raise ValueError(f"s_method is of no use to {given}; leave it out")

    def _check_input(self, X: Array, y: Array) -> tuple[Array, Array]:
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

    def _sampler_name(self) -> str:
        if callable(self.sampler):
            return "custom"
        default = "copula" if self.covariance is None else "gaussian"
        return default if self.sampler == "auto" else self.sampler

    def _resolve_n_copies(self, columns: Columns) -> int:
        if self.n_copies != "auto":
            return int(self.n_copies)
        if callable(self.sampler) or SAMPLERS[self._sampler_name()].single_copy:
            return 1
        fdr, n_groups = options.false_discovery_rate(self.fdr), int(columns.groups.max()) + 1
        return _decisions.auto_n_copies(n_groups, as_fraction(fdr), int(self.n_draws))

    def _fit_sampler(
        self, X: Array, columns: Columns, n_copies: int, stream: _random.Stream
    ) -> Sampler:
        if callable(self.sampler):
            return CustomSampler(self.sampler, X, columns, n_copies)
        settings = SamplerOptions(self.s_method, n_copies, self.covariance)
        return SAMPLERS[self._sampler_name()](columns, settings, stream)

    def _scorer(self, columns: Columns, response: Response) -> Scorer:
        solver = load_lasso(self.backend, device_of(columns.values))
        if callable(self.statistic):
            statistics = {"custom": custom(self.statistic, columns)}
        else:
            statistics = candidates(self.statistic)
        return Scorer(statistics, response, columns.groups, solver)

    def _diagnose(self, columns: Columns, copy: torch.Tensor) -> dict[str, Any]:
        if callable(self.sampler):
            _diagnostics.warn_unless_second_order(columns, copy)
        likeness = columns.expand(_diagnostics.likeness(columns, copy))
        return {"mismatch": _diagnostics.mismatch(columns, copy), "likeness": likeness}

    # StreamingSelector overrides the next two, to use rows that are not in memory.

    def _score(
        self,
        scorer: Scorer,
        batch: Sequence[torch.Tensor],
        seeds: Sequence[np.random.SeedSequence],
        columns: Columns,
        sampler: Sampler,
    ) -> list[ScoredDraw]:
        return scorer.score(batch, seeds)

    def _slopes(self, columns: Columns, response: Response, selected: np.ndarray) -> np.ndarray:
        return response.slopes(columns.values[selected])
