"""A classifier that abstains, with a bound on the error of the rows that it accepts."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball
from senn_fast._core import files, options
from senn_fast._core.arrays import Array, flattened
from senn_fast._core.devices import to_numpy
from senn_fast._core.warn import warn
from senn_fast._heads import check_head
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import as_names
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal import _learn_then_test, _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._learn_then_test import PILOT, RIGHT, WRONG, RiskCoverageCurve
from senn_fast.conformal._logits_check import check_not_counted_from_1
from senn_fast.conformal._predictor import ConformalPredictor
from senn_fast.conformal.calibrators._sorted_scores import BinnedScores, SortedScores
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.conformal.scores._base import LabelScore

FORMAT_VERSION = 1
_KIND = "selective_predictor"


@dataclass(frozen=True, eq=False)
class Decisions:
    """What ``SelectivePredictor.predict`` returns.

    Attributes:
        label: ``(N,)``, the head's choice for every row, accepted or not. It is an index, a name
            or a classifier's class, as the labels at ``calibrate`` were.
        accepted: bool ``(N,)``.
    """

    label: Array
    accepted: Array


class SelectivePredictor:
    """Accepts the head's label for some rows, so that at most ``max_error`` of those are wrong.

    The bound holds with probability ``confidence`` over calibrations, for rows that are drawn
    independently from the distribution of the calibration rows. The method is Learn then Test
    (Angelopoulos et al. 2021).

    Args:
        score: what ranks the rows. ``"probability"`` is that of the head's choice, and
            ``"radius"`` that of the nearest other label. With a ``LabelScore``, it is the lowest
            score among the other labels.

    The other arguments are those of ``ConformalPredictor``. ``max_error``, ``confidence`` and
    ``backend`` are read at every call.
    """

    def __init__(
        self,
        head: Any,
        max_error: float = 0.05,
        confidence: float = 0.95,
        *,
        score: str | LabelScore = "probability",
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        backend: str = "auto",
    ) -> None:
        check_head(head)
        self.head, self.max_error, self.confidence = head, max_error, confidence
        self.max_error, self.confidence = self._levels()
        self.score = _checked_score(score)
        self.ball = None if ball is None else as_ball(ball)
        self.concept_names = as_names(concept_names, "concept_names")
        self.label_names = as_names(label_names, "label_names")
        self.random_state = options.random_state(random_state)
        self.backend = options.choice(backend, "backend", _kernels.NAMES)
        self._fit: _Fit | None = None

    def calibrate(self, activations: Array, *, labels: Array, context: Array | None = None) -> Self:
        """Calibrate on held-out rows, and return ``self``. It warns if no row can be accepted."""
        rows, score = Activations(activations, context), _checked_score(self.score)
        if not rows.n_rows:
            raise ValueError("activations has no rows; pass at least one")
        by_probability = score == "probability"
        names = "ball", "concept_names", "label_names", "random_state", "backend"
        settings = {name: getattr(self, name) for name in names}
        sets = ConformalPredictor(
            self.head, label_rule="lac" if by_probability else score, **settings
        )
        calibration = sets._unfitted(rows, False, True).reading(labels, is_first=True)
        calibration.check_not_probabilities(rows)
        target = calibration.label_target()
        if not target.rule._guaranteed:
            raise ValueError(f"score={score!r} cannot rank rows; use 'probability' or 'radius'")
        truth, head = (
            to_numpy(calibration.label_indices(labels, rows)),
            target.prepared(self.backend),
        )
        confidences, bins = np.empty(rows.n_rows), np.empty(rows.n_rows, np.int64)

        def rank(batch: Batch) -> None:
            logits = to_numpy(head.logits(batch))
            bins[batch.rows] = np.where(logits.argmax(1) == truth[batch.rows], RIGHT, WRONG)
            if by_probability:
                confidences[batch.rows] = _log_odds(logits)
            else:
                confidences[batch.rows] = _lowest_of_others(target, head, batch, logits)

        passes = target.passes(head)
        head.for_each_batch(rank, rows, passes, "calibrate", threaded=not target.custom)
        if not (calibration.label_numbers or target.head.classes):
            check_not_counted_from_1(head, rows, labels)
        bins[_learn_then_test.pilot_rows(rows.n_rows)] = PILOT
        scores = SortedScores.of(BinnedScores(confidences, np.arange(len(bins)), bins, 3), None)
        target = target.with_calibrator(SplitCalibrator(target.rule, {None: scores}))
        values = _label_values(calibration, labels)
        self._fit = _Fit(replace(calibration, labels=target), by_probability, values)
        self._threshold()
        return self

    def predict(self, activations: Array, *, context: Array | None = None) -> Decisions:
        """Return each row's label, and whether it is accepted."""
        fit, threshold = self._calibrated(), self._threshold()
        rows = fit.calibration.check_input(fit.calibration.rows(activations, context))
        head = fit.target.prepared(self.backend)
        labels, accepted = np.empty(rows.n_rows, np.int64), np.zeros(rows.n_rows, bool)

        def decide(batch: Batch) -> None:
            logits = to_numpy(head.logits(batch))
            labels[batch.rows] = logits.argmax(1)
            if threshold < math.inf:
                accepted[batch.rows] = fit.accepts(head, batch, logits, threshold)

        passes = fit.target.passes(head)
        head.for_each_batch(decide, rows, passes, "predict", threaded=not fit.target.custom)
        labels = labels if fit.label_values is None else np.array(fit.label_values)[labels]
        fits_kind = labels.dtype.kind != "U" or rows.kind.library == "pandas"
        return Decisions(rows.kind.rows(labels) if fits_kind else labels, rows.kind.rows(accepted))

    @property
    def threshold(self) -> float:
        """Rows whose ``score`` is above this are accepted. It is ``inf`` if none are."""
        threshold = self._threshold()
        if not self._calibrated().by_probability or threshold == math.inf:
            return threshold
        return 1 / (1 + math.exp(-threshold))

    def summary(self) -> str:
        """Say how many of the calibration rows it accepts, or why it accepts none."""
        fit, levels = self._calibrated(), self._levels()
        return fit.summary(fit.threshold(*levels), *levels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a safetensors file. If that fails, an old file stays whole."""
        fit, (max_error, confidence) = self._calibrated(), self._levels()
        calibration, arrays = _storage.parts(fit.calibration, max_error)
        settings = {
            "max_error": max_error,
            "confidence": confidence,
            "by_probability": fit.by_probability,
            "label_values": fit.label_values,
            "calibration": calibration,
        }
        files.write(Path(path), _KIND, FORMAT_VERSION, settings, arrays)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        score: str | LabelScore | None = None,
        backend: str = "auto",
    ) -> Self:
        """Read what ``save`` wrote. It needs ``head`` and ``score`` where a calibration does."""
        settings, arrays = files.read(Path(path), _KIND, FORMAT_VERSION)
        by_probability = settings["by_probability"]
        rule = None if by_probability and score == "probability" else score
        try:
            calibration = _storage.from_parts(settings["calibration"], arrays, head, rule)
        except ValueError as error:
            raise ValueError(str(error).replace("label_rule=", "score=")) from None
        target = calibration.label_target()
        target.prepared(backend)
        gate = cls(
            target.head.public() if head is None else head,
            settings["max_error"],
            settings["confidence"],
            score="probability" if by_probability else target.public_rule,
            ball=target.ball,
            concept_names=calibration.concept_names,
            label_names=calibration.label_names,
            random_state=target.seed,
            backend=backend,
        )
        gate._fit = _Fit(calibration, by_probability, settings["label_values"])
        return gate

    def _calibrated(self) -> "_Fit":
        if self._fit is None:
            raise ValueError("this predictor is not calibrated; call calibrate first")
        return self._fit

    def _levels(self) -> tuple[float, float]:
        return (
            options.share(self.max_error, "max_error", "accepted rows that may be wrong, as 0.05"),
            options.share(
                self.confidence, "confidence", "calibrations that keep the bound, as 0.95"
            ),
        )

    def _threshold(self) -> float:
        """Return the threshold on confidence, with a warning if that is ``inf``."""
        if (threshold := self._calibrated().threshold(*self._levels())) == math.inf:
            warn(self.summary())
        return threshold

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(max_error={self.max_error}, confidence={self.confidence}, "
            f"score={self.score!r}, {'calibrated' if self._fit else 'not calibrated'})"
        )


class _Fit:
    """A calibration whose label scores are confidences, in the bins of ``_learn_then_test``.

    Attributes:
        by_probability: whether those are the log odds of the head's choice, and not the rule's.
        label_values: what stands for each label in a result, if not its index.
    """

    def __init__(
        self, calibration: Calibration, by_probability: bool, label_values: list[Any] | None
    ) -> None:
        self.calibration, self.by_probability = calibration, by_probability
        self.label_values = label_values
        self.target: LabelCalibration = calibration.label_target()
        assert isinstance(self.target.calibrator, SplitCalibrator)
        self.scores = self.target.calibrator.scores[None]
        self._thresholds: dict[tuple[float, float], float] = {}

    def threshold(self, max_error: float, confidence: float) -> float:
        if (levels := (max_error, confidence)) not in self._thresholds:
            self._thresholds[levels] = _learn_then_test.lowest_threshold(self.scores, *levels)
        return self._thresholds[levels]

    def accepts(
        self, head: PreparedHead, batch: Batch, logits: np.ndarray, threshold: float
    ) -> np.ndarray:
        if self.by_probability:
            return _log_odds(logits) > threshold
        if threshold == -math.inf and not self.target.custom:
            return np.ones(len(logits), bool)
        sets = to_numpy(self.target.sets(head, batch, np.array([[threshold]])))
        return _of_others(sets, logits, False).sum(1) == 0

    def summary(self, threshold: float, max_error: float, confidence: float) -> str:
        curve = RiskCoverageCurve.of(self.scores)
        n_tested, goal = curve.n_accepted[-1], f"max_error={max_error} at confidence={confidence}"
        if threshold < math.inf:
            place = curve.place_of(threshold)
            n_accepted, n_wrong = curve.n_accepted[place], curve.n_wrong[place]
            return (
                f"{n_accepted / n_tested:.1%} of {n_tested} calibration rows are accepted, and "
                f"{n_wrong / n_accepted:.1%} of those are wrong. That passes the test of {goal}"
            )
        fewest = _learn_then_test.fewest_accepted(max_error, confidence)
        if n_tested < fewest:
            return (
                f"no row is accepted: {goal} needs at least {fewest} accepted rows with no error, "
                f"and there are {n_tested} to test. Calibrate on more rows, or raise max_error"
            )
        place = np.asarray(curve.n_accepted[:-1].searchsorted(2 * fewest))
        return (
            f"no row is accepted: no threshold passes the test of {goal}. Of the "
            f"{curve.n_accepted[place]} most confident calibration rows, {curve.n_wrong[place]} "
            "are wrong. Raise max_error, calibrate on more rows, or try another score"
        )


def _checked_score(score: Any) -> Any:
    if isinstance(score, LabelScore):
        return score
    return options.choice(score, "score, unless it is a LabelScore,", ("probability", "radius"))


def _of_others(table: np.ndarray, logits: np.ndarray, blank: float) -> np.ndarray:
    """Return a table of labels with ``blank`` in place of the head's choice."""
    return np.where(logits.argmax(1)[:, None] == np.arange(logits.shape[1]), blank, table)


def _lowest_of_others(
    target: LabelCalibration, head: PreparedHead, batch: Batch, logits: np.ndarray
) -> np.ndarray:
    """Return the lowest score among the labels that the head does not choose.

    A search is spared the labels that cannot be nearer than the runner-up.
    """
    if target.custom or target.rule._search is None:
        return _of_others(to_numpy(target.scores(head, batch, None)), logits, np.inf).min(1)
    runners_up = _of_others(logits, logits, -np.inf).argmax(1)
    lowest = to_numpy(target.scores(head, batch, runners_up))
    nearer = _of_others(to_numpy(target.sets(head, batch, lowest[:, None])), logits, False)
    nearer[np.arange(len(nearer)), runners_up] = False
    rows, labels = nearer.nonzero()
    for first in range(0, len(rows), step := len(lowest)):
        own = slice(first, first + step)
        pairs = batch.on_host().at(rows[own])
        np.minimum.at(lowest, rows[own], to_numpy(target.scores(head, pairs, labels[own].copy())))
    return lowest


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Return those of the head's choice. Its probability would round to 1 in the best rows."""
    others = _of_others(logits.astype(np.float64), logits, -np.inf)
    second = others.max(1)
    return logits.max(1) - second - np.log(np.exp(others - second[:, None]).sum(1))


def _label_values(calibration: Calibration, labels: Array) -> list[Any] | None:
    """Return what stands for each label among the given ones, or ``None`` if its index does."""
    values = to_numpy(flattened(labels, "labels")[:1]).tolist()
    classes = calibration.label_numbers or calibration.label_target().head.classes
    if isinstance(values[0], str):
        return list(calibration.label_names or ())
    return None if not classes or isinstance(classes[0], str) else list(classes)
