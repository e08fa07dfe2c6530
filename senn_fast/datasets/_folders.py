"""Finding a data set's files in a user's folder, or fetching them into it."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple, TypeAlias

import torch.hub

Folder: TypeAlias = str | os.PathLike[str]
SPLITS = "train", "test"

_DEPTH = 3
"""Deep enough for the layouts of torchvision and of Kaggle's archives."""


class RemoteFile(NamedTuple):
    url: str
    sha256: str


def find(folder: Folder, pattern: str) -> Path | None:
    """Return the shallowest file whose path ends as ``pattern`` says, in any letter case."""
    matches = re.compile(f"(^|/){pattern}$", re.IGNORECASE).search
    for depth in range(1, _DEPTH + 1):
        paths = Path(folder).expanduser().glob("/".join("*" * depth))
        if found := sorted(path for path in paths if matches(path.as_posix()) and path.is_file()):
            return found[0]
    return None


def fetch(folder: Folder, source: RemoteFile, download: bool) -> Path:
    """Download a file that is not there. It gets its name only once its checksum has matched."""
    path = Path(folder).expanduser() / source.url.rpartition("/")[2]
    if not download:
        raise FileNotFoundError(
            f"{path.name} is not in {folder}, packed or unpacked. Put it there, or pass "
            "download=True"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        torch.hub.download_url_to_file(source.url, str(path), source.sha256, sys.stderr.isatty())
    except (OSError, RuntimeError) as error:
        raise OSError(f"{source.url} could not be downloaded whole: {error}") from error
    return path
