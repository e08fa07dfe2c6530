"""Frozen ImageNet features, which stand in for the backbones that a CPU cannot train."""

import dataclasses

import torch
from torch.nn import functional

from examples.pretrained_backbone import pretrained_weights, resnet18


def with_features(data, side, cache):
    """Return the data set with features for inputs. They are computed once, and kept in a file."""
    if not cache.exists():
        weights, parts = pretrained_weights(), []
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            for images in data.inputs.split(64):
                scaled = functional.interpolate(images, side, mode="bilinear")
                parts.append(resnet18(weights, scaled.to(memory_format=torch.channels_last)))
        cache.parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.cat(parts), cache)
    return dataclasses.replace(data, inputs=torch.load(cache, weights_only=True).float())
