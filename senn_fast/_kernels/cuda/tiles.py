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
        registers: a thread's limit. Without one, the assembler spills to fit more threads.
        units: the rows of a layer that it reads at a time.
    """

    items: int
    width: int
    warps: int
    registers: int
    units: int = 0


SCORE = (
    *(
        Tile(min(8, 512 // width), width, warps=1, registers=128)
        for width in (32, 64, 128, 256, 512)
    ),
    *(
        Tile(1, width, warps=min(8, width // 256), registers=255)
        for width in (1024, 2048, 4096, 8192)
    ),
)
"""Up to 512 concepts a row stays within one warp, so that its reductions need no barrier."""

SEARCH = (
    Tile(1, 128, warps=1, registers=255, units=8),
    Tile(1, 512, warps=4, registers=255, units=8),
    Tile(1, 2048, warps=8, registers=255, units=1),
)
"""With one pair to a program, each stops when it is done and none waits for another."""


def fitting(tiles: Sequence[Tile], width: int) -> Tile:
    return next(tile for tile in tiles if tile.width >= width)


def launch(kernel: Any, tile: Tile, out: torch.Tensor, *arguments: Any, **options: Any) -> None:
    """Run ``kernel(out, len(out), *arguments)``, which writes a result for each item."""
    options |= {"ITEMS": tile.items, "WIDTH": tile.width}
    options |= {"UNITS": tile.units} if tile.units else {}
    options |= {"num_warps": tile.warps, "maxnreg": tile.registers, "enable_fp_fusion": True}
    with torch.cuda.device(out.device):
        kernel[(triton.cdiv(len(out), tile.items),)](out, len(out), *arguments, **options)
