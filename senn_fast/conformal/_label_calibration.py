"""The label half of a calibration."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from senn_fast import _backends
from senn_fast._backends import gpu
from senn_fast._ball import Ball
from senn_fast._devices import Values, to_numpy
from senn_fast._heads import AnyHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._ops.engine import Engine, work_of
from senn_fast._ops.quantile import rank, too_few_rows
from senn_fast._warn import warn
from senn_fast.conformal._label_rules import LabelRule
from senn_fast.conformal._scores import Scores


@dataclass(frozen=True)
class LabelCalibration:
    """A label rule, its scores, and everything that fixed them.

    Attributes:
        backend, dtype: what computed the scores.
        seed: the source of APS's randomness.
        probe_rows, probe_logits: a few calibration rows and the head's answers, by which a head
            is recognised later.
    """

    rule: LabelRule
    scores: Scores
    head: AnyHead
    ball: Ball
    backend: str
    dtype: np.dtype
    seed: int
    probe_rows: np.ndarray
    probe_logits: np.ndarray
    _engines: dict[str, Engine] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(
        cls, rule: LabelRule, scores: Scores, engine: Engine, seed: int, sample: np.ndarray
    ) -> "LabelCalibration":
        backend = engine.backend.NAME
        probe = sample, _answers(engine, sample)
        settings = engine.head, engine.ball, backend, engine.dtype, seed
        return cls(rule, scores, *settings, *probe, {backend: engine})

    def engine(self, backend: str) -> Engine:
        """Return the calibrated head on a backend: for ``"auto"``, its own if that is at hand."""
        device = None
        if backend == "auto" and self.backend == "cuda":
            device = None if gpu.missing("search") else gpu.current()
        elif backend == "auto" and (self.backend != "native" or _backends.native_is_built()):
            backend = self.backend
        backend = _backends.resolve(backend, work_of(self.head, device))
        if backend not in self._engines:
            if backend != self.backend:
                warn(
                    f"this calibration was made on the {self.backend!r} backend and now runs on "
                    f"{backend!r}, which rounds differently, so a few sets may differ. Calibrate "
                    "again to keep the guarantee exact"
                )
            self._engines[backend] = Engine(self.head, self.ball, backend, self.dtype, device)
        engine = self._engines[backend]
        if not isinstance(self.head, Head):  # a function may read weights that we do not hold
            self.check_same_head(engine)
        return engine

    def check_same_head(self, engine: Engine) -> None:
        logits, expected = _answers(engine, self.probe_rows), self.probe_logits
        tolerance = 2e-5 * np.abs(expected).max()
        if logits.shape != expected.shape or np.abs(logits - expected).max() > tolerance:
            raise ValueError(
                "the head is not the one that was calibrated: its logits on the stored rows "
                "differ. Restore its weights, or calibrate again"
            )

    @property
    def applies_sigmoid(self) -> bool:
        return self.head.link == "sigmoid" or self.ball.space == "probability"

    def sets(self, engine: Engine, batch: Batch, threshold: float) -> Values:
        return self.rule._sets(engine, batch, threshold, self.seed)

    def why_infinite(self, alpha: float) -> str:
        n_rows = len(self.scores.values)
        if rank(n_rows, alpha) > n_rows:
            return f"label sets are full: {too_few_rows(n_rows, alpha)}"
        return (
            f"label sets are full: in {np.isinf(self.scores.values).sum()} of {n_rows} calibration "
            "rows no change was found that gives the true label. Raise alpha, or widen the ball"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_engines": {}}  # the process that unpickles may lack a backend


def label_scores(
    rule: LabelRule, engine: Engine, rows: Activations, labels: Values, seed: int
) -> Scores:
    parts: list[np.ndarray] = []

    def score(batch: Batch) -> None:
        parts.append(to_numpy(rule._scores(engine, batch, labels[batch.rows], seed)))

    engine.run(score, rows, passes(rule, engine), "calibrate labels")
    return Scores.ungrouped(np.concatenate(parts))


def passes(rule: LabelRule, engine: Engine, *, all_labels: bool = False) -> int:
    """Return the most passes through the head that the rule takes for a row."""
    search = rule._search(engine)
    return 1 if search is None else search.passes * (engine.head.n_labels if all_labels else 1)


def _answers(engine: Engine, rows: np.ndarray) -> np.ndarray:
    return engine.logits(Batch(rows, slice(0, len(rows))))
