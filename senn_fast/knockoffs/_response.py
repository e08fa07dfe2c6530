"""The response y, encoded so that neither class names nor units change a result."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories
from senn_fast._core.arrays import Array
from senn_fast._core.warn import warn
from senn_fast._paths import losses
from senn_fast.knockoffs._columns import standardise
from senn_fast.knockoffs._random import Stream

Y_TYPES = "auto", "classes", "numbers"
N_FOLDS = 5
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Response:
    """What the statistics predict.

    Attributes:
        given: y as it came.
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
        distinct = np.unique(given)
        categories.check_class_count(distinct[:2])
        if y_type == "classes" or (y_type == "auto" and _looks_like_classes(distinct, n_rows)):
            categories.check_class_count(distinct)
            codes = torch.as_tensor(categories.by_first_appearance(given), device=device)
            return cls(given, distinct, codes, losses.of_classes(codes, torch.float32))
        if given.dtype.kind in "US":
            raise TypeError("y_type is 'numbers', but y holds strings")
        values = torch.as_tensor(given.astype(np.float64)[None], device=device)
        standardise(values)
        values *= values[
            0, (values[0].abs() > 0.1).byte().argmax()
        ].sign()  # so -y gives the same fit
        codes = torch.zeros(n_rows, dtype=torch.int64, device=device)
        return cls(given, None, codes, losses.Squared(values.float()))

    def squared(self) -> losses.Loss:
        """Return the squared loss of the numbers, or of the classes' centred indicators."""
        return losses.Squared(self.loss.targets - self.loss.targets.mean(1, keepdim=True))

    def folds(self, stream: Stream) -> Tensor:
        """Return each row's fold, stratified by class.

        A class's only row is put in fold ``N_FOLDS``, which is never held out.
        """
        alone = self.codes.bincount()[self.codes] == 1
        order = (self.codes + stream.uniform(len(self.codes)).double() + alone * 2**20).argsort()
        return torch.where(alone, N_FOLDS, order.argsort() % N_FOLDS)

    def slopes(self, selected: Tensor) -> np.ndarray:
        """Return the slopes of a least-squares fit of y on standardised ``(k, n)`` columns.

        They are ``(k,)`` for numbers or the second of two classes, else ``(classes, k)``.
        """
        targets = self.given[None] if self.classes is None else self.given == self.classes[:, None]
        values = torch.as_tensor(targets.astype(np.float64), device=selected.device)
        standardise(values)
        return least_squares_slopes(selected @ selected.T, selected @ values.T)

    def encode(self, y: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor]:
        """Return a mask of the new rows of known classes, and their loss and slope targets."""
        if self.classes is None:
            given, targets = self.given.astype(np.float64), self.loss.targets
            sign = np.sign(np.cov(given, targets[0].numpy())[0, 1])
            values = torch.from_numpy((y[None] - given.mean()) / given.std())
            return np.ones(len(y), bool), (sign * values).float(), values
        if (y.dtype.kind in "US") != (self.classes.dtype.kind in "US"):
            raise ValueError("labels must be all numbers or all names, in every file")
        indicators = y == self.classes[:, None]
        known = indicators.any(axis=0)
        firsts = np.unique(self.given, return_index=True)[1]
        targets = self.loss.targets[:, firsts[indicators.argmax(axis=0)[known]]]
        return known, targets, torch.from_numpy(indicators[:, known]).double()


def least_squares_slopes(products: Tensor, with_targets: Tensor) -> np.ndarray:
    products.diagonal().mul_(1 + 1e-6)
    slopes = torch.linalg.solve(products, with_targets).T.numpy(force=True)
    return slopes[-1] if len(slopes) <= 2 else slopes


def _looks_like_classes(distinct: np.ndarray, n_rows: int) -> bool:
    if len(distinct) > 2 and categories.has_fractions(distinct):
        return False
    if len(distinct) <= max(_FEW_CLASSES, n_rows / 2):
        return True
    found = f"y has {len(distinct)} distinct values in {n_rows} rows, too many to be classes"
    if distinct.dtype.kind in "US":
        raise ValueError(f"{found}. If they are numbers, convert them; else pass y_type='classes'")
    warn(f"{found}, so it is fitted as a quantity. Pass y_type to say which it is")
    return False
