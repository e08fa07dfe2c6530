"""The knockoff filter as a scikit-learn selector."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.utils import Bunch

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array
from senn_fast._core.batches import progress
from senn_fast._core.devices import device_of
from senn_fast._core.quantile import as_fraction
from senn_fast._paths.gram import gram
from senn_fast._paths.solver import load_lasso
from senn_fast.knockoffs import _decisions, _diagnostics, _limits, _matrices, _random, _wording
from senn_fast.knockoffs._base_selector import Decision, Selector
from senn_fast.knockoffs._collinear import RecyclingSampler, Screened, are_collinear, screened
from senn_fast.knockoffs._columns import BaseColumns, Columns
from senn_fast.knockoffs._evidence import Moments
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._scoring import ScoredDraw, Scorer, ScreeningScorer, evidence_of
from senn_fast.knockoffs._sparse_columns import SparseColumns
from senn_fast.knockoffs._summary import Wording
from senn_fast.knockoffs.samplers import SAMPLERS
from senn_fast.knockoffs.samplers._base import Sampler, SamplerOptions
from senn_fast.knockoffs.samplers._custom import CustomSampler
from senn_fast.knockoffs.samplers._factor import FactorSampler
from senn_fast.knockoffs.samplers._gaussian import check_n_copies
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS
from senn_fast.knockoffs.statistics import STATISTICS, candidates
from senn_fast.knockoffs.statistics._custom import custom

_SAMPLERS = {**SAMPLERS, "factor": FactorSampler}

_Seeds: TypeAlias = Sequence[np.random.SeedSequence]


class KnockoffSelector(Selector):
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
        per_class: whether to test each class against the rest, on shared knockoffs. The rate is
            then controlled within each class.
        sampler: ``"copula"`` keeps each column's own distribution; ``"gaussian"`` keeps only means
            and covariances; ``"deep"`` trains a network, and draws one copy; ``"factor"`` is for
            very many columns, keeps them sparse, and runs on the host. ``"auto"`` is ``"gaussian"``
            if ``covariance`` is given, ``"factor"`` above 2,048 columns or for a large sparse X,
            and else ``"copula"``, after screening if each column is nearly a function of the rest:
            a concept is then tested given the others that pass. A function
            ``(X, n_copies=..., random_state=...)`` returns ``(n_copies, n, p)`` knockoffs, as
            ``gaussian_knockoffs`` does; it is asked for one copy unless ``n_copies`` is given.
        s_method: ``"mvr"``, ``"maxent"``, ``"sdp"`` or ``"equi"``; see ``gaussian_knockoffs``.
        statistic: the model that measures importance. ``"auto"`` takes whichever of ``"linear"``,
            ``"additive"`` and ``"network"`` best predicts held-out rows. ``"lasso"`` and
            ``"path_entry"`` use the squared loss. A function ``(X, y)`` gets the columns and their
            copies side by side, shuffled, as a NumPy array, and returns an importance for each.
        n_copies: the knockoffs of each concept. No fewer than ``1 / (n_copies * fdr)`` concepts
            can be selected, so ``"auto"`` takes enough for two, unless X is very large.
        n_draws: above 1, that many draws are aggregated, and the result depends less on the seed.
        groups: a label for each column. Groups are selected whole, and the rate is over groups.
            By default, each set of linearly dependent columns is one.
        covariance: that of the columns, if it is known.
        y_type: ``"classes"`` or ``"numbers"``. To ``"auto"``, classes are strings, any two
            values, up to 20 whole numbers, or more that count from 0 or 1. It refuses whole numbers
            that may be either.
        concept_names: a name for each column, for summaries, tables and plots.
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

    With ``per_class=True``, the first three have a row or an entry for each class.
    """

    def __init__(
        self,
        fdr: float = 0.1,
        *,
        per_class: bool = False,
        sampler: str | Callable[..., Array] = "auto",
        s_method: str = "mvr",
        statistic: str | Callable[[np.ndarray, np.ndarray], Array] = "auto",
        n_copies: int | str = "auto",
        n_draws: int = 1,
        groups: Array | None = None,
        covariance: Array | None = None,
        y_type: str = "auto",
        concept_names: Sequence[str] | None = None,
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.fdr = fdr
        self.per_class = per_class
        self.sampler = sampler
        self.s_method = s_method
        self.statistic = statistic
        self.n_copies = n_copies
        self.n_draws = n_draws
        self.groups = groups
        self.covariance = covariance
        self.y_type = y_type
        self.concept_names = concept_names
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Array, y: Array) -> Self:
        """Select among ``(n, p)`` activations ``X``, dense or sparse, for labels or numbers."""
        X, y = self._start_fit(X, y)
        name = self._sampler_name(X)
        columns = self._named(self._columns(X, name))
        is_screened = self.sampler == "auto" and name == "copula" and are_collinear(columns)
        degenerate = columns.check_degenerate(with_dependent=not is_screened)
        info = Bunch(per_class=bool(self.per_class), sampler=name, passed=None, **degenerate)
        if self.groups is None and not is_screened:
            columns = columns.with_dependent_grouped()
        self.n_copies_ = n_copies = self._n_copies(columns, name)
        device = columns.scale.device
        outputs = self._outputs(y, X.shape[0], device)
        sampler_seed, *seeds = _random.root(self.random_state).spawn(1 + int(self.n_draws))
        stream = _random.Stream(sampler_seed, device)

        with tensors.full_precision(device):
            if is_screened:
                draws, figures = self._screened_draws(columns, outputs, stream, seeds)
            else:
                sampler = self._fit_sampler(X, name, columns, n_copies, stream)
                scorer = self._scorer(columns, outputs)
                score = functools.partial(self._score, scorer, columns=columns, sampler=sampler)
                size = scorer.batch_size(n_copies)
                draws, figures = _draws(columns, sampler, score, size, stream, seeds)
            evidence = evidence_of(draws, columns.groups)
            if self._may_compare_halves(name, n_copies):
                shape = len(draws), 1 + n_copies, columns.groups.max() + 1
                evidence = evidence._replace(tie_breaks=stream.uniform(*shape).numpy(force=True))
            self._moments_ = [
                self._moments(columns, evidence.candidates(output), output, response)
                for output, response in enumerate(outputs)
            ]

        self._evidence_, self._map_ = evidence, columns.map
        info.update(figures, models=[output.statistic for draw in draws for output in draw])
        info.update(held_out_loss=draws[0][0].losses, groups=self._map_.expand(columns.groups, -1))
        self._decide(info)
        return self

    def _screened_draws(
        self, columns: Columns, outputs: list[Response], stream: _random.Stream, seeds: _Seeds
    ) -> tuple[list[list[ScoredDraw]], dict[str, Any]]:
        """Give each output knockoffs of the columns that pass its own screening."""
        by_output, masks, figures = [], [], []
        with progress(len(outputs), "classes" if len(outputs) > 1 else None, "class") as advance:
            for response in outputs:
                screening = screened(columns, response, stream)
                draws, own = self._draws_of_passed(columns, screening, response, stream, seeds)
                by_output.append(draws)
                masks.append(screening.passed)
                figures.append(own)
                advance(1)
        merged = _diagnostics.of_screened(columns, masks, figures)
        n_rows = len(self.classes_) if self.per_class else 1
        by_class = np.resize(columns.map.expand(np.array(masks)), (n_rows, self.n_features_in_))
        merged["passed"] = by_class if self.per_class else by_class[0]
        return [list(draw) for draw in zip(*by_output, strict=True)], merged

    def _draws_of_passed(
        self,
        columns: Columns,
        screening: Screened,
        response: Response,
        stream: _random.Stream,
        seeds: _Seeds,
    ) -> tuple[list[ScoredDraw], dict[str, Any]]:
        """Return one output's draws, in which the other columns have an importance of 0."""
        importances = np.zeros((len(seeds), 1 + self.n_copies_, len(columns.groups)))
        if not screening.passed.any():
            return [ScoredDraw(zeros, "none", {}) for zeros in importances], {}
        passed, settings = screening.of(columns), SamplerOptions(self.s_method, self.n_copies_)
        sampler = RecyclingSampler(passed, settings, stream, screening.rows)
        scorer = self._scorer(passed, [response])
        size = scorer.batch_size(self.n_copies_)
        draws, figures = _draws(passed, sampler, scorer.score, size, stream, seeds)
        importances[..., screening.passed] = [draw.importances for (draw,) in draws]
        pairs = zip(draws, importances, strict=True)
        return [draw._replace(importances=own) for (draw,), own in pairs], figures

    def _decisions(self, fdr: Fraction, info: Bunch) -> list[Decision]:
        decisions, n_compared = [], []
        for output, moments in enumerate(self._moments_):
            statistics, threshold = _decisions.decide(self._evidence_, fdr, output)
            slopes = self._map_.expand_slopes(moments.slopes(statistics >= threshold))
            decisions.append(Decision(self._map_.expand(statistics), threshold, slopes))
            n_compared.append(int(_decisions.copies_compared(self._evidence_, fdr, output)[0]))
        is_by_class = info.per_class
        info.n_compared = (
            np.resize(n_compared, len(self.classes_)) if is_by_class else n_compared[0]
        )
        return decisions

    def _set_values(self, values: np.ndarray) -> None:
        self.statistics_ = values

    def _support(self) -> np.ndarray:
        return self.statistics_ >= np.expand_dims(self.threshold_, -1)

    def _wording(self) -> Wording:
        return _wording.of_knockoffs(self)

    def _check_options(self) -> None:
        super()._check_options()
        options.choice(self.s_method, "s_method", S_METHODS)
        options.count(self.n_draws, "n_draws")
        for name, table in ("sampler", _SAMPLERS), ("statistic", STATISTICS):
            if not callable(value := getattr(self, name)):
                options.choice(value, f"{name}, unless it is a function,", ["auto", *table])
        if not (isinstance(self.n_copies, str) and self.n_copies == "auto"):
            check_n_copies(self.n_copies, "n_copies, unless it is 'auto',")
        sampler = CustomSampler if callable(self.sampler) else _SAMPLERS.get(self.sampler)
        if sampler is None:
            return
        given = f"sampler={self.sampler!r}"
        if sampler.single_copy and self.n_copies not in ("auto", 1):
            raise ValueError(f"{given} draws one copy; pass n_copies=1, or sampler='copula'")
        if self.covariance is not None and not sampler.accepts_covariance:
            raise ValueError(f"covariance is of no use to {given}; pass sampler='gaussian'")
        if self.s_method != "mvr" and not sampler.uses_s_matrix:
            raise ValueError(f"s_method is of no use to {given}; leave it out")

    def _sampler_name(self, X: Array) -> str:
        if self.sampler != "auto":
            return "custom" if callable(self.sampler) else self.sampler
        if self.covariance is not None:
            return "gaussian"
        # The factor model has no S matrix to choose, and would take a GPU's arrays to the host.
        most = _limits.MAX_DENSE_COLUMNS if _matrices.on_gpu(X) else _limits.MOST_COPULA_COLUMNS
        return "factor" if self.s_method == "mvr" and _matrices.is_wide(X, most) else "copula"

    def _columns(self, X: Array, sampler: str) -> Any:
        """Return the columns, unless memory cannot hold them with their copies."""
        if sampler == "factor":
            sparse = SparseColumns.of(X, self.groups)
            _limits.check_sparse(len(sparse.originals.values), self._n_copies(sparse, sampler))
            return sparse
        least = 1 if self.n_copies == "auto" else int(self.n_copies)
        _limits.check_dense(X.shape[0], X.shape[1], least, on_gpu=_matrices.on_gpu(X))
        return Columns.of(X, self.groups)

    def _n_copies(self, columns: Any, sampler: str) -> int:
        if self.n_copies != "auto":
            return int(self.n_copies)
        if sampler == "custom" or _SAMPLERS[sampler].single_copy:
            return 1
        if sampler == "factor":
            affordable = _limits.SPARSE_VALUES // len(columns.originals.values) - 1
        else:
            affordable = _limits.DENSE_VALUES // math.prod(columns.values.shape) - 1
        fdr, n_groups = options.false_discovery_rate(self.fdr), int(columns.groups.max()) + 1
        return _decisions.auto_n_copies(n_groups, as_fraction(fdr), affordable)

    def _may_compare_halves(self, sampler: str, n_copies: int) -> bool:
        """Screening leaves most copies unranked, and a user's importances have an unknown scale."""
        is_built_in = sampler != "factor" and not callable(self.statistic)
        return self.n_copies == "auto" and is_built_in and _decisions.has_halves(n_copies)

    def _fit_sampler(
        self, X: Array, name: str, columns: Any, n_copies: int, stream: _random.Stream
    ) -> Sampler:
        if callable(self.sampler):
            return CustomSampler(self.sampler, X, columns, n_copies)
        settings = SamplerOptions(self.s_method, n_copies, self.covariance)
        return _SAMPLERS[name](columns, settings, stream)

    def _scorer(self, columns: BaseColumns, outputs: list[Response]) -> Scorer:
        solver = load_lasso(self.backend, device_of(columns.scale))
        if callable(self.statistic):
            statistics = {"custom": custom(self.statistic, columns)}
        else:
            statistics = candidates(self.statistic, is_binary=columns.is_binary())
        scorer = ScreeningScorer if isinstance(columns, SparseColumns) else Scorer
        return scorer(statistics, outputs, columns.groups, solver)

    # StreamingSelector overrides the next two, to use rows that are not in memory.

    def _score(
        self,
        scorer: Scorer,
        batch: Sequence[Any],
        seeds: _Seeds,
        columns: Any,
        sampler: Sampler,
    ) -> list[list[ScoredDraw]]:
        return scorer.score(batch, seeds)

    def _moments(
        self, columns: BaseColumns, candidates: np.ndarray, output: int, response: Response
    ) -> Moments:
        values = columns.dense(candidates)
        parts = gram(values), values @ response.indicators().T
        return Moments(candidates, *(part.numpy(force=True) for part in parts))


def _draws(
    columns: BaseColumns,
    sampler: Sampler,
    score: Callable[[Sequence[Any], _Seeds], list[list[ScoredDraw]]],
    batch_size: int,
    stream: _random.Stream,
    seeds: _Seeds,
) -> tuple[list[list[ScoredDraw]], dict[str, Any]]:
    """Return a scored draw for each seed, and the first one's diagnostics. Batches bound memory."""
    draws: list[list[ScoredDraw]] = []
    with progress(len(seeds), "draws" if len(seeds) > 1 else None, "draw") as advance:
        while some := seeds[len(draws) : len(draws) + batch_size]:
            batch = [columns.augment(sampler.sample(stream)) for _ in some]
            if not draws:
                figures = _diagnostics.of_draw(columns, sampler, batch[0])
            draws += score(batch, some)
            advance(len(some))
    return draws, figures
