"""GLM losses. Scores (linear predictors) and means are ``(problems, tasks, rows)``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Loss(ABC):
    """A negative log-likelihood, whose gradient in the scores is ``means - targets``.

    Attributes:
        targets: ``(tasks, rows)``.
    """

    targets: Tensor

    @abstractmethod
    def inverse_link(self, scores: Tensor) -> Tensor:
        """Return the targets that the scores predict."""

    @abstractmethod
    def link(self, means: Tensor) -> Tensor:
        """Return scores that predict these means."""

    @abstractmethod
    def values(self, scores: Tensor) -> Tensor:
        """Return each row's loss."""

    @abstractmethod
    def dual_values(self, means: Tensor) -> Tensor:
        """Return each row's term of the dual objective; NaN where no score has that mean."""

    @abstractmethod
    def curvatures(self, means: Tensor) -> Tensor:
        """Return each row's second derivative, or a scalar approximation of its Hessian."""

    def intercept_step(self, means: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Newton step of the intercepts, and the means after it, to first order.

        The residuals of those means sum to 0, as a dual point's must.
        """
        curvatures = self.curvatures(means)[:, None]
        shift = ((self.targets - means) @ weights[..., None]) / (curvatures @ weights[..., None])
        return shift[..., 0], means.addcmul(curvatures, shift)


class Squared(Loss):
    def inverse_link(self, scores: Tensor) -> Tensor:
        return scores

    def link(self, means: Tensor) -> Tensor:
        return means

    def values(self, scores: Tensor) -> Tensor:
        return (self.targets - scores).square().sum(1) / 2

    def dual_values(self, means: Tensor) -> Tensor:
        return ((self.targets - means) * (self.targets + means)).sum(1) / 2

    def curvatures(self, means: Tensor) -> Tensor:
        return torch.ones_like(means[:, 0])


class Logistic(Loss):
    """One task, with targets of 0 and 1."""

    def inverse_link(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def link(self, means: Tensor) -> Tensor:
        return means.logit()

    def values(self, scores: Tensor) -> Tensor:
        return -torch.nn.functional.logsigmoid(scores * (2 * self.targets - 1))[:, 0]

    def dual_values(self, means: Tensor) -> Tensor:
        return _entropy(means) + _entropy(1 - means)

    def curvatures(self, means: Tensor) -> Tensor:
        return (means * (1 - means))[:, 0] + torch.finfo(means.dtype).eps


class Multinomial(Loss):
    """One task for each class, with one-hot targets."""

    def inverse_link(self, scores: Tensor) -> Tensor:
        return scores.softmax(1)

    def link(self, means: Tensor) -> Tensor:
        logs = means.log()
        return logs - logs.mean(1, keepdim=True)

    def values(self, scores: Tensor) -> Tensor:
        return -(scores.log_softmax(1) * self.targets).sum(1)

    def dual_values(self, means: Tensor) -> Tensor:
        return _entropy(means)

    def curvatures(self, means: Tensor) -> Tensor:
        """Return the Hessian's largest diagonal entry: at least half its largest eigenvalue."""
        top = means.amax(1)
        return top * (1 - top) + torch.finfo(means.dtype).eps

    def intercept_step(self, means: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        weighted = means * weights[:, None]
        totals = weighted.sum(2).double()
        hessian = totals.diag_embed() - (weighted @ means.mT).double()
        # Adding one number to all intercepts changes nothing; the constant rules that out.
        excess = (weights @ self.targets.T).double() - totals
        shift = torch.linalg.solve_ex(hessian + 1 / len(self.targets), excess)[0].to(means.dtype)
        change = torch.sub(1 + shift[..., None], shift[:, None] @ means, out=weighted)
        return shift, change.mul_(means)


def _entropy(means: Tensor) -> Tensor:
    return -(means * (means + torch.finfo(means.dtype).tiny).log()).sum(1)


def of_classes(codes: Tensor, dtype: torch.dtype) -> Loss:
    """Return the log-loss of classes 0, 1, ..., each of which occurs."""
    one_hot = torch.nn.functional.one_hot(codes).T.to(dtype).contiguous()
    return Logistic(one_hot[1:]) if len(one_hot) == 2 else Multinomial(one_hot)
