"""A head and its rows at each shape, and the predictors that the cases call."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

import senn_fast as sf
from benchmarks import models

TINY, USUAL, BIRDS, IMAGENET, LATENTS = "7x2", "100x20", "112x200", "4750x1000", "16384 sparse"
LONG, N_MANY = "100x20 long", 200_000
"""Too many rows for the cache, and enough for 2,000 groups."""


class Rows(NamedTuple):
    activations: Any
    concepts: Any
    labels: np.ndarray

    def part(self, start, stop):
        return Rows(*(values[start:stop] for values in self))


class Workload:
    """``held`` rows calibrate. ``new`` rows are as many again, or just one."""

    def __init__(self, head, rows):
        n_rows = len(rows.labels) // 2
        self.head, self.held, self.new = head, rows.part(0, n_rows), rows.part(n_rows, 2 * n_rows)
        self.folder, self._made = None, {}

    def with_rows(self, n_rows, folder):
        """Return it with so many new rows, or all, and a folder for files."""
        other = object.__new__(Workload)
        vars(other).update(vars(self), new=self.new.part(0, n_rows), folder=folder)
        return other

    @property
    def rows(self):
        return self.new.activations

    @property
    def tensor(self):
        return torch.from_numpy(self.rows)

    @property
    def frame(self):
        return pd.DataFrame(self.rows, columns=self.names)

    @property
    def names(self):
        return [f"concept {index}" for index in range(self.rows.shape[1])]

    def once(self, make, *key):
        """Return what ``make`` gave the first time that it was called with this key."""
        if (key := repr(key)) not in self._made:
            self._made[key] = make()
        return self._made[key]

    def for_labels(self, **options):
        def calibrate():
            predictor = sf.ConformalPredictor(self.head, random_state=0, **options)
            return predictor.calibrate(self.held.activations, labels=self.held.labels)

        return self.once(calibrate, "labels", options)

    def for_concepts(self, rule):
        def calibrate():
            predictor = sf.ConformalPredictor(concept_rule=rule)
            return predictor.calibrate(self.held.activations, concepts=truth_for(rule, self.held))

        return self.once(calibrate, "concepts", rule)


def enlarged(w):
    """Return a workload with many more rows: its own again and again, each with some noise."""
    rng, n_rows = np.random.default_rng(0), 2 * N_MANY
    places = rng.integers(len(w.held.labels), size=n_rows)
    activations, concepts, labels = (values[places] for values in w.held)
    activations += rng.random(activations.shape, np.float32) / 100
    return Workload(w.head, Rows(activations, concepts, labels))


def truth_for(rule, rows):
    """Intervals need values: the activations, moved towards the true concepts."""
    if not (rule == "interval" or isinstance(rule, sf.rules.Interval)):
        return rows.concepts
    return rows.activations + rows.concepts - np.cos(100 * rows.activations)


@functools.cache
def workload(shape, source="sigmoid_mlp"):
    """``source`` is that of the model with 100 concepts and 20 labels."""
    if shape == USUAL:
        return _of_model(models.load(source))
    if shape == LONG:
        return enlarged(workload(USUAL, source))
    if shape == IMAGENET:
        head, activations, labels = models.label_free("sparse", 2000)
        return Workload(head, Rows(activations.numpy(), activations.numpy() > 3, labels.numpy()))
    if shape == LATENTS:
        return _of_latents()
    n_concepts, n_labels = map(int, shape.split("x"))
    return _of_model(models.on_class_table(_class_table(n_concepts, n_labels)))


def _class_table(n_concepts, n_labels):
    """Classes come in families of eight, whose members differ in a few concepts, as birds do."""
    rng = np.random.default_rng(1)
    families = (rng.random((-(-n_labels // 8), n_concepts)) < 0.2).repeat(8, axis=0)[:n_labels]
    return families ^ (rng.random(families.shape).argsort(axis=1) < max(2, n_concepts // 22))


def _of_model(model):
    activations, concepts, labels = (values[:12_000].numpy() for values in model[1:])
    if concepts.ndim == 1:
        concepts = concepts[:, None] == np.arange(activations.shape[1])
    return Workload(model.head, Rows(activations, concepts.astype(bool), labels))


def _of_latents():
    """64 of a dictionary's latents fire in a row, and a linear probe reads 20 labels from them."""
    rng, (n_rows, n_latents) = np.random.default_rng(0), (12_000, 16_384)
    layout = {"density": 64 / n_latents, "format": "csr", "dtype": np.float32, "rng": rng}
    activations = 4 * sparse.random_array((n_rows, n_latents), **layout)
    weights = 0.2 * rng.standard_normal((20, n_latents), np.float32)
    labels = (activations @ weights.T + rng.gumbel(size=(n_rows, 20))).argmax(1)
    concepts = activations.copy()
    concepts.data = concepts.data + rng.standard_normal(concepts.nnz) > 3
    concepts.eliminate_zeros()
    return Workload(sf.Head([weights], [None]), Rows(activations, concepts, labels))
