"""Finds a spreadsheet's last row of sums or means, by its title or by its numbers."""

import re

import numpy as np

from senn_fast._tables.formats import cells
from senn_fast._tables.formats.columns import FEWEST_ROWS_TO_TELL, Sample
from senn_fast._tables.formats.table import Table

_TITLE = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|median|average|avg|std|stdev):?(\s.*)?", re.IGNORECASE
)
_MOST_COLUMNS = 16


def check(table: Table, sample: Sample, values: list[int], last: list[str], decimal: str) -> None:
    """Raise if the last row, whose cells are ``last``, sums up the others."""
    titles = [next(filter(None, last), "")]
    titles += [last[key.place] for key in table.keys if key.names_rows]
    title = next(filter(_TITLE.fullmatch, titles), None)
    if title is None:
        columns = [
            (*sample.columns[i][: table.shape[0] - 1], last[i]) for i in values[:_MOST_COLUMNS]
        ]
        if not _sums_up(table, columns, decimal):
            return
    raise ValueError(
        f"its last row, {title or titles[0]!r:.60}, seems to sum up the others. Remove it or, if "
        "it is data, move it up"
    )


def _sums_up(table: Table, columns: list[tuple[str, ...]], decimal: str) -> bool:
    """Compare the last cell of each column with the rest. The first rows mostly rule it out."""
    if len(columns[0]) <= FEWEST_ROWS_TO_TELL:
        return False
    rows = np.array([[cells.number(x, decimal) for x in own[-65:]] for own in columns], float).T
    varies = np.isfinite(rows).all(axis=0) & (rows[:-1] != rows[0]).any(axis=0)
    first, last = rows[:-1, varies], rows[-1, varies]
    if len(last) < 2 or (first == last).any(axis=0).all():
        return False
    spread = first.std(axis=0)
    distance = abs(last - first.mean(axis=0)) / spread
    is_far = distance.max() > 4
    if not is_far and distance.max() > 0.5:
        return False
    n_others, sums = table.shape[0] - 1, np.zeros(len(last))
    for chunk in table.chunks(0, n_others):
        sums += chunk[:, : len(varies)][:, varies].sum(axis=0, dtype=float)
    if is_far:
        return np.allclose(last, sums, rtol=1e-3, atol=0.1 * spread)
    return np.allclose(last, sums / n_others, rtol=0, atol=spread * 1e-6 ** (1 / len(last)))
