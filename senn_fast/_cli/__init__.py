"""The ``senn-fast`` command."""

import contextlib
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from senn_fast._cli.arguments import parser
from senn_fast._core.text import printable

_ALARM = 3
"""An error exits with 1, and a wrong flag with 2."""

_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|(can't|cannot) allocate memory|bad_alloc|ALLOC_FAILED"
    "|can't start new thread|failed to map segment",
    re.IGNORECASE,
)
"""What torch, C++, Python's threads and the loader say, in errors of no class of their own."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Results go to stdout; what was read, warnings and errors go to stderr."""
    options = vars(parser().parse_args(arguments))
    command, as_json = options.pop("command"), options.pop("json", False)
    try:
        with warnings.catch_warnings(), _printing_logs():
            warnings.showwarning = _show_warning
            from senn_fast._cli import commands

            result, text = getattr(commands, command)(**options)
        if as_json or text:
            print(_as_json(result) if as_json else printable(text))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (ValueError, TypeError, OSError, ModuleNotFoundError) as error:
        _print_message("error", error if str(error) else type(error).__name__)
        return 1
    except (MemoryError, RuntimeError, ImportError) as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        advice = "Allow it more memory"
        if command == "select":
            advice += ", or lower --sample-rows"
        _print_message("error", f"{command} ran out of memory. {advice}. {error}".strip())
        return 1
    return _ALARM if command == "monitor" and result["alarm"] else 0


def _as_json(result: Any) -> str:
    """JSON has no infinity, so that is ``null``."""
    return json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None))


@contextlib.contextmanager
def _printing_logs() -> Iterator[None]:
    logger, handler = logging.getLogger("senn_fast"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("senn-fast: %(message)s"))
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a head's factory may give the root logger a handler too
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _print_message("warning", message)


def _print_message(kind: str, message: object) -> None:
    line = printable(" ".join(str(message).splitlines()))
    print(f"senn-fast: {kind}: {line}", file=sys.stderr)
