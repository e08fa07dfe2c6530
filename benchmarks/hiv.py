"""A known result: the HIV protease positions that the paper's recipe links to drug resistance.

    python -m benchmarks.hiv TABLE.npz

The table is that of Rhee et al. (2006): ``X``, isolates by mutations; each mutation's position in
``positions``; ``Y``, the resistance to each of ``drugs``, or NaN; and the known ``tsm_positions``.
"""

import sys
import warnings

import numpy as np

import senn_fast as sf
from benchmarks.simulation import PAPERS_RECIPE


def counts(table, resistance, seed):
    """Return how many of the selected positions are known, and how many are not."""
    tested = ~np.isnan(resistance)
    x = table["X"][tested]
    _, kinds, repeats = np.unique(x, axis=1, return_inverse=True, return_counts=True)
    kept = (x.sum(0) >= 3) & (repeats[kinds] == 1)
    selector = sf.KnockoffSelector(
        0.2, groups=np.arange(kept.sum()), random_state=seed, **PAPERS_RECIPE
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Linearly dependent")
        selector.fit(x[:, kept], np.log(resistance[tested]))
    positions = np.unique(table["positions"][kept][selector.get_support()])
    known = np.isin(positions, table["tsm_positions"])
    return known.sum(), (~known).sum()


if __name__ == "__main__":
    data = dict(np.load(sys.argv[1]))
    for drug, values in zip(data["drugs"], data["Y"].T, strict=True):
        means = np.mean([counts(data, values, seed) for seed in range(30)], axis=0)
        print(f"{drug}: {means[0]:.1f} known positions, {means[1]:.1f} others")
