"""From a model of your own to its sets, their figures and their pictures.

python examples/own_model.py  # writes own_model.png; needs the plots extra
"""

import torch
from matplotlib import pyplot
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import senn_fast as sf

BARS = "top", "top right", "bottom right", "bottom", "bottom left", "top left", "middle"
LIT = "012345", "12", "01346", "01236", "1256", "02356", "023456", "012", "0123456", "012356"


class SevenSegments(nn.Module):
    """Reads which bars of a display a digit would light, and then the digit from those alone."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(64, len(BARS))
        self.head = nn.Sequential(nn.Sigmoid(), nn.Linear(len(BARS), 10))

    def forward(self, pixels):
        bars = self.encoder(pixels)
        return self.head(bars), bars


def digits():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    bars = torch.tensor([[float(str(bar) in lit) for bar in range(len(BARS))] for lit in LIT])
    return TensorDataset(
        pixels.float() / 16 + 0.25 * torch.randn(pixels.shape), bars[labels], labels
    )


def trained(data):
    model, (pixels, bars, labels) = SevenSegments(), data[:]
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(300):
        logits, activations = model(pixels)
        loss = nn.functional.cross_entropy(logits, labels)
        loss += 3 * nn.functional.binary_cross_entropy_with_logits(activations, bars)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model


def main():
    torch.manual_seed(0)
    training, calibration, test = random_split(digits(), [0.4, 0.3, 0.3])
    model = trained(training)

    held, new = (
        sf.collect(model, DataLoader(x, 128), head=model.head) for x in (calibration, test)
    )
    cp = sf.ConformalPredictor(model.head, concept_names=BARS, label_names=list("0123456789"))
    cp.calibrate(held.activations, concepts=held.concepts, labels=held.labels, logits=held.logits)
    sets = cp.predict(new.activations)

    row = int(sets.labels.sum(1).argmax())
    print(cp.evaluate(new.activations, concepts=new.concepts, labels=new.labels))
    print(f"\nRow {row}. {sets.explain(row)}")

    reports = [
        cp.evaluate(new.activations, concepts=new.concepts, labels=new.labels, alpha=alpha)
        for alpha in (0.02, 0.05, 0.1, 0.15, 0.2)
    ]
    figure, axes = pyplot.subplots(1, 3, figsize=(14, 4), layout="constrained")
    sf.plots.coverage(reports, ax=axes[0])
    sf.plots.set_size(reports, ax=axes[1])
    sf.plots.row(sets, row, ax=axes[2])
    figure.savefig("own_model.png")


if __name__ == "__main__":
    main()
