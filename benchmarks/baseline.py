"""What a careful user would write in torch: the baselines that the benchmarks are set against."""

import math

import torch


def topk_and_gather(activations, concepts, k):
    """The top-k score at ``tail_weight=0``, for (N,) or (N, C) concepts."""
    values, index = torch.topk(activations, k, dim=1)
    truth = index == concepts[:, None] if concepts.ndim == 1 else concepts.gather(1, index)
    return (truth.float() - values.sigmoid()).abs().sum(1)


def adaptive_search(head, activations, context=(), steps=60, rows_per_batch=256):
    """The (N, M) radii found by projected gradient with a radius that adapts.

    This is the fast minimum-norm attack of Pintor et al. (2021) in the L1 norm, batched over
    every (row, label) pair.
    """
    batches = zip(*(x.split(rows_per_batch) for x in (activations, *context)), strict=True)
    return torch.cat([_search_all_labels(head, inputs, steps) for inputs in batches])


def adaptive_scores(head, activations, labels, context=(), steps=60):
    """The same search's (N,) radii of one label in each row: what calibrates it."""
    n_labels = head(*(x[:1] for x in (activations, *context))).shape[1]
    target = torch.eye(n_labels, dtype=torch.bool)[labels]
    batches = zip(*(x.split(1024) for x in (target, activations, *context)), strict=True)
    return torch.cat([_search(head, own, start, rest, steps) for own, start, *rest in batches])


def _search_all_labels(head, inputs, steps):
    activations, n_labels = inputs[0], head(*(x[:1] for x in inputs)).shape[1]
    start, *context = (x.repeat_interleave(n_labels, dim=0) for x in inputs)
    target = torch.eye(n_labels, dtype=torch.bool, device=start.device).repeat(len(activations), 1)
    return _search(head, target, start, context, steps).view(-1, n_labels)


def _search(head, target, start, context, steps):
    delta = torch.zeros_like(start)
    best = start.new_full((len(start),), math.inf)
    radius = torch.zeros_like(best)
    for step in range(steps):
        decay = (1 + math.cos(math.pi * step / steps)) / 2
        step_size, growth = 0.05 + 1.95 * decay, 0.001 + 0.2 * decay
        lead, gradient = _lead_and_gradient(head, start + delta, target, context)
        size, wins = delta.abs().sum(1), lead >= 0
        best = torch.where(wins, torch.minimum(best, size), best)
        to_boundary = -lead / gradient.abs().amax(1).clamp_min(1e-12)
        farther = torch.where(best.isinf(), size + to_boundary, radius) * (1 + growth)
        radius = torch.where(wins, torch.minimum(radius * (1 - growth), best), farther)
        direction = gradient / gradient.norm(dim=1, keepdim=True).clamp_min(1e-12)
        delta = _project(delta + step_size * direction, radius)
    return best


def fixed_radius_search(head, activations, radius, context=(), steps=20):
    """The (N, M) labels that projected gradient reaches within one radius: all that a set needs."""
    n_labels = head(*(x[:1] for x in (activations, *context))).shape[1]
    start, *context = (x.repeat_interleave(n_labels, dim=0) for x in (activations, *context))
    target = torch.eye(n_labels, dtype=torch.bool).repeat(len(activations), 1)
    delta, found = torch.zeros_like(start), torch.zeros(len(start), dtype=torch.bool)
    radii = torch.full((len(start),), radius)
    for step in range(steps):
        lead, gradient = _lead_and_gradient(head, start + delta, target, context)
        found |= lead >= 0
        direction = gradient / gradient.norm(dim=1, keepdim=True).clamp_min(1e-12)
        delta = _project(delta + 2 * radius * (1 - step / steps) * direction, radii)
    return found.view(-1, n_labels)


def dialogues(head, activations, answered, threshold, max_questions=10):
    """Each row's number of questions and its last set, by the logit gap and the expected change.

    ``answered`` is (N, C): what each activation becomes once its concept has been asked about.
    """
    activations, asked = activations.clone(), torch.zeros_like(activations, dtype=torch.bool)
    sets = torch.empty(len(activations), head(activations[:1]).shape[1], dtype=torch.bool)
    rows = torch.arange(len(activations))
    for step in range(max_questions + 1):
        logits = head(points := activations[rows].requires_grad_())
        top = logits.topk(2).values
        sets[rows] = top[:, :1] - logits <= threshold
        is_open = top[:, 0] - top[:, 1] <= threshold
        if step == max_questions or not is_open.any():
            break
        (gradient,) = torch.autograd.grad((top[:, 0] - top[:, 1]).sum(), points)
        rows = rows[is_open]
        concepts = gradient[is_open].abs().masked_fill(asked[rows], -1).argmax(1)
        activations[rows, concepts], asked[rows, concepts] = answered[rows, concepts], True
    return asked.sum(1), sets


def _lead_and_gradient(head, points, target, context=()):
    logits = head(points.requires_grad_(), *context)
    lead = logits[target] - logits.masked_fill(target, -math.inf).amax(1)
    return lead.detach(), torch.autograd.grad(lead.sum(), points)[0]


def _project(points, radius):
    """Project each row onto its L1 ball by sorting (Duchi et al. 2008)."""
    ordered = points.abs().sort(dim=1, descending=True).values
    counts = torch.arange(1, points.shape[1] + 1, device=points.device)
    shrink = ((ordered.cumsum(1) - radius[:, None]) / counts).amax(1, keepdim=True).clamp_min(0)
    return points.sign() * (points.abs() - shrink).clamp_min(0)
