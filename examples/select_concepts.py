"""Which concepts matter? Ten of these 30 decide the label, and all 30 are correlated with it.

python examples/select_concepts.py  # writes select_concepts.png; needs pandas and the plots extra
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import senn_fast as sf

PARTS, TRAITS = (
    ("wing", "tail", "beak", "crown", "leg", "eye"),
    ("long", "dark", "red", "spotted", "thin"),
)


def main():
    rng = np.random.default_rng(0)
    names = [f"{trait} {part}" for part in PARTS for trait in TRAITS]
    values = rng.standard_normal((2000, 30)) + rng.standard_normal((2000, 1))
    activations = pd.DataFrame(values, columns=names)
    effects = pd.Series(np.linspace(1, 0.4, 10) * np.resize([1, 1, -1], 10), names[::3])
    labels = np.where(
        activations[effects.index] @ effects > rng.logistic(size=2000), "gull", "tern"
    )

    selector = sf.KnockoffSelector(fdr=0.1, random_state=0).fit(activations, labels)
    print(selector.summary())
    selected = set(selector.get_feature_names_out())
    print(f"\nFound {len(selected & set(effects.index))} of the 10 that matter.")

    figure, axes = pyplot.subplots(1, 2, figsize=(13, 4.5), layout="constrained")
    sf.plots.knockoffs(selector, ax=axes[0])
    sf.plots.path(
        sf.logistic_path(activations, labels == "gull", eps=0.01), names=names, ax=axes[1]
    )
    figure.savefig("select_concepts.png")


if __name__ == "__main__":
    main()
