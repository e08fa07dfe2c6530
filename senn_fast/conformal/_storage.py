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
from senn_fast._inputs.targets import as_names
from senn_fast._kernels import resolve
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.versions import kernel_request, saved_search
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._mean_row import MeanRow
from senn_fast.conformal.calibrators import CALIBRATORS
from senn_fast.conformal.calibrators._base import Calibrator, QuantileRule
from senn_fast.conformal.calibrators._pools import as_class_conditional, pooling
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.conformal.scores import CONCEPT_RULES, LABEL_RULES
from senn_fast.conformal.scores._base import BuiltIn, ConceptScore, LabelRule, LabelScore
from senn_fast.conformal.scores._custom import CustomLabelRule, CustomScore, is_custom

FORMAT_VERSION = 4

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
        "context_columns": calibration.context_columns,
        "label_numbers": calibration.label_numbers,
        "concepts": calibration.concepts and _put_concepts(calibration.concepts, arrays),
        "labels": calibration.labels and _put_labels(calibration.labels, arrays),
    }
    if calibration.mean_row:
        arrays["activation_sums"], settings["rows_summed"] = calibration.mean_row
    if calibration.unit_share is not None:
        settings["unit_share"] = calibration.unit_share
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
    return from_parts(settings, arrays, head, label_rule, concept_rule), settings["alpha"]


def from_parts(
    settings: _Settings, arrays: _Arrays, head: Any, label_rule: Any, concept_rule: Any = None
) -> Calibration:
    n_rows = settings.get("rows_summed")
    return Calibration(
        n_concepts=settings["n_concepts"],
        columns=as_names(settings["columns"], "columns"),
        concept_names=as_names(settings["concept_names"], "concept_names"),
        label_names=as_names(settings["label_names"], "label_names"),
        concepts=settings["concepts"] and _get_concepts(settings["concepts"], arrays, concept_rule),
        labels=settings["labels"] and _get_labels(settings["labels"], arrays, head, label_rule),
        signatures=tuple(settings.get("signatures", ())),
        context_columns=tuple(x and tuple(x) for x in settings.get("context_columns", ())),
        label_numbers=tuple(settings.get("label_numbers") or ()) or None,
        mean_row=MeanRow(arrays["activation_sums"], n_rows) if n_rows else None,
        unit_share=settings.get("unit_share"),
    )


def digest_of_labels(target: LabelCalibration) -> str:
    arrays: _Arrays = {}
    return files.digest(_put_labels(target, arrays), arrays)


def _put_concepts(target: ConceptCalibration, arrays: _Arrays) -> _Settings:
    state = _put_calibrator(target.calibrator, "concepts", arrays)
    settings = {"rule": _put_rule(target.rule), "one_per_row": target.one_per_row, **state}
    if target.custom and target.probe:
        _put_probe(target.probe, target.custom, "concept_probe", arrays)
        settings |= {"custom": target.custom.name, "seed": target.seed}
    return settings


def _get_concepts(settings: _Settings, arrays: _Arrays, given: Any) -> ConceptCalibration:
    rule = CONCEPT_RULES[settings["rule"]["name"]](**settings["rule"]["options"])
    calibrator = _get_calibrator(rule, settings, "concepts", arrays)
    target = ConceptCalibration(calibrator, rule, settings["one_per_row"])
    if "custom" not in settings:
        _check_not_given(given, rule, "concept")
        return target
    custom = _get_custom(given, ConceptScore, settings["custom"], arrays["concept_probe.values"])
    probe = _get_probe("concept_probe", arrays)
    target = replace(target, custom=custom, probe=probe, seed=settings["seed"])
    target.check_same_score(target)
    return target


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


def _put_calibrator(calibrator: Calibrator, prefix: str, arrays: _Arrays) -> _Settings:
    settings, own = calibrator.state()
    arrays |= {f"{prefix}.{name}": values for name, values in own.items()}
    is_default = calibrator.name == SplitCalibrator.name
    return settings if is_default else {"calibrator": calibrator.name, **settings}


def _get_calibrator(
    rule: QuantileRule, settings: _Settings, prefix: str, arrays: _Arrays
) -> Calibrator:
    own = {name.removeprefix(f"{prefix}."): values for name, values in arrays.items()}
    kind = CALIBRATORS[settings.get("calibrator", SplitCalibrator.name)]
    return kind(rule).with_state(settings, own)


def _put_labels(target: LabelCalibration, arrays: _Arrays) -> _Settings:
    _put_probe(target.probe, target.custom, "probe", arrays)
    arrays["probe.logits"] = target.probe_logits
    return {
        "rule": _put_rule(target.rule),
        "class_conditional": target.class_conditional,
        **_put_calibrator(target.calibrator, "labels", arrays),
        "search": target.rule._search and target.rule._search.settings(),
        "head": _put_head(target.head, arrays),
        "ball": _put_ball(target.ball, arrays),
        "backend": target.backend,
        "dtype": target.dtype.name,
        "seed": target.seed,
    }


def _get_labels(
    settings: _Settings, arrays: _Arrays, given_head: Any, given_rule: Any
) -> LabelCalibration:
    probe, rule = _get_probe("probe", arrays), _get_label_rule(settings, arrays, given_rule)
    by_class = as_class_conditional(settings.get("class_conditional", False))
    pooled = pooling(rule, by_class, settings["seed"])
    target = LabelCalibration(
        rule=rule,
        class_conditional=by_class,
        calibrator=_get_calibrator(pooled, settings, "labels", arrays),
        head=_get_head(settings["head"], arrays, given_head, probe),
        ball=_get_ball(settings["ball"], arrays),
        backend=settings["backend"],
        dtype=np.dtype(settings["dtype"]),
        seed=settings["seed"],
        probe=probe,
        probe_logits=arrays["probe.logits"],
    )
    if given_head is not None:
        head = target.head if target.head.is_opaque else capture(given_head, probe)
        backend = resolve("auto", kernel_request(head, None))
        target.check_same_head(PreparedHead(head, target.ball, backend, target.dtype))
    return target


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
        return {"kind": head.kind, "link": head.link, "skips_masked": head.skips_masked}
    for index, layer in enumerate(zip(head.stack.weights, head.stack.biases, strict=True)):
        arrays[f"head.W{index}"], arrays[f"head.b{index}"] = layer
    names = {"classes": head.classes, "columns": head.columns} if head.classes else {}
    settings = {"link": head.link, "skips_masked": head.skips_masked, **names}
    return {"layers": len(head.stack.weights), **settings}


def _get_head(settings: _Settings | None, arrays: _Arrays, given: Any, probe: Batch) -> BaseHead:
    settings = settings or OpaqueForm()._asdict()
    if "layers" in settings:
        weights, biases = (
            [arrays[f"head.{x}{i}"] for i in range(settings["layers"])] for x in "Wb"
        )
        if "classes" in settings:
            stack: Head = ClassifierHead(weights, biases, settings["classes"], settings["columns"])
        else:
            stack = Head(weights, biases, link=settings["link"])
        head: BaseHead = MlpHead(stack)
    elif settings["kind"] == PerRowLinearHead.kind:
        head = PerRowLinearHead(settings["link"], probe)
    elif given is None:
        raise ValueError(
            "the calibration's head is not a plain stack of layers, so it was not stored. "
            "Pass it back: load(path, head=...)"
        )
    else:
        return OpaqueForm(**settings).capture(given, probe)
    head.skips_masked = settings.get("skips_masked", False)
    return head


def _put_ball(ball: Ball, arrays: _Arrays) -> _Settings:
    """Whatever may be infinite goes into the arrays, since JSON has no such number."""
    low, high = ball.bounds or (None, None)
    fields = {"tail_weight": ball.tail_weight, "cost": ball.cost, "low": low, "high": high}
    arrays.update({f"ball.{name}": np.array(x) for name, x in fields.items() if x is not None})
    limit = {} if ball.max_changes is None else {"max_changes": ball.max_changes}
    return {"space": ball.space, "k": ball.k, **limit}


def _get_ball(settings: _Settings, arrays: _Arrays) -> Ball:
    low, high = arrays.get("ball.low"), arrays.get("ball.high")
    return Ball(
        **settings,
        tail_weight=float(arrays["ball.tail_weight"]),
        cost=arrays.get("ball.cost"),
        bounds=None if low is None and high is None else (low, high),
    )
