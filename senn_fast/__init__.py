"""Conformal sets and FDR-controlled concept selection for self-explaining neural networks.

The names below are the whole public interface. Each is imported on first use, so that
``import senn_fast`` loads neither torch nor Numba.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from senn_fast import datasets as datasets
    from senn_fast import integrations as integrations
    from senn_fast import jobs as jobs
    from senn_fast import models as models
    from senn_fast import plots as plots
    from senn_fast import rules as rules
    from senn_fast._ball import Ball as Ball
    from senn_fast._collect import Collected as Collected
    from senn_fast._collect import collect as collect
    from senn_fast._core.quantile import conformal_quantile as conformal_quantile
    from senn_fast._heads.per_row_module import PerRowHead as PerRowHead
    from senn_fast._heads.stack import Head as Head
    from senn_fast._ops.label_radius import label_radius as label_radius
    from senn_fast._ops.label_search import SearchResult as SearchResult
    from senn_fast._ops.label_search import label_search as label_search
    from senn_fast._ops.lasso_path import lasso_path as lasso_path
    from senn_fast._ops.logistic_path import logistic_path as logistic_path
    from senn_fast._ops.pgd_search import pgd_search as pgd_search
    from senn_fast._ops.prototype_score import prototype_score as prototype_score
    from senn_fast._ops.topk_score import topk_score as topk_score
    from senn_fast.conformal._metrics import Evaluation as Evaluation
    from senn_fast.conformal._predictor import ConformalPredictor as ConformalPredictor
    from senn_fast.conformal._sets import PredictionSets as PredictionSets
    from senn_fast.conformal._unsenn import UnSENN as UnSENN
    from senn_fast.knockoffs._decisions import knockoff_threshold as knockoff_threshold
    from senn_fast.knockoffs._diagnostics import compare_samplers as compare_samplers
    from senn_fast.knockoffs._selector import KnockoffSelector as KnockoffSelector
    from senn_fast.knockoffs.samplers._gaussian import gaussian_knockoffs as gaussian_knockoffs
else:
    _HOMES = {
        "Ball": "_ball",
        "Collected": "_collect",
        "ConformalPredictor": "conformal._predictor",
        "Evaluation": "conformal._metrics",
        "Head": "_heads.stack",
        "KnockoffSelector": "knockoffs._selector",
        "PerRowHead": "_heads.per_row_module",
        "PredictionSets": "conformal._sets",
        "SearchResult": "_ops.label_search",
        "UnSENN": "conformal._unsenn",
        "collect": "_collect",
        "compare_samplers": "knockoffs._diagnostics",
        "conformal_quantile": "_core.quantile",
        "datasets": "datasets",
        "gaussian_knockoffs": "knockoffs.samplers._gaussian",
        "integrations": "integrations",
        "jobs": "jobs",
        "knockoff_threshold": "knockoffs._decisions",
        "label_radius": "_ops.label_radius",
        "label_search": "_ops.label_search",
        "lasso_path": "_ops.lasso_path",
        "logistic_path": "_ops.logistic_path",
        "models": "models",
        "pgd_search": "_ops.pgd_search",
        "plots": "plots",
        "prototype_score": "_ops.prototype_score",
        "rules": "rules",
        "topk_score": "_ops.topk_score",
    }
    __all__ = sorted(_HOMES.keys() - {"plots"})  # which needs an extra

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'senn_fast' has no attribute {name!r}")
        module = importlib.import_module(f"senn_fast.{_HOMES[name]}")
        globals()[name] = module if name == _HOMES[name] else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
