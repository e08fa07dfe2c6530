"""A classifier that abstains, with a bound on the error of the rows that it accepts."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core import options, tables
from senn_fast._core.arrays import Array, flattened
from senn_fast._core.devices import to_numpy
from senn_fast._core.text import printable_name
from senn_fast._inputs.groups_and_weights import Group
from senn_fast._inputs.schema import Schema, Truth
from senn_fast.conformal import storage
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators import learn_then_test
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.faces import arguments_of, as_call, as_table, calibrated
from senn_fast.conformal.rules.base import LabelScore
from senn_fast.conformal.rules.gate import Gate, GateEvaluation
from senn_fast.conformal.settings import Settings

_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Decisions:
    """What ``SelectivePredictor.predict`` returns.

    Attributes:
        label: ``(N,)``, the head's choice for every row, accepted or not. It is an index, a name
            or a classifier's class, as the labels at ``calibrate`` were.
        accepted: bool ``(N,)``.
    """

    label: Array
    accepted: Array

    def _repr_html_(self) -> str:
        label, accepted = (to_numpy(flattened(x, "decisions")) for x in (self.label, self.accepted))
        ids = getattr(self.accepted, "index", range(len(accepted)))
        shown = zip(ids[:_ROWS_SHOWN], label.tolist()[:_ROWS_SHOWN], accepted, strict=False)
        lines = [(str(row), str(own), "yes" if is_in else "no") for row, own, is_in in shown]
        caption = f"{accepted.sum()} of {len(accepted)} rows accepted"
        return tables.as_html([("row", "label", "accepted"), *lines], caption)


class SelectivePredictor:
    """Accepts the head's label for some rows, so that at most ``max_error`` of those are wrong.

    The bound holds with probability ``confidence`` over calibrations, for rows that are drawn
    independently from the distribution of the calibration rows. The method is Learn then Test
    (Angelopoulos et al. 2021).

    Args:
        max_miss: as in ``{"melanoma": 0.05}``. At most that share of each such label's rows are
            accepted as another label. All bounds hold together with probability ``confidence``.
        score: what ranks the rows. ``"probability"`` is that of the head's choice, and
            ``"radius"`` that of the nearest other label. With a ``LabelScore``, it is the lowest
            score among the other labels.

    The other arguments are those of ``ConformalPredictor``. ``max_error``, ``confidence`` and
    ``backend`` are read at every call.
    """

    def __init__(
        self,
        head: Any,
        max_error: float = 0.05,
        confidence: float = 0.95,
        *,
        max_miss: Mapping[Any, float] | None = None,
        score: str | LabelScore = "probability",
        ball: Ball | None = None,
        concept_names: Sequence[str] | None = None,
        label_names: Sequence[str] | None = None,
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        backend: str = "auto",
    ) -> None:
        self.head, self.max_error, self.confidence = head, max_error, confidence
        self.max_miss, self.score, self.ball = max_miss, score, ball
        self.concept_names, self.label_names = concept_names, label_names
        self.random_state, self.backend = random_state, backend
        self._calibration: Calibration | None = None
        checked = self._settings()
        self.max_error, self.confidence = self._level().alpha, options.confidence(confidence)
        self.concept_names, self.label_names = checked.concept_names, checked.label_names

    def _settings(self) -> Settings:
        if self.head is None:
            raise TypeError("a SelectivePredictor needs a head")
        options.shares_by_label(self.max_miss, "max_miss")
        score = self.score
        if not isinstance(score, LabelScore):
            options.choice(score, "score, unless it is a LabelScore,", ("probability", "radius"))
        by_probability = score == "probability"
        settings = Settings.checked(self, "lac" if by_probability else score)
        return replace(settings, label_rule=Gate(settings.label_rule, by_probability))

    def calibrate(
        self,
        activations: Array,
        *,
        labels: Array,
        context: Array | None = None,
        logits: Array | None = None,
        groups: Array | None = None,
    ) -> Self:
        """Calibrate on held-out rows, and return ``self``. It warns if no row can be accepted.

        The arguments are those of ``ConformalPredictor.calibrate``. With ``groups``, each has a
        threshold of its own, and keeps the bound with probability ``confidence``.
        """
        truth = Truth(labels=labels)
        unfitted, rows = self._settings().open(activations, context, groups, None, truth, logits)
        schema, scorer = unfitted.schema, unfitted.label_scorer(self.backend)
        max_miss = schema.by_index(options.shares_by_label(self.max_miss, "max_miss"), "max_miss")
        gate = scorer.rule._replaced(
            label_values=_label_values(schema, labels), max_miss=list(max_miss.items())
        )
        calibration = unfitted.anew_with(replace(scorer, rule=gate)).fit(rows, self.backend)
        calibration.warn_of_poor_sets(self._level(), self.backend, rows)
        self._calibration = calibration
        return self

    def predict(
        self, activations: Array, *, context: Array | None = None, groups: Array | None = None
    ) -> Decisions:
        """Return each row's label, and whether it is accepted."""
        frozen = self._calibrated().at(self._level(), self.backend)
        rows = frozen.schema.read(activations, context, groups)
        outputs = frozen.compute(rows.activations, frozen.thresholds_of(rows.strata))
        labels, kind = outputs["label"], rows.activations.kind
        if (values := self._gate().label_values) is not None:
            labels = np.array(values)[to_numpy(labels)]
            if labels.dtype.kind == "U" and kind.library != "pandas":  # tensors hold no names
                return Decisions(labels, kind.rows(outputs["accepted"]))
        return Decisions(kind.rows(labels), kind.rows(outputs["accepted"]))

    def evaluate(
        self,
        activations: Array,
        *,
        labels: Array,
        context: Array | None = None,
        groups: Array | None = None,
    ) -> GateEvaluation:
        """Return how many rows it accepts, and their error, on rows that it has not seen.

        With ``groups`` it gives them for each group too, whether the calibration had groups or not.
        """
        given = activations, context, groups, None, Truth(labels=labels)
        return self._calibrated().evaluate(self._level(), self.backend, *given)

    @property
    def threshold(self) -> float | dict[Group, float]:
        """Rows whose ``score`` is above this are accepted. It is ``inf`` if none are.

        With groups, it is a dict of each one's.
        """
        calibration, by_group = self._calibrated(), {}
        for group in calibration.groups or [None]:
            threshold = calibration.thresholds(self._level(), group, None)["labels"][0].item()
            if self._gate().by_probability and threshold < math.inf:
                threshold = 1 / (1 + math.exp(-threshold))
            by_group[group] = threshold
        return by_group.get(None, by_group)

    def summary(self) -> str:
        """Say how many of the calibration rows it accepts, or why it accepts none."""
        lines, max_miss = [], self._gate().named_max_miss(self._calibrated().schema.label_names)
        for group, scores in self._confidences().items():
            text = learn_then_test.summary(scores, self._level(), max_miss)
            lines.append(text if group is None else f"{printable_name(str(group))}: {text}")
        return "\n".join(lines)

    def as_module(self, *, group: Any = None) -> Any:
        """Return an ``nn.Module`` for ``torch.export``, ``torch.compile`` and ONNX.

        Called as ``module(activations, *context)``, it returns ``(label, accepted)``. A label that
        ``predict`` gives as a name is an index here. A row with NaN or infinity is not accepted.

        Args:
            group: that of the rows to be served, if the calibration's rows had any.
        """
        return self._calibrated().at(self._level(), self.backend).as_module(group, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a safetensors file. If that fails, an old file stays whole."""
        storage.save(path, storage.GATE, *storage.parts(self._calibrated(), self._level()))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        head: Any = None,
        *,
        score: str | LabelScore | None = None,
        backend: str = "auto",
    ) -> Self:
        """Read what ``save`` wrote. It needs ``head`` and ``score`` where a calibration does."""
        saved = storage.SavedFile.read(path, [storage.GATE])
        return cls._from_calibration(*saved.calibration(head, score), head, backend)

    @classmethod
    def _from_calibration(
        cls, calibration: Calibration, level: Level, head: Any, backend: str
    ) -> Self:
        assert level.confidence is not None
        gate = cls(
            max_error=level.alpha,
            confidence=level.confidence,
            score=calibration.label_scorer().rule._public,
            **arguments_of(calibration, head, backend),
        )
        gate._calibration = calibration
        gate.max_miss = gate._gate().named_max_miss(calibration.schema.label_names) or None
        return gate

    def _calibrated(self) -> Calibration:
        return calibrated(self._calibration)

    def _gate(self) -> Gate:
        return cast(Gate, self._calibrated().label_scorer().rule)

    def _confidences(self) -> Mapping[Group, SortedScores]:
        return cast(SplitCalibrator, self._calibrated().targets["labels"].calibrator).scores

    def _level(self) -> Level:
        return Level(
            options.share(self.max_error, "max_error", "accepted rows that may be wrong, as 0.05"),
            options.confidence(self.confidence),
        )

    def _described(self) -> dict[str, str]:
        levels = {"max_error": str(self.max_error), "confidence": str(self.confidence)}
        if self.max_miss:
            levels["max_miss"] = f"{self.max_miss!r:.80}"
        return levels | {"score": repr(self.score)}

    def __repr__(self) -> str:
        return as_call(self, self._described(), self._calibration)

    def _repr_html_(self) -> str:
        return as_table(self, self._described(), self._calibration)


def _label_values(schema: Schema, labels: Array) -> list[Any] | None:
    """Return what stands for each label among the given ones, or ``None`` if its index does."""
    (first,) = to_numpy(flattened(labels, "labels")[:1]).tolist()
    classes = schema.label_numbers or schema.classes
    if isinstance(first, str):
        return list(schema.label_names or ())
    return None if not classes or isinstance(classes[0], str) else list(classes)
