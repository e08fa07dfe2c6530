"""A calibration as settings and arrays. ``docs/format.md`` describes the result."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import files
from senn_fast._heads import OpaqueForm, capture
from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.per_row import PerRowLinearHead
from senn_fast._heads.stack import ClassifierHead, Head
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.groups_and_weights import Group
from senn_fast._inputs.targets import as_names
from senn_fast._kernels import resolve
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import kernel_request, saved_search
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._scores import Scores
from senn_fast.conformal._strata import Strata
from senn_fast.conformal.scores import CONCEPT_RULES, LABEL_RULES
from senn_fast.conformal.scores._base import BuiltIn, ConceptScore, LabelRule, LabelScore
from senn_fast.conformal.scores._custom import CustomLabelRule, CustomScore, is_custom

FORMAT_VERSION = 2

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
    path: str | os.PathLike[str],
    head: Any,
    *,
    label_rule: Any = None,
    concept_rule: Any = None,
    mapped: bool = False,
) -> tuple[Calibration, float]:
    settings, arrays = files.read(Path(path), "calibration", FORMAT_VERSION, mapped=mapped)
    calibration = Calibration(
        n_concepts=settings["n_concepts"],
        columns=as_names(settings["columns"], "columns"),
        concept_names=as_names(settings["concept_names"], "concept_names"),
        label_names=as_names(settings["label_names"], "label_names"),
        concepts=settings["concepts"] and _get_concepts(settings["concepts"], arrays, concept_rule),
        labels=settings["labels"] and _get_labels(settings["labels"], arrays, head, label_rule),
        signatures=tuple(settings.get("signatures", ())),
    )
    return calibration, settings["alpha"]


def _put_concepts(half: ConceptCalibration, arrays: _Arrays) -> _Settings:
    groups = _put_strata(half.strata, "concepts", arrays)
    settings = {"rule": _put_rule(half.rule), "one_per_row": half.one_per_row, "groups": groups}
    if half.custom and half.probe:
        _put_probe(half.probe, half.custom, "concept_probe", arrays)
        settings |= {"custom": half.custom.name, "seed": half.seed}
    return settings


def _get_concepts(settings: _Settings, arrays: _Arrays, given: Any) -> ConceptCalibration:
    rule = CONCEPT_RULES[settings["rule"]["name"]](**settings["rule"]["options"])
    strata = _get_strata(settings, "concepts", arrays)
    half = ConceptCalibration(rule, strata, settings["one_per_row"])
    if "custom" not in settings:
        _check_not_given(given, rule, "concept")
        return half
    custom = _get_custom(given, ConceptScore, settings["custom"], arrays["concept_probe.values"])
    probe = _get_probe("concept_probe", arrays)
    half = replace(half, custom=custom, probe=probe, seed=settings["seed"])
    half.check_same_score(half)
    return half


def _put_probe(probe: Batch, custom: CustomScore | None, prefix: str, arrays: _Arrays) -> None:
    arrays[f"{prefix}.rows"] = probe.values
    arrays.update({f"{prefix}.context{i}": values for i, values in enumerate(probe.context)})
    if custom and custom.probe_scores is not None:
        arrays[f"{prefix}.values"] = custom.probe_scores


def _get_probe(prefix: str, arrays: _Arrays) -> Batch:
    n_arrays = sum(name.startswith(f"{prefix}.context") for name in arrays)
    context = tuple(arrays[f"{prefix}.context{i}"] for i in range(n_arrays))
    return Batch(arrays[f"{prefix}.rows"], slice(0, len(arrays[f"{prefix}.rows"])), context)


def _put_rule(rule: BuiltIn) -> _Settings:
    return {"name": rule._name, "options": rule._options()}


def _get_custom(given: Any, base: type, name: str, probe_scores: np.ndarray) -> CustomScore:
    noun = "label" if base is LabelScore else "concept"
    if not isinstance(given, base):
        raise ValueError(
            f"the calibration's {noun} rule is your own {name}, so it was not stored. Pass it "
            f"back: load(path, {noun}_rule={name.rpartition('.')[2]}(...))"
        )
    return CustomScore(given, noun, probe_scores)  # type: ignore[arg-type]


def _check_not_given(given: Any, stored: BuiltIn, noun: str) -> None:
    """One of our own rules may be passed back too, with any ``"auto"`` still in it."""
    if given is None or given == stored._name:
        return
    if isinstance(given, BuiltIn) and not is_custom(given) and given._name == stored._name:
        options = stored._options()
        if all(x == "auto" or x == options.get(name) for name, x in given._options().items()):
            return
    raise ValueError(
        f"the calibration's {noun} rule is {stored!r}, not {given!r}. Leave out {noun}_rule=, or "
        "calibrate again"
    )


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
    _put_probe(half.probe, half.custom, "probe", arrays)
    arrays["probe.logits"] = half.probe_logits
    return {
        "rule": _put_rule(half.rule),
        "class_conditional": half.class_conditional,
        "groups": _put_strata(half.strata, "labels", arrays),
        "search": half.rule._search and half.rule._search.settings(),
        "head": _put_head(half.head, arrays),
        "ball": _put_ball(half.ball, arrays),
        "backend": half.backend,
        "dtype": half.dtype.name,
        "seed": half.seed,
    }


def _get_labels(
    settings: _Settings, arrays: _Arrays, given_head: Any, given_rule: Any
) -> LabelCalibration:
    probe = _get_probe("probe", arrays)
    half = LabelCalibration(
        rule=_get_label_rule(settings, arrays, given_rule),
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
        head = half.head if half.head.is_opaque else capture(given_head, probe)
        backend = resolve("auto", kernel_request(head, None))
        half.check_same_head(PreparedHead(head, half.ball, backend, half.dtype))
    return half


def _get_label_rule(settings: _Settings, arrays: _Arrays, given: Any) -> LabelRule:
    search = settings["search"] and saved_search(settings["search"])
    name, options = settings["rule"]["name"], settings["rule"]["options"]
    rule: LabelRule
    if name == CustomLabelRule._name:
        custom = _get_custom(given, LabelScore, options["class"], arrays["probe.values"])
        rule = CustomLabelRule(custom)
    else:
        _check_not_given(given, rule := LABEL_RULES[name](**options), "label")
    return rule._with_search(search) if search else rule


def _put_head(head: BaseHead, arrays: _Arrays) -> _Settings:
    if head.is_opaque:
        return OpaqueForm.of(head)._asdict()
    if not isinstance(head, MlpHead):
        return {"kind": head.kind, "link": head.link}
    for index, layer in enumerate(zip(head.stack.weights, head.stack.biases, strict=True)):
        arrays[f"head.W{index}"], arrays[f"head.b{index}"] = layer
    names = {"classes": head.classes, "columns": head.columns} if head.classes else {}
    return {"layers": len(head.stack.weights), "link": head.link, **names}


def _get_head(settings: _Settings | None, arrays: _Arrays, given: Any, probe: Batch) -> BaseHead:
    settings = settings or OpaqueForm()._asdict()
    if "layers" in settings:
        weights, biases = (
            [arrays[f"head.{x}{i}"] for i in range(settings["layers"])] for x in "Wb"
        )
        if "classes" in settings:
            return MlpHead(
                ClassifierHead(weights, biases, settings["classes"], settings["columns"])
            )
        return MlpHead(Head(weights, biases, link=settings["link"]))
    if settings["kind"] == PerRowLinearHead.kind:
        return PerRowLinearHead(settings["link"], probe)
    if given is None:
        raise ValueError(
            "the calibration's head is not a plain stack of layers, so it was not stored. "
            "Pass it back: load(path, head=...)"
        )
    return OpaqueForm(**settings).capture(given, probe)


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
