"""The sets that ``predict`` returns, and the witnesses behind them."""

import math

import numpy as np

from senn_fast._devices import to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.arrays import Array
from senn_fast._inputs.targets import Concepts, position
from senn_fast._ops.engine import Engine
from senn_fast._ops.witnesses import KeptRows, Witnesses
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._explain import describe_change, name_of
from senn_fast.conformal._label_rules import softmax


class PredictionSets:
    """What ``ConformalPredictor.predict`` returns; users do not construct it.

    Attributes:
        concepts: bool ``(N, C)``, or ``None`` if concepts were not calibrated.
        labels: bool ``(N, M)``, or ``None`` if labels were not calibrated.
        guaranteed: whether the sets keep a promise, as all do but those of the label rules
            ``"transfer"``, ``"prototype"`` and ``"naive"``.
        radius: the radius that the label sets were searched within; ``None`` without a search.
        backend: the name of the backend that built the label sets; ``None`` without them.
    """

    def __init__(
        self, calibration: Calibration, engine: Engine | None, rows: Activations, alpha: float
    ) -> None:
        self._calibration, self._kept = calibration, KeptRows(rows)
        self._thresholds = thresholds = calibration.thresholds(alpha)
        concepts, labels = calibration.concepts, calibration.labels
        self._concepts = rows.new(rows.n_concepts if concepts else 0, bool)
        self._labels = rows.new(engine.head.n_labels if engine else 0, bool)

        def build(batch: Batch) -> None:
            if concepts:
                self._concepts[batch.rows] = concepts.sets(batch.values, thresholds.concepts)
            if labels and engine:
                self._labels[batch.rows] = labels.sets(engine, batch, thresholds.labels)
            self._kept.record(batch)

        calibration.run(build, rows, engine, "predict")
        self.concepts: Array = concepts and rows.kind.rows(
            self._concepts, calibration.concept_names
        )
        self.labels: Array = labels and rows.kind.rows(self._labels, calibration.label_names)
        self.guaranteed: bool = labels is None or labels.rule._guaranteed
        self._witnesses = None
        if labels and engine and (search := labels.rule._search(engine)):
            self._witnesses = Witnesses(engine, search, self._kept, self._labels, thresholds.labels)
        self.radius: float | None = thresholds.labels if self._witnesses else None
        self.backend: str | None = engine.backend.NAME if engine else None

    def __len__(self) -> int:
        return len(self._labels)

    def witness(self, row: int, label: int | str) -> Array:
        """Return the ``(C,)`` changed activations for which the head chooses a label of the set.

        Concepts that the change leaves alone keep their exact values. The result is float32 or
        float64, since half precision cannot hold so fine a change.
        """
        self._label_engine()
        if self._witnesses is None:
            raise ValueError("this label rule searches for no change; use label_rule='radius'")
        if self.radius == math.inf:
            raise ValueError("the calibrated radius is inf, so sets are full and have no witnesses")
        row = position(row, len(self), "row")
        index = position(label, self._labels.shape[1], "label", self._calibration.label_names)
        if not self._labels[row, index]:
            raise ValueError(
                f"label {label!r} is not in the set of row {row}, so it has no witness"
            )
        return self._kept.activations.like_a_row(self._witnesses.find(row, index))

    def explain(self, row: int) -> str:
        """Say why each label is in a row's set: ``"fish: predicted. seal: if fur 0.21 -> 0.58"``.

        Values are probabilities where the head or the ball is known to take the sigmoid, and
        activations otherwise. Without label sets, it lists the concept set.
        """
        row = position(row, len(self), "row")
        names = self._calibration.concept_names
        if self._calibration.labels is None:
            (inside,) = to_numpy(self._concepts[row]).nonzero()
            present = [name_of(j, "concept", names) for j in inside]
            return f"concepts: {', '.join(present) or 'none'}"
        if self.radius == math.inf:
            return "every label: the calibrated radius is inf"
        engine = self._label_engine()
        batch = self._kept.read(slice(row, row + 1))
        logits = engine.logits(batch)
        reasons: list[str] = []
        for label in np.argsort(-logits[0], kind="stable").tolist():
            if not self._labels[row, label]:
                continue
            if logits[0, label] == logits.max():
                reason = "tied with it" if reasons else "predicted"
            elif self._witnesses is None:
                reason = f"probability {softmax(logits)[0, label]:.2g}"
            else:
                changed = self._witnesses.find(row, label)
                reason = describe_change(batch.values[0], changed, names, engine.applies_sigmoid)
            reasons.append(f"{name_of(label, 'label', self._calibration.label_names)}: {reason}")
        return ". ".join(reasons) or "no label: the set is empty"

    def contains(self, concepts: Array) -> Array:
        """Return bool ``(N,)``: whether each row's concept set holds these concepts.

        For ``"weighted_l1"`` that is whether the whole vector scores within the threshold. For
        the other rules, it is whether every given concept is in ``self.concepts``.
        """
        half, rows = self._calibration.concept_half(), self._kept.activations
        truth = Concepts(concepts, rows, self._calibration.concept_names)
        result = rows.new(None, bool)

        def test(batch: Batch) -> None:
            self._kept.check(batch)
            given = truth.matrix(batch)
            result[batch.rows] = half.contains(batch.values, given, self._thresholds.concepts)

        rows.run(test, "contains")
        return rows.kind.rows(result)

    def _label_engine(self) -> Engine:
        """Raise unless labels were calibrated, and the head is still the calibrated one."""
        return self._calibration.label_half().engine(self.backend or "auto")

    def __repr__(self) -> str:
        halves = ("concepts", self._concepts), ("labels", self._labels)
        sizes = [f", {s.sum() / len(s):.2f} {noun} a row" for noun, s in halves if all(s.shape)]
        return f"PredictionSets({len(self)} rows{''.join(sizes)}, guaranteed={self.guaranteed})"
