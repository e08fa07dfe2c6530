"""A scorer as settings and arrays.

Exported programs and finished jobs know a calibration by a digest of these, in this order. So what
is written for a scorer of an earlier release must not change.
"""

from typing import Any, TypeAlias

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import files
from senn_fast._heads.saved import get_head, put_head
from senn_fast._inputs.activations import Batch
from senn_fast.conformal import rules
from senn_fast.conformal.calibrators.pools import as_class_conditional
from senn_fast.conformal.rules.base import Rule
from senn_fast.conformal.scorer import LabelScorer, Scorer

Settings: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, np.ndarray]

NO_SCORES: Settings = {"groups": []}
"""The settings of a calibrator that has none."""


def put_concepts(
    scorer: Scorer, one_per_row: bool, calibrator: Settings, arrays: Arrays
) -> Settings:
    settings = {"rule": _put_rule(scorer.rule), "one_per_row": one_per_row, **calibrator}
    if custom := scorer.rule._custom:
        _put_probe(scorer, "concept_probe", arrays)
        settings |= {"custom": custom.name, "seed": scorer.seed}
    return settings


def get_concepts(settings: Settings, arrays: Arrays, given_rule: Any) -> Scorer:
    rule = rules.saved_concept_rule(settings, given_rule)
    if rule._custom is None:
        return Scorer(rule)
    probe = _get_probe("concept_probe", arrays)
    scorer = Scorer(rule, settings["seed"], probe, arrays["concept_probe.values"])
    scorer.check()
    return scorer


def put_labels(scorer: LabelScorer, calibrator: Settings, arrays: Arrays) -> Settings:
    _put_probe(scorer, "probe", arrays)
    arrays["probe.logits"] = scorer.probe_logits
    search = scorer.rule._search
    return {
        "rule": _put_rule(scorer.rule),
        "class_conditional": scorer.class_conditional,
        **calibrator,
        "search": search and search.settings(),
        "head": put_head(scorer.head, arrays),
        "ball": _put_ball(scorer.ball, arrays),
        "backend": scorer.backend,
        "dtype": scorer.dtype.name,
        "seed": scorer.seed,
        **scorer.rule._saved(),
        **({"alpha_by_label": [*scorer.alpha_by_label.items()]} if scorer.alpha_by_label else {}),
        **({"key": scorer.key} if scorer.key else {}),
    }


def get_labels(settings: Settings, arrays: Arrays, given_head: Any, given_rule: Any) -> LabelScorer:
    probe = _get_probe("probe", arrays)
    scorer = LabelScorer(
        rule=rules.saved_label_rule(settings, given_rule),
        seed=settings["seed"],
        probe=probe,
        probe_scores=arrays.get("probe.values"),
        probe_logits=arrays["probe.logits"],
        class_conditional=as_class_conditional(settings["class_conditional"]),
        head=get_head(settings["head"], arrays, given_head, probe),
        ball=_get_ball(settings["ball"], arrays),
        backend=settings["backend"],
        dtype=np.dtype(settings["dtype"]),
        alpha_by_label=dict(settings.get("alpha_by_label", ())),
        key=settings.get("key"),
    )
    if given_head is not None:
        scorer.check_passed_back(given_head)
    return scorer


def key_of(scorer: LabelScorer) -> str:
    """Return what an exported program knows a scorer by, the same in every process."""
    if scorer.key:
        return scorer.key
    arrays: Arrays = {}
    return files.digest(put_labels(scorer, NO_SCORES, arrays), arrays)[:32]


def _put_rule(rule: Rule) -> Settings:
    return {"name": rule._name, "options": rule._options()}


def _put_probe(scorer: Scorer, prefix: str, arrays: Arrays) -> None:
    assert scorer.probe is not None
    arrays[f"{prefix}.rows"] = scorer.probe.values
    arrays |= {f"{prefix}.context{i}": values for i, values in enumerate(scorer.probe.context)}
    if scorer.probe_scores is not None:
        arrays[f"{prefix}.values"] = scorer.probe_scores


def _get_probe(prefix: str, arrays: Arrays) -> Batch:
    n_arrays = sum(name.startswith(f"{prefix}.context") for name in arrays)
    context = tuple(arrays[f"{prefix}.context{i}"] for i in range(n_arrays))
    return Batch(arrays[f"{prefix}.rows"], slice(0, len(arrays[f"{prefix}.rows"])), context)


def _put_ball(ball: Ball, arrays: Arrays) -> Settings:
    """Whatever may be infinite goes into the arrays, since JSON has no such number."""
    low, high = ball.bounds or (None, None)
    fields = {"tail_weight": ball.tail_weight, "cost": ball.cost, "low": low, "high": high}
    arrays |= {f"ball.{name}": np.array(x) for name, x in fields.items() if x is not None}
    limit = {} if ball.max_changes is None else {"max_changes": ball.max_changes}
    return {"space": ball.space, "k": ball.k, **limit}


def _get_ball(settings: Settings, arrays: Arrays) -> Ball:
    low, high = arrays.get("ball.low"), arrays.get("ball.high")
    return Ball(
        **settings,
        tail_weight=float(arrays["ball.tail_weight"]),
        cost=arrays.get("ball.cost"),
        bounds=None if low is None and high is None else (low, high),
    )
