"""A calibration at one level: what predictors, jobs, export and the monitor all run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from senn_fast._core.devices import Values, empty
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.schema import Rows, Schema
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.thresholds import RowThresholds, Thresholds
from senn_fast.conformal.counts import Counts, RunningCounts
from senn_fast.conformal.head_checks import warn_if_slow
from senn_fast.conformal.metrics import Alphas, RowTallies, by_name
from senn_fast.conformal.rules.base import Output
from senn_fast.conformal.scorer import LabelScorer, Scorer, as_taken_by
from senn_fast.conformal.sets import PredictionSets
from senn_fast.conformal.summary import RowSummary

__all__ = ["Counts", "FrozenPredictor", "Output", "PredictionSets"]


@dataclass(eq=False)
class FrozenPredictor:
    """Scorers and thresholds, each by its target's name."""

    schema: Schema
    level: Level
    scorers: dict[str, Scorer]
    thresholds: dict[str, Thresholds]
    summary: RowSummary

    def __post_init__(self) -> None:
        self.outputs: dict[Output, str] = {
            output: name for name, scorer in self.scorers.items() for output in scorer.rule._outputs
        }
        self._names = [output.name for output in self.outputs]

    @cached_property
    def _may_change(self) -> list[Scorer]:
        return [scorer for scorer in self.scorers.values() if scorer.may_change]

    @cached_property
    def alpha_by_class(self) -> dict[str, Alphas]:
        """For each target, the level of each class that has a guarantee to itself."""
        found = {}
        for name, scorer in self.scorers.items():
            alphas = scorer.alpha_by_class(self.level.alpha, self.schema.width_of(name))
            found[name] = by_name(alphas.items(), self.schema.names_of(name))
        return found

    def label_scorer(self) -> LabelScorer:
        self.schema.check_takes({"labels"})
        return cast(LabelScorer, self.scorers["labels"])

    @property
    def backend(self) -> str | None:
        """That which the label sets were calibrated on, or have been pinned to."""
        return self.label_scorer().backend if self.schema.n_labels else None

    def detached(self, overview: GroupsAndWeights) -> Self:
        """Return it without its scores, for the rows that an overview stands for. It warns now."""
        thresholds = {name: own.detached(overview) for name, own in self.thresholds.items()}
        return replace(self, thresholds=thresholds)

    def with_scorer(self, scorer: Scorer) -> Self:
        return replace(self, scorers=self.scorers | {scorer.rule._target: scorer})

    def thresholds_of(self, strata: GroupsAndWeights) -> dict[str, RowThresholds]:
        """Return each target's, with a warning if any is infinite."""
        return {name: own.of(strata) for name, own in self.thresholds.items()}

    def predict(self, rows: Rows, kept: KeptRows | None = None) -> PredictionSets:
        """``kept`` are the same rows, as an earlier result has recorded them."""
        thresholds, record = self.thresholds_of(rows.strata), None
        if kept is None:
            kept = record = KeptRows(rows.activations)
        outputs = self.compute(rows.activations, thresholds, record)
        return PredictionSets(self.schema, self.scorers, thresholds, self.summary, kept, outputs)

    def compute(
        self, rows: Activations, thresholds: dict[str, RowThresholds], kept: KeptRows | None = None
    ) -> dict[str, Values]:
        """Return every rule's outputs, by name."""
        for scorer in self._may_change:
            scorer.check()
        if rows.is_sparse:
            rows = as_taken_by(self.scorers.values(), Rows(rows))

        def of_batch(batch: Batch) -> list[Values]:
            values: list[Values] = []
            for name, scorer in self.scorers.items():
                values += scorer.rule._predict(scorer.batch(batch), thresholds[name].at(batch.rows))
            if kept:
                kept.record(batch)
            return values

        if rows.n_rows == 1:  # working out the batches would take a tenth of its time
            return dict(zip(self._names, of_batch(rows.read(slice(0, 1))), strict=True))
        results = [self._empty(output, name, rows) for output, name in self.outputs.items()]

        def store(batch: Batch) -> None:
            for place, values in enumerate(of_batch(batch)):
                if len(values) == rows.n_rows:
                    results[place] = values  # which on a GPU saves the launch of a copy
                else:
                    results[place][batch.rows] = values

        self._run(store, rows, list(self.scorers.values()), "predict")
        return dict(zip(self._names, results, strict=True))

    def _empty(self, output: Output, target: str, rows: Activations) -> Values:
        width = self.schema.width_of(target)
        shape, dtype = {
            "set": ((width,), bool),
            "intervals": ((width, 2), np.float64),
            "label": ((), np.int64),
            "flag": ((), bool),
        }[output.kind]
        return empty((rows.n_rows, *shape), dtype, rows.device)

    def _run(self, work: Any, rows: Activations, scorers: list[Scorer], title: str) -> None:
        """The last scorer, which has the head if any does, sizes the batches."""
        threaded = not any(scorer.rule._custom for scorer in scorers)
        scorers[-1].run(work, rows, title, threaded=threaded)

    def warn_if_slow(self, rows: Activations, thresholds: dict[str, RowThresholds]) -> None:
        if "labels" in thresholds:
            warn_if_slow(self.label_scorer(), rows, thresholds["labels"].at(slice(0, 1)))

    def count(self, rows: Rows) -> Counts:
        """Build the sets of each batch for the targets whose truth is known, and count them."""
        scorers = {name: scorer for name, scorer in self.scorers.items() if rows.knows(name)}
        thresholds = {name: self.thresholds[name].of(rows.strata) for name in scorers}
        for name, scorer in scorers.items():
            scorer.check()
            if scorer.rule._calibrated_on == name:
                scorer.rule._check_rows(rows)
        counts = RunningCounts(rows.strata)

        def add(batch: Batch) -> None:
            tallies: RowTallies = {"rows": np.ones(len(batch.values), bool)}
            for name, scorer in scorers.items():
                own = scorer.rule._tallies(
                    scorer.batch(batch), thresholds[name].at(batch.rows), rows
                )
                tallies |= {f"{name}.{key}": values for key, values in own.items()}
            counts.add(tallies, batch.rows)

        self._run(add, as_taken_by(scorers.values(), rows), list(scorers.values()), "evaluate")
        return counts.result()

    def evaluation(self, counts: Counts) -> Any:
        """Return the figures over all the counts, and over those of each group."""
        groups = {group: self._figures(totals, None) for group, totals in counts.by_group()}
        totals = counts.total()
        if "concepts.class_rows" in totals and not totals["concepts.class_rows"].any():
            raise ValueError(
                "concepts has no true concept in any row, so there is nothing to cover"
            )
        return self._figures(totals, groups or None)

    def _figures(self, totals: dict[str, np.ndarray], groups: dict[Any, Any] | None) -> Any:
        figures, n_rows = {}, totals["rows"]
        for name, scorer in self.scorers.items():
            prefix = f"{name}."
            own = {
                key.removeprefix(prefix): x for key, x in totals.items() if key.startswith(prefix)
            }
            if own:
                figures[name] = scorer.rule._metrics(
                    own | {"rows": n_rows}, self.schema.names_of(name), self.alpha_by_class[name]
                )
        return scorer.rule._evaluation(self.level, int(n_rows), figures, groups)

    def by_column(self, stratum: GroupsAndWeights) -> dict[str, np.ndarray]:
        """Return one row's float64 thresholds for each column, by the rate that they keep."""
        numbers = {}
        for name, thresholds in self.thresholds_of(stratum).items():
            width, rule = self.schema.width_of(name), self.scorers[name].rule
            for rate, own in rule._by_column(thresholds.at(slice(0, 1)), width).items():
                numbers[rate] = np.broadcast_to(own[0], width).astype(np.float64)
        return numbers

    def as_module(self, group: Any, weight: float | None) -> Any:
        """Return what ``ConformalPredictor.as_module`` does."""
        from senn_fast.conformal.export.module import SetsModule

        thresholds = self.by_column(self.schema.one_stratum(group, weight))
        return SetsModule(self.schema, self.scorers, thresholds)
