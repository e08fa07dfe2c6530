"""The file of every kind of predictor. ``docs/reference/format.md`` describes them."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import files
from senn_fast._heads import OpaqueForm
from senn_fast._inputs.groups_and_weights import NO_STRATA
from senn_fast._inputs.targets import as_names
from senn_fast.conformal import saved_scorers
from senn_fast.conformal.calibration import Calibration, Target, schema_of
from senn_fast.conformal.calibrators import on_disk
from senn_fast.conformal.calibrators.base import Calibrator
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.online import OnlineCalibrator
from senn_fast.conformal.calibrators.overlapping import OverlappingCalibrator
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.conformal.levels import LevelSums
from senn_fast.conformal.saved_scorers import NO_SCORES, Arrays, Settings
from senn_fast.conformal.scorer import Scorer
from senn_fast.conformal.summary import MeanRow, RowSummary

SETS, GATE, ONLINE = "calibration", "selective_predictor", "online_predictor"
DIALOGUES, MONITOR = "interactive_calibration", "drift_monitor"
VERSIONS = {SETS: 4, GATE: 2, ONLINE: 2, DIALOGUES: 2, MONITOR: 2}

_CALIBRATORS = {
    kind.name: kind for kind in (SplitCalibrator, OnlineCalibrator, OverlappingCalibrator)
}
_SINCE_FORMAT_3 = "context_columns", "label_numbers", "skips_masked"


class SavedFile(NamedTuple):
    """A file as the current format has it."""

    kind: str
    settings: Settings
    arrays: Arrays

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], kinds: Collection[str], *, mapped: bool = False
    ) -> "SavedFile":
        """Raise unless it is of one of the kinds. With ``mapped``, scores stay in the file."""
        found = files.kind_of(Path(path))
        # Reading it as another kind raises the error that says what it is.
        kind = found if found and found in kinds else next(iter(kinds))
        settings, arrays = files.read(Path(path), kind, VERSIONS[kind], mapped=mapped)
        _upgrade(settings, arrays)
        return cls(kind, settings, arrays)

    def calibration(
        self, head: Any, label_rule: Any = None, concept_rule: Any = None
    ) -> tuple[Calibration, Level]:
        """Return the calibration in it, given whatever of the user's code it needs back."""
        settings, arrays = _of_calibration(self.settings), self.arrays
        scorers: dict[str, Scorer] = {}
        if concepts := settings["concepts"]:
            scorers["concepts"] = saved_scorers.get_concepts(concepts, arrays, concept_rule)
        if labels := settings["labels"]:
            scorers["labels"] = saved_scorers.get_labels(labels, arrays, head, label_rule)
        targets = {
            name: Target(scorer, _get_calibrator(scorer, settings[name], name, arrays))
            for name, scorer in scorers.items()
        }
        calibrator = next(iter(targets.values())).calibrator
        schema = schema_of(
            scorers,
            n_concepts=settings["n_concepts"],
            columns=as_names(settings["columns"], "columns"),
            concept_names=as_names(settings["concept_names"], "concept_names"),
            label_names=as_names(settings["label_names"], "label_names"),
            context_columns=tuple(x and tuple(x) for x in settings["context_columns"]),
            unit_share=settings.get("unit_share"),
            is_double=settings.get("is_double"),
            label_numbers=settings["label_numbers"] and tuple(settings["label_numbers"]),
            has_groups=calibrator.is_grouped,
            has_weights=calibrator.is_weighted,
            group_columns=calibrator.group_columns,
            concept_groups=as_names(settings.get("concept_groups"), "concept_groups"),
        )
        summary = get_summary(settings, arrays, not concepts or concepts["one_per_row"])
        level = get_level(settings)
        return Calibration(schema, targets, summary, "trial_rows" not in settings), level


def save(path: str | os.PathLike[str], kind: str, settings: Settings, arrays: Arrays) -> None:
    files.write(Path(path), kind, VERSIONS[kind], settings, arrays)


def parts(calibration: Calibration, level: Level) -> tuple[Settings, Arrays]:
    """Return what a file holds of a calibration, which is none of the user's rows."""
    return _parts(shareable(calibration), level, with_scores=True)


def shareable(calibration: Calibration) -> Calibration:
    """Return it without an old file's real rows. Its exported programs keep running."""
    if calibration.holds_users_rows and calibration.schema.n_labels:
        scorer = calibration.label_scorer()
        calibration = calibration.with_scorer(replace(scorer, key=saved_scorers.key_of(scorer)))
    return calibration.without_users_rows()


def digest_of_settings(unfitted: Calibration) -> str:
    """Return what a job's manifest knows a calibration in the making by, whatever its rows."""
    settings, arrays = _parts(unfitted, Level(0.5), with_scores=False)
    settings.pop("unit_share", None)
    return files.digest(settings, {key: x for key, x in arrays.items() if "probe." not in key})


def digest_of_sets(calibration: Calibration, frozen: FrozenPredictor) -> str:
    """Return what a job's manifest knows a predictor by, the same in every release."""
    schema, backend, whole = calibration.schema, frozen.backend, calibration
    if backend:
        calibration = calibration.with_scorer(calibration.label_scorer().pinned_to(backend))
    settings, arrays = _parts(calibration, Level(0.5), with_scores=False)
    if schema.has_groups or schema.has_weights:  # the thresholds depend on the job's rows
        settings["scores"] = _digest(*_parts(whole, Level(0.5), with_scores=True))
    else:
        for name, thresholds in frozen.thresholds_of(NO_STRATA).items():
            arrays[f"threshold{int(name == 'labels')}"] = thresholds.at(slice(0, 1))
    return _digest(settings, arrays)


def _digest(settings: Settings, arrays: Arrays) -> str:
    def as_released(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: as_released(x) for key, x in value.items() if x or key not in _SINCE_FORMAT_3}

    return files.digest(as_released(settings), arrays)


def _parts(calibration: Calibration, level: Level, *, with_scores: bool) -> tuple[Settings, Arrays]:
    schema, summary, arrays = calibration.schema, calibration.summary, Arrays()
    of_calibrators = {
        name: put_calibrator(calibrator, name, arrays) if with_scores else NO_SCORES
        for name, (_, calibrator) in calibration.targets.items()
    }
    settings: Settings = {
        **put_level(level),
        "n_concepts": schema.n_concepts,
        "columns": schema.columns,
        "concept_names": schema.concept_names,
        "label_names": schema.label_names,
        "signatures": summary.signatures,
        "context_columns": schema.context_columns,
        "label_numbers": schema.label_numbers,
        "concepts": None,
        "labels": None,
    }
    if concepts := calibration.targets.get("concepts"):
        settings["concepts"] = saved_scorers.put_concepts(
            concepts.scorer, summary.one_per_row, of_calibrators["concepts"], arrays
        )
    if schema.n_labels:
        scorer = calibration.label_scorer()
        settings["labels"] = saved_scorers.put_labels(scorer, of_calibrators["labels"], arrays)
    put_summary(summary, settings, arrays)
    if not calibration.holds_users_rows:
        settings["trial_rows"] = "made up"
    for name in "unit_share", "is_double", "concept_groups":
        if (value := getattr(schema, name)) is not None:
            settings[name] = value
    return settings, arrays


def put_level(level: Level) -> Settings:
    return {name: value for name, value in level._asdict().items() if value}


def get_level(settings: Settings) -> Level:
    return Level(settings["alpha"], settings.get("confidence"))


def put_summary(summary: RowSummary, settings: Settings, arrays: Arrays) -> None:
    if summary.mean_row:
        arrays["activation_sums"], settings["rows_summed"] = summary.mean_row
    if summary.level_sums:
        arrays |= {f"levels.{name}": x for name, x in summary.level_sums._asdict().items()}


def get_summary(settings: Settings, arrays: Arrays, one_per_row: bool) -> RowSummary:
    mean_row = None
    if "rows_summed" in settings:
        mean_row = MeanRow(arrays["activation_sums"], settings["rows_summed"])
    level_sums = None
    if "levels.of_all" in arrays:
        level_sums = LevelSums._make(np.array(arrays[f"levels.{x}"]) for x in LevelSums._fields)
    return RowSummary(tuple(settings.get("signatures", ())), mean_row, one_per_row, level_sums)


def put_calibrator(calibrator: Calibrator, target: str, arrays: Arrays) -> Settings:
    settings, own = calibrator.state()
    arrays |= {f"{target}.{name}": values for name, values in own.items()}
    if calibrator.name == SplitCalibrator.name:
        return settings
    return {"calibrator": calibrator.name, **settings}


def _get_calibrator(scorer: Scorer, settings: Settings, target: str, arrays: Arrays) -> Calibrator:
    kind = _CALIBRATORS[settings.get("calibrator", SplitCalibrator.name)]
    own = {name.removeprefix(f"{target}."): values for name, values in arrays.items()}
    return kind(scorer.new_calibrator().rule).with_state(settings, own)


def put_scores(calibration: Calibration) -> tuple[Settings, Arrays]:
    """Return what some rows add to a calibration, for ``merged_on_disk``."""
    settings, arrays = Settings(one_per_row=calibration.summary.one_per_row), Arrays()
    put_summary(calibration.summary, settings, arrays)
    for name, (_, calibrator) in calibration.targets.items():
        if not isinstance(calibrator, SplitCalibrator):
            settings[name] = put_calibrator(calibrator, name, arrays)
        elif calibrator.scores:  # a shard may have no true concept in any group
            settings[name] = calibrator.groups
            end_to_end = on_disk.concatenated(calibrator.scores)
            for key, values in zip(("scores", "offsets", "weights"), end_to_end, strict=True):
                if values is not None:
                    arrays[f"{name}.{key}"] = values
    return settings, arrays


def merged_on_disk(
    unfitted: Calibration, parts: Iterable[tuple[Settings, Arrays]], folder: Path
) -> Calibration:
    """Return the calibration of all parts, whose scores are mapped from new files in a folder.

    The parts' own scores must be mapped from files too. Those of groups that overlap are merged
    in memory, where their regression needs them.
    """
    if unfitted.schema.group_columns:
        first, *others = (_with_scores(unfitted, *part) for part in parts)
        return first.merged(others)
    runs: dict[str, list[on_disk.Binned]] = {name: [] for name in unfitted.targets}
    summaries = []
    for settings, arrays in parts:
        summaries.append(get_summary(settings, arrays, settings["one_per_row"]))
        for name in set(runs) & set(settings):
            scores, offsets = arrays[f"{name}.scores"], arrays[f"{name}.offsets"]
            weights = arrays.get(f"{name}.weights")
            runs[name].append(on_disk.Binned.of(scores, offsets, weights, settings[name]))
    calibrators = {
        name: SplitCalibrator(
            empty.rule, on_disk.merge_to_files(runs[name], folder / f"_merged-{name}.scores")
        )
        for name, (_, empty) in unfitted.targets.items()
    }
    return replace(unfitted.with_calibrators(calibrators), summary=RowSummary.merged(summaries))


def _with_scores(unfitted: Calibration, settings: Settings, arrays: Arrays) -> Calibration:
    """Return the calibration that ``put_scores`` was given."""
    calibrators = {
        name: _get_calibrator(scorer, settings[name], name, arrays)
        for name, (scorer, _) in unfitted.targets.items()
    }
    summary = get_summary(settings, arrays, settings["one_per_row"])
    return replace(unfitted.with_calibrators(calibrators), summary=summary)


def _of_calibration(settings: Settings) -> Settings:
    return settings.get("calibration", settings)


def _upgrade(settings: Settings, arrays: Arrays) -> None:
    """Fill in what the formats of earlier releases lack."""
    if (calibration := _of_calibration(settings)) is None:  # a monitor without a predictor
        return
    calibration.setdefault("context_columns", ())
    calibration.setdefault("label_numbers", None)
    for name in "concepts", "labels":
        if target := calibration[name]:
            target.setdefault("groups", None)
            for key in [x for x in arrays if x.startswith(f"{name}.") and x.endswith(".scores")]:
                one_bin = np.array([0, len(arrays[key])])
                arrays.setdefault(f"{key.removesuffix('scores')}offsets", one_bin)
            if target.get("calibrator") == OnlineCalibrator.name:
                arrays.setdefault(f"{name}.recent", arrays[f"{name}.0.scores"][:0])
    if labels := calibration["labels"]:
        labels.setdefault("class_conditional", False)
        labels["head"] = labels["head"] or OpaqueForm().settings()
        if "by_probability" in settings:  # a selective predictor of format 1
            labels["gate"] = {key: settings[key] for key in ("by_probability", "label_values")}
            calibration["confidence"] = settings["confidence"]
