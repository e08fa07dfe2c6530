"""The warning that a calibration's predictions will be slow."""

import time

import numpy as np

from senn_fast._core.warn import warn
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._strata import Thresholds

_SLOW_SECONDS_A_ROW = 5e-3
_BATCH_SIZES = 4, 16, 64, 256
_LONGEST_TRIAL_SECONDS = 1.5


def warn_if_slow(
    half: LabelCalibration, head: PreparedHead, rows: Activations, thresholds: Thresholds
) -> None:
    """Time the sets of ever more calibration rows, until their rate is known to be fine or not."""
    search, is_fused = half.rule._search, half.head.prepare_kernel and not half.probe.context
    if search is None or head.backend.is_compiled or (is_fused and search.is_repeatable):
        return  # the last is the reference, which is asked for by name and not for speed
    for size in _BATCH_SIZES:
        first = rows.read(slice(0, min(size, rows.n_rows))).on_host()
        repeated, limits = np.arange(size) % len(first.values), thresholds.at(first.rows)
        context = tuple(values[repeated] for values in first.context)
        batch, start = Batch(first.values[repeated], first.rows, context), time.perf_counter()
        half.sets(head, batch, limits[repeated % len(limits)] if len(limits) > 1 else limits)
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
