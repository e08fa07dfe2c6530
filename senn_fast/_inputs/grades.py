"""True concepts that are real numbers, such as grades."""

import numpy as np

from senn_fast._core.arrays import Array, sliceable, unwrapped
from senn_fast._core.columns import Names
from senn_fast._core.devices import Device, Values, converted, to_device, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import LARGEST_ACTIVATION, Activations
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels.reading import are_within


class Grades(Concepts):
    """``(N, C)`` values. Those that a mask marks as unknown read as NaN."""

    def __init__(
        self, array: Array, activations: Activations, names: Names = None, mask: Array | None = None
    ) -> None:
        if np.ndim(unwrapped(array)) == 1:
            if activations.n_concepts > 1:
                raise ValueError(
                    f"intervals need each concept's value: concepts must have shape (rows, "
                    f"{activations.n_concepts}), got {tuple(np.shape(unwrapped(array)))}"
                )
            check_same_rows(activations.kind, array, "concepts")
            array = sliceable(array, "concepts")[:, None]
        super().__init__(array, activations, names, mask)

    def read(self, rows: slice, device: Device) -> Values:
        """Return a float64 matrix."""
        values, known = converted(to_numpy(self._data[rows]), np.float64), self.known(rows)
        if known is None and are_within(values, LARGEST_ACTIVATION):
            return to_device(values, device)
        known = np.ones(values.shape, bool) if known is None else known
        if (is_bad := known & ~(np.abs(values) <= LARGEST_ACTIVATION)).any():
            row, concept = np.argwhere(is_bad)[0]
            advice = (
                f", concept {concept}. Values must be finite and within +-{LARGEST_ACTIVATION:g}; "
                "pass concept_mask= for unknown ones"
            )
            found = f"concepts has {values[row, concept]} in row "
            raise RowError("concepts", found, rows.start + row, advice)
        return to_device(np.where(known, values, np.nan), device)
