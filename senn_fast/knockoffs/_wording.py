"""What ``summary()`` says of the knockoff filter."""

from typing import Any

import numpy as np

from senn_fast._core.quantile import as_fraction
from senn_fast.knockoffs import _summary
from senn_fast.knockoffs._columns import join_names
from senn_fast.knockoffs._decisions import min_discoveries, threshold

HIGH_MISMATCH, HIGH_LIKENESS, HIGH_SHRINKAGE = 1.5, 0.98, 0.1

_PROVISO = "provided that the knockoffs (each concept's synthetic negative controls) are accurate"


def of_knockoffs(selector: Any) -> _summary.Wording:
    info = selector.diagnostics_
    method = (
        f"{info.sampler} knockoffs, {selector.n_copies_} of each concept; "
        f"statistic {_summary.models(info)}"
    )
    cautions = _cautions(info, selector._names())
    wording = _summary.Wording(
        _PROVISO, _why_none(selector), "statistic", selector.statistics_, 1, method, cautions
    )
    if info.get("passed") is not None:
        wording = wording._replace(given=_summary.SCREENED)
    return wording._replace(chance=_chance(selector))


def _chance(selector: Any) -> str:
    """Say what the seed can change. One knockoff more or less above the threshold is a lot."""
    info = selector.diagnostics_
    if (n_draws := len(selector._evidence_.importances)) > 1:
        return (
            f"The result pools {n_draws} random draws of knockoffs. Another random_state can still "
            "change which of the weaker concepts are selected."
        )
    first_columns = np.unique(info.groups, return_index=True)[1]
    statistics = np.atleast_2d(selector.statistics_)
    n_compared = np.resize(info.get("n_compared", selector.n_copies_), len(statistics)).tolist()

    def n_selected(offset: int) -> int:
        thresholds = [
            threshold(w[first_columns], as_fraction(info.fdr), n_copies, offset=offset)
            for w, n_copies in zip(statistics, n_compared, strict=True)
        ]
        return int((statistics >= np.array(thresholds)[:, None]).any(0).sum())

    return (
        "Knockoffs are random, so another random_state can select other concepts, or none. Had one "
        f"more knockoff scored high, {n_selected(2)} would be selected; had one fewer, up to "
        f"{n_selected(0)}. n_draws=5 depends less on the seed. Trying seeds until a result pleases "
        "voids the guarantee."
    )


def _why_none(selector: Any) -> str:
    """Give the reason for the output in which the most concepts beat their knockoffs."""
    info, unit = selector.diagnostics_, _summary.unit(selector.diagnostics_)
    counts = [len(np.unique(info.groups[w > 0])) for w in np.atleast_2d(selector.statistics_)]
    n_positive, n_copies = max(counts), selector.n_copies_
    n_compared = np.resize(info.get("n_compared", n_copies), len(counts))[np.argmax(counts)]
    minimum = min_discoveries(as_fraction(info.fdr), int(n_compared))
    if info.get("passed") is not None and not info.passed.any():
        return (
            "On the rows that screened, no concept predicted y better than noise would. Either "
            "none matters, or the effects are too weak to show: more rows would help."
        )
    if not n_positive:
        return (
            "No concept predicted y better than its knockoffs did. Either none "
            "matters, or the effects are too weak to show: more rows would help."
        )
    advice = (
        "More rows would help, or a higher fdr. So would more n_copies or RandomizationSelector, "
        "if few concepts matter."
    )
    if n_positive < minimum:
        return (
            f"Only {n_positive} of the {unit} scored above their knockoffs, and at this rate "
            f"and n_copies={n_copies} no fewer than {minimum} can be selected. {advice}"
        )
    return (
        f"{n_positive} of the {unit} scored above their knockoffs, but too many knockoffs scored "
        f"as high for any {minimum} or more of them to be selected. {advice}"
    )


def _cautions(info: Any, names: np.ndarray) -> list[str]:
    cautions = []
    if info.get("passed") is not None:
        cautions.append(
            "Each concept is nearly a function of the rest, so a third of the rows screened them, "
            f"and at most {info.passed.sum(-1).max()} passed. Those were tested on the other rows, "
            "given each other and not given all: a selected one may stand for similar concepts, "
            "which another random_state would take in its place. Screening misses concepts that "
            "act only through interactions. sampler='copula' tests all, given all"
        )
    if info.sampler == "factor":
        cautions.append(
            f"The knockoffs are approximate: they take the concepts to be independent given "
            f"{info.n_factors} common factors, so a concept that often fires with one that matters "
            "may be selected too. Screening misses concepts that act only through interactions"
        )
    if info.mismatch > HIGH_MISMATCH:
        cautions.append(
            f"The knockoffs can be told from the real concepts (mismatch {info.mismatch:.1f}, "
            "where exact ones give 1). The FDR is then controlled only as far as the "
            "statistic's model fits y, which is what statistic='auto' is for"
        )
    if info.discrete and info.sampler not in ("custom", "factor"):
        cautions.append(
            "The knockoffs are approximate for concepts with many equal values, such as 0/1: "
            + join_names(info.discrete)
        )
    if info.shrinkage > HIGH_SHRINKAGE:
        cautions.append(
            "There are few rows for so many concepts, so the knockoffs rest on correlations that "
            f"were shrunk by {info.shrinkage:.0%}, and are approximate"
        )
    if (alike := info.likeness > HIGH_LIKENESS).any():
        cautions.append(
            "Some concepts are so well predicted by the others that they may be missed even if "
            f"they matter: {join_names(names[alike])}. Pass near-copies as groups"
        )
    return cautions
