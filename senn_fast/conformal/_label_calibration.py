"""The label half of a calibration."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._core.devices import Device, Values, to_numpy
from senn_fast._core.quantile import rank, too_few_rows
from senn_fast._core.warn import warn
from senn_fast._heads import AnyHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.population import Population
from senn_fast._inputs.targets import Names
from senn_fast._kernels import gpu
from senn_fast._ops.engine import Engine, work_of
from senn_fast.conformal._label_rules import LabelRule
from senn_fast.conformal._scores import Entries, Scores
from senn_fast.conformal._strata import Strata


@dataclass(frozen=True)
class LabelCalibration:
    """A label rule, its scores, and everything that fixed them.

    Attributes:
        class_conditional: whether each label has a bin of scores, and so a threshold.
        backend, dtype: what computed the scores.
        seed: the source of APS's randomness.
        probe, probe_logits: a few calibration rows and the head's answers, by which a head
            is recognised later.
    """

    noun = "label"
    rule: LabelRule
    class_conditional: bool
    strata: Strata
    head: AnyHead
    ball: Ball
    backend: str
    dtype: np.dtype
    seed: int
    probe: Batch
    probe_logits: np.ndarray
    _engines: dict[str, Engine] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def blank(
        cls, rule: LabelRule, class_conditional: bool, engine: Engine, seed: int, sample: Batch
    ) -> "LabelCalibration":
        """Return one that has its settings, and no scores yet."""
        backend = engine.backend.NAME
        settings = engine.head, engine.ball, backend, engine.dtype, seed
        probe = sample, engine.logits(sample)
        return cls(rule, class_conditional, Strata(), *settings, *probe, {backend: engine})

    def on(
        self, engine: Engine, rows: Activations, labels: Values, population: Population
    ) -> "LabelCalibration":
        """Return the calibration that the same settings give on these rows alone."""
        parts: list[Strata] = []

        def score(batch: Batch) -> None:
            own = labels[batch.rows]
            entries = Entries.one_per_row(to_numpy(self.scores(engine, batch, own)))
            if self.class_conditional:
                entries = entries._replace(bins=to_numpy(own), n_bins=self.head.n_labels)
            parts.append(Strata.of(entries, population, batch.rows))

        engine.run(score, rows, passes(self.rule, engine), "calibrate labels")
        return replace(self, strata=Strata.merge(parts))

    def check_allows(self, population: Population) -> None:
        is_plain = population.codes is None and population.weights is None
        if not self.rule._guaranteed and (self.class_conditional or not is_plain):
            raise ValueError(
                f"label_rule={self.rule._name!r} is not conformal, so it takes no groups, weights "
                "or class_conditional; use 'radius', 'lac' or 'aps'"
            )

    def check_context(self, rows: Activations) -> None:
        expected = [values.shape[1:] for values in self.probe.context]
        if rows.context.shapes != expected:
            raise ValueError(
                f"context has {len(rows.context.shapes)} arrays with rows of shapes "
                f"{rows.context.shapes}, but at calibrate it had {len(expected)}: {expected}"
            )

    def backend_for(self, backend: str) -> str:
        """Return the backend that a name stands for here: for ``"auto"``, its own if at hand."""
        if backend == "auto" and self.backend != "cuda":
            is_at_hand = self.backend != "native" or _kernels.native_is_built()
            backend = self.backend if is_at_hand else backend
        return _kernels.resolve(backend, work_of(self.head, self._device(backend)))

    def _device(self, backend: str) -> Device:
        wants_gpu = backend == "auto" and self.backend == "cuda"
        return gpu.current() if wants_gpu and not gpu.missing("search") else None

    def caution(self, backend: str) -> str:
        return (
            f"this calibration was made on the {self.backend!r} backend and now runs on "
            f"{backend!r}, which rounds differently, so a few sets may differ. Calibrate again to "
            "keep the guarantee exact"
        )

    def engine(self, backend: str) -> Engine:
        """Return the calibrated head on a backend."""
        device, backend = self._device(backend), self.backend_for(backend)
        if backend not in self._engines:
            if backend != self.backend:
                warn(self.caution(backend))
            self._engines[backend] = Engine(self.head, self.ball, backend, self.dtype, device)
        engine = self._engines[backend]
        if not isinstance(self.head, Head):  # a function may read weights that we do not hold
            self.check_same_head(engine)
        return engine

    def check_same_head(self, engine: Engine) -> None:
        logits, expected = engine.logits(self.probe), self.probe_logits
        tolerance = 2e-5 * np.abs(expected).max()
        if logits.shape != expected.shape or np.abs(logits - expected).max() > tolerance:
            raise ValueError(
                "the head is not the one that was calibrated: its logits on the stored rows "
                "differ. Restore its weights, or calibrate again"
            )

    @property
    def applies_sigmoid(self) -> bool:
        return self.head.link == "sigmoid" or self.ball.space == "probability"

    def scores(self, engine: Engine, batch: Batch, labels: Values | None) -> Values:
        return self.rule._scores(engine, batch, labels, self.seed)

    def sets(self, engine: Engine, batch: Batch, thresholds: np.ndarray) -> Values:
        return self.rule._sets(engine, batch, thresholds, self.seed)

    def p_values(
        self, engine: Engine, batch: Batch, labels: Values | None, population: Population
    ) -> np.ndarray:
        """Return ``(rows, M)``, or ``(rows, 1)`` for the given labels."""
        scores = to_numpy(self.scores(engine, batch, labels)).reshape(len(batch.values), -1)
        bins = np.arange(scores.shape[1]) if labels is None else to_numpy(labels)[:, None]
        bins = np.broadcast_to(bins * self.class_conditional, scores.shape)
        result = np.empty(scores.shape)
        for group, members in population.split(batch.rows):
            weights = population.weights_of(batch.rows, members)
            own = self.strata.of_group(group)
            result[members] = own.p_values(scores[members], bins[members], weights)
        return result

    def thresholds(self, scores: Scores, alpha: float) -> np.ndarray:
        return self.rule._thresholds(scores, alpha)

    def why_infinite(self, scores: Scores, alpha: float, names: Names) -> str:
        n_rows = len(scores.values)
        if self.class_conditional and (rare := scores.rare_bins(alpha, "labels", names)):
            return rare
        if rank(n_rows, alpha) > n_rows:
            return f"label sets are full: {too_few_rows(n_rows, alpha)}"
        return (
            f"{'some labels are in every set' if self.class_conditional else 'label sets are full'}"
            f": in {scores.n_infinite()} of {n_rows} calibration rows no change was "
            "found that gives the true label. Raise alpha, or widen the ball"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_engines": {}}  # the process that unpickles may lack a backend


def passes(rule: LabelRule, engine: Engine, n_labels: int = 1) -> int:
    """Return the most passes through the head that the rule takes for so many labels."""
    search = rule._search(engine)
    return 1 if search is None else search.passes * n_labels
