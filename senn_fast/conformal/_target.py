"""What the calibrations of concepts and of labels have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from senn_fast._core.warn import warn
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.targets import Names
from senn_fast.conformal.calibrators._base import Calibrator, Thresholds
from senn_fast.conformal.calibrators._sorted_scores import SortedScores


@dataclass(eq=False)
class TargetCalibration(ABC):
    """A rule, its settings, and the calibrator that holds its scores."""

    noun: ClassVar[str]
    calibrator: Calibrator

    def with_calibrator(self, calibrator: Calibrator) -> Self:
        return replace(self, calibrator=calibrator)

    def thresholds(self, alpha: float, given: GroupsAndWeights, names: Names) -> Thresholds:
        """Return those of some new rows, with a warning if any of their sets will be full."""
        thresholds = self.calibrator.thresholds(alpha, given)
        if not thresholds.may_be_infinite:
            return thresholds
        reasons = self.calibrator.why_infinite(
            alpha, given, lambda scores: self._why_infinite(scores, alpha, names)
        )
        for group, reason in list(reasons.items())[:1]:
            where = "" if group is None else f"in group {group!r}, "
            what = reason.replace("some thresholds", f"some {self.noun} thresholds")
            more = f". {len(reasons) - 1} more groups also have too few rows" * (len(reasons) > 1)
            warn(where + what + more)
        return thresholds

    @abstractmethod
    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str: ...

    def empty_calibrator(self) -> Calibrator:
        return type(self.calibrator)(self.calibrator.rule)

    def _with_batches(self, parts: dict[int, Calibrator]) -> Self:
        """Return it with the scores of batches alone, given by their first rows."""
        in_order = [parts[first] for first in sorted(parts)]
        return self.with_calibrator(self.empty_calibrator().merge(in_order))
