"""The monitoring job: files pass through a ``DriftMonitor``, in order."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._inputs.activations import Activations
from senn_fast.conformal._predictor import ConformalPredictor
from senn_fast.conformal.drift._monitor import DriftMonitor
from senn_fast.jobs import _truth, _workspace
from senn_fast.jobs._formats.options import ByInput, ReadOptions, options_by_input
from senn_fast.jobs._given_head import GivenHead
from senn_fast.jobs._inputs import ContextPaths, Inputs, side_paths
from senn_fast.jobs._report import LOGGER, counted
from senn_fast.jobs._runners import Runner, runner
from senn_fast.jobs._source import PathLike, Paths, local_path
from senn_fast.jobs._start import claimed, started
from senn_fast.jobs._survey import Survey

_MOST_REFERENCE_VALUES, _FEWEST_REFERENCE_ROWS = 2**24, 6000
_ROWS_SIGNED = 16


def monitor(
    activations: Paths,
    *,
    reference: Paths | None = None,
    state: PathLike | None = None,
    false_alarm: float | None = None,
    calibration: PathLike | None = None,
    labels: Paths | None = None,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    label_rule: Any = None,
    concept_names: Sequence[str] | None = None,
    random_state: int = 0,
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
) -> dict[str, Any]:
    """Pass the rows of files through a ``DriftMonitor``, in this process.

    Args:
        reference: held-out activations to fit it on, which are read as ``activations`` are. Of
            more than 2**24 values, a random sample of rows is taken.
        state: where the monitor is saved. If that file exists, the job goes on from it, and skips
            the rows of files that it has read before. The arguments that fit one are then unused.
        false_alarm: by default 0.01.
        calibration: the predictor whose misses it watches, given ``labels``.

    The other arguments are those of ``calibrate`` and ``predict``.

    Returns:
        The monitor's ``alarm``, ``n_rows``, ``alarm_row``, ``since``, ``moved``, ``suspects`` and
        ``summary``, and ``n_new_rows``, by name.
    """
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    given, path = (
        GivenHead.of(head, sigmoid, relu),
        None if state is None else _workspace.resolved(state),
    )
    with claimed(path):
        try:
            if path and path.exists():
                watcher = DriftMonitor.load(path, given.head, label_rule=label_rule)
                LOGGER.info(f"going on from {path}, with the reference that it was fitted on")
            else:
                predictor = (
                    None if calibration is None else _predictor(calibration, given, label_rule)
                )
                settings = {} if false_alarm is None else {"false_alarm": false_alarm}
                watcher = DriftMonitor(
                    **settings,
                    predictor=predictor,
                    concept_names=concept_names,
                    random_state=random_state,
                )
        except ValueError as error:
            raise ValueError(
                str(error).replace("load(path, head=...)", "--head module:factory")
            ) from error
        if false_alarm is not None and DriftMonitor(false_alarm).false_alarm != watcher.false_alarm:
            raise ValueError(
                f"{path} has false_alarm={watcher.false_alarm}; remove it to change that"
            )
        if labels is not None and watcher.predictor is None:
            raise ValueError("labels need a calibration, from the monitor's first run on")
        if watcher._state is None:
            watcher._fit(_reference_rows(reference, reading, random_state))
        paths = {"activations": activations, "labels": labels} | side_paths(context, groups, None)
        with started(None, paths, _names(watcher), reading, None, None) as (inputs, tasks):
            inputs.check_has_rows()  # or a failed export would pass as "no alarm"
            n_before = watcher.n_rows
            _watch(watcher, inputs, tasks)
            inputs.check_unchanged()
        if path:
            watcher.save(path)
    names = "alarm", "n_rows", "alarm_row", "since", "moved", "suspects"
    report = {name: getattr(watcher, name) for name in names}
    return report | {"n_new_rows": watcher.n_rows - n_before, "summary": watcher.summary()}


def _predictor(path: PathLike, given: GivenHead, label_rule: Any) -> ConformalPredictor:
    return ConformalPredictor.load(local_path(path), given.head, label_rule=label_rule)


def _names(watcher: DriftMonitor) -> dict[str, Any]:
    """Return the names that each input's values may use."""
    if (misses := watcher._fitted().misses) is None:
        return {}
    groups = tuple(x for x in misses.calibration.calibrator.groups if isinstance(x, str))
    return {"labels": misses.calibration.label_names or (), "groups": groups}


def _reference_rows(
    reference: Paths | None, reading: Mapping[str, ReadOptions], seed: int
) -> Activations:
    if reference is None:
        raise ValueError("pass reference, the held-out rows to compare with, or a saved state")
    with runner(None, None) as tasks:
        inputs = Inputs(tasks, {"activations": reference}, {}, reading)
    inputs.check_has_rows()
    source, parts = inputs.activations, []
    most = max(_FEWEST_REFERENCE_ROWS, _MOST_REFERENCE_VALUES // source.width)
    rng = np.random.default_rng(options.seeds(seed, "reference"))
    for chunk in (shard := inputs.shard(0, 0, source.n_rows)).chunks({}):
        with shard.locating_errors(chunk.first):
            values = chunk.activations.read(slice(0, chunk.activations.n_rows)).values
        parts.append(values[rng.random(len(values)) < most / source.n_rows])
    rows = shard.named(np.concatenate(parts), ())
    LOGGER.info(f"those are the reference, and {counted(rows.n_rows, 'row')} fit the monitor")
    return rows


def _watch(watcher: DriftMonitor, inputs: Inputs, tasks: Runner) -> None:
    state = watcher._fitted()
    if misses := state.misses:
        inputs.match_context(misses.calibration.label_target().probe.context)
        read = _truth.reading_labels(misses.calibration, inputs, tasks, is_first=False)
        misses = replace(misses, calibration=read)
    survey = Survey.of(inputs, tasks, misses.calibration.calibrator.groups if misses else ())
    watcher._state = state._replace(misses=misses, files=dict(state.files))
    for start, stop in _unread(inputs, watcher._state.files):
        for chunk in (shard := inputs.shard(0, start, stop)).chunks(_names(watcher)):
            with shard.locating_errors(chunk.first):
                given = survey.groups_and_weights(chunk)
                groups = None if given.codes is None else np.array(given.groups)[given.codes]
                watcher._update(chunk.activations, chunk.labels, groups)


def _unread(inputs: Inputs, read: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """Yield the new rows of each file, and enter them in ``read``.

    A file that opens with the rows that it had before has only grown. Any other is new.
    """
    source, n_skipped = inputs.activations, 0

    def signature(start: int, n_rows: int) -> str:
        chunks = source.chunks(start, start + min(n_rows, _ROWS_SIGNED))
        rows = (Activations(x).unchecked(slice(None), np.dtype("<f8"), None) for x in chunks)
        return hashlib.sha256(b"".join(x.tobytes() for x in rows)).hexdigest()[:16]

    for table, start in zip(source.tables, source.starts, strict=False):
        n_rows, (n_read, earlier) = table.shape[0], read.get(str(table.path), (0, ""))
        if not (0 < n_read <= n_rows and earlier == signature(start, n_read)):
            n_read = 0
        n_skipped += n_read
        if n_read < n_rows:
            read[str(table.path)] = n_rows, signature(start, n_rows)
            yield start + n_read, start + n_rows
    if n_skipped:
        LOGGER.info(f"skipped {counted(n_skipped, 'row')} that the monitor had read before")
