"""A saved calibration at one ``alpha``: what a worker needs to build sets, without the scores."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from senn_fast import _kernels
from senn_fast._core import options
from senn_fast._core.warn import warn
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.targets import Names
from senn_fast.conformal import _storage
from senn_fast.conformal._calibration import BothThresholds, Calibration
from senn_fast.jobs._formats.table import Stamp
from senn_fast.jobs._given_head import GivenHead, PortableCalibration, needs_head
from senn_fast.jobs._inputs import Inputs
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._source import PathLike, local_path
from senn_fast.jobs._survey import Survey
from senn_fast.jobs._thresholds import thresholds_for
from senn_fast.jobs._truth import check_not_intervals, expected_names, match_inputs
from senn_fast.jobs._workspace import calibration_digest


@dataclass(frozen=True)
class FrozenPredictor:
    """``settings`` is what fixes the sets, for the job's manifest."""

    calibration: PortableCalibration
    thresholds: BothThresholds
    is_grouped: bool
    survey: Survey
    settings: dict[str, Any]

    def thresholds_of(self, given: GroupsAndWeights) -> BothThresholds:
        """Return the thresholds of some of the job's rows."""
        given = given if self.is_grouped else given.without_groups()
        return BothThresholds(*(own and own.for_rows(given) for own in self.thresholds))


class SavedCalibration(NamedTuple):
    """A calibration whose scores stay in their file, and the options that a job uses it with."""

    whole: Calibration
    given: GivenHead
    alpha: float
    backend: str
    stamps: tuple[Stamp, ...]

    @classmethod
    def read(
        cls,
        path: PathLike,
        head: Any,
        alpha: float | None,
        backend: str,
        sigmoid: bool | None = None,
        relu: bool = False,
        **rules: Any,
    ) -> "SavedCalibration":
        path, given = local_path(path), GivenHead.of(head, sigmoid, relu)
        stamps = Stamp.of(path.absolute()), *given.stamps
        try:
            whole, own_alpha = _storage.load(path, given.head, **rules, mapped=True)
        except ValueError as error:
            advice = "--head module:factory, or head= in Python"
            message = str(error).replace("load(path, head=...)", advice)
            raise ValueError(message.replace("load(path, ", "jobs.predict(..., ")) from error
        check_not_intervals(whole.concepts and whole.concepts.rule)
        alpha = options.miscoverage(own_alpha if alpha is None else alpha)
        return cls(whole, given, alpha, options.choice(backend, "backend", _kernels.NAMES), stamps)

    @property
    def names(self) -> dict[str, Names]:
        """The names that each input's values may use."""
        groups = tuple(group for group in self._groups() if isinstance(group, str))
        return expected_names(self.whole) | {"groups": groups}

    def freeze(self, inputs: Inputs, tasks: Runner, *, runs_head: bool) -> FrozenPredictor:
        """Check the inputs, find their thresholds, and settle on one backend for all workers."""
        whole, calibrator = self.whole, self.whole.calibrator
        match_inputs(inputs, whole)
        if inputs.activations.n_rows:
            first_rows = inputs.first_rows()
            with inputs.locating_errors_in_first_rows():
                whole.check_input(first_rows, for_head=runs_head)
        survey = Survey.of(inputs, tasks, self._groups())
        overview = survey.overview if calibrator.is_grouped else survey.overview.without_groups()
        thresholds = thresholds_for(whole, self.alpha, overview)

        light = whole.without_scores()
        if light.labels:
            light = replace(
                light, labels=replace(light.labels, backend=self._backend(light, tasks))
            )

        settings, arrays = _storage.parts(light, 0.5)
        if (
            calibrator.is_grouped or calibrator.is_weighted
        ):  # the thresholds depend on the job's rows
            settings["scores"] = calibration_digest(*_storage.parts(whole, 0.5))
        else:
            arrays |= {f"threshold{i}": t.at(slice(0, 1)) for i, t in enumerate(thresholds) if t}
        fixed = {"alpha": self.alpha, "calibration": calibration_digest(settings, arrays)}
        portable = PortableCalibration(light, self.given, tasks)
        fixed |= self.given.settings(light)
        return FrozenPredictor(portable, thresholds, calibrator.is_grouped, survey, fixed)

    def _groups(self) -> list[Any]:
        return [g for target in self.whole.targets.values() for g in target.calibrator.groups]

    def _backend(self, light: Calibration, tasks: Runner) -> str:
        target = light.label_target()
        if needs_head(light):  # which the workers do not have yet
            chosen = {target.backend_for(self.backend)}
        else:
            chosen = set(tasks.run_on_workers(target.backend_for, self.backend))
        if (backend := _kernels.shared_by(chosen)) != target.backend:
            warn(target.backend_warning(backend))
        return backend
