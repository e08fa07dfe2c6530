"""Every launch configuration of the Triton kernels, and the launch itself."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton


class Tile(NamedTuple):
    """One program's share of the work.

    Attributes:
        items: its rows, or its (row, label) pairs.
        width: the length of its vectors, which hold a row's concepts or its logits.
        units: the rows of a layer that it reads at a time.
    """

    items: int
    width: int
    warps: int
    units: int = 0


SCORE = tuple(Tile(max(1, 512 // 2**n), 2**n, max(1, 2**n // 512)) for n in range(5, 14))
"""Up to 512 concepts a row stays within one warp, so that its reductions need no barrier."""

SEARCH = Tile(1, 128, 1, units=8), Tile(1, 512, 4, units=8), Tile(1, 2048, 8, units=2)
"""With one pair to a program, each stops when it is done and none waits for another."""


def fitting(tiles: Sequence[Tile], width: int) -> Tile:
    return next(tile for tile in tiles if tile.width >= width)


def launch(kernel: Any, tile: Tile, out: torch.Tensor, *arguments: Any, **constants: Any) -> None:
    """Run ``kernel(out, len(out), *arguments)``, which writes a result for each item."""
    constants |= {"UNITS": tile.units} if tile.units else {}
    with torch.cuda.device(out.device):
        kernel[(triton.cdiv(len(out), tile.items),)](
            out, len(out), *arguments, ITEMS=tile.items, WIDTH=tile.width, num_warps=tile.warps, **constants
        )
