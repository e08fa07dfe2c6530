"""The two papers' experiments. Each writes NAME.md and NAME.png.

python -m benchmarks.papers label-sets --data FOLDER --out results
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.papers import knockoffs, unsenn
from benchmarks.papers.experiment_cache import ExperimentCache

EXPERIMENTS = {
    experiment.__name__.replace("_", "-"): experiment
    for experiment in (*unsenn.EXPERIMENTS, *knockoffs.EXPERIMENTS)
}


def markdown(rows):
    cells = [[f"{x:.3f}" if isinstance(x, float) else str(x) for x in row.values()] for row in rows]
    lines = [list(rows[0]), ["---"] * len(rows[0]), *cells]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(arguments=None):
    parser = argparse.ArgumentParser("benchmarks.papers", description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=EXPERIMENTS)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, help="the folder of mnist, cifar100 and celeba")
    source.add_argument("--quick", action="store_true", help="tiny stand-ins, to try the code")
    parser.add_argument("--out", type=Path, default=Path("results"), help="also caches models")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    figure = plt.figure(figsize=(9, 3.4), layout="constrained")
    table = markdown(EXPERIMENTS[options.name](ExperimentCache(options.data, options.out), figure))
    (options.out / f"{options.name}.md").write_text(table, "utf-8")
    figure.savefig(options.out / f"{options.name}.png", dpi=100)
    plt.close(figure)
    print(table)


if __name__ == "__main__":
    main()
