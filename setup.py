"""Declares the C++ extension. It is optional: without a compiler the package runs on Numba."""

from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

ParallelCompile().install()

setup(
    ext_modules=[
        Pybind11Extension(
            "senn_fast._backends._native",
            sources=sorted(path.as_posix() for path in Path("csrc").glob("*.cpp")),
            depends=sorted(path.as_posix() for path in Path("csrc").rglob("*.h")),
            cxx_std=17,
            extra_compile_args=[
                "-O3",
                "-ffp-contract=fast",
                "-fno-math-errno",
                "-fno-wrapv",
                "-Wno-psabi",
            ],
            optional=True,
        )
    ]
)
