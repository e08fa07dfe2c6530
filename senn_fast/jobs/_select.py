"""The selection job: one pass for a seeded sample, and one for each correction of its fit."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from senn_fast._core import categories, files, options
from senn_fast._core.arrays import unless_positions
from senn_fast._core.lazy import torch
from senn_fast._core.rows import RowError
from senn_fast._core.threads import ONE_BLAS_THREAD
from senn_fast._core.tiles import repeatable
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.shards import Chunk, Shard
from senn_fast._tables.source import PathLike, Paths
from senn_fast.jobs import _workspace
from senn_fast.jobs._selection_report import selection_report
from senn_fast.jobs._start import started

if TYPE_CHECKING:
    from senn_fast.knockoffs._streaming import GradientPass

METHODS = "knockoffs", "randomization"
STATISTICS = "auto", "linear", "additive", "network"

_VALUES_IN_SAMPLE, _ROWS_PER_CONCEPT, _MOST_SAMPLED = 2_000_000, 20, 100_000


def select(
    activations: Paths,
    *,
    labels: Paths,
    out: PathLike,
    fdr: float = 0.1,
    method: str = "knockoffs",
    per_class: bool = False,
    statistic: str = "auto",
    n_copies: int | str = "auto",
    y_type: str = "auto",
    sample_rows: int | None = None,
    random_state: int = 0,
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
    workers: int | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Select concepts as the selectors do, write the result to ``out``, and return it.

    The sampler and the statistic are fitted on a seeded sample. If that is not all the rows, a
    linear or additive statistic is then corrected, by passes over the rest, to fit them all.
    P-values, and knockoffs of more than 2,048 concepts, use the sample alone.

    Args:
        method: ``"knockoffs"`` for ``KnockoffSelector``, or ``"randomization"`` for
            ``RandomizationSelector``.
        statistic: ``"auto"``, ``"linear"``, ``"additive"`` or ``"network"``.
        sample_rows: the size of the sample, which sets the memory. By default it has 2,000,000
            values, at least 20 rows for each concept, and at most 100,000 rows.
        id_column, sep, decimal, header, encoding: see ``senn_fast.jobs``.

    The other arguments are those of ``KnockoffSelector``.

    Returns:
        ``selected`` (indices), ``names``, ``statistics``, ``threshold`` (``None`` if nothing is
        selected), ``signs``, ``classes``, ``summary``, ``pvalues``, ``by_class`` with each
        class's ``selected`` and ``names``, and the settings, by name.
    """
    seed = options.integer(random_state, "random_state")
    statistic = options.choice(statistic, "statistic", STATISTICS)
    shared = {"per_class": per_class, "statistic": statistic, "y_type": y_type}
    selector = _selector(method, n_copies, fdr=fdr, random_state=seed, **shared)
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    paths = {"activations": activations, "labels": labels}
    with started(out, paths, {}, reading, workers, client) as (inputs, tasks):
        inputs.check_has_rows()
        path = _workspace.destination(out, inputs)
        _workspace.check_file_is_ours(path, "selection")
        sampled = _sampled_rows(inputs, sample_rows, seed)
        level = options.false_discovery_rate(fdr)
        settings = {"fdr": level, "statistic": statistic, "y_type": y_type}
        settings |= {"n_copies": str(n_copies), "sample_rows": len(sampled), "random_state": seed}
        if per_class or method != "knockoffs":
            settings |= {"method": method, "per_class": bool(per_class)}
        manifest = _workspace.manifest_of("select", inputs, settings)
        workspace = _workspace.Workspace(_workspace.partial_of(path), manifest, tasks)
        x, y = _sample(workspace, inputs, sampled, y_type)

        def accumulate(one_pass: "GradientPass") -> dict[str, np.ndarray]:
            totals: dict[str, np.ndarray] = {}
            common, key = (one_pass, sampled, y_type, seed), one_pass.key()
            for result in workspace.results(_accumulate, common, inputs.shards, "correct", key):
                _add(totals, _workspace.read_result(result)[1])
            return totals

        n_rows, n_rows_fitted = inputs.activations.n_rows, len(sampled)
        try:
            with _single_threaded():
                if method == "knockoffs":
                    selector.fit_sample(x, y, accumulate if len(sampled) < n_rows else None)
                    n_rows_fitted = selector.n_rows_fitted_
                else:
                    selector.fit(x, y)
        except ValueError:
            workspace.remove()  # these settings cannot finish, and their sample would bar others
            raise
        _name_concepts(selector, unless_positions(inputs.activations.columns))
        report = selection_report(selector, settings, n_rows, n_rows_fitted)
        inputs.check_unchanged()
        with files.replacing(path) as file:
            file.write(json.dumps(report, indent=1, allow_nan=False).encode())
        workspace.remove()
    return report


def _selector(method: str, n_copies: int | str, **settings: Any) -> Any:
    from senn_fast.knockoffs._streaming import StreamingSelector
    from senn_fast.knockoffs.randomization._selector import RandomizationSelector

    selector: Any
    if options.choice(method, "method", METHODS) == "knockoffs":
        selector = StreamingSelector(n_copies=n_copies, **settings)
    elif n_copies == "auto":
        selector = RandomizationSelector(**settings)
    else:
        raise ValueError("n_copies is of no use to method='randomization'; leave it out")
    selector._check_options()
    return selector


def _sampled_rows(inputs: Inputs, size: int | None, seed: int) -> np.ndarray:
    n_rows, width = inputs.activations.n_rows, inputs.activations.width
    usual = min(max(_VALUES_IN_SAMPLE // max(width, 1), _ROWS_PER_CONCEPT * width), _MOST_SAMPLED)
    size = min(n_rows, usual if size is None else options.count(size, "sample_rows"))
    return np.sort(np.random.default_rng(options.seeds(seed, "sample")).choice(n_rows, size, False))


def _sample(
    workspace: _workspace.Workspace, inputs: Inputs, sampled: np.ndarray, y_type: str
) -> tuple[Any, np.ndarray]:
    """Return the sampled activations and labels. Very many columns are kept sparse."""
    import pandas as pd
    from scipy import sparse

    from senn_fast.knockoffs import _limits

    _limits.check_width(width := inputs.activations.width)
    is_wide = width > _limits.MOST_COPULA_COLUMNS
    read, stage = (_read_sparse_rows, "sparse-sample") if is_wide else (_read_rows, "sample")
    paths = workspace.results(
        read, (sampled, y_type), inputs.shards, stage, inputs.activations.n_rows
    )
    metadata, arrays = zip(*map(_workspace.read_result, paths), strict=True)
    y = np.array([label for part in metadata for label in part["y"]], object)
    if is_wide:
        parts = [(part["data"], part["indices"], part["indptr"]) for part in arrays]
        return sparse.vstack([sparse.csr_array(x, (len(x[2]) - 1, width)) for x in parts]), y
    values = np.concatenate([part["x"] for part in arrays])
    columns = unless_positions(inputs.activations.columns)
    return values if columns is None else pd.DataFrame(values, columns=columns), y


def _name_concepts(selector: Any, names: Sequence[str] | None) -> None:
    """Give the file's names to a selector that was fitted on a sparse matrix, which has none."""
    if names is not None and not hasattr(selector, "feature_names_in_"):
        selector.feature_names_in_, info = np.array(names, object), selector.diagnostics_
        info.constant = [names[j] for j in info.constant]
        info.duplicates = [[names[j] for j in same] for same in info.duplicates]


def _checked_chunks(
    shard: Shard, sampled: np.ndarray, y_type: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each chunk's activations and labels, and which of its rows are in the sample."""
    for chunk in shard.chunks({}):
        n_rows = chunk.activations.n_rows
        with shard.locating_errors(chunk.first):
            values = chunk.activations.read(slice(0, n_rows)).values
            labels = _labels(chunk, y_type)
        first, last = sampled.searchsorted([chunk.first, chunk.first + n_rows])
        is_sampled = np.zeros(n_rows, bool)
        is_sampled[sampled[first:last] - chunk.first] = True
        yield values, labels, is_sampled


def _labels(chunk: Chunk, y_type: str) -> np.ndarray:
    from senn_fast.knockoffs._classes import check_none_missing

    labels = chunk.labels
    assert labels is not None
    is_float = labels.dtype.kind == "f"
    is_missing = ~np.isfinite(labels) if is_float else np.equal(labels, np.array(None))
    if is_missing.any():
        row = int(is_missing.argmax())
        raise RowError(
            "labels", f"labels has {labels[row]} in row ", row, "; drop or repair that row"
        )
    labels = categories.labels(labels, "labels", len(labels), "row")
    check_none_missing(labels, "labels", y_type)
    return labels


def _read_rows(shared: tuple[np.ndarray, str], shard: Shard) -> _workspace.Result:
    parts = [(x[chosen], y[chosen].tolist()) for x, y, chosen in _checked_chunks(shard, *shared)]
    labels = [label for _, y in parts for label in y]
    return {"y": labels}, {"x": np.concatenate([x for x, _ in parts])}


def _read_sparse_rows(shared: tuple[np.ndarray, str], shard: Shard) -> _workspace.Result:
    from scipy import sparse

    chunks = _checked_chunks(shard, *shared)
    parts = [(sparse.csr_array(x[chosen]), y[chosen].tolist()) for x, y, chosen in chunks]
    labels, rows = [label for _, y in parts for label in y], sparse.vstack([x for x, _ in parts])
    return {"y": labels}, {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}


def _accumulate(
    shared: tuple["GradientPass", np.ndarray, str, int], shard: Shard
) -> _workspace.Result:
    """Sum one pass over a shard. Its number fixes the seeds, so all passes draw alike."""
    one_pass, sampled, y_type, seed = shared
    totals: dict[str, np.ndarray] = {}
    seeds = options.seeds(seed, f"shard {shard.number}")
    with _single_threaded():
        for x, y, is_sampled in _checked_chunks(shard, sampled, y_type):
            _add(totals, one_pass.accumulate(x[~is_sampled], y[~is_sampled], seeds.spawn(1)[0]))
    return {}, totals


def _add(totals: dict[str, np.ndarray], part: dict[str, np.ndarray]) -> None:
    totals.update({name: totals.get(name, 0) + values for name, values in part.items()})


@contextlib.contextmanager
def _single_threaded() -> Iterator[None]:
    """Limit torch and BLAS to one thread, so that rounding does not depend on the machine."""
    with repeatable(torch.device("cpu")), ONE_BLAS_THREAD:
        yield
