"""A job's ``head=``: a file, a factory's name or a head, and its way to the workers."""

import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import files, options
from senn_fast._heads import OpaqueForm
from senn_fast._heads.snapshot import weights_of
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Names
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal import _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.jobs import _workspace
from senn_fast.jobs._factory import Factory, names_a_factory
from senn_fast.jobs._formats.table import Stamp, reading
from senn_fast.jobs._head_file import check_suffix, read_head
from senn_fast.jobs._inputs import Inputs
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._source import local_path

WEIGHTS = "factory or weights of the head"
"""The setting by which a manifest knows a head that is not stored."""

_ONE_AT_A_TIME = threading.Lock()
"""A factory may seed a generator that all of a worker's threads share."""


class GivenHead(NamedTuple):
    """The user's head, if there is one, with the names in its file or the factory that made it."""

    head: Any
    concept_names: Names = None
    label_names: Names = None
    factory: Factory | None = None
    stamps: tuple[Stamp, ...] = ()

    @classmethod
    def of(cls, head: Any, sigmoid: bool | None = None, relu: bool = False) -> "GivenHead":
        sigmoid = None if sigmoid is None else options.flag(sigmoid, "sigmoid")
        relu = options.flag(relu, "relu")
        if isinstance(head, str | os.PathLike) and not names_a_factory(head):
            check_suffix(path := local_path(head))
            with reading(path):
                stamp = Stamp.of(path.absolute())
            return cls(*read_head(path, sigmoid, relu), stamps=(stamp,))
        if sigmoid is not None or relu:
            name = "relu" if relu else "sigmoid"
            raise ValueError(f"{name} is for a head in a file; any other head applies its own")
        if names_a_factory(head):
            factory = Factory(head, Path.cwd())
            return cls(factory(), factory=factory)
        return cls(head)

    def settings(self, calibration: Calibration) -> dict[str, str]:
        """Return what tells a head that is not stored from another, for a job's manifest."""
        if not needs_head(calibration):
            return {}
        name = self.factory and self.factory.name
        return {WEIGHTS: files.digest({"factory": name}, weights_of(self.head))}

    def job_settings(self, unfitted: Calibration, first_rows: Activations) -> dict[str, str]:
        """Return what tells a calibration job from another, whatever its rows and its alpha."""
        unprobed = unfitted.labels and replace(
            unfitted.labels, probe=first_rows.read(slice(0, 0)), probe_logits=np.empty(0)
        )
        parts = _storage.parts(replace(unfitted, labels=unprobed), 0.5)
        own = {"head, rules or names": _workspace.calibration_digest(*parts)}
        return own | self.settings(unfitted)

    def maker(self, tasks: Runner) -> Callable[[], Any]:
        """Return a function that gives a worker the head."""
        try:
            return self.factory or tasks.pack(self.head)
        except Exception as error:  # each class refuses in its own way
            raise ValueError(
                f"the head cannot be pickled for the workers ({error}). Pass "
                "head='module:factory', and each worker makes its own"
            ) from error


def needs_head(calibration: Calibration) -> bool:
    """Whether it has a head that is known only by calling it, and so is neither stored nor sent."""
    return calibration.labels is not None and calibration.labels.head.is_opaque


def prepared(target: LabelCalibration) -> PreparedHead:
    return target.prepared(target.backend)


class PortableCalibration:
    """A calibration for tasks. If its head is not stored, each thread makes its own."""

    def __init__(self, calibration: Calibration, given: GivenHead, tasks: Runner) -> None:
        self._sent, self._make = calibration, None
        self._by_thread = {threading.get_ident(): calibration}
        if needs_head(calibration):
            self._form = OpaqueForm.of(calibration.label_target().head)
            self._sent, self._make = _with_head(calibration, None), given.maker(tasks)

    def get(self) -> Calibration:
        if self._make is None:
            return self._sent
        if (thread := threading.get_ident()) not in self._by_thread:
            with _ONE_AT_A_TIME:
                self._by_thread[thread] = self._rebuilt(self._make)
        return self._by_thread[thread]

    def _rebuilt(self, make: Callable[[], Any]) -> Calibration:
        try:
            head = self._form.capture(make(), self._sent.label_target().probe)
            calibration = _with_head(self._sent, head)
            prepared(calibration.label_target())  # which checks the head
        except (ValueError, ImportError, AttributeError) as error:
            raise ValueError(
                f"on a worker, {error}. Each worker makes the head again, so it needs the same "
                "modules and files, and a factory must give the same weights at every call"
            ) from error
        return calibration

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_thread": {}}


def _with_head(calibration: Calibration, head: Any) -> Calibration:
    return replace(calibration, labels=replace(calibration.label_target(), head=head))


def check_head_resumes(
    calibration: Calibration, inputs: Inputs, workspace: _workspace.Workspace
) -> None:
    """Raise unless the head gives the first rows the logits that it gave when the job began.

    This finds what no digest of weights can: other code, or a head whose weights are hidden.
    """
    if not needs_head(calibration) or not inputs.activations.n_rows:
        return
    target, path = calibration.label_target(), workspace.folder / _workspace.PROBE
    head, rows = prepared(target), inputs.first_rows()
    with inputs.locating_errors_in_first_rows():
        probe = rows.read(slice(0, rows.n_rows))
        logits = head.logits(probe)
    arrays = {str(index): array for index, array in enumerate([probe.values, *probe.context])}
    facts = {"rows": files.digest({}, arrays)}
    earlier_facts, earlier = _workspace.read_result(path) if path.exists() else ({}, {})
    if earlier_facts != facts:  # nothing shows that any shards are this head's
        workspace.clear()
        _workspace.write_result(path, facts, {"logits": logits})
        return
    try:
        replace(target, probe=probe, probe_logits=earlier["logits"]).check_same_head(head)
    except (ValueError, RuntimeError) as error:
        raise FileExistsError(
            f"{workspace.folder} holds another job, whose head gave other logits. "
            + _workspace.ELSEWHERE
        ) from error
