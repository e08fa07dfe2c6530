"""CIFAR-100 (Krizhevsky 2009), from its "python version"."""

import pickle
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from senn_fast._core import options
from senn_fast.datasets._dataset import Dataset, from_pixels
from senn_fast.datasets._folders import SPLITS, Folder, RemoteFile, fetch, find

_NAME = "cifar-100-python"
_SOURCE = RemoteFile(
    f"https://www.cs.toronto.edu/~kriz/{_NAME}.tar.gz",
    "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
)
_DAMAGED = pickle.UnpicklingError, tarfile.TarError, zlib.error, EOFError, KeyError, ValueError


def cifar100(folder: Folder, split: str = "train", *, download: bool = False) -> Dataset:
    """Return CIFAR-100 with its 100 classes as concepts, and its 20 super-classes as labels.

    Args:
        folder: holds ``cifar-100-python.tar.gz``, or the folder that it unpacks to.
        split: ``"train"`` or ``"test"``.
        download: whether to fetch the archive if it is missing, and check its checksum.
    """
    split, download = options.choice(split, "split", SPLITS), options.flag(download, "download")
    path = find(folder, f"{_NAME}/meta") or find(folder, rf"{_NAME}\.tar(\.gz)?")
    path = path or fetch(folder, _SOURCE, download)
    try:
        rows, names = _read(path, split)
        images = from_pixels(rows["data"].reshape(len(rows["fine_labels"]), 3, 32, 32))
        fine, coarse = (torch.tensor(rows[f"{kind}_labels"]) for kind in ("fine", "coarse"))
        titles = (tuple(names[f"{kind}_label_names"]) for kind in ("fine", "coarse"))
        return Dataset(images, fine, coarse, *titles)
    except _DAMAGED as error:
        place = path.parent if path.name == "meta" else path
        raise ValueError(f"{place} is cut short, or is not CIFAR-100 ({error!r})") from error


def _read(path: Path, split: str) -> list[dict[str, Any]]:
    if path.name == "meta":
        with path.with_name(split).open("rb") as rows, path.open("rb") as names:
            return [_Unpickler(rows).load(), _Unpickler(names).load()]
    with tarfile.open(path) as archive:
        return [_Unpickler(archive.extractfile(f"{_NAME}/{n}")).load() for n in (split, "meta")]


class _Unpickler(pickle.Unpickler):
    """Builds only NumPy arrays, since an unrestricted pickle could run any code."""

    def __init__(self, file: IO[bytes] | None) -> None:
        super().__init__(file, encoding="latin1")  # type: ignore[arg-type]

    def find_class(self, module: str, name: str) -> Any:
        makers = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray}
        maker = (makers | {"dtype": np.dtype}).get(name)
        if maker is None or module.partition(".")[0] != "numpy":
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")
        return maker
