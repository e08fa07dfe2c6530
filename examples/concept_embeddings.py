"""Train a concept embedding model of pytorch-concepts on handwritten digits, and explain its sets.

python examples/concept_embeddings.py  # needs the pytorch-concepts extra
"""

import torch
import torch_concepts as pyc
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import senn_fast as sf

# Each annotation's states, and the index of its state for the digits 0 to 9.
SHAPES = {
    "loop": (["none", "upper", "lower", "both", "whole"], "4000102031"),
    "top": (["round", "flat", "pointed"], "0200210100"),
    "stem": (["present"], "0100100101"),
    "flat base": (["present"], "0010000000"),
    "digit": (list("0123456789"), "0123456789"),
}


def digits():
    """Return images, with the state of each concept and the label."""
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    table = torch.tensor([list(map(int, of_digits)) for _, of_digits in SHAPES.values()]).T
    return TensorDataset(images.float() / 16, table[labels, :-1], labels)


def loss_of(logits, truth):
    if logits.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], truth.float())
    return nn.functional.cross_entropy(logits, truth)


def trained(data, epochs):
    model = pyc.nn.ConceptEmbeddingModel(
        input_size=64,
        annotations=pyc.Annotations(list(SHAPES), [states for states, _ in SHAPES.values()]),
        task_names="digit",
        backbone=nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Dropout(0.2)),
        latent_size=64,
        # Passing on the true concepts half of the time teaches the task to respond to them.
        train_inference_kwargs={"p_int": 0.5},
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(epochs):
        for images, concepts, labels in DataLoader(data, 64, shuffle=True):
            truth = torch.column_stack([concepts, labels])
            logits = model(query=model.fully_observed_query(truth), input=images).logits
            loss = sum(loss_of(logits[name].tensor, truth[:, j]) for j, name in enumerate(SHAPES))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return model


def main(epochs=30, n_held=500, alpha=0.02):
    torch.manual_seed(0)
    data = digits()
    training, calibration, test = random_split(data, [len(data) - 2 * n_held, n_held, n_held])
    model = trained(training, epochs)

    held, new = (
        sf.integrations.pytorch_concepts.collect(model, DataLoader(part, 256))
        for part in (calibration, test)
    )
    cp = sf.ConformalPredictor(
        held.head,
        alpha=alpha,
        concept_rule=sf.rules.Exclusive(held.concept_groups),
        concept_names=held.concept_names,
        label_names=held.label_names,
    )
    cp.calibrate(held.activations, concepts=held.concepts, labels=held.labels, context=held.context)
    print(
        cp.evaluate(new.activations, concepts=new.concepts, labels=new.labels, context=new.context)
    )

    sets = cp.predict(new.activations, context=new.context)
    for row in sets.labels.sum(1).topk(3).indices.tolist():
        print(f"\nA handwritten {new.labels[row]}. {sets.explain(row)}")


if __name__ == "__main__":
    main()
