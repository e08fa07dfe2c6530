"""Heads that no file holds. The tests copy this file, to import it as a user's module."""

import os
import warnings

import torch
from torch import nn

import senn_fast as sf

NOT_A_FUNCTION = 3


def mish(seed=0):
    generator = torch.Generator().manual_seed(seed)
    module = nn.Sequential(nn.Linear(11, 8), nn.Mish(), nn.Linear(8, 5)).requires_grad_(False)
    for parameter in module.parameters():
        parameter.normal_(generator=generator)
    return module


def stack():
    module = mish()
    module[1] = nn.ReLU()
    return module


def layered():
    module = mish()
    module[1] = nn.GELU()
    return module


def function(seed=0):
    module = mish(seed)
    return lambda activations: module(activations)


def script():
    """It cannot be pickled."""
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated it
        return torch.jit.script(mish())


def per_row():
    return sf.PerRowHead("sigmoid")


def with_side_inputs():
    module, table = mish(), torch.arange(15.0).reshape(3, 5).sin()
    return lambda x, kind, scale: module(x) * scale[:, :1] + table[kind]


def differs_by_process():
    return mish(os.getpid())


def prints():
    print("loading")
    return mish()


def needs_a_path(path):
    return torch.load(path)


def raises():
    raise RuntimeError("no checkpoint")


def returns_nothing():
    mish()


def returns_weights():
    return mish().state_dict()


head = mish()
