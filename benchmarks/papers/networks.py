"""The architectures of the experiments."""

from torch import nn

from senn_fast import models

N_LATENTS = 32


def cnn(n_channels, n_outputs):
    """The MNIST encoder of Qian et al. (2024)."""
    return nn.Sequential(
        *(nn.Conv2d(n_channels, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, n_outputs)),
    )


def encoder(data):
    n_inputs, n_concepts = data.inputs.shape[1], len(data.concept_names)
    if data.inputs.ndim == 4:
        return cnn(n_inputs, n_concepts)
    hidden = nn.BatchNorm1d(n_inputs), nn.Linear(n_inputs, 512), nn.ReLU(), nn.Dropout(0.3)
    return nn.Sequential(*hidden, nn.Linear(512, n_concepts))


def bottleneck(data, mode="joint"):
    hidden = nn.Sigmoid(), nn.Linear(len(data.concept_names), 64), nn.ReLU()
    head = nn.Sequential(*hidden, nn.Linear(64, len(data.label_names)))
    return models.ConceptBottleneck(encoder(data), head, mode=mode)


def prototype_network(data):
    """Four convolutions each way, with 32, 32, 32 and 10 maps, and 15 prototypes.

    The regularisers weigh 0.05. At the paper's 1, a few epochs are too few to learn the labels.
    """
    down, up = [], []
    for wide, narrow, extra in (1, 32, 1), (32, 32, 1), (32, 32, 0), (32, 10, 1):
        down += [nn.Conv2d(wide, narrow, 3, 2, 1), nn.ReLU()]
        up = [nn.ConvTranspose2d(narrow, wide, 3, 2, 1, extra), nn.ReLU(), *up]
    return models.PrototypeNetwork(
        nn.Sequential(*down[:-1], nn.Flatten(), nn.BatchNorm1d(40), nn.Sigmoid()),
        nn.Sequential(nn.Unflatten(1, (10, 2, 2)), *up[:-1], nn.Sigmoid()),
        latent_size=40,
        n_prototypes=15,
        reconstruction_weight=0.05,
        prototype_weight=0.05,
        cluster_weight=0.05,
        n_labels=len(data.label_names),
    )


def concept_model(data, objective):
    n_labels = len(data.label_names)
    if not objective.reconstruction:
        n_concepts = len(data.concept_names)
        return models.ConceptModel(
            encoder(data), objective, n_concepts=n_concepts, n_labels=n_labels
        )
    down = (
        *(
            nn.Conv2d(3, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
        ),
        *(nn.Linear(16 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, 2 * N_LATENTS)),
    )
    up = (
        *(nn.Linear(N_LATENTS, 256), nn.ReLU(), nn.Linear(256, 16 * 7 * 7), nn.ReLU()),
        *(nn.Unflatten(1, (16, 7, 7)), nn.ConvTranspose2d(16, 16, 4, 2, 1), nn.ReLU()),
        nn.ConvTranspose2d(16, 3, 4, 2, 1),
    )
    return models.ConceptModel(
        nn.Sequential(*down),
        objective,
        n_concepts=N_LATENTS,
        n_labels=n_labels,
        decoder=nn.Sequential(*up),
    )


def digit_judge():
    """A plain classifier of coloured digits, which tells whether a change has altered the digit."""
    return models.ConceptBottleneck(cnn(3, 10), nn.Identity(), mode="standard")
