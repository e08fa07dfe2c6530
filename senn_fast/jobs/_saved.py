"""A saved predictor on its way to a job's workers, which get its thresholds and not its scores."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from senn_fast import _kernels
from senn_fast._core import files, options
from senn_fast._tables.formats.table import Stamp
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.shards import Shard
from senn_fast._tables.source import PathLike, local_path
from senn_fast.conformal import storage
from senn_fast.conformal.calibration import Calibration, Level
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.conformal.predictors import (
    PREDICTORS,
    Asking,
    InteractivePredictor,
    Predictor,
    Replay,
)
from senn_fast.jobs import _rows
from senn_fast.jobs._given_head import GivenHead, Portable, advising_flags, needs_head
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._survey import Survey


class Served(NamedTuple):
    """What every shard's task needs. ``settings`` is what fixes the sets, for the manifest."""

    predictor: Portable[FrozenPredictor]
    survey: Survey
    settings: dict[str, Any]
    asking: Asking | None

    def counter(self) -> FrozenPredictor | Replay:
        frozen = self.predictor.get()
        return Replay(frozen, self.asking) if self.asking else frozen

    def reader(self, shard: Shard) -> _rows.ShardReader:
        return _rows.ShardReader(shard, self.predictor.get().schema, self.survey)


@dataclass
class SavedPredictor:
    """A calibration whose scores stay in their file, and the options that a job uses it with."""

    calibration: Calibration
    level: Level
    file: storage.SavedFile
    given: GivenHead
    backend: str
    stamps: tuple[Stamp, ...]
    asker: InteractivePredictor | None

    @classmethod
    def read(
        cls,
        path: PathLike,
        given: GivenHead,
        alpha: float | None,
        backend: str,
        label_rule: Any,
        concept_rule: Any,
        policy: Any = None,
    ) -> Self:
        path = local_path(path)
        stamps = Stamp.of(path.absolute()), *given.stamps
        backend = options.choice(backend, "backend", _kernels.NAMES)
        saved, asker = storage.SavedFile.read(path, list(PREDICTORS), mapped=True), None
        with advising_flags():
            if saved.kind == storage.DIALOGUES:
                own = {"label_rule": label_rule, "policy": policy, "backend": backend}
                asker = InteractivePredictor.load(path, given.head, **own)
                calibration, level = asker._calibrated(), asker._level()
            elif policy is not None:
                raise ValueError(f"{path} holds no dialogues, so leave out policy")
            else:
                calibration, level = saved.calibration(given.head, label_rule, concept_rule)
        if alpha is not None:
            if saved.kind == storage.GATE:
                raise ValueError(
                    f"{path} abstains at the max_error that it was saved with; leave out alpha"
                )
            level = level._replace(alpha=options.miscoverage(alpha))
        return cls(calibration, level, saved, given, backend, stamps, asker)

    @property
    def is_gate(self) -> bool:
        return self.file.kind == storage.GATE

    def as_predictor(self) -> Predictor:
        """Return it as ``load`` would, but at the job's level and with its scores in their file."""
        calibration = self.asker._dialogues() if self.asker else self.calibration
        parts = calibration, self.level, self.given.head, self.backend
        predictor = PREDICTORS[self.file.kind]._from_calibration(*parts)
        if self.file.kind == storage.ONLINE:
            predictor._read_counts(self.file.arrays)
        return predictor

    def served(self, inputs: Inputs, tasks: Runner) -> Served:
        """Check the inputs, find their thresholds, and settle on one backend for all workers."""
        _rows.match_inputs(inputs, self.calibration)
        calibration, labels = _rows.with_label_numbers(self.calibration, inputs, tasks)
        survey = Survey.of(inputs, tasks, calibration.groups)
        frozen = calibration.at(self.level, self.backend).detached(survey.overview)
        if calibration.schema.n_labels:
            frozen = frozen.with_scorer(
                frozen.label_scorer().pinned_to(self._backend(frozen, tasks))
            )
        if inputs.activations.n_rows:
            first_rows = _rows.first_rows(inputs, calibration.schema, survey)
            with inputs.locating_errors_in_first_rows():
                calibration.check_labels_count_from_0(first_rows, labels, self.backend)
        settings = storage.put_level(self.level)
        settings["calibration"] = storage.digest_of_sets(calibration, frozen)
        settings |= self.given.settings(frozen)
        asking = self.asker._dialogues().asking if self.asker else None
        if asking:
            settings["dialogues"] = files.digest(self.file.settings["dialogue"], self.file.arrays)
        return Served(Portable(frozen, self.given, tasks), survey, settings, asking)

    def _backend(self, frozen: FrozenPredictor, tasks: Runner) -> str:
        scorer = frozen.label_scorer()
        if needs_head(frozen):  # which the workers do not have yet
            chosen = {scorer.backend_here()}
        else:
            chosen = set(tasks.run_on_workers(type(scorer).backend_here, scorer))
        backend = _kernels.shared_by(chosen)
        scorer.warn_unless_own(backend)
        return backend
