"""The ``senn-fast`` command."""

import json
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from senn_fast._cli.arguments import parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Results go to stdout; progress, warnings and errors go to stderr."""
    options = vars(parser().parse_args(arguments))
    command, as_json = options.pop("command"), options.pop("json", False)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            from senn_fast._cli import commands

            result, text = getattr(commands, command)(**options)
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        _print_message("error", error if str(error) else type(error).__name__)
        return 1
    if as_json or text:
        print(json.dumps(result, allow_nan=False) if as_json else text)
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _print_message("warning", message)


def _print_message(kind: str, message: object) -> None:
    print(f"senn-fast: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
