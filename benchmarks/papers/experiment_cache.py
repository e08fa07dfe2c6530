"""The experiments' data, and their trained models, which are kept for the next experiment."""

import dataclasses
from pathlib import Path

import torch
from sklearn.datasets import load_digits

from benchmarks.papers.features import with_features
from senn_fast import datasets, models

_CELEBA_ROWS, _FEATURE_SIDE = 20_000, 112


@dataclasses.dataclass
class ExperimentCache:
    """Without a folder of data it is quick: tiny stand-ins, and one epoch."""

    folder: Path | None
    out: Path

    @property
    def n_repeats(self):
        return 20 if self.folder else 2

    def data(self, name):
        """Return the training set and the test set."""
        if self.folder is None:
            whole = _stand_in(name)
        elif name == "CelebA":
            faces = datasets.celeba(self.folder, limit=_CELEBA_ROWS, skip_missing=True)
            whole = self._features("celeba", faces, _CELEBA_ROWS)
        elif name == "CIFAR-100":
            return [
                self._features(
                    "cifar100", datasets.cifar100(self.folder, split, download=True), split
                )
                for split in ("train", "test")
            ]
        else:
            read = {"MNIST": datasets.mnist, "Colored-MNIST": datasets.colored_mnist}[name]
            return [read(self.folder, split, download=True) for split in ("train", "test")]
        return whole[: len(whole) * 4 // 5], whole[len(whole) * 4 // 5 :]

    def _features(self, name, data, part):
        return with_features(data, _FEATURE_SIDE, self.out / f"{name}-{part}.pt")

    def trained(self, name, build, data, epochs):
        """Return ``build()``, trained on the data now or by an earlier experiment."""
        torch.manual_seed(0)
        model, path = build(), self.out / f"{name}{'' if self.folder else ', quick'}.pt"
        if path.exists():
            model.load_state_dict(torch.load(path, weights_only=True))
            return model.eval()
        supervised = isinstance(model, models.ConceptBottleneck) and model.mode != "standard"
        supervised |= isinstance(model, models.ConceptModel) and model.objective.concepts > 0
        truth = {"concepts": data.concepts if supervised else None, "labels": data.labels}
        options = {"epochs": epochs if self.folder else 1, "learning_rate": 3e-3, "random_state": 0}
        models.train(model, data.inputs, **truth, **options)
        torch.save(model.state_dict(), path)
        return model


def _stand_in(name):
    """Return 500 of scikit-learn's digits, in the shape of the named data set."""
    pixels, digits = (torch.tensor(array[:500]) for array in load_digits(return_X_y=True))
    pixels, names = pixels.float() / 16, tuple("0123456789")
    images = torch.nn.functional.interpolate(pixels.view(-1, 1, 8, 8), 28)
    if name == "Colored-MNIST":
        colours = torch.arange(500) % 3
        coloured = images * torch.eye(3)[colours, :, None, None]
        return datasets.Dataset(coloured, colours, digits, tuple("rgb"), names)
    inputs = images if name == "MNIST" else pixels
    return datasets.Dataset(inputs, digits, digits // 2, names, names[:5])
