"""A fitted selector as the JSON that the selection job writes."""

from typing import Any

import numpy as np


def selection_report(
    selector: Any, settings: dict[str, Any], n_rows: int, n_rows_fitted: int
) -> dict[str, Any]:
    """Return the keys that ``docs/reference/format.md`` lists."""
    info, has_pvalues = selector.diagnostics_, hasattr(selector, "pvalues_")
    thresholds = np.where(np.isfinite(selector.threshold_), selector.threshold_, np.array(None))
    report = {
        "format": "senn_fast.selection",
        "format_version": 2,
        **_selected(selector),
        "statistics": None if has_pvalues else selector.statistics_.tolist(),
        "pvalues": selector.pvalues_.tolist() if has_pvalues else None,
        "threshold": thresholds.tolist(),
        "signs": selector.signs_.tolist(),
        "classes": None if selector.classes_ is None else selector.classes_.tolist(),
        "by_class": None,
        **settings,
        "method": "randomization" if has_pvalues else "knockoffs",
        "per_class": info.per_class,
        "statistic": info.models[0],
        "n_copies": None if has_pvalues else selector.n_copies_,
        "n_rows": n_rows,
        "n_rows_fitted": n_rows_fitted,
        "summary": selector.summary(),
    }
    if info.per_class:
        labels = report["classes"]
        report["statistic"] = np.resize(info.models, len(labels)).tolist()
        report["by_class"] = [{"class": label, **_selected(selector, label)} for label in labels]
    return report


def _selected(selector: Any, label: Any = None) -> dict[str, Any]:
    indices = selector.get_support(indices=True, label=label)
    names = getattr(selector, "feature_names_in_", None)
    return {
        "selected": indices.tolist(),
        "names": None if names is None else names[indices].tolist(),
    }
