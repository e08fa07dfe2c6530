"""The samplers by name. Each is a ``Sampler``, built as ``cls(columns, options, stream)``."""

from typing import Any

from senn_fast.knockoffs.samplers import _copula, _deep, _gaussian

SAMPLERS: dict[str, Any] = {
    "copula": _copula.CopulaSampler,
    "gaussian": _gaussian.GaussianSampler,
    "deep": _deep.DeepSampler,
}
