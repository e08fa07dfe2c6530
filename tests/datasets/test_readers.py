import gzip
import hashlib
import os
import pickle
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from senn_fast import datasets
from senn_fast.datasets import _cifar, _mnist
from senn_fast.datasets._folders import RemoteFile

RNG = np.random.default_rng(0)
IMAGES, DIGITS = RNG.integers(256, size=(60, 28, 28), dtype=np.uint8), np.arange(60) % 10


def idx(values):
    header = np.array([0x800 + values.ndim, *values.shape], ">u4")
    return header.tobytes() + values.astype(np.uint8).tobytes()


def write_mnist(folder, name="train-{}-idx{}-ubyte.gz"):
    for kind, values in ("images", IMAGES), ("labels", DIGITS):
        path = folder / name.format(kind, values.ndim)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(idx(values)) if name.endswith("gz") else idx(values))
    return folder


@pytest.mark.parametrize(
    "name", ["train-{}-idx{}-ubyte.gz", "MNIST/raw/train-{}-idx{}-ubyte", "TRAIN-{}.idx{}-ubyte"]
)
def test_mnist_in_each_usual_layout(tmp_path, name):
    data = datasets.mnist(write_mnist(tmp_path, name))
    np.testing.assert_allclose(255 * data.inputs[:, 0], IMAGES, atol=1e-4)
    assert data.concepts.tolist() == DIGITS.tolist()
    assert [data.label_names[label] for label in data[3:5].labels] == ["2-3", "4-5"]
    assert repr(data[[0, 1]]) == "Dataset(2 inputs of shape (1, 28, 28), 10 concepts, 5 labels)"
    with pytest.raises(TypeError, match="a slice or a list"):
        data[0]


def test_mnist_is_not_taken_from_a_data_set_with_the_same_file_names(tmp_path):
    for other in "FashionMNIST", "KMNIST":
        write_mnist(tmp_path / other / "raw")
        (tmp_path / other / "raw/train-labels-idx1-ubyte").write_bytes(idx(9 - DIGITS))
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.mnist(tmp_path)
    write_mnist(write_mnist(tmp_path / "MNIST/raw"), "train-{}.idx{}-ubyte")
    assert datasets.mnist(tmp_path).concepts.tolist() == DIGITS.tolist()
    assert datasets.mnist(tmp_path / "KMNIST").concepts.tolist() == (9 - DIGITS).tolist()
    write_mnist(tmp_path / "clothes/raw")
    with pytest.raises(ValueError, match=r"both .*MNIST.* and .*clothes"):
        datasets.mnist(tmp_path)


def test_colours_are_fixed_and_keep_the_shape(tmp_path):
    data = datasets.colored_mnist(write_mnist(tmp_path))
    np.testing.assert_allclose(255 * data.inputs.amax(1), IMAGES, atol=1e-4)
    assert data.labels.tolist() == DIGITS.tolist()
    assert data.concepts[:8].tolist() == [5, 1, 2, 5, 3, 4, 3, 1]
    yellow = data[data.concepts == data.concept_names.index("yellow")]
    assert yellow.inputs.sum((0, 2, 3)).bool().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (gzip.compress(idx(DIGITS))[:-9], "cut short"),
        (gzip.compress(idx(DIGITS)[:-1]), "header does not match"),
        (b"<html>Not found</html>", "not an IDX file"),
        (gzip.compress(idx(DIGITS[1:])), "not one digit for each of its 60 images"),
    ],
    ids=["cut archive", "cut array", "a web page", "too few"],
)
def test_a_damaged_mnist_file_is_named(tmp_path, contents, message):
    (write_mnist(tmp_path) / "train-labels-idx1-ubyte.gz").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        datasets.mnist(tmp_path)


def test_a_download_is_kept_only_if_its_checksum_matches(tmp_path, monkeypatch):
    home, folder = write_mnist(tmp_path / "home"), tmp_path / "new" / "folder"
    monkeypatch.setattr(_mnist, "_BASE_URL", home.as_uri())
    with pytest.raises(FileNotFoundError, match="download=True"):
        datasets.mnist(folder)
    with pytest.raises(OSError, match="invalid hash"):
        datasets.mnist(folder, download=True)
    assert list(folder.iterdir()) == []
    for path in home.iterdir():
        monkeypatch.setitem(
            _mnist._SHA256, path.name[:12], hashlib.sha256(path.read_bytes()).hexdigest()
        )
    assert len(datasets.mnist(folder, download=True)) == len(datasets.mnist(folder)) == 60


PIXELS = RNG.integers(256, size=(4, 3072), dtype=np.uint8)


def write_cifar(folder, rows=None):
    rows = rows or {"data": PIXELS, "fine_labels": [2, 0, 1, 2], "coarse_labels": [1, 0, 0, 1]}
    names = {"fine_label_names": ["ape", "bee", "car"], "coarse_label_names": ["alive", "made"]}
    (home := folder / "cifar-100-python").mkdir(parents=True)
    for name, contents in ("test", rows), ("meta", names):
        # The real files name NumPy's module as Python 2 did.
        (home / name).write_bytes(pickle.dumps(contents, 3).replace(b"numpy._core", b"numpy.core"))
    return home


@pytest.mark.parametrize("form", ["unpacked", "the folder itself", "downloaded"])
def test_cifar(tmp_path, monkeypatch, form):
    home = write_cifar(tmp_path / "home")
    with tarfile.open(archive := tmp_path / "cifar-100-python.tar.gz", "w:gz") as packed:
        packed.add(home, home.name)
    source = RemoteFile(archive.as_uri(), hashlib.sha256(archive.read_bytes()).hexdigest())
    monkeypatch.setattr(_cifar, "_SOURCE", source)
    folder = {"unpacked": home.parent, "the folder itself": home, "downloaded": tmp_path / "new"}
    data = datasets.cifar100(folder[form], "test", download=form == "downloaded")
    assert 255 * data.inputs[1, 2, 3, 4] == pytest.approx(PIXELS[1, 2 * 1024 + 3 * 32 + 4])
    assert (data.concept_names[data.concepts[0]], data.label_names[data.labels[0]]) == (
        "car",
        "made",
    )


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match="mkdir, which is never run"):
        datasets.cifar100(write_cifar(tmp_path, {"data": Call()}), "test")
    assert not (tmp_path / "ran").exists()


TABLE = "3\nBald Male Young \n000001.jpg -1  1  1\n000002.jpg  1  1 -1\n000003.jpg -1 -1  1\n"
CSV = "image_id,Bald,Male,Young\n000001.jpg,-1,1,1\n000002.jpg,1,1,-1\n000003.jpg,-1,-1,1\n"


def write_celeba(folder, text=TABLE, name="list_attr_celeba.txt"):
    (home := folder / "img_align_celeba").mkdir()
    for number in 1, 2, 3:
        image = Image.new("RGB", (20, 30), (0, 0, 250))
        image.paste((80 * number, 0, 0), (0, 2, 20, 28))
        image.save(home / f"00000{number}.jpg", "PNG")
    (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        CSV,
        CSV.replace("-1", "0"),
        "\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n"),
        "CelebA attributes\n\n" + CSV.replace("\n0", "\n,,,\n0").replace(".jpg", ".JPG"),
        "," + CSV.replace("\n0", '\n7,"0').replace("jpg", 'jpg"'),
    ],
    ids=["original", "kaggle", "0/1", "spreadsheet", "title and empty rows", "index"],
)
def test_celeba_however_its_table_was_saved(tmp_path, text):
    data = datasets.celeba(write_celeba(tmp_path, text, "List_attr_celeba.csv"), size=10)
    assert (data.concept_names, data.label_names) == (("Bald", "Young"), ("not Male", "Male"))
    assert data.concepts.tolist() == [[False, True], [True, False], [False, True]]
    assert data.labels.tolist() == [1, 1, 0]
    expected = torch.tensor([[80.0, 0, 0], [160, 0, 0], [240, 0, 0]])
    torch.testing.assert_close(255 * data.inputs.mean((2, 3)), expected, atol=1, rtol=0)


def test_celeba_does_not_guess_among_images_of_one_name(tmp_path):
    expected = datasets.celeba(write_celeba(tmp_path)).inputs
    (tmp_path / "blurred").mkdir()
    Image.new("RGB", (20, 30)).save(tmp_path / "blurred/000001.jpg")
    assert torch.equal(datasets.celeba(tmp_path).inputs, expected)
    (tmp_path / "img_align_celeba").rename(tmp_path / "images")
    with pytest.raises(ValueError, match="may be the image of a row"):
        datasets.celeba(tmp_path)


def test_celeba_with_missing_or_damaged_images(tmp_path):
    first, second, _ = sorted(write_celeba(tmp_path).glob("*/*.jpg"))
    second.unlink()
    for limit in None, 2:
        with pytest.raises(FileNotFoundError, match=r"first is '000002\.jpg'.*skip_missing"):
            datasets.celeba(tmp_path, limit=limit)
    assert datasets.celeba(tmp_path, label="young", skip_missing=True).labels.tolist() == [1, 1]
    first.write_bytes(b"")
    with pytest.raises(ValueError, match=r"000001\.jpg is cut short"):
        datasets.celeba(tmp_path, limit=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE[:-4], "line 5 .* then 3 values"),
        (TABLE.replace(" 1  1 -1", " 1  2 -1"), "line 4"),
        (TABLE.replace("000002.jpg", "000001.jpg"), "000001.jpg a second time"),
        (TABLE.replace("Bald Male Young", ""), "a line of attribute names"),
        (CSV.replace("Young", "Very young"), "one word for each"),
        (TABLE.replace("Young", "Very young"), "one word for each"),
        (CSV.replace("Young", "Young,Empty"), "It has 3 columns"),
        (CSV.replace("Young", "Young\n-,-,-,-"), "right below it"),
        (TABLE.replace("Male", "Man"), "label must be one of"),
    ],
)
def test_a_table_that_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        datasets.celeba(write_celeba(tmp_path, text))


def test_synthetic_labels_follow_a_probit_of_beta():
    activations = np.random.default_rng(0).standard_normal((40_000, 6))
    labels, beta = datasets.synthetic(activations, amplitude=100, n_signals=4, random_state=0)
    assert sorted(np.abs(beta)) == [0, 0, 0.5, 0.5, 0.5, 0.5]
    # Signal and noise have the same variance, so they agree in sign three times in four.
    assert (labels == (activations @ beta > 0)).mean() == pytest.approx(0.75, abs=0.01)
    with pytest.raises(ValueError, match="only 6 concepts"):
        datasets.synthetic(activations, amplitude=1, n_signals=7)
