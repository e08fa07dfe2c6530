"""CelebA (Liu et al. 2015). Its licence allows non-commercial research only, and no mirror."""

import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from senn_fast._core import options
from senn_fast._core.batches import progress
from senn_fast.datasets._dataset import Dataset, from_pixels
from senn_fast.datasets._folders import Folder, find

_IMAGE = re.compile(r"\.(jpe?g|png)$", re.IGNORECASE)
_TITLE = re.compile("image|img|file|^(id|name|index)$", re.IGNORECASE)
_VALUES = {"1": True, "0": False, "-1": False, "true": True, "false": False}


def celeba(
    folder: Folder,
    *,
    label: str = "Male",
    size: int = 64,
    limit: int | None = None,
    skip_missing: bool = False,
) -> Dataset:
    """Return CelebA with one of its 40 attributes as the label, and the others as concepts.

    Args:
        folder: holds ``list_attr_celeba.txt`` or ``.csv``, and anywhere below it the images.
        label: the attribute to predict.
        size: images are cropped to their central square, and scaled to this side.
        limit: the most images to read, from the first row on. All take 10 GB at a size of 64.
        skip_missing: whether to leave out the rows that have no image. Otherwise one is an error.
    """
    size = options.count(size, "size")
    limit = None if limit is None else options.count(limit, "limit")
    skip_missing = options.flag(skip_missing, "skip_missing")
    table = find(folder, r"list_attr_celeba\.(txt|csv|tsv)")
    table = table or find(folder, r"list_attr_celeba[^/]*\.(txt|csv|tsv)")
    if table is None:
        raise FileNotFoundError(f"list_attr_celeba.txt is not in {folder}, and nor is its .csv")
    names, attributes = read_attributes(table)
    known = [name.lower() for name in names]
    column = known.index(options.choice(str(label).lower(), "label", known))

    images = _images_by_name(Path(folder).expanduser())
    present = [file for file in attributes if file in images]
    if not present:
        raise FileNotFoundError(f"{folder} has none of the images in {table.name}; unpack them")
    missing = [file for file in list(attributes)[:limit] if file not in images]
    if missing and not skip_missing:
        raise FileNotFoundError(
            f"{len(missing)} rows of {table.name} have no image in {folder}, and the first is "
            f"{missing[0]!r}. Unpack them all, or pass skip_missing=True"
        )
    present = present[:limit]
    values = torch.tensor([attributes[file] for file in present])
    others = [j for j in range(len(names)) if j != column]
    return Dataset(
        from_pixels(_pixels([_only_image(images[file]) for file in present], size)),
        values[:, others],
        values[:, column].long(),
        tuple(names[j] for j in others),
        (f"not {names[column]}", names[column]),
    )


def _images_by_name(folder: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if _IMAGE.search(path.name):
            images.setdefault(path.name.lower(), []).append(path)
    return images


def _only_image(paths: list[Path]) -> Path:
    """Return the aligned image among those of one name: the uncropped ones are named alike."""
    for path in paths:
        if path.parent.name.lower() == "img_align_celeba":
            return path
    if len(paths) > 1:
        raise ValueError(
            f"both {paths[0]} and {paths[1]} may be the image of a row. Name the folder of the "
            "right ones img_align_celeba"
        )
    return paths[0]


def read_attributes(path: Path) -> tuple[list[str], dict[str, list[bool]]]:
    """Return the attributes' names, and each image's values by its file name in lower case.

    A row is a line that names an image, and the header is the last line above the first row.
    """
    header: list[str] = []
    rows: dict[str, list[bool]] = {}
    width = 0
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        cells = re.findall(r"""[^\s,;|"']+""", line)
        place = next((i for i, cell in enumerate(cells) if _IMAGE.search(cell)), None)
        if place is None and not (rows and cells):
            header = header if rows else cells or header
            continue
        words = [] if place is None else [c.lower().removesuffix(".0") for c in cells[place + 1 :]]
        width = width or len(words)
        if place is None or len(words) != width or not _VALUES.keys() >= set(words):
            raise ValueError(
                f"line {number} of {path} must be an image's name and then {width} values of 1, "
                f"and -1 or 0, if the first row has the right number; it starts {line[:60]!r}"
            )
        if (file := cells[place].lower()) in rows:
            raise ValueError(f"line {number} of {path} names {cells[place]} a second time")
        rows[file] = [_VALUES[word] for word in words]
    titles, names = header[:-width], header[-width:]
    are_words = all(re.search("[a-z]", name, re.IGNORECASE) for name in names)
    if not (2 <= width == len(names) and are_words and all(map(_TITLE.search, titles))):
        raise ValueError(
            f"{path} must be UTF-8 text with a line of attribute names, one word for each "
            f"column of values, and right below it a line for each image. It has {width} columns, "
            f"under {' '.join(header)[:60]!r}"
        )
    return names, rows


def _pixels(paths: list[Path], size: int) -> np.ndarray:
    pixels = np.empty((len(paths), 3, size, size), np.uint8)
    with progress(len(paths), "images", "image") as advance:
        for out, path in zip(pixels, paths, strict=True):
            try:
                with Image.open(path) as image:
                    square = ImageOps.fit(image.convert("RGB"), (size, size))
            except OSError as error:
                raise ValueError(f"{path} is cut short, or is not an image: {error}") from error
            out[:] = np.asarray(square).transpose(2, 0, 1)
            advance(1)
    return pixels
