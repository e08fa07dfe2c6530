"""The ``senn-fast`` command."""

import argparse
from collections.abc import Sequence

from senn_fast import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="senn-fast",
        description="Conformal sets and concept selection for self-explaining neural networks.",
    )
    parser.add_argument("--version", action="version", version=f"senn-fast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train a small concept model on digits, calibrate it and select its concepts"
    commands.add_parser("demo", help=summary, description=summary)
    parser.parse_args(arguments)
    try:
        from senn_fast._demo import run

        run()
    except KeyboardInterrupt:
        return 130
    return 0
