"""The columns of a prediction's output: ids, each rule's outputs, names, and explanations."""

from typing import Any, NamedTuple

import numpy as np

from senn_fast._inputs.schema import Rows
from senn_fast._tables.ids import RowIds, as_text
from senn_fast.conformal.frozen import FrozenPredictor, Output, PredictionSets

_EXPLAINING = "explanation", "changes"


class SetsTable(NamedTuple):
    """What a job writes for each row. pyarrow loads only once it does.

    Attributes:
        outputs: each with the names of its members or, for a label, with what stands for each.
    """

    id_column: str | None
    has_integer_ids: bool
    outputs: dict[Output, tuple[Any, ...] | None]
    explains: bool

    @classmethod
    def of(cls, frozen: FrozenPredictor, ids: RowIds | None, explain: bool) -> "SetsTable":
        outputs: dict[Output, tuple[Any, ...] | None] = {}
        for output, target in sorted(frozen.outputs.items(), key=lambda x: x[1] != "labels"):
            outputs[output] = frozen.schema.names_of(target) if output.kind == "set" else None
            if output.kind == "label":
                outputs[output] = tuple(frozen.label_scorer().rule._label_values() or ()) or None
        if ids is None or ids.are_positions:
            return cls(None, False, outputs, explain)
        taken = {*_EXPLAINING, "labels", "concepts", "present", *(x.name for x in outputs)}
        is_free = ids.name and ids.name not in taken | set(map(_column_of_names, taken))
        return cls(ids.name if is_free else "id", ids.are_integers, outputs, explain)

    def schema(self) -> Any:
        import pyarrow as pa

        id_type = pa.int64() if self.has_integer_ids else pa.string()
        fields = [(self.id_column, id_type)] if self.id_column else []
        for (name, kind), values in self.outputs.items():
            types = {
                "set": pa.list_(pa.int32()),
                "intervals": pa.list_(pa.list_(pa.float64())),
                "label": pa.array(values or [0]).type,
                "flag": pa.bool_(),
            }
            fields.append((name, types[kind]))
        for (name, kind), names in self.outputs.items():
            if kind == "set" and names:
                fields.append((_column_of_names(name), pa.list_(pa.string())))
        if self.explains:
            indices = [(name, pa.int32()) for name in ("label", "concept")]
            change = pa.struct([*indices, ("before", pa.float64()), ("after", pa.float64())])
            fields += [("explanation", pa.string()), ("changes", pa.list_(change))]
        return pa.schema(fields)

    def batch(self, frozen: FrozenPredictor, rows: Rows, ids: np.ndarray | None) -> Any:
        """Predict for some rows, and return the result as an Arrow record batch."""
        import pyarrow as pa

        columns: dict[str, Any] = {}
        if self.explains:
            results = (sets := frozen.predict(rows))._outputs
            columns["explanation"], columns["changes"] = _explained(sets)
        else:
            results = frozen.compute(rows.activations, frozen.thresholds_of(rows.strata))
        if self.id_column and ids is not None:
            is_ready = self.has_integer_ids and ids.dtype.kind in "iu"
            column = pa.array(ids.astype(np.int64) if is_ready else map(as_text, ids.tolist()))
            columns[self.id_column] = column.cast(self.schema().field(0).type)
        for output, names in self.outputs.items():
            columns |= _columns_of(output, results[output.name], names)
        return pa.RecordBatch.from_pydict(columns, self.schema())


def _column_of_names(output: str) -> str:
    return f"{output.removesuffix('s')}_names"


def _columns_of(
    output: Output, values: np.ndarray, names: tuple[Any, ...] | None
) -> dict[str, Any]:
    import pyarrow as pa

    if output.kind == "intervals":
        ends = pa.ListArray.from_arrays(np.arange(0, values.size + 1, 2), values.ravel())
        offsets = np.arange(0, len(ends) + 1, values.shape[1])
        return {output.name: pa.ListArray.from_arrays(offsets, ends)}
    if output.kind != "set":
        return {output.name: pa.array(names).take(values) if names else pa.array(values)}
    offsets, members = _as_lists(values)
    columns = {output.name: pa.ListArray.from_arrays(offsets, members)}
    if names:
        named = pa.array(names).take(members)
        columns[_column_of_names(output.name)] = pa.ListArray.from_arrays(offsets, named)
    return columns


def _as_lists(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Arrow's offsets and values."""
    members, width = np.flatnonzero(sets).astype(np.int32), sets.shape[1]
    offsets = members.searchsorted(np.arange(0, sets.size + 1, width, dtype=np.int32))
    return offsets.astype(np.int32), members % np.int32(width)


def _explained(sets: PredictionSets) -> tuple[list[str], Any]:
    """Return each row's explanation, and a list of every change that gives one of its labels."""
    import pyarrow as pa

    explanations, (rows, *fields) = sets._explain_all()
    offsets = rows.searchsorted(np.arange(len(sets) + 1))
    changes = pa.StructArray.from_arrays(fields, ["label", "concept", "before", "after"])
    return explanations, pa.ListArray.from_arrays(offsets, changes)
