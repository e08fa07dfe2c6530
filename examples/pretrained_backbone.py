"""A concept bottleneck on a frozen ResNet-18, for signs whose shape and colour give their meaning.

python examples/pretrained_backbone.py  # needs huggingface_hub, and downloads 47 MB of weights
"""

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

import senn_fast as sf

SHAPES, COLOURS = {"triangle": 3, "square": 4, "disc": 40}, ("red", "green", "blue")
MEANINGS = "warning", "ban", "direction", "information"
MEANING_OF = np.array([[0, 0, 2], [1, 2, 3], [1, 3, 2]])  # by shape, then by colour
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def pretrained_weights():
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(weights, images):
    """Return the 512 pooled features, as the model of that name in timm does."""

    def layer(values, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        values = functional.conv2d(values, kernel, None, stride, kernel.shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(values, *(weights[f"{norm}.{name}"] for name in names))

    values = functional.max_pool2d(
        layer((images - MEAN) / DEVIATION, "conv1", "bn1", 2).relu(), 3, 2, 1
    )
    for block in (f"layer{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = layer(values, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        if shrinks:
            values = layer(values, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        values = (values + layer(inner, f"{block}.conv2", f"{block}.bn2")).relu()
    return values.mean((2, 3))


def signs(n_rows, rng):
    """Return faint, noisy images, with the shape and the colour of each."""
    shapes, colours = rng.integers(3, size=(2, n_rows))
    images = rng.normal(0.45, 0.1, (n_rows, 3, 64, 64))
    for image, shape, colour in zip(images, shapes, colours, strict=True):
        mask, circle = Image.new("1", (64, 64)), (*rng.uniform(24, 40, 2), rng.uniform(12, 24))
        sides = list(SHAPES.values())[shape]
        ImageDraw.Draw(mask).regular_polygon(circle, sides, rng.uniform(0, 360), fill=1)
        image[colour] += rng.uniform(0.15, 0.5) * np.asarray(mask)
    return torch.tensor(images).float().clamp(0, 1), shapes, colours


def main():
    torch.manual_seed(0)
    images, shapes, colours = signs(1500, np.random.default_rng(0))
    concepts = np.hstack([np.eye(3)[shapes], np.eye(3)[colours]])
    labels, weights = MEANING_OF[shapes, colours], pretrained_weights()
    features = torch.cat([resnet18(weights, batch) for batch in images.split(100)])

    model = sf.models.ConceptBottleneck(
        nn.Sequential(nn.BatchNorm1d(512), nn.Linear(512, 6)),
        nn.Sequential(nn.Sigmoid(), nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, len(MEANINGS))),
    )
    training, held, new = slice(700), slice(700, 1100), slice(1100, None)
    truth = {"concepts": concepts[training], "labels": labels[training]}
    sf.models.train(
        model, features[training], **truth, epochs=40, learning_rate=0.01, random_state=0
    )

    cp = sf.ConformalPredictor(
        model.g,
        concept_rule=sf.rules.Exclusive(["shape"] * 3 + ["colour"] * 3),
        concept_names=[*SHAPES, *COLOURS],
        label_names=MEANINGS,
    )
    activations = model.activations(features)
    cp.calibrate(activations[held], concepts=concepts[held], labels=labels[held])
    groups = np.array(list(SHAPES))[shapes[new]]
    print(cp.evaluate(activations[new], concepts=concepts[new], labels=labels[new], groups=groups))
    sets = cp.predict(activations[new])
    print(f"\n{sets.explain(int(sets.labels.sum(1).argmax()))}")


if __name__ == "__main__":
    main()
