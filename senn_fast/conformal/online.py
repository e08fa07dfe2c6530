"""Sets whose thresholds follow a stream of rows."""

import os
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.devices import to_numpy
from senn_fast._core.locks import lock_of
from senn_fast._inputs.schema import Rows, Truth
from senn_fast.conformal import storage
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.online import OnlineCalibrator, Schedule
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.faces import arguments_of, as_table
from senn_fast.conformal.history import History
from senn_fast.conformal.metrics import Evaluation
from senn_fast.conformal.predictor import ConformalPredictor
from senn_fast.conformal.rules.base import ConceptScore, LabelScore
from senn_fast.conformal.served import ServedRows, hashes_of, thresholds_behind
from senn_fast.conformal.sets import PredictionSets


class _State(NamedTuple):
    """All that changes. An update replaces it whole, or not at all.

    Attributes:
        calibration: one whose calibrators are online.
        counts: the misses and trials of each rate that ``coverage`` gives.
    """

    calibration: Calibration
    counts: dict[str, History]


class OnlinePredictor:
    """Keeps a predictor's long-run miss rate at its ``alpha``, on any sequence of rows.

    This is adaptive conformal inference (Gibbs and Candès 2021). Each threshold is a quantile of
    recent scores, at a level that falls by about ``step_size`` for each miss beyond ``alpha`` of
    the rows. It needs no exchangeability, and so says nothing of any one row: only of the average
    over those that are fed back.

    Args:
        predictor: a calibrated ``ConformalPredictor``, which is left as it is. Its sets are the
            first that this gives. A label in its ``alpha_by_label`` keeps its own rate.
        window: how many rows' scores each threshold keeps.
        step_size: it is at most half over the size of the largest batch.
        decay: from 0 to below 1. After ``n`` rows, the step is ``(1 + step_size * n) ** decay``
            times smaller (Angelopoulos et al. 2024), which steadies the sets of a steady stream.
    """

    def __init__(
        self,
        predictor: ConformalPredictor,
        *,
        window: int = 1000,
        step_size: float = 0.002,
        decay: float = 0.0,
    ) -> None:
        if not isinstance(predictor, ConformalPredictor):
            raise TypeError(
                f"predictor must be a ConformalPredictor, got {type(predictor).__name__}"
            )
        calibration, level = predictor._calibrated(), predictor._level()
        window = options.count(window, "window")
        step_size = options.positive(step_size, "step_size")
        if (decay := options.non_negative(decay, "decay")) >= 1:
            raise ValueError(f"decay must be below 1, or the miss rate has no limit; got {decay}")
        if level.confidence:
            raise ValueError(
                "an online predictor keeps its rate on any stream, and not with some probability; "
                "set the predictor's confidence to None"
            )
        if calibration.schema.has_weights:
            raise ValueError(
                "an online predictor follows any shift itself; calibrate without weights"
            )
        if calibration.schema.group_columns:
            raise ValueError(
                "an online predictor moves each group's threshold by that group's own misses, so "
                "its groups cannot overlap; calibrate with one group for each row"
            )
        alphas = [level.alpha]
        if calibration.schema.n_labels:
            calibration.label_scorer().rule._check_conformal("it cannot be calibrated online")
            alphas += calibration.label_scorer().alpha_by_label.values()
        if (strictest := Level(min(alphas))).rank(window) > window:
            raise ValueError(f"window is too small: {strictest.too_few_rows(window)}")
        schedule, calibrators = Schedule(level.alpha, window, step_size, decay), {}
        for name, (_, split) in calibration.targets.items():
            calibrators[name] = OnlineCalibrator.starting_from(
                cast(SplitCalibrator, split), schedule
            )
        self._start(calibration.with_calibrators(calibrators), level, predictor.backend)

    def _start(self, calibration: Calibration, level: Level, backend: str) -> None:
        counts = dict.fromkeys(_rates(calibration), History.starting_at(0, 0))
        self._state, self._own_level, self.backend = _State(calibration, counts), level, backend
        self._served = {name: ServedRows() for name in calibration.targets}

    def predict(
        self, activations: Array, *, context: Array | None = None, groups: Array | None = None
    ) -> PredictionSets:
        """Return the sets of new rows, at the current thresholds, which it keeps for them."""
        calibration, counts = self._state
        rows = calibration.schema.read(activations, context, groups)
        sets = calibration.at(self._own_level, self.backend).predict(rows)
        if len(sets):
            hashes = hashes_of(rows.activations)
            with lock_of(self):
                for name, served in self._served.items():
                    online = cast(OnlineCalibrator, calibration.targets[name].calibrator)
                    served.record(hashes, rows.strata, online.thresholds_of, counts[name].n_rows)
        return sets

    def update(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        sets: PredictionSets | Array | None = None,
        context: Array | None = None,
        concept_mask: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Feed back the truth of some rows, and return ``self``. A bad batch changes nothing.

        Args:
            concepts, labels: either or both. Each moves its own thresholds.
            sets: what ``predict`` returned for just these rows, or their label sets alone as bool
                ``(N, M)``. They are needed only if this predictor did not serve these very values,
                or has served over a million rows since that still await their truth.

        The other arguments are those of ``ConformalPredictor.calibrate``.
        """
        truth = Truth(concepts, labels, concept_mask)
        with lock_of(self):
            calibration, counts = self._state.calibration, dict(self._state.counts)
            schema = calibration.schema.with_label_numbers(labels)
            rows = schema.read(activations, context, groups, None, truth, may_be_empty=True)
            if not rows.activations.n_rows:
                return self
            passed = {} if sets is None else thresholds_behind(sets, calibration, rows)
            hashes, calibrators = hashes_of(rows.activations), {}
            for name in sorted(truth.targets):
                calibrators[name], new = self._adapted(name, rows, hashes, passed.get(name))
                rates = calibration.targets[name].scorer.rule._rates
                for rate, sums in zip(rates, new.cumsum(axis=1), strict=True):
                    counts[rate] = counts[rate].extended(counts[rate].last + sums)
            summary = calibration.summary
            if rows.concepts and not rows.concepts.one_per_row:
                summary = summary._replace(one_per_row=False)
            calibration = replace(calibration, schema=schema, summary=summary)
            self._state = _State(calibration.with_calibrators(calibrators), counts)
            for name in calibrators:
                self._served[name].remove(hashes, rows.strata)
        return self

    def _adapted(
        self, target: str, rows: Rows, hashes: np.ndarray, passed: np.ndarray | None
    ) -> tuple[OnlineCalibrator, np.ndarray]:
        """Take one target's step. ``passed`` are the thresholds behind the user's ``sets``."""
        scorer, calibrator = self._state.calibration.targets[target]
        online, n_fed_back = cast(OnlineCalibrator, calibrator), self._state.counts[target].n_rows
        served, n_late = self._served[target].find(
            hashes, rows.strata, online.thresholds_of, n_fed_back, must_know=passed is None
        )
        if passed is not None:
            served = passed
        elif target == "labels" and served.shape[1] > 1 and to_numpy(rows.labels).ndim == 1:
            served = np.take_along_axis(served, to_numpy(rows.labels)[:, None], 1)
        gathered = online.merged(
            [cast(OnlineCalibrator, scorer.on(self.backend).fit(rows, online))]
        )
        return gathered.adapted(len(hashes), len(scorer.rule._rates), served, n_late)

    def evaluate(
        self,
        activations: Array,
        *,
        concepts: Array | None = None,
        labels: Array | None = None,
        context: Array | None = None,
        concept_mask: Array | None = None,
        groups: Array | None = None,
    ) -> Evaluation:
        """Return ``ConformalPredictor.evaluate`` at the current thresholds. It changes nothing."""
        given = activations, context, groups, None, Truth(concepts, labels, concept_mask)
        return self._calibrated().evaluate(self._own_level, self.backend, *given)

    def thresholds(self, *, group: Any = None) -> dict[str, Any]:
        """Return the current thresholds, as ``ConformalPredictor.thresholds`` does."""
        return self._calibrated().thresholds(self._own_level, group, None)

    def as_module(self, *, group: Any = None) -> Any:
        """Return ``ConformalPredictor.as_module`` at the current thresholds, which it keeps."""
        return self._calibrated().at(self._own_level, self.backend).as_module(group, None)

    @property
    def alpha(self) -> float:
        """The miss rate that it keeps."""
        return self._own_level.alpha

    @property
    def coverage(self) -> dict[str, float]:
        """The coverage so far of ``"concepts"`` and of ``"labels"``, where any were fed back.

        ``"three_way"`` adds ``"present"``: one less the loss that its threshold keeps at ``alpha``.
        The false discovery rate of ``sets.present`` has been at most that loss.
        """
        totals = {name: x.last.tolist() for name, x in self._state.counts.items()}
        return {name: 1 - misses / trials for name, (misses, trials) in totals.items() if trials}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its whole state as a safetensors file. If that fails, an old file stays whole."""
        with lock_of(self):
            calibration, counts = self._state
            settings, arrays = storage.parts(calibration, self._own_level)
            for name, served in self._served.items():
                arrays |= served.state(f"served.{name}")
        for name, history in counts.items():
            arrays |= history.state(f"counts.{name}")
        storage.save(path, storage.ONLINE, {"calibration": settings}, arrays)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        label_rule: LabelScore | None = None,
        concept_rule: ConceptScore | None = None,
        backend: str = "auto",
    ) -> Self:
        """Read what ``save`` wrote, to go on as if it had never stopped.

        The other arguments are those of ``ConformalPredictor.load``.
        """
        saved = storage.SavedFile.read(path, [storage.ONLINE])
        calibration, level = saved.calibration(head, label_rule, concept_rule)
        online = cls._from_calibration(calibration, level, head, backend)
        online._read_counts(saved.arrays)
        for name in calibration.targets:
            online._served[name] = ServedRows.from_state(saved.arrays, f"served.{name}")
        return online

    def _read_counts(self, arrays: dict[str, np.ndarray]) -> None:
        for rate in _rates(self._calibrated()):
            self._state.counts[rate] = History.from_state(arrays, f"counts.{rate}")

    @classmethod
    def _from_calibration(
        cls, calibration: Calibration, level: Level, head: Any, backend: str
    ) -> Self:
        online = cls.__new__(cls)
        online._start(calibration, level, arguments_of(calibration, head, backend)["backend"])
        return online

    def _calibrated(self) -> Calibration:
        return self._state.calibration

    def _level(self) -> Level:
        return self._own_level

    def _coverages(self) -> dict[str, str]:
        counts = self._state.counts
        return {x: f"{y:.3f} over {counts[x].n_rows} rows" for x, y in self.coverage.items()}

    def __repr__(self) -> str:
        parts = [f"alpha={self.alpha}", *(f"{x} {y}" for x, y in self._coverages().items())]
        return f"{type(self).__name__}({', '.join(parts)})"

    def _repr_html_(self) -> str:
        online = cast(OnlineCalibrator, next(iter(self._calibrated().targets.values())).calibrator)
        settings = {name: str(value) for name, value in online.schedule._asdict().items()}
        settings |= {f"coverage of {rate}": text for rate, text in self._coverages().items()}
        return as_table(self, settings, self._calibrated())


def _rates(calibration: Calibration) -> list[str]:
    """Return the keys of ``coverage``."""
    return [rate for scorer, _ in calibration.targets.values() for rate in scorer.rule._rates]
