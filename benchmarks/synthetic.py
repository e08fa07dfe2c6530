"""The synthetic experiment of Xu et al. (2023), beside plain L1 selection and knockpy.

    python -m benchmarks.synthetic --plot synthetic.png

The label is ``beta @ z + noise > 0``, where 20 entries of beta are ``+-amplitude / sqrt(rows)`` and
the rest are 0. The concepts z are correlated Gaussians, or a model's standardised activations.
"""

import argparse
import warnings
from pathlib import Path

import knockpy
import matplotlib.pyplot as plt
import numpy as np

import senn_fast as sf
from benchmarks import models, simulation
from benchmarks.simulation import FDR, N_KNOWN, PAPERS_RECIPE

AMPLITUDES = 2.5, 5, 7.5, 10, 15
MEASURES = "false discovery rate", "power", "precision (the paper's Eq. 11)"


def plain_l1(z, y, _):
    """Select the non-zero coefficients of a logistic fit, at the penalty that a holdout prefers."""
    held = len(y) // 5
    path = sf.logistic_path(z[held:], y[held:], alphas=40, eps=0.01)
    margins = (z[:held] @ path.coefs + path.intercepts) * (2 * y[:held, None] - 1)
    best = path.alphas[np.logaddexp(0, -margins).sum(0).argmin()]
    return sf.logistic_path(z, y, alphas=[best]).coefs[:, 0] != 0


def ours(**options):
    def select(z, y, seed):
        return sf.KnockoffSelector(FDR, random_state=seed, **options).fit(z, y).get_support()

    return select


def peer(z, y, seed):
    np.random.seed(seed)  # noqa: NPY002 (it draws from the global generator)
    with warnings.catch_warnings(action="ignore"):
        return knockpy.KnockoffFilter(ksampler="gaussian", fstat="lasso").forward(z, y, fdr=FDR) > 0


METHODS = {
    "default": ours(),
    "the paper's recipe": ours(**PAPERS_RECIPE),
    "knockpy": peer,
    "plain L1": plain_l1,
}


def trial(activations, n_rows, amplitude, seed):
    """Return each method's measures."""
    rng = np.random.default_rng(seed)
    if activations is None:
        z = simulation.correlated(rng, n_rows, 100)
    else:
        z = simulation.standardised(rng.permutation(activations)[:n_rows])
    known = rng.permutation(z.shape[1])[:N_KNOWN]
    beta = rng.choice([-amplitude, amplitude], N_KNOWN) / np.sqrt(n_rows)
    y = (rng.normal(z[:, known] @ beta) > 0).astype(int)
    supports = [select(z, y, seed) for select in METHODS.values()]
    return [
        (*simulation.error_rates(support, known), support[known].sum() / max(1, support.sum()))
        for support in supports
    ]


def plot(means, errors, path):
    """Both arrays are ``(amplitudes, methods, measures)``."""
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.2), sharey=True, layout="constrained")
    for panel, measure, mean, error in zip(panels, MEASURES, means.T, errors.T, strict=True):
        for name, line, bars, marker in zip(METHODS, mean, error, "osD^", strict=True):
            panel.errorbar(AMPLITUDES, line, bars, label=name, marker=marker, markersize=4)
        panel.set(title=measure, xlabel="amplitude", ylim=(-0.02, 1.02))
    panels[0].axhline(FDR, color="black", linestyle=":", label="target")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path, default=Path("synthetic.png"))
    parser.add_argument("--activations", type=Path, help="a model's .npz")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=30)
    arguments = parser.parse_args()
    path = arguments.activations
    activations = models.read(path).activations.double().numpy() if path else None

    print(f"{'amplitude':<10} {'method':<20} {'FDR':<14} {'power':<14} precision")
    results = []
    for amplitude in AMPLITUDES:
        seeds = range(arguments.seeds)
        trials = [trial(activations, arguments.rows, amplitude, seed) for seed in seeds]
        results.append(simulation.mean_and_error(trials))
        for name, means, errors in zip(METHODS, *results[-1], strict=True):
            cells = "  ".join(map("{:.3f} ± {:.3f}".format, means, errors))
            print(f"{amplitude:<10} {name:<20} {cells}", flush=True)
    plot(*np.swapaxes(results, 0, 1), arguments.plot)


if __name__ == "__main__":
    main()
