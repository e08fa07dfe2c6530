"""Whether two calibrations were made with the same settings, so that their scores can be pooled."""

from typing import Any

import numpy as np

from senn_fast._core.columns import check_columns
from senn_fast._heads import OpaqueForm
from senn_fast._heads.mlp import MlpHead
from senn_fast._kernels.constants import MASKED
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.scorer import LabelScorer


def check_alike(first: Calibration, other: Calibration) -> None:
    mine, theirs = _settings(first), _settings(other)
    for name in mine | theirs:
        if mine.get(name) != theirs.get(name):
            raise ValueError(
                f"the calibrations differ in {name}, so their scores cannot be pooled: "
                f"{mine.get(name)!r:.200} and {theirs.get(name)!r:.200}"
            )
    ours, others = first.schema, other.schema
    check_columns(others.columns, ours.columns, "one calibration", "another's", same_input=True)
    for own, given in zip(ours.context_columns, others.context_columns, strict=False):
        check_columns(given, own, "one calibration's context", "another's")
    if len({ours.label_numbers, others.label_numbers} - {None}) > 1:
        raise ValueError("the calibrations read numbers in labels= as different labels")
    if None not in (shares := (ours.unit_share, others.unit_share)) and shares.count(1) == 1:
        raise ValueError("one calibration had logits as its activations, and one probabilities")
    for name, (scorer, _) in first.targets.items():
        scorer.check_same_as(other.targets[name].scorer)


def _settings(calibration: Calibration) -> dict[str, Any]:
    schema = calibration.schema
    settings: dict[str, Any] = {
        "the number of concepts": schema.n_concepts,
        "concept_names": schema.concept_names,
        "label_names": schema.label_names,
        "concept_rule": None,
        "label_rule": None,
        "having groups": schema.has_groups,
        "the columns of groups": schema.group_columns,
        "having weights": schema.has_weights,
    }
    for name, (scorer, _) in calibration.targets.items():
        noun, rule = name.removesuffix("s"), scorer.rule
        settings[f"{noun}_rule"] = rule._name, rule._options()
        settings[f"the {noun} score"] = rule._custom and rule._custom.name
    if not schema.n_labels:
        return settings
    labels = calibration.label_scorer()
    return settings | {
        "task": schema.task,
        "ball": labels.ball,
        "class_conditional": labels.class_conditional,
        "alpha_by_label": labels.alpha_by_label,
        "backend": labels.backend,
        "precision": labels.dtype.name,
        "the head's kind": OpaqueForm.of(labels.head)._replace(skips_masked=False),
        "the room for masked labels": labels.head.skips_masked and _has_mask(labels),
        "the search": labels.rule._search,
        "context": [form.shape for form in schema.context_forms],
    }


def _has_mask(scorer: LabelScorer) -> bool:
    head = scorer.head
    values = head.layers.biases[-1] if isinstance(head, MlpHead) else scorer.probe_logits
    return bool(values.size and np.ptp(values, axis=-1).max() > MASKED)
