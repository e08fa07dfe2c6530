"""One training loop for all the networks."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.batches import progress
from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Concepts, indices
from senn_fast.models._network import Network, checked_inputs


def train(
    model: Network,
    inputs: Array,
    *,
    concepts: Array | None = None,
    labels: Array | None = None,
    epochs: int = 10,
    batch_size: int = 128,
    learning_rate: float = 1e-3,
    device: torch.device | str | None = None,
    random_state: Any = None,
) -> list[float]:
    """Minimise a model's ``loss`` in place, by Adam on a cosine schedule.

    Return the mean loss of each epoch. The model is left in eval mode.

    Args:
        inputs: ``(N, ...)``. They stay where they are, and go to the model a batch at a time.
        concepts: ``(N,)`` with one per row, or ``(N, C)`` of 0 and 1, if the loss needs them.
        labels: ``(N,)`` indices, if it needs them.
        device: where to move the model; by default it stays.
        random_state: seeds the batches, dropout and a VAE's noise, and leaves torch's own
            generator as it was. A model's first weights come from that one, as any module's do.
    """
    inputs, epochs = checked_inputs(inputs), options.count(epochs, "epochs")
    n_batches = -(-len(inputs) // options.count(batch_size, "batch_size"))
    rate, seeds = (
        options.positive(learning_rate, "learning_rate"),
        options.seeds(random_state, "train"),
    )
    true_concepts, true_labels = checked_targets(model, inputs, concepts, labels)
    model.to(device)
    device, optimiser = next(model.parameters()).device, torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * n_batches)
    losses: list[float] = []
    with _training(model, seeds, device), progress(epochs * n_batches, "train", "step") as advance:
        for epoch in range(epochs):
            losses.append(0.0)
            for rows in torch.randperm(len(inputs)).tensor_split(n_batches):
                truth = (
                    x if x is None else x[rows].to(device) for x in (true_concepts, true_labels)
                )
                loss = model.loss(model._as_model_input(inputs[rows.numpy()]), *truth)
                losses[-1] += loss.item() / n_batches
                if not math.isfinite(losses[-1]):
                    raise ValueError(
                        f"the loss is {loss.item()} in epoch {epoch}. Check inputs for NaN, scale "
                        "them, or lower learning_rate"
                    )
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                schedule.step()
                advance(1)
    return losses


def checked_targets(
    model: Network, inputs: Array, concepts: Array | None, labels: Array | None
) -> tuple[Tensor | None, Tensor | None]:
    """Return a bool matrix of concepts, and int64 labels, on the host."""
    if not isinstance(model, Network):
        raise TypeError(f"model must be one of senn_fast.models, got {type(model).__name__}")
    n_concepts, n_labels = model._sizes(inputs)
    matrix = label_indices = None
    if concepts is not None:
        shape_only = Activations(np.broadcast_to(np.float32(0), (len(inputs), n_concepts)))
        given = torch.tensor(Concepts(concepts, shape_only).read(slice(0, len(inputs)), None))
        matrix = given if given.ndim == 2 else given[:, None] == torch.arange(n_concepts)
    if labels is not None:
        label_indices = torch.tensor(to_numpy(indices(labels, "label", len(inputs), n_labels)))
    return matrix, label_indices


@contextlib.contextmanager
def _training(
    model: Network, seeds: np.random.SeedSequence, device: torch.device
) -> Iterator[None]:
    seed, gpus = int(seeds.generate_state(1)[0]), [device.index] * (device.type == "cuda")
    with torch.random.fork_rng(gpus), torch.enable_grad():
        for generator in torch.default_generator, *(torch.cuda.default_generators[i] for i in gpus):
            generator.manual_seed(seed)
        try:
            model.train()
            yield
        finally:
            model.eval()
