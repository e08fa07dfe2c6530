"""Sets whose thresholds follow a stream of rows."""

import copy
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np

from senn_fast._core import files, options
from senn_fast._core.arrays import Array, header, sliceable
from senn_fast._core.columns import check_columns
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.locks import lock_of
from senn_fast._core.quantile import rank, too_few_rows
from senn_fast._core.row_ids import check_same_rows
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import Concepts
from senn_fast._search.witnesses import _fingerprints
from senn_fast.conformal import _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._history import History
from senn_fast.conformal._predictor import ConformalPredictor, check_truth_given
from senn_fast.conformal._served import MOST_ROWS, ServedRows, Serving
from senn_fast.conformal._sets import PredictionSets
from senn_fast.conformal._target import TargetCalibration
from senn_fast.conformal.calibrators._online import OnlineCalibrator, Schedule
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.conformal.scores._base import ConceptScore, LabelScore

FORMAT_VERSION = 2
_KIND = "online_predictor"


class _State(NamedTuple):
    """All that changes. An update replaces it whole, or not at all.

    Attributes:
        predictor: one of our own, whose calibrators are online.
        counts: the misses and trials of each rate that ``coverage`` gives.
    """

    predictor: ConformalPredictor
    counts: dict[str, History]


class OnlinePredictor:
    """Keeps a predictor's long-run miss rate at its ``alpha``, on any sequence of rows.

    This is adaptive conformal inference (Gibbs and Candès 2021). Each threshold is a quantile of
    recent scores, at a level that falls by about ``step_size`` for each miss beyond ``alpha`` of
    the rows. It needs no exchangeability, and so says nothing of any one row: only of the average
    over those that are fed back.

    Args:
        predictor: a calibrated ``ConformalPredictor``, which is left as it is. Its sets are the
            first that this gives.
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
        calibration, alpha = predictor._calibrated(), predictor._alpha(None)
        window, step_size = (
            options.count(window, "window"),
            options.positive(step_size, "step_size"),
        )
        if (decay := options.non_negative(decay, "decay")) >= 1:
            raise ValueError(f"decay must be below 1, or the miss rate has no limit; got {decay}")
        if rank(window, alpha) > window:
            raise ValueError(f"window is too small: {too_few_rows(window, alpha)}")
        if calibration.calibrator.is_weighted:
            raise ValueError(
                "an online predictor follows any shift itself; calibrate without weights"
            )
        if calibration.labels and not calibration.labels.rule._guaranteed:
            raise ValueError(
                f"label_rule={calibration.labels.rule._name!r} is not conformal, so it cannot be "
                "calibrated online; use 'radius', 'lac' or 'aps'"
            )
        schedule = Schedule(alpha, window, step_size, decay)
        calibrators = {
            name: OnlineCalibrator.starting_from(cast(SplitCalibrator, x.calibrator), schedule)
            for name, x in calibration.targets.items()
        }
        calibration = replace(calibration, signatures=())
        own = _with(predictor, calibration.with_calibrators(calibrators, calibration.one_per_row))
        self._state = _State(own, dict.fromkeys(_all_rates(calibration), History.starting_at(0, 0)))
        self._served = {name: ServedRows() for name in calibration.targets}

    def predict(
        self, activations: Array, *, context: Array | None = None, groups: Array | None = None
    ) -> PredictionSets:
        """Return the sets of new rows, at the current thresholds, which it keeps for them."""
        predictor, counts = self._state
        sets = predictor.predict(activations, context=context, groups=groups)
        if len(sets):
            hashes = _hashes(sets._kept.activations)
            with lock_of(self):
                for name, own in ("concepts", sets._of_concepts), ("labels", sets._of_labels):
                    if own:
                        self._served[name].record(hashes, own.given, own.table, counts[name].n_rows)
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
        rows = self._state.predictor._calibrated().rows(activations, context)
        check_truth_given(rows, concepts, labels, concept_mask, may_be_empty=True)
        with lock_of(self):
            predictor, counts = self._state.predictor, dict(self._state.counts)
            before = predictor._calibrated().reading(labels)
            before.check_input(rows, for_head=labels is not None)
            given, one_per_row = before.groups_and_weights(rows, groups, None), before.one_per_row
            truth, names = None, before.concept_names
            if concepts is not None:
                truth = before.concept_target().truth(concepts, rows, names, concept_mask)
            indices = None if labels is None else before.label_indices(labels, rows)
            if not rows.n_rows:
                return self
            served = {} if sets is None else _served(sets, before, rows, truth, indices)
            scored: dict[str, TargetCalibration] = {}
            if truth is not None:
                scored["concepts"] = before.concept_target().fit(rows, truth, given)
                one_per_row &= truth.one_per_row
            if indices is not None:
                scored["labels"] = before.label_target().fit(
                    rows, indices, given, predictor.backend
                )
            calibrators = {name: x.calibrator for name, x in before.targets.items()}
            hashes = _hashes(rows)
            for name, target in scored.items():
                now = Serving(np.empty(0), counts[name].n_rows)
                servings = self._served[name].find(hashes, given)
                if name not in served:
                    self._check_known(name, servings)
                    current = calibrators[name].thresholds(predictor.alpha, given).at(slice(None))
                    served[name] = _as_served(servings, current, name, indices)
                n_late = now.n_fed_back - np.mean([(x or now).n_fed_back for x in servings])
                merged = cast(OnlineCalibrator, calibrators[name].merge([target.calibrator]))
                rates = _rates(name, target)
                calibrators[name], new = merged.adapted(
                    rows.n_rows, len(rates), served[name], float(n_late)
                )
                for rate, sums in zip(rates, new.cumsum(axis=1), strict=True):
                    counts[rate] = counts[rate].extended(counts[rate].last + sums)
            after = before.with_calibrators(calibrators, one_per_row)
            self._state = _State(_with(predictor, after), counts)
            for name in scored:
                self._served[name].remove(hashes, given)
        return self

    def _check_known(self, name: str, servings: list[Serving | None]) -> None:
        if self._served[name].has_forgotten and None in servings:
            raise ValueError(
                f"the sets that row {servings.index(None)} was served are not known: at most "
                f"{MOST_ROWS:,} rows that await their {name} are kept. Pass them as sets="
            )

    def thresholds(self, *, group: Any = None) -> dict[str, Any]:
        """Return the current thresholds, as ``ConformalPredictor.thresholds`` does."""
        return self._state.predictor.thresholds(group=group)

    @property
    def alpha(self) -> float:
        """The miss rate that it keeps."""
        return self._state.predictor.alpha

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
            predictor, counts = self._state
            settings, arrays = _storage.parts(predictor._calibrated(), predictor.alpha)
            for name, served in self._served.items():
                arrays |= served.state(f"served.{name}")
        for name, history in counts.items():
            arrays |= history.state(f"counts.{name}")
        files.write(Path(path), _KIND, FORMAT_VERSION, {"calibration": settings}, arrays)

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
        settings, arrays = files.read(Path(path), _KIND, FORMAT_VERSION)
        own, online = settings["calibration"], cls.__new__(cls)
        calibration = _storage.from_parts(
            own, arrays, head, label_rule=label_rule, concept_rule=concept_rule
        )
        counts = {x: History.from_state(arrays, f"counts.{x}") for x in _all_rates(calibration)}
        predictor = ConformalPredictor._of(calibration, own["alpha"], head, backend)
        online._state = _State(predictor, counts)
        online._served = {
            name: ServedRows.from_state(arrays, f"served.{name}") for name in calibration.targets
        }
        return online

    def __repr__(self) -> str:
        counts = self._state.counts
        parts = [f", {x} {y:.3f} over {counts[x].n_rows} rows" for x, y in self.coverage.items()]
        return f"{type(self).__name__}(alpha={self.alpha}{''.join(parts)})"


def _with(predictor: ConformalPredictor, calibration: Calibration) -> ConformalPredictor:
    other = copy.copy(predictor)
    other._calibration = calibration
    return other


def _rates(name: str, target: TargetCalibration) -> tuple[str, ...]:
    """Return the keys of ``coverage`` for a target. Recall and precision are not pooled."""
    has_two = isinstance(target, ConceptCalibration) and target.is_three_way
    return (name, "present") if has_two else (name,)


def _all_rates(calibration: Calibration) -> list[str]:
    return [rate for name, target in calibration.targets.items() for rate in _rates(name, target)]


def _hashes(rows: Activations) -> np.ndarray:
    hashes = np.empty(rows.n_rows, np.uint64)

    def add(batch: Batch) -> None:
        hashes[batch.rows] = _fingerprints(batch)

    rows.for_each_batch(add, "hash rows")
    return hashes


def _as_served(
    servings: list[Serving | None], current: np.ndarray, name: str, labels: Values | None
) -> np.ndarray:
    """Return the thresholds that rows were served at. One that never was has the current ones."""
    table = np.array(np.broadcast_to(current, (len(servings), current.shape[1])))
    if known := [row for row, serving in enumerate(servings) if serving]:
        table[known] = [serving.thresholds for serving in servings if serving]
    if name == "labels" and table.shape[1] > 1:
        return np.take_along_axis(table, to_numpy(labels)[:, None], 1)
    return table


def _served(
    sets: Any,
    calibration: Calibration,
    rows: Activations,
    concepts: Concepts | None,
    labels: Values | None,
) -> dict[str, np.ndarray]:
    """Return, by target, thresholds by which the rows are missed just where these sets miss."""
    served, table = {}, sets
    if isinstance(sets, PredictionSets):
        _check_are_of(sets, rows)
        if concepts is not None:
            own = sets._calibration.concepts
            if not (own and sets._of_concepts) or own.rule != calibration.concept_target().rule:
                raise ValueError("sets come from a predictor with another concept_rule, or none")
            served["concepts"] = sets._of_concepts.at(slice(None))
        table = sets.labels
    elif labels is None:
        raise ValueError("sets are the label sets that were served; pass labels= too")
    if labels is not None:
        missed = _missed(table, calibration, rows, labels)
        served["labels"] = np.where(missed, -np.inf, np.inf)[:, None]
    return served


def _check_are_of(sets: PredictionSets, rows: Activations) -> None:
    if len(sets) != rows.n_rows:
        raise ValueError(f"sets has {len(sets)} rows, but activations has {rows.n_rows}")

    def check(batch: Batch) -> None:
        if not sets._kept.holds(batch):
            raise ValueError(
                "sets were predicted for other activations or context than these, or for these in "
                "another order. If these were only rounded since, pass sets.labels"
            )

    rows.for_each_batch(check, "check sets", threaded=False)


def _missed(given: Any, calibration: Calibration, rows: Activations, truth: Values) -> np.ndarray:
    table = to_numpy(sliceable(given, "sets"))
    shape = rows.n_rows, calibration.label_target().head.n_labels
    if table.shape != shape or table.dtype != bool:
        raise ValueError(
            f"sets must be these rows' label sets, bool of shape {shape}, got {table.dtype} of "
            f"shape {table.shape}"
        )
    check_same_rows(rows.kind, given, "sets")
    check_columns(header(given), calibration.label_names, "sets", "label_names")
    return ~table[np.arange(rows.n_rows), to_numpy(truth)]
