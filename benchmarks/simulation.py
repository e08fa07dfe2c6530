"""Labels simulated from known concepts, and the error rates of a selection."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri

FDR, N_KNOWN = 0.1, 20
PAPERS_RECIPE = {"sampler": "gaussian", "statistic": "lasso", "n_copies": 1}


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


def correlated(rng, n_rows, n_columns, rho=0.5):
    """Gaussian columns whose correlation falls by ``rho`` with each step apart."""
    distance = np.abs(np.subtract.outer(np.arange(n_columns), np.arange(n_columns)))
    return rng.standard_normal((n_rows, n_columns)) @ np.linalg.cholesky(rho**distance).T


def linear_scores(rng, known, n_scores):
    """Each known concept adds or takes 0.5 for each of its standard deviations."""
    return standardised(known) @ rng.choice([-0.5, 0.5], (known.shape[1], n_scores))


def network_scores(rng, known, n_scores):
    """Sixteen random ReLUs, with each score scaled to a standard deviation of 3."""
    weights = rng.standard_normal((known.shape[1], 16)) / np.sqrt(known.shape[1])
    hidden = np.maximum(standardised(known) @ weights, 0)
    return 3 * standardised(hidden @ rng.standard_normal((16, n_scores)))


def draw_labels(rng, scores):
    """One score is the log-odds of two classes; several are the logits of as many."""
    if scores.shape[1] == 1:
        return scores[:, 0] + rng.logistic(size=len(scores)) > 0
    return (scores + rng.gumbel(size=scores.shape)).argmax(1)


def error_rates(support, known):
    """Return the share of the selected that are false, and the share of the known selected."""
    hits = support[known].sum()
    return (support.sum() - hits) / max(1, support.sum()), hits / len(known)


def mean_and_error(values):
    values = np.asarray(values)
    return values.mean(0), values.std(0, ddof=1) / np.sqrt(len(values))


def sparse_latents(rng, n_rows, n_columns, density=0.02):
    """Gaussian scores cut by a ReLU, as a dictionary's latents are.

    32 common factors explain 30% of each score. Runs of eight neighbours share 30% more, as the
    latents of a split feature do, which no factor model of low rank can follow.
    """
    factors, blocks = rng.standard_normal((32, n_rows), np.float32), []
    for first in range(0, n_columns, 256):
        width = min(256, n_columns - first)
        loadings = rng.standard_normal((width, 32), np.float32)
        scores = loadings / np.linalg.norm(loadings, axis=1, keepdims=True) @ factors
        scores += rng.standard_normal((-(-width // 8), n_rows), np.float32).repeat(8, 0)[:width]
        scores *= 0.3**0.5
        scores += 0.4**0.5 * rng.standard_normal((width, n_rows), np.float32)
        blocks.append(sparse.csr_array(np.maximum(scores - float(ndtri(1 - density)), 0)))
    return sparse.vstack(blocks).T


def phrase_scores(rng, labels, out):
    """Fill ``out`` with scores of unit variance, each a linear function of one embedding.

    The embedding's 768 numbers have falling variances. A third of it is its label's mean.
    """
    scales = (1 + np.arange(768, dtype=np.float32)) ** -0.5
    phrases = rng.standard_normal((768, out.shape[1]), np.float32) * scales[:, None]
    phrases /= np.linalg.norm(phrases, axis=0) * 1.5**0.5
    means = 0.5**0.5 * rng.standard_normal((labels.max() + 1, 768), np.float32)
    for first in range(0, len(labels), 4096):
        own = means[labels[first : first + 4096]]
        out[first : first + 4096] = (own + rng.standard_normal(own.shape, np.float32)) @ phrases
    return out
