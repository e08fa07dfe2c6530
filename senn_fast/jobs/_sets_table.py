"""The columns of a prediction's output: ids, sets, their names, and the witnesses' changes."""

import math
from typing import Any, NamedTuple

import numpy as np

from senn_fast._inputs.activations import Activations
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal._calibration import BothThresholds, Calibration
from senn_fast.conformal._sets import PredictionSets
from senn_fast.jobs._ids import RowIds, as_text

_NAME_COLUMNS = {"labels": "label_names", "concepts": "concept_names", "present": "present_names"}
_OWN_COLUMNS = {*_NAME_COLUMNS, *_NAME_COLUMNS.values(), "explanation", "changes"}


class SetsTable(NamedTuple):
    """What a job writes for each row. pyarrow loads only once it does."""

    id_column: str | None
    has_integer_ids: bool
    names: dict[str, tuple[str, ...] | None]
    explains: bool

    @classmethod
    def of(cls, calibration: Calibration, ids: RowIds | None, explain: bool) -> "SetsTable":
        names = {x: calibration.names[x] for x in _NAME_COLUMNS if x in calibration.targets}
        if calibration.concepts and calibration.concepts.is_three_way:
            names["present"] = calibration.concept_names
        if ids is None or ids.are_positions:
            return cls(None, False, names, explain)
        is_free = ids.name and ids.name not in _OWN_COLUMNS
        return cls(ids.name if is_free else "id", ids.are_integers, names, explain)

    def schema(self) -> Any:
        import pyarrow as pa

        id_type = pa.int64() if self.has_integer_ids else pa.string()
        fields = [(self.id_column, id_type)] if self.id_column else []
        fields += [(target, pa.list_(pa.int32())) for target in self.names]
        fields += [(_NAME_COLUMNS[x], pa.list_(pa.string())) for x in self.names if self.names[x]]
        if self.explains:
            indices = [(name, pa.int32()) for name in ("label", "concept")]
            change = pa.struct([*indices, ("before", pa.float64()), ("after", pa.float64())])
            fields += [("explanation", pa.string()), ("changes", pa.list_(change))]
        return pa.schema(fields)

    def batch(
        self,
        calibration: Calibration,
        head: PreparedHead | None,
        thresholds: BothThresholds,
        rows: Activations,
        ids: np.ndarray | None,
    ) -> Any:
        """Build some rows' sets, and return them as an Arrow record batch."""
        import pyarrow as pa

        kept = KeptRows(rows) if self.explains else None
        concepts, labels = calibration.sets(rows, head, thresholds, kept)
        tables = {"labels": labels, "concepts": concepts}
        if "present" in self.names and thresholds.concepts:
            batch = rows.read(slice(0, rows.n_rows))
            own = thresholds.concepts.at(batch.rows)
            tables["present"] = calibration.concept_target().present(batch, own)
        columns: dict[str, Any] = {}
        if self.id_column and ids is not None:
            is_ready = self.has_integer_ids and ids.dtype.kind in "iu"
            column = pa.array(ids.astype(np.int64) if is_ready else map(as_text, ids.tolist()))
            columns[self.id_column] = column.cast(self.schema().field(0).type)
        for target, names in self.names.items():
            offsets, members = _as_lists(tables[target])
            columns[target] = pa.ListArray.from_arrays(offsets, members)
            if names:
                named = pa.array(names).take(members)
                columns[_NAME_COLUMNS[target]] = pa.ListArray.from_arrays(offsets, named)
        if kept:
            sets = PredictionSets(calibration, head, thresholds, kept, concepts, labels)
            columns["explanation"], columns["changes"] = _explained(sets, rows)
        return pa.RecordBatch.from_pydict(columns, self.schema())


def _as_lists(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Arrow's offsets and values."""
    members, width = np.flatnonzero(sets).astype(np.int32), sets.shape[1]
    offsets = members.searchsorted(np.arange(0, sets.size + 1, width, dtype=np.int32))
    return offsets.astype(np.int32), members % np.int32(width)


def _explained(sets: PredictionSets, rows: Activations) -> tuple[list[str], list[list[Any]]]:
    """Return each row's explanation, and every change that the witnesses of its labels make."""
    radius, values = sets.radius, rows.read(slice(0, rows.n_rows)).values
    has_witness = sets.labels & (radius is not None and radius < math.inf)
    explanations, changes = [], []
    for row, before in enumerate(values):
        explanations.append(sets.explain(row))
        changes.append(own := list[Any]())
        for label in np.flatnonzero(has_witness[row]).tolist():
            after = sets.witness(row, label)
            changed = np.flatnonzero(after != before).tolist()
            own += [(label, j, float(before[j]), float(after[j])) for j in changed]
    return explanations, changes
