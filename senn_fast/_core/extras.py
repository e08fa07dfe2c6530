"""Says which extra to install when an optional library is missing."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, which comes with: pip install 'senn_fast[{extra}]'",
            name=error.name,
        ) from error
