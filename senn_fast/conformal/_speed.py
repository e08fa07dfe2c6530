"""The warning that a calibration's predictions will be slow."""

import time

import numpy as np

from senn_fast._core.warn import warn
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.table import Backend
from senn_fast.conformal._label_calibration import LabelCalibration

_SLOW_SECONDS_A_ROW = 0.01
_BATCH_SIZES = 4, 16, 64, 256
_LONGEST_TRIAL_SECONDS = 2.0


def warn_if_slow(target: LabelCalibration, rows: Activations, thresholds: np.ndarray) -> None:
    """Time the sets of ever more calibration rows, until their rate is known to be fine or not.

    Args:
        thresholds: those of one row, which stand for all.
    """
    search = target.rule._search
    if search is None or Backend(target.backend).is_compiled:
        return
    if target.head.prepare_kernel and search.is_repeatable:
        return  # the reference was asked for by name, and not for its speed
    head = target.prepared(target.backend)
    for size in _BATCH_SIZES:
        first = rows.read(slice(0, min(size, rows.n_rows))).on_host()
        repeated = np.arange(size) % len(first.values)
        context = tuple(values[repeated] for values in first.context)
        batch, start = Batch(first.values[repeated], first.rows, context), time.perf_counter()
        target.sets(head, batch, thresholds)
        if (seconds := time.perf_counter() - start) < size * _SLOW_SECONDS_A_ROW:
            return
        if seconds > _LONGEST_TRIAL_SECONDS:
            break
    advice = "Radius(method='greedy') is far faster, and " if search.method == "adaptive" else ""
    warn(
        f"label sets will be slow: about {1e3 * seconds / size:.0f} ms a row, or "
        f"{3600 * size / seconds:,.0f} rows an hour, as timed on {size} calibration rows. "
        f"For this head {advice}label_rule='lac' needs one forward pass"
    )
