"""Conditional independence tests with Benjamini and Hochberg's procedure, as a selector."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.utils import Bunch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._core.batches import progress
from senn_fast._core.devices import device_of
from senn_fast._paths.solver import load_lasso
from senn_fast.knockoffs import _limits, _matrices, _random, _summary
from senn_fast.knockoffs._base_selector import Decision, Selector
from senn_fast.knockoffs._columns import BaseColumns, Columns
from senn_fast.knockoffs._decisions import bh_threshold
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._sparse_columns import SparseColumns
from senn_fast.knockoffs.randomization._conditional import Conditional
from senn_fast.knockoffs.randomization._models import MODELS, best_model
from senn_fast.knockoffs.randomization._pvalues import score_tests
from senn_fast.knockoffs.randomization._screened import MOST_TESTED, Hypotheses, screened
from senn_fast.knockoffs.statistics import candidates

_FEW_ROWS_PER_CONCEPT = 5


class _Result(NamedTuple):
    """One output's p-value for each group, and its slopes in the ``tested`` columns."""

    pvalues: Tensor
    tested: np.ndarray
    slopes: np.ndarray
    model: str
    losses: dict[str, float]


class RandomizationSelector(Selector):
    """Gives each concept a p-value for telling nothing about y beyond what the others tell.

    Each is a distilled conditional randomization test, in closed form: it correlates what the other
    concepts leave unexplained in y with what they leave unexplained in the concept. Benjamini and
    Hochberg's procedure then selects, and can select a single concept. The p-values rest on fitted
    models and on many rows, so they are approximate. Fit on rows that did not train the concepts.

    Above 512 columns, or for a large sparse X, the columns are first screened, on the host and on
    rows of their own. Those that do not pass get a p-value of 1.

    Args:
        fdr: the false discovery rate to control.
        per_class: whether to test each class against the rest. The rate is then controlled within
            each class.
        statistic: the model of y. ``"auto"`` takes whichever of ``"linear"``, ``"additive"`` and
            ``"network"`` best predicts held-out rows.
        groups: a label for each column. A group has one p-value, and the rate is over groups.
            By default, each set of linearly dependent columns is one.
        y_type: ``"classes"`` or ``"numbers"``, as in ``KnockoffSelector``.
        concept_names: a name for each column, for summaries, tables and plots.
        random_state: a seed or a NumPy generator, for the folds and the network.
        backend: that of the lasso kernel.

    Attributes:
        pvalues_: one for each concept, in X's library (NumPy for a frame or a sparse matrix) and on
            its device.
        threshold_: the concepts with ``pvalues_ <= threshold_`` are selected.
        signs_: 1 or -1 for a selected concept that raises or lowers y, or the odds of the last
            class, and 0 for the rest. With more than two classes, one row for each.
        classes_: the sorted classes, or ``None`` if y is numbers.
        diagnostics_: the figures behind ``summary()``, by name.

    With ``per_class=True``, the first three have a row or an entry for each class.
    """

    def __init__(
        self,
        fdr: float = 0.1,
        *,
        per_class: bool = False,
        statistic: str = "auto",
        groups: Array | None = None,
        y_type: str = "auto",
        concept_names: Sequence[str] | None = None,
        random_state: Any = None,
        backend: str = "auto",
    ) -> None:
        self.fdr = fdr
        self.per_class = per_class
        self.statistic = statistic
        self.groups = groups
        self.y_type = y_type
        self.concept_names = concept_names
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Array, y: Array) -> Self:
        """Test ``(n, p)`` activations ``X``, dense or sparse, for ``(n,)`` labels or numbers."""
        X, y = self._start_fit(X, y)
        is_wide, n_rows = _matrices.is_wide(X, MOST_TESTED), X.shape[0]
        if not is_wide:  # the basis functions and their residuals take as much as three copies
            _limits.check_dense(n_rows, X.shape[1], 3, on_gpu=_matrices.on_gpu(X))
        columns = self._named((SparseColumns if is_wide else Columns).of(X, self.groups))
        device = _matrices.device(X)
        outputs, seed = self._outputs(y, n_rows, device), _random.root(self.random_state)
        info = Bunch(
            per_class=bool(self.per_class),
            n_rows=n_rows,
            screened=is_wide,
            **columns.check_degenerate(),
        )
        if self.groups is None:
            columns = columns.with_dependent_grouped()
        with tensors.full_precision(device), torch.no_grad():
            results = self._test(columns, outputs, seed)

        self._map_, self._groups_ = columns.map, columns.groups
        self._results_ = [result._replace(pvalues=result.pvalues.cpu()) for result in results]
        info.update(models=[result.model for result in results], held_out_loss=results[0].losses)
        info.update(groups=self._map_.expand(columns.groups, -1))
        info.update(n_tested=max(len(result.tested) for result in results))
        # A constant column, of group -1, reads the 1 that is put last.
        padded = torch.stack([torch.cat([one.pvalues, one.pvalues.new_ones(1)]) for one in results])
        pvalues = padded[:, info.groups]
        pvalues = pvalues.expand(len(self.classes_), -1).clone() if self.per_class else pvalues[0]
        self.pvalues_ = tensors.like(pvalues, Kind.of(X))
        self._decide(info)
        return self

    def _test(
        self, columns: BaseColumns, outputs: list[Response], seed: np.random.SeedSequence
    ) -> list[_Result]:
        device, results = outputs[0].codes.device, []
        solver = load_lasso(self.backend, device_of(outputs[0].codes))
        names = tuple(candidates(self.statistic, is_binary=columns.is_binary()))
        if isinstance(columns, Columns):  # all outputs share its conditional model
            everything = np.arange(len(columns.groups))
            shared = Hypotheses(
                everything, Conditional.of(columns.values, columns.groups), outputs[0]
            )
        with progress(len(outputs), "classes" if len(outputs) > 1 else None, "class") as advance:
            for output in outputs:
                stream = _random.Stream(seed, device)
                tested, conditional, response = (
                    screened(columns, output, stream)
                    if isinstance(columns, SparseColumns)
                    else shared._replace(response=output)
                )
                folds = response.folds(stream.uniform(len(response.codes)))
                choice = best_model(names, conditional.basis, response.loss, folds, solver, stream)
                tests = score_tests(conditional, choice, response.loss, folds)
                pvalues = tests.pvalues.new_ones(columns.groups.max() + 1)
                pvalues[np.unique(columns.groups[tested])] = tests.pvalues
                slopes = response.in_given_order(tests.slopes.numpy(force=True))
                results.append(_Result(pvalues, tested, slopes, choice.name, choice.losses))
                advance(1)
        return results

    def _decisions(self, fdr: Fraction, info: Bunch) -> list[Decision]:
        decisions = []
        for result in self._results_:
            tested_groups = np.unique(self._groups_[result.tested])
            threshold = bh_threshold(result.pvalues.numpy()[tested_groups], fdr)
            pvalues = result.pvalues.numpy()[self._groups_]
            slopes = np.zeros((*result.slopes.shape[:-1], len(pvalues)))
            slopes[..., result.tested] = result.slopes
            slopes = self._map_.expand_slopes(slopes * (pvalues <= threshold))
            decisions.append(Decision(self._map_.expand(pvalues, 1), threshold, slopes))
        return decisions

    def _set_values(self, values: np.ndarray) -> None:
        self._host_pvalues_ = values

    def _support(self) -> np.ndarray:
        return self._host_pvalues_ <= np.expand_dims(self.threshold_, -1)

    def _wording(self) -> _summary.Wording:
        info, cautions = self.diagnostics_, []
        if info.screened:
            cautions.append(
                f"At most {info.n_tested} of the {len(self._groups_)} distinct concepts passed "
                "screening on two fifths of the rows, and the rest have a p-value of 1. Each was "
                "tested given the others that passed and their nearest neighbours, not given all. "
                "Screening misses concepts that act only through interactions, and another "
                "random_state screens on other rows"
            )
        if info.n_rows < _FEW_ROWS_PER_CONCEPT * info.n_tested:
            cautions.append("There are few rows for so many concepts, so the p-values are rough")
        proviso = (
            "as far as the p-values are accurate. They are approximate, since they rest on fitted "
            "models of y and of each concept given the others"
        )
        why_none = (
            f"The least p-value is {self._host_pvalues_.min():.2g}, which is too large among so "
            f"many {_summary.unit(info)}. Either none matters, or the effects are too weak to "
            "show: more rows would help, or a higher fdr."
        )
        method = f"randomization tests with Benjamini-Hochberg; statistic {_summary.models(info)}"
        values = self._host_pvalues_
        wording = _summary.Wording(proviso, why_none, "p-value", values, -1, method, cautions)
        return wording._replace(given=_summary.SCREENED) if info.screened else wording

    def _check_options(self) -> None:
        super()._check_options()
        options.choice(self.statistic, "statistic", ["auto", *MODELS])
