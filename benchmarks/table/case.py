"""One line of the table."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.table.workloads import BIRDS, IMAGENET, LATENTS, TINY, USUAL

SMALL = TINY, USUAL, BIRDS
DENSE = *SMALL, IMAGENET
EVERY = *DENSE, LATENTS

ONE, MANY, BOTH = ("one",), ("many",), ("one", "many")


class Floor(NamedTuple):
    """The least that some work could take, or a peer. ``call`` is as in ``Case``."""

    name: str
    call: Callable


class Case(NamedTuple):
    """Some work, beside its floor.

    Attributes:
        call: does the set-up for a workload, and returns the function to time.
        sizes: whether it is timed on one new row, on many, or on both.
        at_most: the target for its time over the floor's, at the last of its sizes.
    """

    work: str
    call: Callable
    floor: Floor
    shapes: tuple[str, ...] = SMALL
    sizes: tuple[str, ...] = BOTH
    at_most: float | None = None
