"""The projection onto the changes that are allowed."""

from __future__ import annotations

from senn_fast._core.lazy import torch
from senn_fast._search.region import TINY


def project(
    point: torch.Tensor,
    radius: torch.Tensor,
    down: torch.Tensor,
    up: torch.Tensor,
    metric: torch.Tensor,
) -> torch.Tensor:
    """Return the point of the L1 ball and the box that minimises ``sum (x - point)**2 / metric``.

    It is ``clip(|point| - t * metric, 0, limit)``, signed, for the least ``t >= 0`` that fits the
    ball. The size is piecewise linear in ``t``, so Newton's method ends on the exact root; a
    bracket catches the steps that the limits throw off.
    """
    length, limit = point.abs(), torch.where(point > 0, up, -down)
    shrink, zeros = torch.zeros_like(radius), torch.zeros_like(point)
    below, above = shrink, (length / metric).amax(1)
    done = torch.zeros_like(radius, dtype=torch.bool)
    for _ in range(64):
        rest = length - shrink[:, None] * metric
        kept = rest.clamp(zeros, limit)
        excess = kept.sum(1) - radius
        done |= (excess.abs() <= 1e-5 * radius) | ((shrink == 0) & ~(excess > 0))
        below = torch.where(done | (excess > 0), shrink, below)
        if done.all():
            break
        above = torch.where(excess > 0, above, shrink)
        unclipped = kept.sign() * (limit - kept).sign()  # 0 or 1; comparisons are slower
        newton = shrink + excess / (metric * unclipped).sum(1)
        guess = torch.where((below < newton) & (newton < above), newton, (below + above) / 2)
        shrink = torch.where(done, shrink, guess)
    kept = (length - below[:, None] * metric).clamp(zeros, limit)
    fit = (radius / kept.sum(1).clamp_min(TINY)).clamp_max(1)  # takes off the rounding
    return point.sign() * kept * fit[:, None]
