"""A rule, bound to all that its scores depend on. Nothing else knows of batches or threads."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.warn import warn
from senn_fast._heads.agreement import are_same_logits
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.tasks import WITH_LABEL_TABLES
from senn_fast._kernels.table import Backend
from senn_fast._search.labels import passes_for_sets
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import kernel_request
from senn_fast.conformal.calibrators.base import Calibrator
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.gathering import GatheredScores
from senn_fast.conformal.calibrators.pools import ClassConditional, pooling
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.probe import generic_rows, made_up_rows
from senn_fast.conformal.rules.base import LabelRule, Rule
from senn_fast.conformal.rules.batch import ScoreBatch


@dataclass(eq=False)
class Scorer:
    """A rule that needs no head.

    Attributes:
        seed: the source of the rule's randomness.
        probe: made-up rows, by which code that cannot be stored is recognised later.
        probe_scores: what a user's score gave them.
    """

    rule: Rule
    seed: int = 0
    probe: Batch | None = None
    probe_scores: np.ndarray | None = None

    @staticmethod
    def without_head(rule: Rule, seed: int, sample: Batch) -> "Scorer":
        if rule._custom is None:
            return Scorer(rule)
        return Scorer(rule, seed).probed_on(made_up_rows(sample))

    def probed_on(self, probe: Batch) -> Self:
        """Return it with the answers that it gives these rows."""
        custom = self.rule._custom
        scores = custom.tried_on(self.batch(probe)) if custom else None
        return replace(self, probe=probe, probe_scores=scores)

    def without_users_rows(self) -> Self:
        """Return it with a made-up probe, in place of the real rows that an old file holds."""
        return self if self.probe is None else self.probed_on(made_up_rows(self.probe))

    @property
    def takes_sigmoid(self) -> bool:
        return self.rule._takes_sigmoid

    @property
    def may_change(self) -> bool:
        """Whether it calls code of the user's, which may read settings that it does not hold."""
        return self.rule._custom is not None

    @property
    def takes_sparse(self) -> bool:
        """Whether a batch's values may be ``CompressedRows``."""
        return self.rule._takes_sparse and not self.rule._custom

    def on(self, backend: str) -> Self:
        """Return it on a backend, or for ``"auto"`` on its own if that is at hand."""
        return self

    def check(self) -> None:
        """Raise unless the user's code in it still gives what it gave."""
        self.check_same_as(self)

    def check_same_as(self, other: Self) -> None:
        if other.rule._custom and self.probe is not None and self.probe_scores is not None:
            other.rule._custom.check_same(self.batch(self.probe), self.probe_scores)

    def batch(self, batch: Batch) -> ScoreBatch:
        return ScoreBatch(batch, None, self.seed)

    def run(
        self, work: Callable[[Batch], None], rows: Activations, title: str, *, threaded: bool = True
    ) -> None:
        """Call ``work`` on batches that suit building sets. Users' scores stay on their thread."""
        rows.for_each_batch(work, title, threaded=threaded and not self.rule._custom)

    def new_calibrator(self) -> SplitCalibrator:
        return SplitCalibrator(self.rule)

    def alpha_by_class(self, alpha: float, width: int) -> dict[int, float]:
        """Return, by index, the level of each class that has a guarantee to itself."""
        return dict.fromkeys(self.rule._covered_apart(width), alpha)

    def fit(
        self, rows: Rows, like: Calibrator, on_batch: Callable[[Batch], None] | None = None
    ) -> Calibrator:
        """Return a calibrator like another, with the scores of these rows alone.

        ``on_batch`` is called with each batch while it is in the cache.
        """
        self.check()
        self.rule._check_rows(rows)
        rule, gathered = self.rule._for_calibration(rows), GatheredScores(like, rows.strata)

        def score(batch: Batch) -> None:
            gathered.add(
                self._by_class(rule._binned(self.batch(batch), rows), rows, batch), batch.rows
            )
            if on_batch:
                on_batch(batch)

        self._run_for_fit(score, as_taken_by([self], rows), f"calibrate {rule._target}")
        return gathered.result()

    def _by_class(self, scores: BinnedScores, rows: Rows, batch: Batch) -> BinnedScores:
        return scores

    def _run_for_fit(self, work: Callable[[Batch], None], rows: Activations, title: str) -> None:
        self.run(work, rows, title)


@dataclass(eq=False, kw_only=True)
class LabelScorer(Scorer):
    """A rule that reads a head.

    Attributes:
        class_conditional: which labels share a threshold.
        alpha_by_label: by index, those that have a threshold and an ``alpha`` to themselves.
        backend, dtype: what computed the calibration's scores.
        probe_logits: the head's logits on the probe.
        key: what exported programs know it by, if its probe has been replaced since they were made.
        wanted_backend: the one to run on.
    """

    rule: LabelRule
    probe: Batch
    probe_logits: np.ndarray
    class_conditional: ClassConditional
    head: BaseHead
    ball: Ball
    backend: str
    dtype: np.dtype
    alpha_by_label: Mapping[int, float] = field(default_factory=dict)
    key: str | None = None
    wanted_backend: str = "auto"
    _prepared: PreparedHead | None = field(default=None, init=False)
    _plain: PreparedHead | None = field(default=None, init=False)
    _by_backend: dict[str, Any] = field(default_factory=dict, init=False)

    @staticmethod
    def of(
        rule: LabelRule,
        head: BaseHead,
        ball: Ball,
        backend: str,
        seed: int,
        class_conditional: ClassConditional,
        rows: Activations,
    ) -> "LabelScorer":
        """Settle every ``"auto"``, for rows like these."""
        chosen = _kernels.resolve(backend, kernel_request(head, rows.device, rule._method))
        sample = rows.sample()
        takes_any_rows = not (head.is_opaque or rule._custom or sample.context)
        probe = generic_rows(sample) if takes_any_rows else made_up_rows(sample)
        scorer = LabelScorer(
            rule=rule._resolved(head, ball, chosen),
            seed=seed,
            probe=probe,
            probe_logits=np.empty(0),
            class_conditional=class_conditional,
            head=head,
            ball=ball,
            backend=chosen.name,
            dtype=head.dtype or chosen.dtype_for(rows.dtype),
            wanted_backend=backend,
        )
        scorer._prepared = scorer._prepare(chosen)
        return scorer.probed_on(probe)

    def probed_on(self, probe: Batch) -> Self:
        other = super().probed_on(probe)
        other.probe_logits, other._prepared = self.prepared.logits(probe), self.prepared
        return other

    @property
    def takes_sigmoid(self) -> bool:
        return self.head.link == "sigmoid" or self.ball.space == "probability"

    @property
    def may_change(self) -> bool:
        return self.head.is_opaque or self.rule._custom is not None

    @property
    def takes_sparse(self) -> bool:
        return super().takes_sparse and self.prepared.takes_sparse

    def on(self, backend: str) -> Self:
        if backend == self.wanted_backend:
            return self
        if backend not in self._by_backend:
            self._by_backend[backend] = replace(self, wanted_backend=backend)
        return self._by_backend[backend]

    def pinned_to(self, backend: str) -> Self:
        """Return it as if that backend had calibrated it, for workers that must all use one."""
        return replace(self, backend=backend, wanted_backend=backend)

    @property
    def prepared(self) -> PreparedHead:
        """The head on its backend, with a warning if that is not the one that calibrated."""
        if self._prepared is None:
            chosen = self.backend_here()
            self.warn_unless_own(chosen)
            self._prepared = self._prepare(Backend(chosen))
        return self._prepared

    @property
    def plain_head(self) -> PreparedHead:
        """``prepared``, as it was before any ``with_head``."""
        return self._plain or self.prepared

    def with_head(self, head: PreparedHead) -> Self:
        """Return it with another form of its head, such as one that freezes some concepts."""
        other = copy.copy(self)
        other._prepared, other._plain = head, self.plain_head
        return other

    def alpha_by_class(self, alpha: float, width: int) -> dict[int, float]:
        if not self.rule._guaranteed:
            return {}
        others = [label for label in range(width) if label not in self.alpha_by_label]
        apart = self.rule._covered_apart(width)
        if self.class_conditional is True or len(others) == 1:
            apart = others
        elif isinstance(groups := self.class_conditional, tuple):
            sizes = Counter(groups[label] for label in others)
            apart = [label for label in others if sizes[groups[label]] == 1]
        return {**dict.fromkeys(apart, alpha), **self.alpha_by_label}

    def _prepare(self, backend: Backend) -> PreparedHead:
        search = self.rule._search
        tiled = search is None or search.is_repeatable
        return PreparedHead(self.head, self.ball, backend, self.dtype, tiled=tiled)

    def backend_here(self) -> str:
        """Return the backend that ``wanted_backend`` stands for on this machine."""
        request = kernel_request(self.head, None)
        if self.wanted_backend == "auto":
            return _kernels.resolve_again(self.backend, request).name
        return _kernels.resolve(self.wanted_backend, request).name

    def warn_unless_own(self, backend: str) -> None:
        if backend == self.backend:
            return
        search, kernels = self.rule._search, Backend(backend)
        message = (
            f"this calibration was made on the {self.backend!r} backend and now runs on "
            f"{backend!r}, which rounds differently, so a few sets may differ. Calibrate again to "
            "keep the guarantee exact"
        )
        if search and kernels.is_compiled and not kernels.has(search.name):
            message += ", and for speed: its search has no kernel there"
        warn(message)

    def check(self) -> None:
        if self.head.is_opaque:
            self._check_logits(self.prepared)
        super().check_same_as(self)

    def check_same_as(self, other: Self) -> None:
        self._check_logits(other.prepared)
        super().check_same_as(other)

    def check_passed_back(self, head: Any) -> None:
        """Raise unless the head that a user passes to ``load`` is the calibrated one."""
        captured = self.head if self.head.is_opaque else self.rule._captured(head, self.probe)
        backend = _kernels.resolve("auto", kernel_request(captured, None))
        self._check_logits(PreparedHead(captured, self.ball, backend, self.dtype))

    def _check_logits(self, head: PreparedHead) -> None:
        if not are_same_logits(head.logits(self.probe), self.probe_logits):
            raise ValueError(
                "the head is not the one that was calibrated: its logits on the trial rows "
                "differ. Restore its weights, or calibrate again"
            )

    def batch(self, batch: Batch) -> ScoreBatch:
        return ScoreBatch(batch, self._prepared or self.prepared, self.seed)

    def scores(self, batch: Batch, labels: Values | None = None) -> Values:
        """Return those of the given labels, or of all."""
        return self.rule._scores(self.batch(batch), labels)

    def run(
        self,
        work: Callable[[Batch], None],
        rows: Activations,
        title: str,
        *,
        threaded: bool = True,
        n_scores: int | None = None,
    ) -> None:
        """With ``n_scores``, batches suit computing so many scores of each row in full."""
        head, search = self.prepared, self.rule._search
        if search is None:
            passes = max(1, (n_scores or 0) // head.n_labels)
        else:
            passes = passes_for_sets(head, search) if n_scores is None else search.passes * n_scores
        head.for_each_batch(work, rows, passes, title, threaded=threaded and not self.rule._custom)

    @property
    def has_label_table(self) -> bool:
        return self.rule._task in WITH_LABEL_TABLES

    @property
    def is_by_label(self) -> bool:
        """Whether each label has a bin of scores, and a column of thresholds."""
        return bool(self.class_conditional or self.alpha_by_label)

    def new_calibrator(self) -> SplitCalibrator:
        pools = self.class_conditional, self.alpha_by_label
        if self.has_label_table:  # whose rule bins its scores by label itself, where it must
            pools = bool(self.alpha_by_label), self.alpha_by_label
        return SplitCalibrator(pooling(self.rule, *pools, self.seed))

    def _by_class(self, scores: BinnedScores, rows: Rows, batch: Batch) -> BinnedScores:
        if self.has_label_table or not self.is_by_label:
            return scores
        return scores.with_bins(to_numpy(rows.labels_of(batch)), self.head.n_labels)

    def _run_for_fit(self, work: Callable[[Batch], None], rows: Activations, title: str) -> None:
        self.run(work, rows, title, n_scores=1)

    def __getstate__(self) -> dict[str, Any]:
        """The process that unpickles it may lack a backend."""
        return {**vars(self), "_prepared": None, "_plain": None, "_by_backend": {}}


def as_taken_by(scorers: Collection[Scorer], rows: Rows) -> Activations:
    """Return the activations, which stay sparse if they are and all the scorers take them so."""
    if not (rows.activations.is_sparse and all(scorer.takes_sparse for scorer in scorers)):
        return rows.activations
    if rows.concepts and rows.concepts.is_masked:
        return rows.activations
    has_concepts = rows.concepts or any(scorer.rule._target == "concepts" for scorer in scorers)
    return rows.activations.compressed(beside_dense_sets=bool(has_concepts))
