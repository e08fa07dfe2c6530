"""Files of dialogues' calibrations, and of dialogues: see ``docs/reference/format.md``."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import files
from senn_fast._core.arrays import Array
from senn_fast._core.devices import to_device, to_numpy
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.not_stored import NotStoredError
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import storage
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.interactive.answers import RecordedAnswers, is_known
from senn_fast.conformal.interactive.calibration import InteractiveCalibration
from senn_fast.conformal.interactive.policies import POLICIES, CustomPolicy
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.state import Progress
from senn_fast.conformal.saved_scorers import Arrays, Settings

DIALOGUE, DIALOGUE_VERSION = "dialogue", 2

_OF_QUESTIONS = "groups", "cost", "present", "absent"
_OF_PROGRESS = "activations", "answers", "scores", "questions", "n_questions"


def parts(calibration: InteractiveCalibration, level: Level) -> tuple[Settings, Arrays]:
    if calibration.base.holds_users_rows:
        base, signature = storage.shareable(calibration.base), signature_of(calibration)
        calibration = replace(calibration, base=base, signature=signature).with_probed_policy(
            "auto"
        )
    settings, arrays = storage.parts(calibration.base, level)
    settings["dialogue"] = _put_dialogue_settings(calibration, arrays)
    if calibration.signature:
        settings["signature"] = calibration.signature
    if isinstance(policy := calibration.policy, CustomPolicy):
        assert policy.probe_priorities is not None
        arrays["probe.priorities"] = policy.probe_priorities
    return settings, arrays


def from_file(
    saved: storage.SavedFile, head: Any, label_rule: Any, policy: Any
) -> tuple[InteractiveCalibration, Level]:
    (base, level), arrays = saved.calibration(head, label_rule), saved.arrays
    settings = saved.settings.get("calibration", saved.settings)
    own = settings["dialogue"]
    calibration = InteractiveCalibration(
        replace(base, schema=replace(base.schema, concept_table=RecordedAnswers)),
        Questions(own["max_questions"], *(arrays[f"questions.{x}"] for x in _OF_QUESTIONS)),
        _get_policy(own["policy"], arrays.get("probe.priorities"), policy),
        own["stop"],
        settings.get("signature"),
    )
    return calibration, level


def _put_dialogue_settings(
    calibration: InteractiveCalibration, arrays: dict[str, np.ndarray]
) -> dict[str, Any]:
    questions = calibration.questions
    arrays |= {f"questions.{name}": getattr(questions, name) for name in _OF_QUESTIONS}
    return {
        "max_questions": questions.max_questions,
        "policy": calibration.policy_name,
        "stop": calibration.stop,
    }


def _get_policy(name: str, probe_priorities: np.ndarray | None, given: Any) -> str | CustomPolicy:
    if probe_priorities is not None:
        if not callable(given):
            raise NotStoredError(f"the calibration's policy is your own {name}", "policy", name)
        return CustomPolicy(given, probe_priorities)
    if name not in POLICIES:
        raise ValueError(f"this release has no policy {name!r}. Upgrade senn_fast")
    if given not in (None, "auto", name):
        raise ValueError(
            f"the calibration's policy is {name!r}, not {given!r}. Leave out policy=, or calibrate "
            "again"
        )
    return name


def signature_of(calibration: InteractiveCalibration) -> str:
    """Return a hash by which a dialogue knows its calibration. It must never change."""
    if calibration.signature:
        return calibration.signature
    scorer, (_, state) = (
        calibration.base.label_scorer(),
        calibration.base.targets["labels"][1].state(),
    )
    arrays = {name: values for name, values in state.items() if name.endswith("scores")}
    arrays["logits"] = scorer.probe_logits
    return files.digest(_put_dialogue_settings(calibration, arrays), arrays)


def save_dialogue(
    path: str | os.PathLike[str],
    calibration: InteractiveCalibration,
    level: Level,
    progress: Progress,
    strata: GroupsAndWeights,
) -> None:
    arrays = dict(zip(_OF_PROGRESS, map(to_numpy, progress[:-1]), strict=True))
    arrays |= {f"context{index}": values for index, values in enumerate(progress.context)}
    settings = {"calibration": signature_of(calibration), **storage.put_level(level)}
    if calibration.is_interview:
        settings["interview_seed"] = calibration.base.label_scorer().seed
    if strata.codes is not None:
        settings["groups"], arrays["groups"] = strata.groups, strata.codes
    files.write(Path(path), DIALOGUE, DIALOGUE_VERSION, settings, arrays)


class SavedDialogue(NamedTuple):
    path: str | os.PathLike[str]
    settings: Settings
    arrays: Arrays

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "SavedDialogue":
        return cls(path, *files.read(Path(path), DIALOGUE, DIALOGUE_VERSION))

    @property
    def context(self) -> tuple[np.ndarray, ...]:
        n_arrays = sum(name.startswith("context") for name in self.arrays)
        return tuple(self.arrays[f"context{index}"] for index in range(n_arrays))

    def opened_by(
        self, calibration: InteractiveCalibration, activations: Array | None
    ) -> tuple[Rows, Level, Progress]:
        path, settings, arrays = self
        given = arrays["activations"] if activations is None else activations
        rows = Activations(given, None, calibration.base.schema.expected_columns)
        answered = arrays["activations"], arrays["answers"]
        if activations is not None and not are_the_same(rows, *answered):
            raise ValueError(
                f"the dialogue in {path} was started on other activations than these, or on these "
                "in another order"
            )
        if settings["calibration"] != signature_of(calibration):
            raise ValueError(
                f"the dialogue in {path} was started by another calibration, whose guarantee this "
                "one cannot keep. Load the calibration that started it"
            )
        strata = GroupsAndWeights(settings.get("groups", (None,)), arrays.get("groups"))
        tables = (to_device(arrays[name], rows.device) for name in _OF_PROGRESS)
        progress = Progress._make([*tables, self.context])
        return Rows(rows, strata), storage.get_level(settings), progress


def are_the_same(rows: Activations, answered: np.ndarray, answers: np.ndarray) -> bool:
    """Whether these are the rows that a dialogue has put its answers into."""
    if (rows.n_rows, rows.n_concepts) != answered.shape:
        return False
    given = to_numpy(rows.read(slice(0, rows.n_rows)).values)
    is_equal = given.astype(np.float32) == answered.astype(np.float32)
    return bool((is_equal | is_known(answers)).all())
