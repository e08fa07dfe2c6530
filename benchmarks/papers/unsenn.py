"""The experiments of Qian et al. (2024).

A tenth of the training set is held out. It is pooled with the test set, and the pool is split at
random for each repeat, so that calibration and test rows are exchangeable.
"""

import timeit
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import senn_fast as sf
from benchmarks.papers import networks
from benchmarks.simulation import mean_and_error

NAMES, ALPHAS = ("MNIST", "CIFAR-100"), (0.05, 0.1, 0.15, 0.2)
_EPOCHS = {"MNIST": 6, "CIFAR-100": 20, "prototypes": 4}


class Rows(NamedTuple):
    activations: torch.Tensor
    concepts: torch.Tensor
    labels: torch.Tensor


class Pool:
    """A model, and the rows that it has not seen."""

    def __init__(self, shop, name, prototypes=False):
        data, test = shop.data(name)
        self.n_repeats, self.n_held = shop.n_repeats, len(data) // 10
        build = partial(networks.prototype_network if prototypes else networks.bottleneck, data)
        title = "prototypes" if prototypes else name
        self.model = shop.trained(title, build, data[self.n_held :], _EPOCHS[title])
        held = data[: self.n_held]
        parts = [(self.model.activations(d.inputs), d.concepts, d.labels) for d in (held, test)]
        self.rows = Rows(*map(torch.cat, zip(*parts, strict=True)))

    def splits(self, n_calibration=None, times=1):
        for seed in range(times * self.n_repeats):
            order = np.random.default_rng(seed).permutation(len(self.rows.labels))
            parts = order[: self.n_held][:n_calibration], order[self.n_held :]
            yield [Rows(*(values[part] for values in self.rows)) for part in parts]


def _cell(values):
    return "{:.3f} ± {:.3f}".format(*mean_and_error(values))


def _concept_errors(pool, alpha, n_calibration=None):
    errors = []
    for held, test in pool.splits(n_calibration, times=10):
        predictor = sf.UnSENN(alpha=alpha).calibrate(held.activations, concepts=held.concepts)
        errors.append(
            1 - predictor.evaluate(test.activations, concepts=test.concepts).concepts.coverage
        )
    return errors


def concept_error(shop, figure):
    """Table 1. The naive set adds concepts until their softmax passes 1 - alpha."""
    table = []
    for name, axes in zip(NAMES, figure.subplots(1, 2), strict=True):
        pool, curves = Pool(shop, name), []
        activations, concepts, _ = pool.rows
        identity = sf.Head([np.eye(activations.shape[1])], [None])
        naive = sf.ConformalPredictor(identity, label_rule="naive").calibrate(
            activations, labels=concepts
        )
        for alpha in ALPHAS:
            errors = _concept_errors(pool, alpha)
            missed = 1 - naive.evaluate(activations, labels=concepts, alpha=alpha).labels.coverage
            table.append({"data": name, "alpha": alpha, "unSENN": _cell(errors), "naive": missed})
            curves.append((np.mean(errors), missed))
        axes.plot(ALPHAS, curves, marker="o", label=["unSENN", "naive"])
        axes.plot(ALPHAS, ALPHAS, "k:", label="alpha")
        axes.set(title=name, xlabel="alpha", ylabel="concept error")
    axes.legend()
    return table


def _label_rules(head, prototypes):
    ball = sf.Ball(bounds=(0, None)) if prototypes else None
    predictor = partial(sf.ConformalPredictor, head, ball=ball)
    if prototypes:
        rules = {size: sf.rules.Prototype(step_size=size) for size in (1e-3, 0.1)}
        papers = {size: predictor(label_rule=rule) for size, rule in rules.items()}
    else:
        papers = {size: sf.UnSENN(head, step_size=size) for size in (1e-6, 1e-4)}
    return {f"paper's, step {size:g}": own for size, own in papers.items()} | {
        "radius": predictor(),
        "naive": predictor(label_rule="naive"),
        "vanilla": predictor(label_rule="lac"),
    }


def label_sets(shop, figure):
    """Tables 2 and 6, at alpha 0.1, with the true coverage beside them."""
    table, cases = [], (("MNIST", False), ("CIFAR-100", False), ("MNIST", True))
    for (name, prototypes), axes in zip(cases, figure.subplots(1, 3, sharey=True), strict=True):
        pool, title = Pool(shop, name, prototypes), f"{name}{', prototypes' * prototypes}"
        for rule, predictor in _label_rules(pool.model.g, prototypes).items():
            results = []
            for held, test in pool.splits():
                concepts = None if prototypes else held.concepts
                predictor.calibrate(held.activations, concepts=concepts, labels=held.labels)
                sets = predictor.evaluate(test.activations, labels=test.labels).labels
                results.append((sets.singleton_hit_rate, sets.mean_size, sets.coverage))
            hits, size, coverage = np.mean(results, 0).tolist()
            figures = {"singleton hits": hits, "mean size": size, "coverage": coverage}
            table.append({"model": title, "rule": rule, **figures})
            axes.plot(size, coverage, "o", label=rule)
        axes.axhline(0.9, color="black", linestyle=":")
        axes.set(title=title, xlabel="mean size", ylabel="coverage")
        axes.legend(fontsize="small")
    return table


def timings(shop, figure):
    """Tables 4 and 5, without the encoder's forward pass."""
    table = []
    for name, axes in zip(NAMES, figure.subplots(1, 2), strict=True):
        pool, predictor = Pool(shop, name), sf.UnSENN()
        activations, concepts, _ = pool.rows
        calls = {
            "scores": lambda n, a=activations, c=concepts: sf.UnSENN().calibrate(
                a[:n], concepts=c[:n]
            ),
            "concept sets": lambda n, a=activations, p=predictor: p.predict(a[:n]),
        }
        predictor.calibrate(activations, concepts=concepts)
        counts = {
            "scores": np.arange(1, 5) * pool.n_held // 2,
            "concept sets": np.arange(1, 6) * (len(concepts) - pool.n_held) // 5,
        }
        for work, call in calls.items():
            times = [
                1e3 * np.median(timeit.repeat(partial(call, n), number=1)) for n in counts[work]
            ]
            axes.plot(counts[work], times, marker="o", label=work)
            for n, time in zip(counts[work], times, strict=True):
                table.append({"data": name, "work": work, "rows": n, "ms": time})
        axes.set(title=name, xlabel="rows", ylabel="ms")
    axes.legend()
    return table


def training(shop, figure):
    """Figure 1: test accuracy by training mode, and by the share of the training set."""
    table, shares = [], (0.05, 0.2, 1.0)
    for name, axes in zip(NAMES, figure.subplots(1, 2), strict=True):
        data, test = shop.data(name)
        for mode in "joint", "independent", "standard":
            accuracies = []
            for share in shares:
                build, part = (
                    partial(networks.bottleneck, data, mode),
                    data[: int(share * len(data))],
                )
                epochs = round(_EPOCHS[name] / 2 / share**0.5)
                model = shop.trained(f"{name}, {mode}, {share}", build, part, epochs)
                predicted = model.g(model.activations(test.inputs)).argmax(1)
                accuracies.append(float((predicted == test.labels).float().mean()))
            titles = (f"{share:.0%} of the data" for share in shares)
            table.append({"data": name, "mode": mode, **dict(zip(titles, accuracies, strict=True))})
            axes.plot(shares, accuracies, marker="o", label=mode)
        axes.set(title=name, xlabel="share of the training set", ylabel="accuracy")
    axes.legend()
    return table


def calibration_size(shop, figure):
    """Figure 5: how the concept error at alpha 0.1 spreads, by the size of the calibration."""
    table = []
    for name, axes in zip(NAMES, figure.subplots(1, 2), strict=True):
        pool = Pool(shop, name)
        sizes = [max(10, pool.n_held // parts) for parts in (50, 10, 1)]
        errors = [_concept_errors(pool, 0.1, size) for size in sizes]
        for size, own in zip(sizes, errors, strict=True):
            table.append({"data": name, "rows": size, "error": np.mean(own), "spread": np.std(own)})
        axes.boxplot(errors, tick_labels=sizes)
        axes.axhline(0.1, color="black", linestyle=":")
        axes.set(title=name, xlabel="calibration rows", ylabel="concept error")
    return table


EXPERIMENTS = concept_error, label_sets, timings, training, calibration_size
