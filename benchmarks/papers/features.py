"""Frozen ImageNet features, which stand in for the backbones that a CPU cannot train."""

import dataclasses

import torch
from torch.nn import functional

_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def resnet18(weights, images):
    """Return the 512 pooled features, given weights under their usual names."""

    def layer(values, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        values = functional.conv2d(values, kernel, None, stride, kernel.shape[-1] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(values, *(weights[f"{norm}.{name}"] for name in names))

    values = functional.max_pool2d(layer(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = layer(values, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        if shrinks:
            values = layer(values, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        values = (values + layer(inner, f"{block}.conv2", f"{block}.bn2")).relu()
    return values.mean((2, 3))


def with_features(data, side, cache):
    """Return the data set with features for inputs. They are computed once, and kept in a file."""
    if not cache.exists():
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        parts = []
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            for images in data.inputs.split(64):
                scaled = functional.interpolate(
                    (images - _MEAN) / _DEVIATION, side, mode="bilinear"
                )
                parts.append(resnet18(weights, scaled.to(memory_format=torch.channels_last)))
        cache.parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.cat(parts), cache)
    return dataclasses.replace(data, inputs=torch.load(cache, weights_only=True).float())
