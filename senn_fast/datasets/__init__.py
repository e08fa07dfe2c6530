"""The data of the two papers, read from the standard files in a folder that you name."""

from senn_fast.datasets._celeba import celeba
from senn_fast.datasets._cifar import cifar100
from senn_fast.datasets._dataset import Dataset
from senn_fast.datasets._mnist import colored_mnist, mnist
from senn_fast.datasets._synthetic import synthetic

__all__ = ["Dataset", "celeba", "cifar100", "colored_mnist", "mnist", "synthetic"]
