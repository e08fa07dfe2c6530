"""MNIST (LeCun, Cortes and Burges), as each of the two papers uses it."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
import torch

from senn_fast._core import options
from senn_fast.datasets._dataset import Dataset, from_pixels
from senn_fast.datasets._folders import SPLITS, Folder, RemoteFile, fetch, find

_BASE_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
_SHA256 = {
    "train-images": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
RANGES = "0-1", "2-3", "4-5", "6-7", "8-9"
_COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "magenta": (1, 0, 1),
    "cyan": (0, 1, 1),
}


def mnist(folder: Folder, split: str = "train", *, download: bool = False) -> Dataset:
    """Return MNIST with each digit as a concept, and its range (0-1, 2-3, ...) as the label.

    Args:
        folder: holds the IDX files, such as ``train-images-idx3-ubyte``, gzipped or not.
        split: ``"train"`` or ``"test"``.
        download: whether to fetch the files that are missing, and check their checksums.
    """
    prefix = "train" if options.choice(split, "split", SPLITS) == "train" else "t10k"
    download = options.flag(download, "download")
    images = _array(folder, f"{prefix}-images", 3, download)
    digits = torch.tensor(_array(folder, f"{prefix}-labels", 1, download), dtype=torch.int64)
    if len(images) != len(digits) or (digits >= len(DIGITS)).any():
        raise ValueError(
            f"the labels in {folder} are not one digit for each of its {len(images)} images"
        )
    return Dataset(from_pixels(images[:, None]), digits, digits // 2, DIGITS, RANGES)


def colored_mnist(folder: Folder, split: str = "train", *, download: bool = False) -> Dataset:
    """Return MNIST with each image in one of six colours, and the digit as the label.

    The concept is the colour. It is drawn once and for all, and tells nothing about the label.
    The arguments are those of ``mnist``.
    """
    grey = mnist(folder, split, download=download)
    draws = np.random.PCG64(SPLITS.index(split)).random_raw(len(grey))  # a stream that is frozen
    colours = torch.tensor((draws % len(_COLOURS)).astype(np.int64))
    images = grey.inputs * torch.tensor(list(_COLOURS.values()))[colours, :, None, None]
    return Dataset(images, colours, grey.concepts, tuple(_COLOURS), DIGITS)


def _array(folder: Folder, name: str, ndim: int, download: bool) -> np.ndarray:
    source = RemoteFile(f"{_BASE_URL}/{name}-idx{ndim}-ubyte.gz", _SHA256[name])
    path = find(folder, rf"{name}[-.]idx{ndim}-ubyte(\.gz)?") or fetch(folder, source, download)
    try:
        return _read_idx(path, ndim)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut short, or not an IDX file ({error}); delete it") from error


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    data = path.read_bytes()
    data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    kind, *shape = np.frombuffer(data, ">u4", 1 + ndim).tolist()
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * ndim)
    if kind != 0x800 + ndim or len(values) != math.prod(shape):
        raise ValueError("its header does not match its contents")
    return values.reshape(shape)
