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

_LOOKALIKES = re.compile(r"\b(fashion|k|kuzushiji)[-_ ]?mnist", re.IGNORECASE)
"""The folders of other data sets, whose files are named as MNIST's are."""

_FORM = re.compile(r"\.(gz|txt|csv|tsv)$|[-.]")


class RemoteFile(NamedTuple):
    url: str
    sha256: str


def find(folder: Folder, pattern: str) -> Path | None:
    """Return the shallowest file whose path ends as ``pattern`` says, in any letter case.

    It raises if several do, unless they are one file in several forms, such as packed and unpacked.
    """
    root = Path(folder).expanduser()
    matches = re.compile(f"(^|/){pattern}$", re.IGNORECASE).search
    for depth in range(1, _DEPTH + 1):
        found = [
            path
            for path in sorted(root.glob("/".join("*" * depth)))
            if matches(path.as_posix())
            and path.is_file()
            and not _LOOKALIKES.search(str(path.relative_to(root)))
        ]
        for other in found[1:]:
            if _without_form(other) != _without_form(found[0]):
                raise ValueError(
                    f"both {found[0]} and {other} may be the data set's. Pass a folder that has "
                    "only one of them"
                )
        if found:
            return found[0]
    return None


def _without_form(path: Path) -> Path:
    return path.with_name(_FORM.sub("", path.name.lower()))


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
