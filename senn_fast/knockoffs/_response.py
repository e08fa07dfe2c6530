"""The response y, encoded so that neither class names nor units change a result."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories
from senn_fast._core.arrays import Array
from senn_fast._paths import losses
from senn_fast.knockoffs import _classes
from senn_fast.knockoffs._columns import standardise

Y_TYPES = "auto", "classes", "numbers"
N_FOLDS = 5


@dataclass(frozen=True)
class Response:
    """What the statistics predict.

    Attributes:
        given: y as it came, with each class in one spelling.
        classes: the sorted classes, or ``None`` for numbers.
        codes: each row's class, numbered by first appearance; all 0 for numbers.
        loss: the log-loss of the classes, or the squared loss of the standardised numbers.
    """

    given: np.ndarray
    classes: np.ndarray | None
    codes: Tensor
    loss: losses.Loss

    @classmethod
    def of(cls, y: Array, y_type: str, n_rows: int, device: torch.device) -> "Response":
        given = categories.labels(y, "y", n_rows, "row")
        _classes.check_none_missing(given, "y", y_type)
        given = _classes.in_one_spelling(given, y_type)
        distinct = np.unique(given)
        categories.check_class_count(distinct[:2])
        if y_type == "classes" or (y_type == "auto" and _classes.are_classes(distinct, n_rows)):
            categories.check_class_count(distinct)
            codes = torch.as_tensor(categories.by_first_appearance(given), device=device)
            return cls(given, distinct, codes, losses.of_classes(codes, torch.float32))
        if given.dtype.kind in "US":
            raise TypeError("y_type is 'numbers', but y holds strings")
        values = torch.as_tensor(given.astype(np.float64)[None], device=device)
        standardise(values)
        first_clear = (values[0].abs() > 0.1).byte().argmax()
        values *= values[0, first_clear].sign()  # so -y gives the same fit
        codes = torch.zeros(n_rows, dtype=torch.int64, device=device)
        return cls(given, None, codes, losses.Squared(values.float()))

    def squared(self) -> losses.Loss:
        """Return the squared loss of the numbers, or of the classes' centred indicators."""
        return losses.Squared(self.loss.targets - self.loss.targets.mean(1, keepdim=True))

    def against_the_rest(self) -> list["Response"]:
        """Return a yes-or-no response for each class. Two classes are one such response."""
        if self.classes is None:
            raise ValueError(
                "per_class=True needs classes, but y is a quantity. If its values are classes, "
                "pass y_type='classes'"
            )
        if len(self.classes) == 2:
            return [self]
        n, device = len(self.given), self.codes.device
        return [Response.of(self.given == label, "classes", n, device) for label in self.classes]

    def of_rows(self, rows: np.ndarray) -> "Response":
        """Return the response on some rows, among which each class must occur."""
        targets = self.loss.targets[:, rows]
        targets = targets - targets.mean() if self.classes is None else targets
        loss = replace(self.loss, targets=targets)
        return Response(self.given[rows], self.classes, self.codes[rows], loss)

    def folds(self, uniform: Tensor) -> Tensor:
        """Return each row's fold, stratified by class, given a uniform draw for each row.

        A class's only row is put in fold ``N_FOLDS``, which is never held out.
        """
        alone = self.codes.bincount()[self.codes] == 1
        order = (self.codes + uniform.double() + alone * 2**20).argsort()
        return torch.where(alone, N_FOLDS, order.argsort() % N_FOLDS)

    def indicators(self) -> Tensor:
        """Return the standardised numbers, or each sorted class's standardised indicator."""
        targets = self.given[None] if self.classes is None else self.given == self.classes[:, None]
        values = torch.as_tensor(targets.astype(np.float64), device=self.codes.device)
        standardise(values)
        return values

    def in_given_order(self, slopes: np.ndarray) -> np.ndarray:
        """Return ``(tasks, k)`` slopes of the loss's targets as those of y or its sorted classes.

        They are ``(k,)`` for numbers or the second of two classes, else ``(classes, k)``.
        """
        agreement = (self.indicators().float() @ self.loss.targets.T).numpy(force=True)
        return (
            slopes[agreement.argmax(1)] if len(slopes) > 1 else slopes[0] * np.sign(agreement[-1])
        )

    def encode(self, y: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the targets of the loss and of the slopes, for new rows of known classes."""
        if self.classes is None:
            given, targets = self.given.astype(np.float64), self.loss.targets
            sign = np.sign(np.cov(given, targets[0].numpy())[0, 1])
            values = torch.from_numpy((y[None] - given.mean()) / given.std())
            return (sign * values).float(), values
        indicators = y == self.classes[:, None]
        firsts = np.unique(self.given, return_index=True)[1]
        targets = self.loss.targets[:, firsts[indicators.argmax(axis=0)]]
        return targets, torch.from_numpy(indicators).double()
