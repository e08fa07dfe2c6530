"""How often ``added_information`` rejects at 0.05, with and without information to find.

    python -m benchmarks.added_information --trials 200

In a null, the label depends on the first table alone. The second is a noisy copy of the first, and
one of its columns spells out the label's score, which is the hardest case for the test. The exit
status is 1 if a null's rate is more than two standard errors above 0.05.
"""

import argparse
import sys

import numpy as np

import senn_fast as sf
from benchmarks import simulation

LEVEL = 0.05

SCORES = {
    "linear": lambda rng, x: simulation.linear_scores(rng, x, 1),
    "square": lambda rng, x: 1.5 * (x[:, :1] ** 2 - 1),
    "product": lambda rng, x: 3 * x[:, :1] * x[:, 1:2],
    "sine": lambda rng, x: 3 * np.sin(2 * x[:, :1]),
    "wave": lambda rng, x: 3 * np.sin(x[:, :1] + x[:, 4:5] + x[:, 8:9]),
    "network": lambda rng, x: simulation.network_scores(rng, x, 1),
    "five classes": lambda rng, x: simulation.network_scores(rng, x, 5),
    "parity": lambda rng, x: 2 * np.sign(x[:, :3]).prod(1, keepdims=True),
}


def trial(kind, n_rows, leak, seed):
    """``leak`` is the effect on the score of a number that only the second table has."""
    rng = np.random.default_rng(seed)
    first = simulation.correlated(rng, n_rows, 10)
    first = np.sign(first) if kind == "parity" else first
    scores, hidden = SCORES[kind](rng, first), rng.standard_normal((n_rows, 1))
    second = np.hstack([first, simulation.standardised(scores), hidden])
    second += 0.3 * rng.standard_normal(second.shape)
    scores[:, :1] += leak * hidden
    labels = simulation.draw_labels(rng, scores)
    return sf.added_information(first, second, labels, random_state=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--leak", type=float, default=0.0, help="above 0, it measures power")
    parser.add_argument("--kinds", nargs="+", default=list(SCORES), choices=list(SCORES))
    arguments = parser.parse_args()

    most, missed = LEVEL + 2 * (LEVEL * (1 - LEVEL) / arguments.trials) ** 0.5, False
    print(f"{'label':<14} rejected  mean gain")
    for kind in arguments.kinds:
        found = [trial(kind, arguments.rows, arguments.leak, k) for k in range(arguments.trials)]
        rate = np.mean([one.pvalue <= LEVEL for one in found])
        missed |= not arguments.leak and rate > most
        print(f"{kind:<14} {rate:>8.3f}  {np.mean([one.gain for one in found]):>9.4f}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
