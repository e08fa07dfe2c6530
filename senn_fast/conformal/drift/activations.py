"""The watch on activations, which needs no labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._core.arrays import unless_positions
from senn_fast._core.batches import batch_size
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast.conformal.drift.bag import Bag
from senn_fast.conformal.drift.martingales import Martingales
from senn_fast.conformal.drift.measures import Measures

LEAST_ROWS = 30
_MOST_ROWS_FITTED = 3000
_LEAST_ROWS_FOR_SUSPECTS = 30


@dataclass(frozen=True, eq=False)
class ActivationWatch:
    """The martingales of each concept, and then of the two distances.

    Attributes:
        columns: the names in the reference rows' data frame, if they had one.
        residual_sums: of ``residual_ratios``, over the rows since the alarm.
    """

    columns: Names
    names: Names
    measures: Measures
    martingales: Martingales
    residual_sums: np.ndarray

    @classmethod
    def fit(cls, rows: Activations, names: Names, level: float, rng: np.random.Generator) -> Self:
        """A random third of the rows fits the distances, a sixth the bins, and half the bag.

        The concepts' bags take that third too. The more a bag holds, the longer it takes a change
        to pass for usual.
        """
        if rows.n_rows < LEAST_ROWS:
            raise ValueError(f"a monitor needs at least {LEAST_ROWS} rows, got {rows.n_rows}")
        size = rows.n_concepts
        if names is not None and len(names) != size:
            raise ValueError(f"concept_names has {len(names)} names, but there are {size} concepts")
        check_columns(rows.header, names, "activations", "concept_names")
        n_fitted = min(rows.n_rows // 2, _MOST_ROWS_FITTED)
        is_fitted, parts = np.zeros(rows.n_rows, bool), []
        is_fitted[rng.choice(rows.n_rows, n_fitted, replace=False)] = True

        def keep(batch: Batch) -> None:
            parts.append(to_numpy(batch.values)[is_fitted[batch.rows]])

        rows.for_each_batch(keep, "fit", threaded=False)
        others, fitted = np.split(rng.permutation(np.concatenate(parts)), [n_fitted // 3])
        measures = Measures.fit(fitted, others)
        bag = Bag.empty(measures.scores(others))
        bag = bag.with_bins(bag.bins(fitted))

        def add(batch: Batch) -> None:
            nonlocal bag
            values = to_numpy(batch.values)[~is_fitted[batch.rows]]
            bag = bag.with_bins(bag.bins(measures.scores(values)))

        rows.for_each_batch(add, "fit", _batch_size(rows), threaded=False)
        levels = level / 2 * np.append(np.full(size, 1 / size), [0.5, 0.5])
        martingales = Martingales.start(bag, levels, [0, size], int(rng.integers(2**63)))
        martingales = martingales.with_head_start()
        return cls(rows.header, names or rows.columns, measures, martingales, np.zeros(size))

    @property
    def expected_columns(self) -> Names:
        """The names that choose a table's columns."""
        return unless_positions(self.columns) or self.names

    def check(self, rows: Activations) -> None:
        earlier, size = "those at fit", len(self.residual_sums)
        check_columns(rows.header, self.columns, "activations", earlier, same_input=True)
        if rows.n_concepts != size:
            raise ValueError(
                f"activations has {rows.n_concepts} concepts, but the monitor was fitted on {size}"
            )
        check_columns(rows.header, self.names, "activations", "concept_names")

    def after(self, rows: Activations) -> Self:
        self.check(rows)
        martingales, sums = self.martingales, self.residual_sums

        def watch(batch: Batch) -> None:
            nonlocal martingales, sums
            values, first = to_numpy(batch.values), martingales.n_rows
            martingales = martingales.after(self.measures.scores(values))
            if (measure := martingales.first_to_ring) is not None:
                since_alarm = values[max(0, martingales.alarm_rows[measure] - first) :]
                sums = sums + self.measures.residual_ratios(since_alarm).sum(axis=0)

        rows.for_each_batch(watch, "monitor", _batch_size(rows), threaded=False)
        return replace(self, martingales=martingales, residual_sums=sums)

    def edges_among(self, values: np.ndarray) -> np.ndarray:
        """Return which edges of the concepts' bins these rows have. The reference rows have all."""
        edges = self.martingales.bag.quantiles[:, :-2]
        return np.array([np.isclose(values, x, 1e-5, 1e-20).any(axis=0) for x in edges])

    def moved(self) -> np.ndarray:
        """Return the concepts whose own martingales have rung, earliest first."""
        alarm_rows = self.martingales.alarm_rows[:-2]
        (rung,) = (alarm_rows >= 0).nonzero()
        return rung[alarm_rows[rung].argsort(kind="stable")]

    def suspects(self) -> np.ndarray:
        """Return the concepts whose squared residuals have doubled since the alarm, most first.

        A large change in one concept leaks into others' residuals, so those under a fifth of the
        largest are left out.
        """
        own, measure = self.martingales, self.martingales.first_to_ring
        n_rows = 0 if measure is None else own.n_rows - own.alarm_rows[measure]
        if n_rows < _LEAST_ROWS_FOR_SUSPECTS:
            return np.empty(0, np.int64)
        ratios = self.residual_sums / n_rows
        order = np.argsort(-ratios, kind="stable")
        return order[ratios[order] >= max(2, ratios.max() / 5)]

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"measures.{name}": x for name, x in self.measures._asdict().items()}
        arrays |= self.martingales.state("activations") | {"residual_sums": self.residual_sums}
        return {"columns": self.columns, "concept_names": self.names}, arrays

    @classmethod
    def from_state(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        columns, names = (settings[x] and tuple(settings[x]) for x in ("columns", "concept_names"))
        measures = Measures._make(arrays[f"measures.{name}"] for name in Measures._fields)
        martingales = Martingales.from_state(arrays, "activations")
        return cls(columns, names, measures, martingales, arrays["residual_sums"])


def _batch_size(rows: Activations) -> int:
    """Each batch copies the state, which is as large as some dozens of rows."""
    return max(batch_size(4 * rows.n_concepts), 64)
