"""What every reader returns."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, repr=False)
class Dataset:
    """Images with their concepts and labels. Index it with a slice or with rows for a part.

    Attributes:
        inputs: float32 ``(N, channels, height, width)``, from 0 to 1.
        concepts: int64 ``(N,)`` with one per row, or bool ``(N, C)``.
        labels: int64 ``(N,)``.
    """

    inputs: Tensor
    concepts: Tensor
    labels: Tensor
    concept_names: tuple[str, ...]
    label_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor | np.ndarray | list[int]) -> "Dataset":
        if self.labels[rows].ndim != 1:
            raise TypeError(f"a Dataset takes a slice or a list of rows, got {rows!r}")
        parts = self.inputs[rows], self.concepts[rows], self.labels[rows]
        return Dataset(*parts, self.concept_names, self.label_names)

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self)} inputs of shape {tuple(self.inputs.shape[1:])}, "
            f"{len(self.concept_names)} concepts, {len(self.label_names)} labels)"
        )


def from_pixels(pixels: np.ndarray) -> Tensor:
    return torch.tensor(pixels, dtype=torch.float32).div_(255)
