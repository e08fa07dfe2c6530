"""An alarm for a stream of rows that stops being like the reference rows."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.locks import lock_of
from senn_fast._core.text import printable_name
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Names, as_names
from senn_fast.conformal import storage
from senn_fast.conformal.drift.activations import ActivationWatch
from senn_fast.conformal.drift.martingales import Alarm
from senn_fast.conformal.drift.misses import MissWatch
from senn_fast.conformal.drift.shares import ShareWatch
from senn_fast.conformal.explain.text import name_of
from senn_fast.conformal.interactive.predictor import InteractivePredictor
from senn_fast.conformal.online import OnlinePredictor
from senn_fast.conformal.predictor import ConformalPredictor
from senn_fast.conformal.rules.base import LabelScore
from senn_fast.conformal.selective import SelectivePredictor

Predictor = ConformalPredictor | SelectivePredictor | OnlinePredictor | InteractivePredictor
PREDICTORS: dict[str, Any] = {
    storage.SETS: ConformalPredictor,
    storage.GATE: SelectivePredictor,
    storage.ONLINE: OnlinePredictor,
    storage.DIALOGUES: InteractivePredictor,
}
"""Each class, by the kind of its file."""

_MOST_NAMED = 20
_LEVEL_OF_MISSES, _LEVEL_OF_SHARES = 1 / 3, 1 / 10
"""Their parts of ``false_alarm``. The activations get the rest."""


class _State(NamedTuple):
    """All that changes. An update replaces it whole, or not at all.

    Attributes:
        job, job_arrays: what ``senn-fast monitor`` was given, and what it has read.
    """

    false_alarm: float
    activations: ActivationWatch
    misses: MissWatch | None
    shares: ShareWatch | None
    job: dict[str, Any]
    job_arrays: dict[str, np.ndarray]


class DriftMonitor:
    """Rings an alarm when rows stop being exchangeable with those that it was fitted on.

    If they never stop, the chance that it ever rings is at most ``false_alarm``, however long the
    stream and however often it is read. It runs a conformal test martingale on each concept, and
    on two distances that read all concepts. With a predictor, it also watches the true labels'
    scores and, unless the head needs a context, how often that chooses each label.

    Args:
        predictor: a calibrated predictor of any kind, whose misses it watches if given labels. Its
            calibration rows must be exchangeable with the stream too.
        concept_names: by default the predictor's, or the columns of a data frame.
        random_state: an integer or a NumPy generator, which splits the rows and breaks ties.

    ``fit`` reads these arguments.
    """

    def __init__(
        self,
        false_alarm: float = 0.01,
        *,
        predictor: Predictor | None = None,
        concept_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
    ) -> None:
        if not isinstance(predictor, Predictor | None):
            raise TypeError(
                "predictor must be a ConformalPredictor, or a selective, online or interactive "
                f"one; got {type(predictor).__name__}"
            )
        self.false_alarm = _checked_level(false_alarm)
        self.predictor = predictor
        self.concept_names = as_names(concept_names, "concept_names")
        self.random_state = options.random_state(random_state)
        self._state: _State | None = None

    def fit(self, activations: Array) -> Self:
        """Start a new stream from held-out reference rows, and return ``self``.

        They need no labels, and may be the calibration rows.
        """
        return self._fit(Activations(activations, None, self._reference_columns()))

    def _reference_columns(self) -> Names:
        """Return the names that choose the columns of a table of reference rows."""
        names = as_names(self.concept_names, "concept_names")
        if self.predictor is not None:
            names = self.predictor._calibrated().schema.expected_columns or names
        return names

    def _fit(self, rows: Activations) -> Self:
        false_alarm = _checked_level(self.false_alarm)
        rng = np.random.default_rng(options.seeds(self.random_state, "drift"))
        names, level = as_names(self.concept_names, "concept_names"), false_alarm
        misses, shares = None, None
        if (predictor := self.predictor) is not None:
            kind = next(name for name, own in PREDICTORS.items() if isinstance(predictor, own))
            calibration = predictor._calibrated()
            dialogues = (
                predictor._dialogues() if isinstance(predictor, InteractivePredictor) else None
            )
            watched = kind, calibration, dialogues, predictor._level()
            misses = MissWatch.fit(*watched, _LEVEL_OF_MISSES * false_alarm, rng)
            level -= _LEVEL_OF_MISSES * false_alarm
            schema = calibration.schema
            schema.check_activations(rows)
            names = names or schema.concept_names
            if not (schema.context.get("labels") or schema.has_label_table):
                predicted = misses.predicted_labels(rows, self._backend)
                shares = ShareWatch.fit(predicted, schema.n_labels, _LEVEL_OF_SHARES * false_alarm)
                level -= shares.level
        watch = ActivationWatch.fit(rows, names, level, rng)
        self._state = _State(false_alarm, watch, misses, shares, {}, {})
        return self

    def update(
        self,
        activations: Array,
        *,
        labels: Array | None = None,
        concepts: Array | None = None,
        context: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Watch the next rows of the stream, and return ``self``. Give each row once.

        The other arguments are those of ``update_labels``. A bad batch raises, and changes nothing.
        """
        rows = self._rows(activations, context)
        with lock_of(self):
            state = self._fitted()
            if labels is not None:
                state = state._replace(misses=self._misses_after(rows, labels, concepts, groups))
            state = state._replace(activations=state.activations.after(rows))
            if state.misses and state.shares:
                predicted = state.misses.predicted_labels(rows, self._backend)
                state = state._replace(shares=state.shares.after(predicted))
            self._state = state
        return self

    def update_labels(
        self,
        activations: Array,
        labels: Array,
        *,
        concepts: Array | None = None,
        context: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Watch the predictor's misses alone, on rows whose labels came late. Return ``self``.

        A label that is NaN or ``None`` has not come yet, and its row is left out. Which rows get
        labels, and in which order, must not depend on the rows.

        Args:
            concepts: for an ``InteractivePredictor``, the ``answers`` of the rows' dialogue, once
                it is done. ``activations`` are those that it started from.
            context, groups: needed if the predictor's calibration had them.
        """
        rows = self._rows(activations, context)
        with lock_of(self):
            misses = self._misses_after(rows, labels, concepts, groups)
            self._state = self._fitted()._replace(misses=misses)
        return self

    def _rows(self, activations: Array, context: Array | None) -> Activations:
        if isinstance(activations, Activations):
            return activations
        return Activations(activations, context, self._fitted().activations.expected_columns)

    def _misses_after(
        self, rows: Activations, labels: Array, concepts: Array | None, groups: Array | None
    ) -> MissWatch:
        if (misses := self._fitted().misses) is None:
            raise ValueError("labels need a predictor: DriftMonitor(predictor=cp).fit(...)")
        return misses.after(rows, labels, concepts, groups, self._backend)

    @property
    def _backend(self) -> str:
        return getattr(self.predictor, "backend", "auto")

    @property
    def alarm(self) -> bool:
        """Whether the alarm has rung. It stays on until the next ``fit``."""
        misses = self._fitted().misses
        return self.alarm_row is not None or bool(misses and misses.martingales.first_alarm)

    @property
    def n_rows(self) -> int:
        """The number of rows that ``update`` has seen since ``fit``."""
        return self._fitted().activations.martingales.n_rows

    @property
    def alarm_row(self) -> int | None:
        """The row of the stream, from 0, at which activations or predicted labels first rang it."""
        alarm = self._first_alarm()
        return alarm.row if alarm else None

    @property
    def since(self) -> int | None:
        """About the row at which the change that rang it began."""
        alarm = self._first_alarm()
        return alarm.since if alarm else None

    def _first_alarm(self) -> Alarm | None:
        state = self._fitted()
        alarms = [state.activations.martingales.first_alarm]
        if state.shares:
            alarms.append(state.shares.alarm)
        return min(filter(None, alarms), default=None)

    @property
    def moved(self) -> list[Any]:
        """The names, or else indices, of concepts whose own distribution changed, earliest first.

        The chance that it ever lists one whose did not is below ``false_alarm``. It grows as more
        rows come.
        """
        return self._named(self._fitted().activations.moved())

    @property
    def suspects(self) -> list[Any]:
        """The concepts that the others have predicted worst since the alarm, with no guarantee.

        Noise shows here much sooner than in ``moved``.
        """
        return self._named(self._fitted().activations.suspects())

    def _named(self, concepts: np.ndarray) -> list[Any]:
        names = self._fitted().activations.names
        return [names[j] for j in concepts] if names else concepts.tolist()

    def summary(self) -> str:
        """Say whether the alarm has rung, which concepts moved, and since about which row."""
        false_alarm, watch, misses, shares, *_ = self._fitted()
        verdict = "Drift" if self.alarm else "No alarm"
        lines = [f"{verdict} in {self.n_rows} rows, at false_alarm={false_alarm}."]
        if alarm := watch.martingales.first_alarm:
            lines.append(
                f"The activations rang the alarm at row {alarm.row}. They have differed since "
                f"about row {alarm.since}."
            )
            moved, suspects = watch.moved(), watch.suspects()
            lines.append(f"Concepts that moved: {self._listed(moved) or 'none is certain yet'}.")
            if len(others := suspects[~np.isin(suspects, moved)]):
                lines.append(f"Suspected, with no guarantee: {self._listed(others)}.")
        if misses and shares:
            lines += shares.summary(misses.calibration.schema.label_names)
        return "\n".join([*lines, *(misses.summary() if misses else ())])

    def _listed(self, concepts: np.ndarray) -> str:
        names = self._fitted().activations.names
        listed = ", ".join(name_of(j, "concept", names) for j in concepts[:_MOST_NAMED])
        if len(concepts) > _MOST_NAMED:
            listed += f" and {len(concepts) - _MOST_NAMED} more"
        return printable_name(listed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its whole state as a safetensors file. If that fails, an old file stays whole."""
        state = self._fitted()
        settings, arrays = state.activations.state()
        calibration, own = state.misses.state() if state.misses else (None, {})
        settings |= {"false_alarm": state.false_alarm, "calibration": calibration, "job": state.job}
        arrays |= own | {f"job.{name}": values for name, values in state.job_arrays.items()}
        if state.shares:
            arrays |= state.shares.state()
        storage.save(path, storage.MONITOR, settings, arrays)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        label_rule: LabelScore | None = None,
        policy: Any = None,
        backend: str = "auto",
    ) -> Self:
        """Read what ``save`` wrote, to go on as if it had never stopped.

        The other arguments are those of its predictor's ``load``. A gate's ``score`` goes in
        ``label_rule``.
        """
        saved = storage.SavedFile.read(path, [storage.MONITOR])
        (_, settings, arrays), misses, predictor = saved, None, None
        watch = ActivationWatch.from_state(settings, arrays)
        if settings["calibration"]:
            misses = MissWatch.from_file(saved, head, label_rule, policy)
            watched = misses.dialogues or misses.calibration, misses.level
            predictor = PREDICTORS[misses.kind]._from_calibration(*watched, head, backend)
        monitor = cls(settings["false_alarm"], predictor=predictor, concept_names=watch.names)
        job = settings["job"] if "job" in settings else _job_of_format_1(settings["files"], misses)
        job_arrays = {x.removeprefix("job."): arrays[x] for x in arrays if x.startswith("job.")}
        shares = ShareWatch.from_state(arrays)
        monitor._state = _State(settings["false_alarm"], watch, misses, shares, job, job_arrays)
        return monitor

    def _fitted(self) -> _State:
        if self._state is None:
            raise ValueError("this monitor is not fitted; call fit first")
        return self._state

    def __repr__(self) -> str:
        state = f"{self.n_rows} rows, alarm={self.alarm}" if self._state else "not fitted"
        return f"{type(self).__name__}(false_alarm={self.false_alarm}, {state})"


def _job_of_format_1(read: dict[str, Any], misses: MissWatch | None) -> dict[str, Any]:
    """Return the paths and the numbers of rows read, by the hash of the files' first rows."""
    by_signature: dict[str, list[Any]] = {}
    for path, (n_rows, signature) in read.items():
        by_signature.setdefault(signature, []).append([path, n_rows])
    return {"files": by_signature, "files_had_labels": bool(misses and misses.martingales.n_rows)}


def _checked_level(false_alarm: Any) -> float:
    return options.share(false_alarm, "false_alarm", "unchanged streams that may ring, as 0.01")
