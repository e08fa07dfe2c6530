"""A calibration: a schema, and a scorer and a calibrator for each target."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.arrays import Array
from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import ContextForm, Rows, Schema, Truth
from senn_fast._inputs.targets import Concepts
from senn_fast.conformal.calibrators.base import Calibrator
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.conformal.head_checks import FEWEST_ROWS_TO_JUDGE, Accuracy
from senn_fast.conformal.levels import RunningLevelSums
from senn_fast.conformal.scorer import LabelScorer, Scorer, as_taken_by
from senn_fast.conformal.summary import MeanRow, RowSummary, RowSums, signatures_of

__all__ = ["Accuracy", "Calibration", "Level", "Target", "schema_of"]

_MOST_LEVELS_KEPT = 16
_ROWS_FOR_ACCURACY, _VALUES_FOR_ACCURACY = 1024, 2**20


class Target(NamedTuple):
    scorer: Scorer
    calibrator: Calibrator


@dataclass(frozen=True, eq=False)
class Calibration:
    """It is never changed in place.

    Attributes:
        targets: ``"concepts"``, ``"labels"`` or both, in that order.
        holds_users_rows: whether its probes are real rows, as those of an old file are.
    """

    schema: Schema
    targets: Mapping[str, Target]
    summary: RowSummary = field(default_factory=RowSummary)
    holds_users_rows: bool = False
    _frozen: dict[tuple[Level, str], FrozenPredictor] = field(default_factory=dict, init=False)

    def label_scorer(self, backend: str | None = None) -> LabelScorer:
        """Return it, on another backend if one is named, or raise if labels were not calibrated."""
        self.schema.check_takes({"labels"})
        scorer = self.targets["labels"].scorer
        assert isinstance(scorer, LabelScorer)
        return scorer.on(backend) if backend else scorer

    def with_calibrators(self, calibrators: Mapping[str, Calibrator]) -> Self:
        """Return it with other scores for some of its targets."""
        changed = {name: Target(self.targets[name].scorer, x) for name, x in calibrators.items()}
        return replace(self, targets={**self.targets, **changed})

    def with_scorer(self, scorer: Scorer) -> Self:
        name = scorer.rule._target
        return replace(
            self, targets={**self.targets, name: self.targets[name]._replace(scorer=scorer)}
        )

    def anew_with(self, scorer: Scorer) -> Self:
        """Return it with another scorer, whose target has no scores yet."""
        target = Target(scorer, scorer.new_calibrator())
        return replace(self, targets={**self.targets, scorer.rule._target: target})

    def fit(self, rows: Rows, backend: str) -> Self:
        """Return the calibration of these rows alone, for the targets whose truth they have."""
        true_concepts = rows.concepts if self.schema.concept_table is Concepts else None
        targets, sums = {}, RowSums(self.schema.n_concepts)
        level_sums = RunningLevelSums(self.schema.n_concepts, true_concepts)

        def add_up(batch: Batch) -> None:
            sums.add(batch)
            level_sums.add(batch)

        for name, (scorer, calibrator) in self.targets.items():
            if rows.knows(scorer.rule._calibrated_on):
                on_batch = add_up if name == "labels" else None
                targets[name] = Target(scorer, scorer.on(backend).fit(rows, calibrator, on_batch))
            elif rows.knows(name):
                rule = scorer.rule
                raise ValueError(
                    f"label_rule={rule._name!r} is calibrated on {rule._calibrated_on}; pass "
                    f"{rule._calibrated_on}="
                )
        summary = RowSummary(
            signatures=signatures_of(rows.activations, rows.activations.n_rows),
            mean_row=sums.mean_row() if "labels" in targets else None,
            one_per_row=rows.concepts is None or rows.concepts.one_per_row,
            level_sums=level_sums.result() if "labels" in targets else None,
        )
        return replace(self, targets=targets, summary=summary)

    def merged(self, others: Sequence[Self]) -> Self:
        """Return what one calibration on all the rows would be. Others may lack a target."""
        calibrators = {
            name: calibrator.merged(
                [x.targets[name].calibrator for x in others if name in x.targets]
            )
            for name, (_, calibrator) in self.targets.items()
        }
        summaries = [self.summary]
        for other in others:
            is_whole = len(other.targets) == len(self.targets)
            summaries.append(other.summary if is_whole else other.summary.of_only(*other.targets))
        numbers = next(filter(None, (x.schema.label_numbers for x in (self, *others))), None)
        return replace(
            self.with_calibrators(calibrators),
            schema=replace(self.schema, label_numbers=numbers),
            summary=RowSummary.merged(summaries),
        )

    def signed_by(self, first_rows: Activations, n_rows: int) -> Self:
        """Return it as the calibration of one batch of so many rows, which opens with these."""
        signatures = signatures_of(first_rows, n_rows)
        return replace(self, summary=self.summary._replace(signatures=signatures))

    def check_is_valid(self) -> None:
        """Raise if the rows that it has seen, all together, cannot give a guarantee."""
        if "concepts" in self.targets and not self.targets["concepts"].calibrator.n_scores:
            raise ValueError(
                "concepts has no true concept in any row, so nothing can be calibrated"
            )
        if self.schema.has_label_table and not self.targets["labels"].calibrator.n_scores:
            raise ValueError("labels has nothing but 0 or NaN, so nothing can be calibrated")
        self.summary.check_rows_differ(self.targets)

    def check_labels_count_from_0(self, rows: Rows, all_labels: Array, backend: str) -> None:
        """``all_labels`` are those of the whole input as they were given, or the distinct ones."""
        if self.schema.may_count_from_1(all_labels):
            self.accuracy(rows, backend).check_not_counted_from_1()

    def accuracy(self, rows: Rows, backend: str, taken: slice | None = None) -> Accuracy:
        """Try the head on some rows, by default an even sample."""
        most = min(_ROWS_FOR_ACCURACY, max(64, _VALUES_FOR_ACCURACY // self.schema.n_concepts))
        taken = taken or slice(0, None, -(-rows.activations.n_rows // most))
        return Accuracy.of(self.label_scorer(backend).prepared, rows, taken)

    def warn_of_poor_sets(
        self, level: Level, backend: str, rows: Rows, *, is_first: bool = True
    ) -> None:
        """Warn if rows like those that it has just seen would get large sets, or slowly."""
        frozen = self.at(level, backend)
        grown = (name for name, (x, _) in self.targets.items() if rows.knows(x.rule._calibrated_on))
        strata = rows.strata.for_warnings()
        thresholds = {name: frozen.thresholds[name].of(strata) for name in grown}
        if is_first:
            frozen.warn_if_slow(rows.activations, thresholds)
        is_judged = rows.knows("labels") and rows.activations.n_rows >= FEWEST_ROWS_TO_JUDGE
        if is_judged and not self.schema.has_label_table:
            self.accuracy(rows, backend).warn_if_near_chance()

    def evaluate(
        self,
        level: Level,
        backend: str,
        activations: Array,
        context: Array | None,
        groups: Array | None,
        weights: Array | None,
        truth: Truth,
    ) -> Any:
        rows = self.schema.read(activations, context, groups, weights, truth, reports_groups=True)
        self.check_labels_count_from_0(rows, truth.labels, backend)
        frozen = self.at(level, backend)
        return frozen.evaluation(frozen.count(rows))

    def check_can_keep(self, level: Level) -> None:
        if level.confidence and self.schema.has_weights:
            raise ValueError(
                "weights give a guarantee only on average over calibrations; leave out confidence="
            )
        if level.confidence and self.schema.group_columns:
            raise ValueError(
                "groups that overlap are covered only on average over calibrations; leave out "
                "confidence=, or pass one group for each row"
            )
        if level.confidence and self.schema.n_labels:
            self.label_scorer().rule._check_conformal("it takes no confidence")

    def at(self, level: Level, backend: str) -> FrozenPredictor:
        if (frozen := self._frozen.get((level, backend))) is None:
            self.check_can_keep(level)
            scorers, thresholds = {}, {}
            for name, (scorer, calibrator) in self.targets.items():
                rule = scorer.rule._for_prediction(self.summary.one_per_row)
                scorer = scorer if rule is scorer.rule else replace(scorer, rule=rule)
                scorers[name] = scorer.on(backend)
                thresholds[name] = calibrator.at(level, self.schema.names_of(name))
            summary = self.summary._replace(mean_row=self._mean_row())
            frozen = FrozenPredictor(self.schema, level, scorers, thresholds, summary)
            if len(self._frozen) >= _MOST_LEVELS_KEPT:
                self._frozen.clear()
            self._frozen[level, backend] = frozen
        return frozen

    def _mean_row(self) -> MeanRow | None:
        """Formats 1 and 2 have none, and their probe of real rows stands in."""
        if self.summary.mean_row or not (self.holds_users_rows and self.schema.n_labels):
            return self.summary.mean_row
        values = self.label_scorer().probe.values
        return MeanRow(values.mean(0).astype(np.float64) * len(values), len(values))

    def thresholds(self, level: Level, group: Any, weight: float | None) -> dict[str, Any]:
        """Return what ``ConformalPredictor.thresholds`` does."""
        strata = self.schema.one_stratum(group, weight)
        numbers: dict[str, Any] = {"alpha": level.alpha, **self.at(level, "auto").by_column(strata)}
        if self.schema.n_labels and not isinstance(self.label_scorer().class_conditional, bool):
            pools = self.targets["labels"].calibrator.pools(strata.groups[0])
            numbers["label_groups"] = np.array(pools)
        return numbers

    def p_values(self, rows: Rows, level: Level, backend: str) -> np.ndarray:
        """Return ``(N, M)``, or ``(N, 1)`` for the rows' own labels."""
        scorer, calibrator = self.label_scorer(backend), self.targets["labels"].calibrator
        scorer.rule._check_conformal("it has no p-values")
        if self.schema.group_columns:
            raise ValueError(
                "where groups overlap, a set at one alpha need not lie inside that at a smaller "
                "one, so no p-value gives them all. Use predict with a list of alphas"
            )
        self.check_can_keep(level)
        scorer.check()
        assert isinstance(calibrator, SplitCalibrator)
        width = 1 if rows.knows("labels") else self.schema.n_labels
        result = np.empty((rows.activations.n_rows, width))

        def rank(batch: Batch) -> None:
            labels = rows.labels_of(batch) if rows.knows("labels") else None
            scores = to_numpy(scorer.scores(batch, labels)).reshape(len(batch.values), -1)
            bins = np.arange(width) if labels is None else to_numpy(labels)[:, None]
            bins = np.broadcast_to(bins if scorer.is_by_label else 0, scores.shape)
            result[batch.rows] = calibrator.p_values(
                scores, bins, rows.strata, batch.rows, level.confidence
            )

        scorer.run(rank, as_taken_by([scorer], rows), "p_values", n_scores=width)
        return result

    def without_users_rows(self) -> Self:
        """Return it with made-up probes, in place of any real rows that an old file gave it."""
        if not self.holds_users_rows:
            return self
        targets = {
            name: Target(scorer.without_users_rows(), calibrator)
            for name, (scorer, calibrator) in self.targets.items()
        }
        summary = self.summary._replace(mean_row=self._mean_row())
        return replace(self, targets=targets, summary=summary, holds_users_rows=False)

    def facts(self) -> dict[str, str]:
        """Return what it holds, in words."""
        facts = {"concepts": str(self.schema.n_concepts)}
        for name, (_, calibrator) in self.targets.items():
            facts[name] = str(self.schema.width_of(name))
            facts[f"{name.removesuffix('s')} scores"] = str(calibrator.n_scores)
        if self.schema.has_groups:
            facts["groups"] = textwrap.shorten(", ".join(map(str, self.groups)), 200)
        if self.schema.has_weights:
            facts["weighted"] = "yes"
        return facts

    @property
    def groups(self) -> list[Any]:
        """Those that any target has scores for."""
        own = (group for _, calibrator in self.targets.values() for group in calibrator.groups)
        return [group for group in dict.fromkeys(own) if group is not None]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_frozen": {}}


def schema_of(scorers: Mapping[str, Scorer], **of_the_rows: Any) -> Schema:
    """Return a schema, given the fields that do not follow from the scorers."""
    labels = scorers.get("labels")
    of_labels: dict[str, Any] = {"n_labels": 0, "classes": None}
    if isinstance(labels, LabelScorer):
        head, rule = labels.head, labels.rule
        of_labels = {"n_labels": rule._n_labels(head), "classes": head.classes, "task": rule._task}
    tables = (x.rule._table for x in scorers.values() if x.rule._calibrated_on == "concepts")
    return Schema(
        **of_the_rows,
        takes_sigmoid=any(scorer.takes_sigmoid for scorer in scorers.values()),
        concept_table=next(tables, None),
        **of_labels,
        context={
            name: tuple(ContextForm(x.shape[1:], x.dtype) for x in scorer.probe.context)
            for name, scorer in scorers.items()
            if scorer.probe is not None
        },
    )
