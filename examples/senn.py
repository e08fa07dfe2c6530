"""Train a self-explaining network on handwritten digits, and explain its label sets.

python examples/senn.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import senn_fast as sf

N_CONCEPTS = 12


def network(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, n_outputs))


def concept_names(activations, labels):
    """Name each learnt concept after the commonest digit among the images that excite it most."""
    digits = labels[activations.topk(20, dim=0).indices].mode(0).values
    return [f"c{concept} (like {digit})" for concept, digit in enumerate(digits.tolist())]


def main(epochs=60, n_held=500, alpha=0.02):
    torch.manual_seed(0)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16
    held, new, training = torch.randperm(len(images)).tensor_split([n_held, 2 * n_held])

    model = sf.models.SENN(
        h=network(64, N_CONCEPTS),
        theta=nn.Sequential(network(64, N_CONCEPTS * 10), nn.Unflatten(1, (N_CONCEPTS, 10))),
        link="sigmoid",
        decoder=network(N_CONCEPTS, 64),
        reconstruction_weight=0.2,
        sparsity_weight=0.02,
        robustness_weight=0.01,
    )
    settings = {"epochs": epochs, "batch_size": 64, "learning_rate": 0.01, "random_state": 0}
    sf.models.train(model, images[training], labels=labels[training], **settings)

    # The relevances are the head's context: a search changes the concepts and holds them fixed.
    activations, theta = model.activations(images), model.relevances(images)
    cp = sf.ConformalPredictor(
        model.g,
        alpha=alpha,
        concept_names=concept_names(activations[training], labels[training]),
        label_names=list("0123456789"),
    )
    cp.calibrate(activations[held], labels=labels[held], context=(theta[held],))
    print(cp.evaluate(activations[new], labels=labels[new], context=(theta[new],)))

    sets = cp.predict(activations[new], context=(theta[new],))
    for row in sets.labels.sum(1).topk(3).indices.tolist():
        print(f"\nA handwritten {labels[new[row]]}. {sets.explain(row)}")


if __name__ == "__main__":
    main()
