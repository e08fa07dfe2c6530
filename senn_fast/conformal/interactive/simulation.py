"""Dialogues replayed on recorded answers, and their figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core import tables
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.thresholds import RowThresholds
from senn_fast.conformal.counts import Counts, RunningCounts
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.conformal.interactive import all_questions
from senn_fast.conformal.interactive.answers import answers_of
from senn_fast.conformal.interactive.calibration import Asking, with_limits
from senn_fast.conformal.interactive.interviewer import Interviewer
from senn_fast.conformal.metrics import ClassMetrics, Tallies, clopper_pearson, with_interval


@dataclass(frozen=True, repr=False)
class Simulation:
    """What ``InteractivePredictor.simulate`` returns. It prints as a table.

    Attributes:
        policy: the name of the policy that asked; for ``"auto"``, of the one that it chose.
        coverage, interval: the share of final sets that hold the true label, and its 95%
            Clopper-Pearson interval.
        mean_questions, mean_cost: what a row's dialogue took.
        mean_size, singleton_rate, empty_rate: the mean number of labels in a final set, and the
            shares of those sets with one label and with none.
        size_interval: as in an evaluation.
        coverage_by_questions, size_by_questions: entry ``t`` is the coverage, or the mean size, if
            every dialogue is cut off after ``t`` questions. With ``stop="single"``, only the last
            entry has the guarantee.
        by_class: each true label's ``n_rows``, ``coverage``, ``interval`` and ``mean_size``.
        alpha_by_class: the ``alpha`` of each label that has a guarantee to itself.
        gives_intervals: whether rows get intervals, whose mean width is then the size.
        groups: a simulation of each group's rows, if ``groups`` was given.
    """

    alpha: float
    n_rows: int
    policy: str
    stop: str
    coverage: float
    interval: tuple[float, float]
    mean_questions: float
    mean_cost: float
    mean_size: float
    size_interval: tuple[float, float] | None
    singleton_rate: float
    empty_rate: float
    coverage_by_questions: tuple[float, ...]
    size_by_questions: tuple[float, ...]
    by_class: dict[str | int, ClassMetrics]
    alpha_by_class: metrics.Alphas
    gives_intervals: bool
    groups: "dict[str | int, Simulation] | None" = None

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(tables.as_html, self._tables()))

    def _tables(self) -> list[tables.Table]:
        parts = [self._table(), metrics.worst_labels(self.by_class, self.gives_intervals)]
        if not self.groups:
            return parts
        lines = [("group", "rows", "coverage", "questions a row", self._size_title)]
        for group, own in self.groups.items():
            figures = f"{own.mean_questions:.2f}", f"{own.mean_size:.2f}"
            coverage = with_interval(own.coverage, own.interval)
            lines.append((str(group), str(own.n_rows), coverage, *figures))
        return [*parts, lines]

    @property
    def _size_title(self) -> str:
        return "mean width" if self.gives_intervals else "mean size"

    def _table(self) -> tables.Table:
        has_costs = self.mean_cost != self.mean_questions
        lines = [
            (f"{self.n_rows} rows, alpha={self.alpha}", "dialogues"),
            ("policy", self.policy),
            ("stop", self.stop),
            ("coverage", f"{self.coverage:.3f}"),
            ("95% interval", f"{self.interval[0]:.3f} to {self.interval[1]:.3f}"),
            ("questions a row", f"{self.mean_questions:.2f}"),
            *[("cost a row", f"{self.mean_cost:.3g}")] * has_costs,
            (self._size_title, f"{self.mean_size:.2f}"),
        ]
        if not self.gives_intervals:
            lines.append(("one label left", f"{self.singleton_rate:.3f}"))
            lines.append(("empty sets", f"{self.empty_rate:.3f}"))
        return lines


@dataclass(frozen=True)
class Replay:
    """Counts dialogues with recorded answers, as ``frozen`` would count its sets."""

    frozen: FrozenPredictor
    asking: Asking

    def count(self, rows: Rows) -> Counts:
        """Replay the dialogues of each batch, count, and let them go."""
        frozen, activations, running = self.frozen, rows.activations, RunningCounts(rows.strata)
        table = frozen.thresholds["labels"].of(rows.strata)
        table, limits = with_limits(table, activations, frozen.schema)
        interviewer = self.asking.interviewer(frozen.label_scorer(), activations.device, limits)

        def add(batch: Batch) -> None:
            own = tallies(interviewer, batch, rows, table, limits)
            for name, values in own.items():
                if not isinstance(values, metrics.ByClass):  # without groups, only sums leave a GPU
                    own[name] = to_numpy(values if rows.strata.has_groups else values.sum(0)[None])
            running.add(own, batch.rows)

        interviewer.run(add, activations, "simulate")
        return running.result()

    def evaluation(self, counts: Counts) -> Simulation:
        settings = self.frozen, self.asking.policy_name, self.asking.stop
        groups = {group: _figures(totals, *settings) for group, totals in counts.by_group()}
        return _figures(counts.total(), *settings, groups or None)


def tallies(
    interviewer: Interviewer, batch: Batch, rows: Rows, thresholds: RowThresholds, limits: Values
) -> dict[str, Values]:
    """Return what each dialogue adds. ``hits`` and ``size`` have a column for each step."""
    limits, codes = limits[batch.rows], answers_of(rows).codes(batch)
    steps = interviewer.replay(interviewer.start(batch), codes)
    if interviewer.scorer.has_label_table:
        given = interviewer.questions.cost, thresholds.at(batch.rows), rows.labels_of(batch)
        return all_questions.tallies(interviewer.scorer, steps, *given)
    labels, xp = to_device_of(rows.labels_of(batch), batch.values), namespace(batch.values)
    cost, n_steps = to_device_of(interviewer.questions.cost, labels), interviewer.questions.n_steps
    hits, sizes = xp.zeros((2, n_steps + 1, len(labels)), dtype=xp.int32, device=labels.device)
    is_hit, size, n_questions = xp.zeros((3, len(labels)), dtype=xp.int32, device=labels.device)
    spent = converted(xp.zeros_like(labels), np.float64)
    for number, (places, state, concepts, _) in enumerate(steps):
        sets = state.scores <= limits[places, None]
        for changes, latest, now in (
            (hits, is_hit, sets[positions(places), labels[places]]),
            (sizes, size, sets.sum(1)),
        ):
            changes[number, places] = converted(now, np.int32) - latest[places]
            latest[places] = converted(now, np.int32)
        if concepts is not None:
            n_questions[places] += 1
            spent[places] += cost[concepts]
    found = {"hits": hits.cumsum(0).T, "size": sizes.cumsum(0).T, "trials": size >= 0}
    found |= {"questions": n_questions, "cost": spent}
    found |= {"rows": size >= 0, "singletons": size == 1, "empty": size == 0}
    truth = labels[:, None] == xp.arange(interviewer.head.n_labels, device=labels.device)
    by_class = {"class_hits": truth & (is_hit[:, None] > 0), "class_size": truth * size[:, None]}
    squares = converted(size, np.int64) ** 2
    by_class |= {"class_rows": truth, "class_squared_size": truth * squares[:, None]}
    return found | by_class | {"squared_size": squares}


def _figures(
    totals: Tallies,
    frozen: FrozenPredictor,
    policy: str,
    stop: str,
    groups: dict[Any, Simulation] | None = None,
) -> Simulation:
    hits, sizes, n_rows = totals["hits"], totals["size"], int(totals["rows"])
    n_trials = max(1, int(totals["trials"]))
    return Simulation(
        alpha=frozen.level.alpha,
        n_rows=n_rows,
        policy=policy,
        stop=stop,
        coverage=float(hits[-1] / n_trials),
        interval=clopper_pearson(float(hits[-1]), float(n_trials - hits[-1])),
        mean_questions=float(totals["questions"] / n_rows),
        mean_cost=float(totals["cost"] / n_rows),
        mean_size=float(sizes[-1] / n_rows),
        size_interval=metrics.student(n_rows, sizes[-1], totals.get("squared_size")),
        singleton_rate=float(totals["singletons"] / n_rows),
        empty_rate=float(totals["empty"] / n_rows),
        coverage_by_questions=tuple((hits / n_trials).tolist()),
        size_by_questions=tuple((sizes / n_rows).tolist()),
        by_class=metrics.by_class(totals, frozen.schema.label_names),
        alpha_by_class=frozen.alpha_by_class["labels"],
        gives_intervals=frozen.label_scorer().rule._gives_intervals,
        groups=groups,
    )
