"""The experiments of Xu et al. (2023) on real concepts. ``benchmarks.synthetic`` has the other.

Concepts are learned on one part of the training set, and selected several times on others.
"""

import warnings
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import senn_fast as sf
from benchmarks.papers import networks
from benchmarks.simulation import PAPERS_RECIPE
from senn_fast.models import Objective

_SPARSITIES = 0.01, 0.1, 1.0
OBJECTIVES = {
    "Colored-MNIST": {
        "VAE": Objective.beta_vae(),
        "beta-VAE, 4": Objective.beta_vae(4),
        **{f"CSR-VAE, {weight:g}": Objective.csr_vae(weight) for weight in _SPARSITIES},
        "CSR-VAE, 32, beta 5": Objective.csr_vae(32, 5),
    },
    "CelebA": {
        "CBM": Objective.cbm(),
        **{f"CSR-CBM, {weight:g}": Objective.csr_cbm(weight) for weight in (*_SPARSITIES, 32)},
    },
}
_COPIES = {"Colored-MNIST": 4, "CelebA": 3}  # the fewest that can select a tenth of the concepts
_MOST_LEARNING_ROWS, _SELECTION_ROWS, _N_SELECTIONS, _EPOCHS = 20_000, 2000, 4, 8


class Study:
    def __init__(self, shop, name):
        self.shop, self.name, (data, self.test) = shop, name, shop.data(name)
        self.options = {"fdr": 0.1, "n_copies": _COPIES[name]}
        n_learning = min(_MOST_LEARNING_ROWS, len(data) // 2)
        self.learning, rest = data[:n_learning], data[n_learning:]
        if name == "CelebA" and shop.folder:  # its concepts are too alike for a small part
            self.parts = [rest] * _N_SELECTIONS
        else:
            starts = range(0, len(rest), _SELECTION_ROWS)[:_N_SELECTIONS]
            self.parts = [rest[first : first + _SELECTION_ROWS] for first in starts]

    def model(self, title):
        objective = OBJECTIVES[self.name][title]
        build = partial(networks.concept_model, self.learning, objective)
        return self.shop.trained(f"{self.name}, {objective}", build, self.learning, _EPOCHS)

    def supports(self, model, **options):
        """Return what is selected on each part, ``(parts, concepts)``."""
        options = options if self.shop.folder else PAPERS_RECIPE
        supports = []
        for seed, part in enumerate(self.parts):
            latents = model.sample(part.inputs, random_state=seed)
            groups = np.arange(latents.shape[1])
            selector = sf.KnockoffSelector(groups=groups, random_state=seed, **options)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Linearly dependent")
                selector.fit(latents, part.labels)
            supports.append(selector.get_support())
        return np.array(supports)

    def accuracy(self, model, supports):
        """Return the mean test accuracy of heads that are refitted on the selected concepts."""
        test, scores = model.activations(self.test.inputs).numpy(), []
        for part, support in zip(self.parts, supports, strict=True):
            head = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky"))
            head.fit(model.activations(part.inputs).double().numpy() * support, part.labels)
            scores.append(head.score(test * support, self.test.labels))
        return np.mean(scores)


def sparsity(shop, figure):
    """Figure 2: the share of concepts that is selected, and the accuracy, by sparsity weight."""
    table = []
    for name, axes in zip(OBJECTIVES, figure.subplots(1, 2, sharey=True), strict=True):
        study, rows = Study(shop, name), []
        for title in OBJECTIVES[name]:
            model = study.model(title)
            papers, ours = (
                study.supports(model, **PAPERS_RECIPE),
                study.supports(model, **study.options),
            )
            rows.append(
                {
                    "selected, paper's recipe": papers.mean(),
                    "selected, ours": ours.mean(),
                    "accuracy, selected": study.accuracy(model, ours),
                    "accuracy, all": study.accuracy(model, np.ones_like(ours)),
                }
            )
            table.append({"data": name, "model": title, **rows[-1]})
        curves = [list(row.values()) for row in rows]
        axes.plot(list(OBJECTIVES[name]), curves, "o", label=list(rows[0]))
        axes.tick_params("x", labelsize="x-small", rotation=20)
        axes.set(title=name)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return table


@torch.no_grad()
def _traversal(model, latents, latent, values):
    """Return ``(values, rows, ...)`` images, decoded with one latent set to each value."""
    changed = latents.repeat(len(values), 1, 1)
    changed[..., latent] = torch.as_tensor(values)[:, None]
    return model.decoder(changed.flatten(0, 1)).clamp(0, 1).unflatten(0, changed.shape[:2])


@torch.no_grad()
def _change_rates(model, judge, images):
    latents = model.activations(images)
    before, rates = judge(model.decoder(latents).clamp(0, 1)).argmax(1), []
    for latent in range(latents.shape[1]):
        changed = _traversal(model, latents, latent, [-3.0, -1.5, 1.5, 3.0])
        after = judge(changed.flatten(0, 1)).argmax(1).view(len(changed), -1)
        rates.append(float((after != before).float().mean()))
    return np.array(rates)


def traversals(shop, figure):
    """Figures 3 and 4: how often setting a latent changes the digit, and what that looks like."""
    study, table = Study(shop, "Colored-MNIST"), []
    judge = shop.trained("digit judge", networks.digit_judge, study.learning, 2)
    figure.set_size_inches(9, 6)
    for title, part in zip(("VAE", "CSR-VAE, 0.1"), figure.subfigures(2), strict=True):
        model, (bars, *pictures) = study.model(title), part.subplots(1, 3, width_ratios=[1.5, 1, 1])
        rates = _change_rates(model, judge, study.test.inputs[: 10 * shop.n_repeats])
        chosen, order = study.supports(model, **study.options).mean(0) > 0.5, np.argsort(-rates)
        kinds = {"selected": chosen[order], "not selected": ~chosen[order]}
        for (kind, members), axes in zip(kinds.items(), pictures, strict=True):
            bars.bar(np.flatnonzero(members), rates[order][members], label=kind)
            axes.set_title(f"{kind}: from -3 to 3", fontsize="medium")
            axes.axis("off")
            if members.any():
                _show(axes, model, study.test.inputs[1:2], order[members][:6])
                own = rates[order][members]
                figures = {"mean change rate": own.mean(), "largest": own.max()}
                table.append({"model": title, "latents": kind, "count": len(own), **figures})
        bars.set(title=title, xlabel="latent", ylabel="change rate")
        bars.legend()
    return table


def _show(axes, model, image, latents):
    """One row for each latent. They are those of their kind that change the digit most."""
    start, values = model.activations(image), torch.linspace(-3, 3, 7)
    rows = [
        torch.cat(list(_traversal(model, start, latent, values)[:, 0]), 2) for latent in latents
    ]
    axes.imshow(torch.cat(rows, 1).permute(1, 2, 0).numpy())


EXPERIMENTS = sparsity, traversals
