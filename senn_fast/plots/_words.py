"""Options, as words for a reader who does not know the library."""

_RULES = {
    "radius": "the smallest change of concepts",
    "nonempty_lac": "probability (LAC), never empty",
    "lac": "probability (LAC)",
    "aps": "cumulative probability (APS)",
    "raps": "regularised cumulative probability (RAPS)",
    "saps": "rank and top probability (SAPS)",
    "logit_gap": "the gap to the top logit",
    "naive": "uncalibrated probability",
    "transfer": "a search within the concepts' threshold",
    "prototype": "a search towards a prototype",
    "custom": "a custom score",
    "multilabel": "a threshold on the outputs",
    "regression": "the absolute error",
    "recall": "the share of true concepts held",
    "joint": "the weakest true concept",
    "per_concept": "a threshold for each concept",
    "exclusive": "the gap to the leading alternative",
    "weighted_l1": "weighted L1 distance",
    "three_way": "present, absent or unsure",
    "interval": "the absolute error",
}
_POLICIES = {
    "uncertain": "least certain concept first",
    "margin": "widest swing first",
    "expected_change": "largest expected change first",
    "random": "random order",
}


def rule_in_words(name: str) -> str:
    """Return what a rule's sets are built by."""
    return _RULES.get(name, name)


def policy_in_words(name: str) -> str:
    """A user's own policy keeps its name."""
    return _POLICIES.get(name, name)


def sets_in_words(target: str, gives_intervals: bool) -> str:
    if target == "labels":
        return "intervals" if gives_intervals else "label sets"
    return "concept intervals" if gives_intervals else "concept sets"


def percent(share: float) -> str:
    """Return a level with all the digits that it was typed with, so that 0.9995 is not 100%."""
    return f"{round(100 * share, 10) + 0:.12g}%"


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count:,} {noun}s"
