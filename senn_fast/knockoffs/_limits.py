"""How large a selection may be, and which way it runs at each size."""

from senn_fast._core.machine import usable_memory

MAX_COLUMNS, MAX_DENSE_COLUMNS = 131_072, 10_000
MOST_COPULA_COLUMNS = 2048
"""Above these, ``sampler="auto"`` is the factor model."""
DENSE_VALUES, SPARSE_VALUES = 2**25, 2**27
"""The values, in the columns and their copies, up to which ``"auto"`` options add to the memory."""

# Lower bounds, so that nothing is refused that would have run.
_BYTES_PER_VALUE, _BYTES_PER_PAIR, _BYTES_PER_ENTRY, _BYTES_PER_COPIED_ENTRY = 16, 48, 28, 4


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns} columns, and selection takes at most {MAX_COLUMNS}")


def check_dense(n_rows: int, n_columns: int, n_copies: int = 0, *, on_gpu: bool) -> None:
    """Refuse dense columns that are too many. A GPU's allocator says at once what does not fit."""
    advice = "KnockoffSelector(sampler='factor') takes more columns, and keeps them sparse"
    if n_columns > MAX_DENSE_COLUMNS:
        raise ValueError(
            f"X has {n_columns} columns, and this sampler takes at most {MAX_DENSE_COLUMNS}. "
            + advice
        )
    needed = n_columns * (_BYTES_PER_VALUE * (1 + n_copies) * n_rows + _BYTES_PER_PAIR * n_columns)
    if not on_gpu:
        _check_memory(needed, f"{n_rows} rows of {n_columns} columns", n_copies, f". {advice}")


def check_sparse(n_entries: int, n_copies: int = 0) -> None:
    needed = n_entries * (_BYTES_PER_ENTRY + _BYTES_PER_COPIED_ENTRY * n_copies)
    _check_memory(needed, f"{n_entries} non-zero values", n_copies)


def _check_memory(needed: int, what: str, n_copies: int, advice: str = "") -> None:
    if needed > (total := usable_memory()):
        copies = f", with n_copies={n_copies}," if n_copies else ""
        raise ValueError(
            f"X's {what}{copies} need at least {needed / 1e9:.1f} GB, and this process may use "
            f"{total / 1e9:.1f} GB. Pass fewer rows{' or copies' * (n_copies > 1)}{advice}"
        )
