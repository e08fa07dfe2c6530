"""A job's ``head=``: a file, a factory's name or a head, and its way to the workers."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from senn_fast._core import files, options
from senn_fast._heads import OpaqueForm
from senn_fast._heads.agreement import are_same_logits
from senn_fast._heads.snapshot import weights_of
from senn_fast._inputs.not_stored import NotStoredError
from senn_fast._inputs.targets import Names
from senn_fast._tables.formats.table import Stamp, reading
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.source import local_path
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.jobs import _workspace
from senn_fast.jobs._factory import Factory, names_a_factory
from senn_fast.jobs._head_file import check_suffix, read_head
from senn_fast.jobs._runners import Runner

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

    def settings(self, predictor: Calibration | FrozenPredictor) -> dict[str, str]:
        """Return what tells a head that is not stored from another, for a job's manifest."""
        if not needs_head(predictor):
            return {}
        name = self.factory and self.factory.name
        return {WEIGHTS: files.digest({"factory": name}, weights_of(self.head))}

    def maker(self, tasks: Runner) -> Callable[[], Any]:
        """Return a function that gives a worker the head."""
        try:
            return self.factory or tasks.pack(self.head)
        except Exception as error:  # each class refuses in its own way
            raise ValueError(
                f"the head cannot be pickled for the workers ({error}). Pass "
                "head='module:factory', and each worker makes its own"
            ) from error


@contextlib.contextmanager
def advising_flags() -> Iterator[None]:
    """Say how a job takes back the code that a saved file lacks."""
    try:
        yield
    except NotStoredError as error:
        how = f"{error.argument}={error.example}, in Python"
        if error.argument == "head":
            how = "--head module:factory, or head= in Python"
        elif error.argument == "score":
            how = f"label_rule={error.example}, in Python"
        raise ValueError(error.with_advice(how)) from error


def needs_head(predictor: Calibration | FrozenPredictor) -> bool:
    """Whether it has a head that is known only by calling it, and so is neither stored nor sent."""
    return bool(predictor.schema.n_labels) and predictor.label_scorer().head.is_opaque


_Predictor = TypeVar("_Predictor", Calibration, FrozenPredictor)


class Portable(Generic[_Predictor]):
    """A predictor for tasks. If its head is not stored, each thread makes its own."""

    def __init__(self, predictor: _Predictor, given: GivenHead, tasks: Runner) -> None:
        self._sent: _Predictor = predictor
        self._make = None
        self._by_thread: dict[int, _Predictor] = {threading.get_ident(): predictor}
        if needs_head(predictor):
            self._form = OpaqueForm.of(predictor.label_scorer().head)
            self._sent, self._make = self._with_head(None), given.maker(tasks)

    def get(self) -> _Predictor:
        if self._make is None:
            return self._sent
        if (thread := threading.get_ident()) not in self._by_thread:
            with _ONE_AT_A_TIME:
                self._by_thread[thread] = self._rebuilt(self._make)
        return self._by_thread[thread]

    def _rebuilt(self, make: Callable[[], Any]) -> _Predictor:
        try:
            predictor = self._with_head(self._form.capture(make(), self._sent.label_scorer().probe))
            predictor.label_scorer().check()
        except (ValueError, ImportError, AttributeError) as error:
            raise ValueError(
                f"on a worker, {error}. Each worker makes the head again, so it needs the same "
                "modules and files, and a factory must give the same weights at every call"
            ) from error
        return predictor

    def _with_head(self, head: Any) -> _Predictor:
        return self._sent.with_scorer(replace(self._sent.label_scorer(), head=head))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_thread": {}}


def check_head_resumes(
    predictor: Calibration | FrozenPredictor, inputs: Inputs, workspace: _workspace.Workspace
) -> None:
    """Raise unless the head gives the first rows the logits that it gave when the job began.

    This finds what no digest of weights can: other code, or a head whose weights are hidden.
    """
    if not needs_head(predictor) or not inputs.activations.n_rows:
        return
    path, rows = workspace.folder / _workspace.PROBE, inputs.first_rows()
    with inputs.locating_errors_in_first_rows():
        probe = rows.read(slice(0, rows.n_rows))
        logits = predictor.label_scorer().prepared.logits(probe)
    arrays = {str(index): array for index, array in enumerate([probe.values, *probe.context])}
    facts = {"rows": files.digest({}, arrays)}
    earlier_facts, earlier = _workspace.read_result(path) if path.exists() else ({}, {})
    if earlier_facts != facts:  # nothing shows that any shards are this head's
        workspace.clear()
        _workspace.write_result(path, facts, {"logits": logits})
        return
    if not are_same_logits(logits, earlier["logits"]):
        raise FileExistsError(
            f"{workspace.folder} holds another job, whose head gave other logits. "
            + _workspace.ELSEWHERE
        )
