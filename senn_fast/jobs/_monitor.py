"""The monitoring job: files pass through a ``DriftMonitor``, in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from senn_fast._core import files, options
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.inputs import ContextPaths, Inputs, side_paths
from senn_fast._tables.report import LOGGER, counted
from senn_fast._tables.source import PathLike, Paths, local_path
from senn_fast.conformal.predictors import DriftMonitor, Predictor, load
from senn_fast.jobs import _rows, _workspace
from senn_fast.jobs._given_head import GivenHead, advising_flags
from senn_fast.jobs._runners import runner
from senn_fast.jobs._seen_rows import row_hashes, run_length
from senn_fast.jobs._start import claimed, written_for
from senn_fast.jobs._stream import Stream, checked_chunks

_MOST_REFERENCE_VALUES, _FEWEST_REFERENCE_ROWS = 2**24, 6000


def monitor(
    activations: Paths,
    *,
    reference: Paths | None = None,
    state: PathLike | None = None,
    false_alarm: float | None = None,
    calibration: PathLike | None = None,
    labels: Paths | None = None,
    concepts: Paths | None = None,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    label_rule: Any = None,
    concept_names: Sequence[str] | None = None,
    random_state: int | None = None,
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
            the rows and labels that it has read before, in whichever file. The arguments that fit
            one may then be left out, and must otherwise be its own.
        false_alarm, random_state: by default 0.01 and 0.
        calibration: the predictor whose misses it watches, given ``labels``. A row may lack its
            label, and get it in a later run.
        concepts: if that is an ``InteractivePredictor``, the answers of each row's dialogue.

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
    seed = None if random_state is None else options.integer(random_state, "random_state")
    with claimed(path) as scratch, runner(None, None) as tasks:
        with advising_flags():
            predictor = None
            if calibration is not None:
                file = local_path(calibration)
                predictor = load(file, given.head, label_rule=label_rule)
            watcher = DriftMonitor(
                **({} if false_alarm is None else {"false_alarm": false_alarm}),
                predictor=predictor,
                concept_names=concept_names,
                random_state=seed or 0,
            )
            if path and path.exists():
                asked, watcher = watcher, DriftMonitor.load(path, given.head, label_rule=label_rule)
        if labels is not None and watcher.predictor is None:
            raise ValueError("labels need a calibration, from the monitor's first run on")
        own, held = written_for(path), None
        if reference is not None:
            names = (
                _names(watcher) if watcher._state else {"activations": watcher._reference_columns()}
            )
            held = Inputs(tasks, {"activations": reference}, names, reading, own=own)
        if watcher._state is None:
            _fit(watcher, held, seed or 0)
        elif other := _other_setting(watcher, asked, false_alarm, seed, held):
            raise ValueError(
                f"{path} has {other}. Leave that argument out to go on from it, or name a new "
                "state to start afresh"
            )
        paths = {"activations": activations, "labels": labels, "concepts": concepts} | side_paths(
            context, groups, None
        )
        inputs = Inputs(tasks, paths, _names(watcher), reading, scratch, own=own, is_live=True)
        inputs.check_has_rows()  # or a failed export would pass as "no alarm"
        n_before = watcher.n_rows
        Stream(watcher, inputs, tasks, _names(watcher)).read(remembers=path is not None)
        if path:
            watcher.save(path)
    facts = "alarm", "n_rows", "alarm_row", "since", "moved", "suspects"
    report = {name: getattr(watcher, name) for name in facts}
    return report | {"n_new_rows": watcher.n_rows - n_before, "summary": watcher.summary()}


def _names(watcher: DriftMonitor) -> dict[str, Any]:
    """Return the names that each input's values may use."""
    names = {"activations": watcher._fitted().activations.expected_columns}
    if (misses := watcher._fitted().misses) is None:
        return names
    return _rows.expected_names(misses.calibration) | names


def _fit(watcher: DriftMonitor, reference: Inputs | None, seed: int) -> None:
    if reference is None:
        raise ValueError("pass reference, the held-out rows to compare with, or a saved state")
    reference.check_has_rows()
    source, parts, total = reference.activations, [], 0
    shard = reference.shard(0, 0, source.n_rows)
    most = max(_FEWEST_REFERENCE_ROWS, _MOST_REFERENCE_VALUES // source.width)
    rng = np.random.default_rng(options.seeds(seed, "reference"))
    for _, values in checked_chunks(shard, {}):
        parts.append(values[rng.random(len(values)) < most / source.n_rows])
        total += int(row_hashes(values).sum())
    values = np.concatenate(parts)
    LOGGER.info(f"those are the reference, and {counted(len(values), 'row')} fit the monitor")
    watcher._fit(shard.named(values, ()))._fitted().job.update(
        seed=seed,
        reference=total % 2**64,
        reference_files=_workspace.digest(reference.stamps),
        run_length=run_length(values),
    )


def _other_setting(
    saved: DriftMonitor,
    asked: DriftMonitor,
    false_alarm: float | None,
    seed: int | None,
    reference: Inputs | None,
) -> str | None:
    """Return, in words, a setting in which a saved monitor differs from those that were given."""
    if false_alarm is not None and asked.false_alarm != saved.false_alarm:
        return f"false_alarm={saved.false_alarm}"
    if seed is not None and saved._fitted().job.get("seed", seed) != seed:
        return "another seed"
    if asked.concept_names and asked.concept_names != saved.concept_names:
        return "other concept names"
    if asked.predictor and _label_scores(asked.predictor) != _label_scores(saved.predictor):
        return "another calibration" if saved.predictor else "no calibration"
    if reference and not _was_fitted_on(saved, reference):
        return "another reference"
    return None


def _label_scores(predictor: Predictor | None) -> str | None:
    """Return a digest of them, and of the ``alpha`` at which misses are counted."""
    if predictor is None:
        return None
    settings, arrays = predictor._calibrated().targets["labels"].calibrator.state()
    return files.digest(settings | {"level": predictor._level()}, arrays)


def _was_fitted_on(watcher: DriftMonitor, reference: Inputs) -> bool:
    """A monitor that no job of this format fitted has no hash, but its bins show its rows."""
    state, stamps = watcher._fitted(), _workspace.digest(reference.stamps)
    if state.job.get("reference_files") == stamps:
        return True
    reference.check_has_rows()
    total, edges = 0, []
    for chunk, values in checked_chunks(reference.shard(0, 0, reference.activations.n_rows), {}):
        state.activations.check(chunk.activations)
        total += int(row_hashes(values).sum())
        if "reference" not in state.job:
            edges.append(state.activations.edges_among(values))
    if edges and np.any(edges, axis=0).all():
        state.job["reference"] = total % 2**64
    state.job["reference_files"] = stamps
    return state.job.get("reference") == total % 2**64
