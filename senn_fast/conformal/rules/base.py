"""The interface of a score, and of a rule. A lower score is a more plausible label or concept."""

from __future__ import annotations

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._heads import capture
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.targets import Concepts
from senn_fast._inputs.tasks import CLASSIFICATION
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch

Constants: TypeAlias = Mapping[str, "torch.Tensor"]

GRAPH_SLACK = 3e-5
"""A graph rounds differently. Rows that tie with a threshold must stay inside it."""


class Score(ABC):
    @abstractmethod
    def scores(self, batch: ScoreBatch) -> torch.Tensor:
        """Return a score for each row and column, which depends on no other row."""

    def within(self, batch: ScoreBatch, thresholds: torch.Tensor) -> torch.Tensor:
        """Return ``scores(batch) <= thresholds``. Override it if that can be told faster.

        ``thresholds`` is float64, broadcasts to the scores' shape, and may hold ``inf``.
        """
        return torch.as_tensor(self.scores(batch), device=thresholds.device) <= thresholds


class LabelScore(Score):
    """The base of a label rule of your own. Define ``scores(batch)``, which returns ``(N, M)``.

    A lower score is a more plausible label. ``batch`` has ``logits``, ``activations``, ``context``
    and ``uniform``, as tensors. The set holds the true label with probability ``1 - alpha``.
    """


class ConceptScore(Score):
    """The base of a concept rule of your own. Define ``scores(batch)``, which returns ``(N, C)``.

    A lower score is a more plausible concept. ``batch`` has ``activations``, ``context`` and
    ``uniform``, as tensors. The guarantee is that of ``Recall``; for that of ``Joint``,
    ``PerConcept`` or ``Exclusive``, subclass that rule.
    """


class Output(NamedTuple):
    """What a rule gives for each row, under the name that results and files know it by.

    A ``"set"`` has a bool for each of the target's columns, and ``"intervals"`` two ends for each.
    A ``"label"`` is one index, and a ``"flag"`` one bool.
    """

    name: str
    kind: Literal["set", "intervals", "label", "flag"]


class UsersScore(Protocol):
    """A user's score, which can be told from another only by what it gives."""

    @property
    def name(self) -> str: ...

    @property
    def rule(self) -> Score: ...

    def tried_on(self, probe: ScoreBatch) -> np.ndarray: ...

    def check_same(self, probe: ScoreBatch, expected: np.ndarray) -> None: ...


class Rule(Score):
    """One of our own rules: a score, its guarantee, its outputs, its counts and its graph.

    Rules work on arrays, which spares fused heads the import of torch. Thresholds are
    ``(rows or 1, bins)``, on the host.

    Attributes:
        _name: the name that stands for it, and under which it is saved.
        _target: whose sets it gives, ``"concepts"`` or ``"labels"``.
        _calibrated_on: whose truth its scores read.
        _table: what reads that truth, if it has a column for each concept or label.
        _guaranteed: whether its sets are conformal.
        _is_random: whether it reads ``uniform``.
        _takes_sigmoid: whether it takes the sigmoid of the activations.
        _takes_sparse: whether a batch's values may be ``CompressedRows``.
        _has_graph: whether plain tensor operations give its sets from the logits.
        _search: the search behind it, once a calibration has fixed one.
        _custom: the user's code in it, if there is any.
    """

    _name: ClassVar[str]
    _target: ClassVar[str]
    _calibrated_on: ClassVar[str]
    _outputs: ClassVar[tuple[Output, ...]]
    _table: ClassVar[type[Concepts] | None] = None
    _guaranteed: ClassVar[bool] = True
    _takes_sigmoid: ClassVar[bool] = False
    _takes_sparse = False
    _is_random = False
    _has_graph = True
    _search: Search | None = None
    _custom: UsersScore | None = None

    @property
    def _public(self) -> Any:
        """The rule as users know it."""
        return self._custom.rule if self._custom else self

    @property
    def _gives_intervals(self) -> bool:
        return self._outputs[0].kind == "intervals"

    def _covered_apart(self, width: int) -> Sequence[int]:
        """Return the columns that each have the guarantee to themselves."""
        return ()

    def _options(self) -> dict[str, Any]:
        """Return the arguments that make it again, and none that a user's subclass has added."""
        own: Any = next(cls for cls in type(self).__mro__ if "_name" in vars(cls))
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(own)}

    def _replaced(self, **values: Any) -> Self:
        """Unlike ``dataclasses.replace``, this serves a subclass with any constructor."""
        other = copy.copy(self)
        vars(other).update(values)
        return other

    def _check_names(self, names: Names, source: str) -> None:
        """Raise if an option that came with its columns' names has them elsewhere."""

    def _alternatives(self, n_concepts: int) -> np.ndarray | None:
        """Return each concept's group, from 0, if only one concept of a group can be present."""
        return None

    def _check_rows(self, rows: Rows) -> None:
        """Raise unless it can be calibrated, or evaluated, on rows like these."""

    def _check_takes_overlapping_groups(self) -> None:
        """Raise unless a row has one score, and its set is what lies within one threshold."""

    def _to_additive_scale(self, scores: np.ndarray) -> np.ndarray:
        """Return float64 scores on the scale on which groups that overlap add their effects."""
        return scores

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray:
        return thresholds

    def _for_calibration(self, rows: Rows) -> Self:
        """Return it with whatever ``_binned`` must know of all the rows."""
        return self

    def _for_prediction(self, one_per_row: bool) -> Self:
        """Return it with what its sets must know of how the true concepts were given."""
        return self

    @abstractmethod
    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        """Return the calibration scores of a batch of the rows, on the host."""

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        return SortedScores.of(scores, weights)

    def _pooled(self, scores: SortedScores) -> SortedScores:
        return scores

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        return scores.thresholds(level)

    def _ranked(self, scores: SortedScores) -> list[tuple[int, int]]:
        return list(enumerate(scores.sizes().tolist()))

    def _watched(self, scores: SortedScores) -> np.ndarray:
        """Return the calibration rows' ``_watched_scores``."""
        return scores.values

    @abstractmethod
    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str: ...

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """Return thresholds that broadcast to the columns, by the name of the rate each keeps."""
        return {self._target: thresholds}

    @property
    def _rates(self) -> tuple[str, ...]:
        """The keys of ``_by_column``."""
        return (self._target,)

    @abstractmethod
    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        """Return each of ``_outputs``, on the batch's device."""

    @abstractmethod
    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        """Return what each row of a batch adds to the counts that ``_metrics`` reads."""

    def _contains(self, batch: ScoreBatch, thresholds: np.ndarray, truth: Values) -> Values:
        """Mark the rows whose set holds all of their truth, which is a table."""
        return ~(truth & ~self._predict(batch, thresholds)[0]).any(axis=1)

    def _metrics(self, totals: metrics.Tallies, names: Names, alphas: metrics.Alphas) -> Any:
        return metrics.of_sets(
            totals, names, alphas, self._name, self._guaranteed, self._gives_intervals
        )

    def _evaluation(
        self, level: Level, n_rows: int, figures: dict[str, Any], groups: dict[Any, Any] | None
    ) -> Any:
        """Return what ``evaluate`` does, given each target's ``_metrics``."""
        both = figures.get("concepts"), figures.get("labels")
        return metrics.Evaluation(level.alpha, n_rows, *both, groups)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays that its graph reads, given each column's float64 threshold."""
        return {"thresholds": thresholds}

    @abstractmethod
    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        """Return the first of ``_outputs``, or more, by operations that never read a size."""


def overrides(rule: Score, method: str) -> bool:
    """Whether a user has defined this method of the rule."""
    owner = next(cls for cls in type(rule).__mro__ if method in vars(cls))
    return not owner.__module__.startswith(f"{__package__}.")


class LabelRule(Rule, LabelScore):
    """A rule that reads the head.

    Attributes:
        _task: the ``task`` that it serves.
        _scores_every_label: whether its sets are the labels that score at most a threshold.
        _leader_scores_0: whether the head's choice always does, as a dialogue needs.
        _method: the ``method`` whose kernels it needs.
    """

    _target = _calibrated_on = "labels"
    _outputs: ClassVar[tuple[Output, ...]] = (Output("labels", "set"),)
    _task: ClassVar[str] = CLASSIFICATION
    _default_ball: ClassVar[Ball] = Ball()
    _scores_every_label: ClassVar[bool] = True
    _leader_scores_0: ClassVar[bool] = False
    _has_graph = False

    @property
    def _method(self) -> str:
        return "auto"

    @property
    def _has_one_score(self) -> bool:
        """Whether each row's truth has one, as ``_watched_scores`` gives it."""
        return True

    @property
    def _witness_search(self) -> Search | None:
        """The search that decides the sets, if one does."""
        return self._search

    @property
    def _radius_search(self) -> Search | None:
        """The search whose radii are its scores, if they are radii."""
        return None

    def _for_labels(self, labels: Array | None, names: Names) -> Self:
        """Return it with what it must know of the first labels, before it is given a head."""
        return self

    def _captured(self, head: Any, sample: Batch) -> BaseHead:
        """Return the user's head in the form that it reads."""
        return capture(head, sample)

    def _n_labels(self, head: BaseHead) -> int:
        return head.n_labels

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> LabelRule:
        """Return the rule with each ``"auto"`` replaced by its choice, and its search fixed."""
        return self

    def _with_search(self, search: type[Search]) -> Self:
        return self

    def _beside(self, concept_rule: Rule) -> Self:
        """Return it with what it takes from its calibration's concept rule."""
        return self

    def _label_values(self) -> list[Any] | None:
        """Return what stands for each label in an output of kind ``"label"``, if not its index."""
        return None

    def _saved(self) -> dict[str, Any]:
        """Return what a file holds of it, beyond its name, its options and its search."""
        return {}

    def _check_conformal(self, consequence: str) -> None:
        if not self._guaranteed:
            raise ValueError(
                f"label_rule={self._name!r} is not conformal, so {consequence}; use 'radius', "
                "'lac' or 'aps'"
            )

    @abstractmethod
    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        """Return the scores of the given labels; a guaranteed rule also scores all labels."""

    @abstractmethod
    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        """``thresholds`` broadcasts to ``(rows, labels)``."""

    def _scores_up_to(self, batch: ScoreBatch, limits: Values | None) -> Values:
        """Return all labels' scores, of which those above ``(N, 1)`` limits may be ``inf``.

        Without limits, each row's is its second lowest score.
        """
        return self._scores(batch, None)

    def scores(self, batch: ScoreBatch) -> torch.Tensor:
        """Return the ``(N, M)`` scores."""
        return batch._tensor(self._scores(batch, None))

    def within(self, batch: ScoreBatch, thresholds: torch.Tensor) -> torch.Tensor:
        """Return ``scores(batch) <= thresholds``, without computing more than that needs."""
        if overrides(self, "scores"):
            return super().within(batch, thresholds)
        return batch._tensor(self._within(batch, np.atleast_2d(to_numpy(thresholds))))

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        return BinnedScores.one_per_row(to_numpy(self._scores(batch, rows.labels_of(batch._rows))))

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray:
        """A sum of effects may be below 0, but a rule that keeps the head's choice still does."""
        if self._leader_scores_0 and not self._custom:
            return np.maximum(thresholds, 0)
        return thresholds

    def _watched_scores(self, batch: ScoreBatch, labels: Values) -> np.ndarray:
        """Return, for a monitor, the score that lies above a row's threshold if it is missed."""
        return to_numpy(self._scores(batch, labels))

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        n_rows, by_class = scores.size, scores.n_bins > 1
        if by_class and (rare := scores.rare_bins(level, "labels", names, "are in every set")):
            return rare
        if level.rank(n_rows) > n_rows:
            return f"label sets are full: {level.too_few_rows(n_rows)}"
        effect = "some labels are in every set" if by_class else "label sets are full"
        cause = "the true label scores inf. Raise alpha"
        if self._witness_search:
            cause = "no change was found that gives the true label. Raise alpha, or widen the ball"
        return f"{effect}: in {scores.n_infinite()} of {n_rows} calibration rows {cause}"

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return (self._within(batch, thresholds),)

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        sets = to_numpy(self._within(batch, thresholds))
        truths = metrics.Truths.of(
            sets, np.arange(len(sets)), to_numpy(rows.labels_of(batch._rows))
        )
        return metrics.tallies_of_sets(sets, truths, truths.is_in, np.ones(len(sets), bool))

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        if batch._sets_by_op:
            return (batch._sets_by_op(batch._rows, constants["thresholds"]),)
        is_outside = self._least_scores(batch, constants) > constants["thresholds"]
        return (~is_outside | (batch.logits * 0).sum(1, keepdim=True).isnan(),)

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        """Return, if it ``_has_graph``, the least float64 scores that ``_scores`` may round to."""
        raise NotImplementedError
