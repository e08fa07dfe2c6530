"""A saved calibration at one ``alpha``: what a worker needs to build sets, without the scores."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._core import files, options
from senn_fast._core.warn import warn
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.population import Population
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal import _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._strata import Strata, Thresholds
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._shards import Inputs
from senn_fast.jobs._source import PathLike


@dataclass(frozen=True)
class Cutoffs:
    calibration: Calibration
    alpha: float
    thresholds: tuple[Thresholds | None, Thresholds | None]
    backend: str

    @classmethod
    def read(cls, path: PathLike, alpha: float | None, backend: str) -> "Cutoffs":
        whole, own_alpha = _storage.load(Path(path).expanduser(), None, mapped=True)
        if whole.strata.is_grouped or whole.strata.is_weighted:
            raise ValueError(
                f"{path} was calibrated with groups or weights, which a job does not read. Load it "
                "with ConformalPredictor.load, and predict a batch at a time"
            )
        alpha = options.miscoverage(own_alpha if alpha is None else alpha)
        thresholds = whole.thresholds(alpha, Population(Activations(np.empty((0, 1)))))
        concepts = whole.concepts and replace(whole.concepts, strata=Strata())
        labels = whole.labels and replace(whole.labels, strata=Strata())
        light = replace(whole, concepts=concepts, labels=labels)
        return cls(light, alpha, thresholds, options.choice(backend, "backend", _kernels.NAMES))

    def for_job(self, inputs: Inputs, tasks: Runner) -> "Cutoffs":
        """Check the activations, and settle on one backend for all workers."""
        if inputs.activations.n_rows:
            opening = inputs.opening()
            with inputs.shards[0].naming_rows(0):
                self.calibration.check_rows(opening)
        if (half := self.calibration.labels) is None:
            return self
        chosen = set(tasks.ask_all(half.backend_for, self.backend))
        backend = chosen.pop() if len(chosen) == 1 else "numba" if "numba" in chosen else "native"
        if backend != half.backend:
            warn(half.caution(backend))
        return replace(
            self, calibration=replace(self.calibration, labels=replace(half, backend=backend))
        )

    def engine(self) -> PreparedHead | None:
        half = self.calibration.labels
        return half.prepared(half.backend) if half else None

    def settings(self) -> dict[str, Any]:
        """What fixes the sets."""
        settings, arrays = _storage.parts(self.calibration, 0.5)
        own = {f"threshold{i}": t.at(slice(0, 1)) for i, t in enumerate(self.thresholds) if t}
        return {"alpha": self.alpha, "calibration": files.digest(settings, arrays | own)}
