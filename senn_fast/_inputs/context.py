"""Side inputs: rows that the head takes on the activations' device, and that no search changes."""

import math

import numpy as np

from senn_fast._core.arrays import Array, Kind, check_real, header
from senn_fast._core.columns import Names
from senn_fast._core.devices import Device, Values, device_of, of_same_dtype, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.rows import RowError
from senn_fast._core.sparse import by_rows
from senn_fast._kernels.reading import are_finite


class Context:
    """The user's ``context=``: no array, one, or a tuple of them.

    Attributes:
        shapes: the shape of one row of each array.
        headers: what each calls its columns, if it is a frame.
        width: the number of values in a row.
    """

    def __init__(self, given: Array | None, n_rows: int, kind: Kind) -> None:
        self.arrays: list[Values] = []
        self.shapes: list[tuple[int, ...]] = []
        self.headers: list[Names] = []
        self.width = 0
        if given is None:
            return
        are_several = isinstance(given, tuple) or (
            isinstance(given, list) and all(hasattr(x, "shape") for x in given)
        )
        for index, array in enumerate(given if are_several else [given]):
            values, name = by_rows(array, f"context[{index}]"), f"context[{index}]"
            if values.shape[:1] != (n_rows,):
                raise ValueError(
                    f"{name} has shape {tuple(values.shape)}, but activations has {n_rows} rows. "
                    "Pass a tuple of arrays, each with one row for each row of activations"
                )
            check_real(of_same_dtype(values), name)
            check_same_rows(kind, array, name)
            self.arrays.append(values)
            self.headers.append(header(array))
            self.shapes.append(tuple(values.shape[1:]))
            self.width += math.prod(values.shape[1:])

    def read(self, rows: slice, device: Device) -> tuple[Values, ...]:
        """Return checked rows. Those on the activations' GPU stay there; others go to the host."""
        parts = tuple(
            values[rows] if device and device_of(values) == device else to_numpy(values[rows])
            for values in self.arrays
        )
        for index, part in enumerate(parts):
            if of_same_dtype(part).dtype.kind == "f" and not are_finite(part):
                row = range(len(self.arrays[0]))[rows][
                    np.argwhere(~np.isfinite(to_numpy(part)))[0, 0]
                ]
                name, advice = f"context[{index}]", "; drop or repair that row"
                raise RowError(name, f"{name} has NaN or infinity in row ", row, advice)
        return parts
