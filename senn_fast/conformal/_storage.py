"""A calibration as settings and arrays. ``docs/format.md`` describes the result."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import files
from senn_fast._heads import AnyHead, capture, check_callable
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.population import Group
from senn_fast._inputs.targets import as_names
from senn_fast._kernels.problem import ROUNDING, SCHEDULE
from senn_fast._ops.engine import Engine
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._concept_rules import CONCEPT_RULES
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._label_rules import LABEL_RULES, LabelRule, Prototype, Radius, Transfer
from senn_fast.conformal._scores import Scores
from senn_fast.conformal._strata import Strata

FORMAT_VERSION = 1

_Settings = dict[str, Any]
_Arrays = dict[str, np.ndarray]


def save(path: str | os.PathLike[str], calibration: Calibration, alpha: float) -> None:
    files.write(Path(path), "calibration", FORMAT_VERSION, *parts(calibration, alpha))


def parts(calibration: Calibration, alpha: float) -> tuple[_Settings, _Arrays]:
    arrays: _Arrays = {}
    settings = {
        "alpha": alpha,
        "n_concepts": calibration.n_concepts,
        "columns": calibration.columns,
        "concept_names": calibration.concept_names,
        "label_names": calibration.label_names,
        "signatures": calibration.signatures,
        "concepts": calibration.concepts and _put_concepts(calibration.concepts, arrays),
        "labels": calibration.labels and _put_labels(calibration.labels, arrays),
    }
    return settings, arrays


def load(
    path: str | os.PathLike[str], head: Any, *, mapped: bool = False
) -> tuple[Calibration, float]:
    settings, arrays = files.read(Path(path), "calibration", FORMAT_VERSION, mapped=mapped)
    calibration = Calibration(
        n_concepts=settings["n_concepts"],
        columns=as_names(settings["columns"], "columns"),
        concept_names=as_names(settings["concept_names"], "concept_names"),
        label_names=as_names(settings["label_names"], "label_names"),
        concepts=settings["concepts"] and _get_concepts(settings["concepts"], arrays),
        labels=settings["labels"] and _get_labels(settings["labels"], arrays, head),
        signatures=tuple(settings.get("signatures", ())),
    )
    return calibration, settings["alpha"]


def _put_concepts(half: ConceptCalibration, arrays: _Arrays) -> _Settings:
    groups = _put_strata(half.strata, "concepts", arrays)
    return {"rule": _rule_settings(half.rule), "one_per_row": half.one_per_row, "groups": groups}


def _get_concepts(settings: _Settings, arrays: _Arrays) -> ConceptCalibration:
    rule, strata = _rule(settings["rule"], CONCEPT_RULES), _get_strata(settings, "concepts", arrays)
    return ConceptCalibration(rule, strata, settings["one_per_row"])


def _put_strata(strata: Strata, half: str, arrays: _Arrays) -> list[Group] | None:
    for index, scores in enumerate(strata.scores.values()):
        prefix = f"{half}.{index}" if strata.is_grouped else half
        arrays[f"{prefix}.scores"], arrays[f"{prefix}.offsets"] = scores.values, scores.offsets
        if scores.weights is not None:
            arrays[f"{prefix}.weights"] = scores.weights
    return list(strata.scores) if strata.is_grouped else None


def _get_strata(settings: _Settings, half: str, arrays: _Arrays) -> Strata:
    by_group = {}
    for index, group in enumerate(settings.get("groups") or [None]):
        prefix = half if group is None else f"{half}.{index}"
        values = arrays[f"{prefix}.scores"]
        offsets = arrays.get(f"{prefix}.offsets", np.array([0, len(values)]))
        by_group[group] = Scores(values, offsets, arrays.get(f"{prefix}.weights"))
    return Strata(by_group)


def _put_labels(half: LabelCalibration, arrays: _Arrays) -> _Settings:
    arrays["probe.rows"], arrays["probe.logits"] = half.probe.values, half.probe_logits
    arrays.update({f"probe.context{i}": values for i, values in enumerate(half.probe.context)})
    return {
        "rule": _rule_settings(half.rule),
        "class_conditional": half.class_conditional,
        "groups": _put_strata(half.strata, "labels", arrays),
        "search": _search_settings(half.rule),
        "head": _put_head(half.head, arrays),
        "ball": _put_ball(half.ball, arrays),
        "backend": half.backend,
        "dtype": half.dtype.name,
        "seed": half.seed,
    }


def _get_labels(settings: _Settings, arrays: _Arrays, given_head: Any) -> LabelCalibration:
    rule = _rule(settings["rule"], LABEL_RULES)
    if settings["search"] != _search_settings(rule):
        raise ValueError(
            f"the calibration was made with another search than this release has: "
            f"{settings['search']}. Upgrade senn_fast, or calibrate again"
        )
    n_arrays = sum(name.startswith("probe.context") for name in arrays)
    context = tuple(arrays[f"probe.context{i}"] for i in range(n_arrays))
    probe = Batch(arrays["probe.rows"], slice(0, len(arrays["probe.rows"])), context)
    half = LabelCalibration(
        rule=rule,
        class_conditional=settings.get("class_conditional", False),
        strata=_get_strata(settings, "labels", arrays),
        head=_get_head(settings["head"], arrays, given_head, probe),
        ball=_get_ball(settings["ball"], arrays),
        backend=settings["backend"],
        dtype=np.dtype(settings["dtype"]),
        seed=settings["seed"],
        probe=probe,
        probe_logits=arrays["probe.logits"],
    )
    if given_head is not None:
        captured = capture(given_head, probe)
        half.check_same_head(Engine(captured, half.ball, "auto", half.dtype))
    return half


def _rule_settings(rule: Any) -> _Settings:
    return {"name": rule._name, "options": dataclasses.asdict(rule)}


def _rule(settings: _Settings, rules: dict[str, Any]) -> Any:
    return rules[settings["name"]](**settings["options"])


def _search_settings(rule: LabelRule) -> _Settings | None:
    """Name the search behind a rule. One whose results change gets a new version beside the old."""
    if isinstance(rule, Transfer | Prototype):
        return {"name": "pgd", "version": 1, "rounding": ROUNDING}
    if not isinstance(rule, Radius):
        return None
    if rule.method == "exact":
        return {"name": "exact", "version": 1}
    return {"name": "adaptive", "version": 1, "rounding": ROUNDING, **SCHEDULE._asdict()}


def _put_head(head: AnyHead, arrays: _Arrays) -> _Settings | None:
    if not isinstance(head, Head):
        return None
    for index, layer in enumerate(zip(head.weights, head.biases, strict=True)):
        arrays[f"head.W{index}"], arrays[f"head.b{index}"] = layer
    return {"layers": len(head.weights), "link": head.link}


def _get_head(settings: _Settings | None, arrays: _Arrays, given: Any, probe: Batch) -> AnyHead:
    if settings is not None:
        weights, biases = (
            [arrays[f"head.{x}{i}"] for i in range(settings["layers"])] for x in "Wb"
        )
        return Head(weights, biases, link=settings["link"])
    if given is None:
        raise ValueError(
            "the calibration's head is not a plain stack of layers, so it was not stored. "
            "Pass it back: load(path, head=...)"
        )
    from senn_fast._heads.opaque import OpaqueHead

    # Even if it could now be fused, it must run through the search that calibrated it.
    check_callable(given)
    return OpaqueHead(given, probe)


def _put_ball(ball: Ball, arrays: _Arrays) -> _Settings:
    """Whatever may be infinite goes into the arrays, since JSON has no such number."""
    low, high = ball.bounds or (None, None)
    fields = {"tail_weight": ball.tail_weight, "cost": ball.cost, "low": low, "high": high}
    arrays.update({f"ball.{name}": np.array(x) for name, x in fields.items() if x is not None})
    return {"space": ball.space, "k": ball.k}


def _get_ball(settings: _Settings, arrays: _Arrays) -> Ball:
    low, high = arrays.get("ball.low"), arrays.get("ball.high")
    return Ball(
        **settings,
        tail_weight=float(arrays["ball.tail_weight"]),
        cost=arrays.get("ball.cost"),
        bounds=None if low is None and high is None else (low, high),
    )
