"""Categorical concepts as one logit for each state, and the way back to their probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_FLOOR = 1e-12
"""Added to each state's probability, so that a group of zeros becomes uniform and not NaN."""


class Renormalise(nn.Module):
    """Scales the probabilities of each categorical concept's states to sum to 1.

    Args:
        widths: each concept's number of columns. One with a single column is left as it is.
    """

    membership: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = torch.tensor(widths)
        membership = torch.eye(len(sizes)).repeat_interleave(sizes, 0)[:, sizes > 1]
        self.register_buffer("membership", membership)

    def forward(self, probabilities: Tensor) -> Tensor:
        membership = self.membership.to(probabilities)
        is_state = membership.sum(1)
        floored = probabilities + _FLOOR * is_state
        return floored / (floored @ membership @ membership.T + (1 - is_state))


def state_logits(logits: Tensor, widths: Sequence[int]) -> Tensor:
    """Return the logit of each column's probability, given the model's own concept logits."""
    parts = logits.split(list(widths), 1)
    return torch.cat([part if part.shape[1] == 1 else _log_odds(part) for part in parts], 1)


def _log_odds(logits: Tensor) -> Tensor:
    """Return ``logit(softmax(logits))``, finite even where the top probability rounds to 1."""
    log_p = logits.log_softmax(1)
    top = log_p.argmax(1, keepdim=True)
    of_others = log_p.scatter(1, top, -torch.inf).logsumexp(1, keepdim=True)
    return log_p - torch.log1p(-log_p.exp()).scatter(1, top, of_others)
