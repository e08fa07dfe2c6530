"""The guarantee of each rule and each setting, in plain sentences."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from senn_fast._inputs import tasks
from senn_fast._report.subject import Subject
from senn_fast.conformal.calibrators.pools import CLUSTERED
from senn_fast.conformal.explain.text import in_a_list, name_of
from senn_fast.plots._words import percent, rule_in_words


class Wording(NamedTuple):
    """A rule's guarantee, with ``{}`` for its level, and what its coverage is."""

    promise: str
    coverage: str


class Promise(NamedTuple):
    """The guarantee in one sentence, and the sentences that qualify it."""

    sentence: str
    details: list[str]


_RECALL = Wording(
    "On average, a new row's concept set holds at least {} of its true concepts, if it has any",
    "the share of a row's true concepts that its set holds, averaged over the rows that have any",
)
OF_CONCEPT_RULES = {
    "recall": _RECALL,
    "three_way": _RECALL,
    "joint": Wording(
        "With probability at least {}, the concept set of a new row that has true concepts holds "
        "them all",
        "the share of rows whose set holds all of their true concepts, among those that have any",
    ),
    "per_concept": Wording(
        "Each concept that is present in a new row is in its set with probability at least {}",
        "the share of all true concepts that are in their rows' sets",
    ),
    "exclusive": Wording(
        "For each group of alternative concepts in which a new row has a true one, its set holds "
        "all of the group's true concepts with probability at least {}",
        "the share of a row's groups of alternatives whose true concepts are all in its set, over "
        "all rows and groups that have any",
    ),
    "weighted_l1": Wording(
        "With probability at least {}, a new row's true combination of concepts is one of those "
        "that the predictor admits; its concept set is the union of these",
        "the share of rows whose true combination of concepts is admitted",
    ),
    "interval": Wording(
        "For each concept, a new row's interval holds the true value with probability at least {}",
        "the share of all intervals that hold their true value",
    ),
}
_JOINT_INTERVALS = Wording(
    "With probability at least {}, all of a new row's concept intervals hold their true values",
    "the share of rows whose intervals all hold their true values",
)
_OF_TASKS = {
    tasks.CLASSIFICATION: Wording(
        "With probability at least {}, a new row's label set holds its true label",
        "the share of rows whose set holds the true label",
    ),
    tasks.ORDINAL: Wording(
        "With probability at least {}, a new row's set of adjacent grades holds its true grade",
        "the share of rows whose set holds the true grade",
    ),
    tasks.MULTILABEL: Wording(
        "On average, a new row's label set holds at least {} of its true labels, if it has any",
        "the share of a row's true labels that its set holds, averaged over the rows that have any",
    ),
    tasks.REGRESSION: Wording(
        "For each output, a new row's interval holds the true value with probability at least {}",
        "the share of all intervals that hold their true value",
    ),
}
_EACH_OF_SEVERAL_LABELS = Wording(
    "Each label that is true of a new row is in its set with probability at least {}",
    "the share of all true labels that are in their rows' sets",
)


def wording_of(subject: Subject, target: str) -> Wording:
    rule, schema = subject.rule(target), subject.calibration.schema
    has_each_apart = _has_each_apart(subject, target)
    if target == "concepts":
        if rule._gives_intervals and not has_each_apart:
            return _JOINT_INTERVALS
        return OF_CONCEPT_RULES[rule._name]
    if schema.task == tasks.MULTILABEL and has_each_apart:
        return _EACH_OF_SEVERAL_LABELS
    return _OF_TASKS[schema.task]


def _has_each_apart(subject: Subject, target: str) -> bool:
    width = subject.calibration.schema.width_of(target)
    return len(subject.rule(target)._covered_apart(width)) == width


def promise_of(subject: Subject, target: str) -> Promise:
    if subject.gate:
        return _of_gate(subject)
    rule = subject.rule(target)
    if not rule._guaranteed:
        return Promise(
            "These label sets have no guarantee.",
            [
                f"They are built by {rule_in_words(rule._name)}, which is not a conformal method. "
                "Their coverage on new rows may be anything, and can only be measured."
            ],
        )
    details = []
    if "present" in rule._rates:
        over = "In the long run" if subject.online else "On average"
        details.append(
            f"A shorter list names the concepts that are called present. {over}, at most "
            f"{percent(subject.level.alpha)} of that list is false; an empty list counts as 0."
        )
    details += [*_within(subject, target), *_over_what(subject, target)]
    return Promise(_sentence(subject, target), details)


def _sentence(subject: Subject, target: str) -> str:
    level, named = percent(1 - subject.level.alpha), _named_levels(subject, target)
    if subject.online:
        sentence = (
            "In the long run, over the rows whose truth is fed back to the predictor, the coverage "
            f"is at least {level}, however those rows change"
        )
    else:
        sentence = wording_of(subject, target).promise.format(level)
    if asker := subject.asker:
        if asker._dialogues().stop == "any":
            sentence += ", at every step of its dialogue with the expert"
        else:
            sentence += ", once its dialogue with the expert has ended"
    if named:
        noun = "output" if subject.rule(target)._gives_intervals else "true label"
        sentence += f", except where the {noun} has a level of its own: {in_a_list(named)}"
    if confidence := subject.level.confidence:
        return f"{sentence}. This holds with {percent(confidence)} confidence."
    return f"{sentence}."


def _named_levels(subject: Subject, target: str) -> list[str]:
    if target == "concepts":
        return []
    alphas = subject.calibration.label_scorer().alpha_by_label
    return [f"{percent(1 - alpha)} for {_quoted(subject, x)}" for x, alpha in alphas.items()]


def _quoted(subject: Subject, label: int) -> str:
    names = subject.calibration.schema.label_names
    noun = "output" if subject.rule("labels")._gives_intervals else "label"
    return f"“{names[label]}”" if names else name_of(label, noun, None)


def _within(subject: Subject, target: str) -> Iterator[str]:
    """Say among which rows it holds."""
    calibration, schema = subject.calibration, subject.calibration.schema
    if target == "labels" and not schema.has_label_table:
        yield _among_labels(subject)
    elif subject.online and _has_each_apart(subject, target):
        yield f"It holds for each {'concept' if target == 'concepts' else 'output'} by itself."
    if schema.group_columns:
        yield (
            f"It holds among the rows in each of the {len(schema.group_columns):,} groups, which "
            "may overlap, and among the rows outside each. A row gets a full set or an infinite "
            "interval if too few calibration rows have groups like its own."
        )
    elif schema.has_groups:
        yield f"It holds within each of the {len(calibration.groups):,} groups of rows."
    if schema.has_weights:
        yield (
            "It is for new rows from the population that the weights describe. A row that weighs "
            "much, beside all the calibration rows, gets a full set or an infinite interval."
        )


def _among_labels(subject: Subject) -> str:
    scorer = subject.calibration.label_scorer()
    pools, n_labels = scorer.class_conditional, subject.calibration.schema.n_labels
    if len(scorer.alpha_by_class(subject.level.alpha, n_labels)) == n_labels:
        return "It holds among the rows of each true label, taken by itself."
    labels = "the other labels" if scorer.alpha_by_label else "the labels"
    if pools == CLUSTERED:
        among = f"within each cluster into which the calibration sorted {labels}"
    elif pools:
        among = f"within each of the groups into which {labels} were put"
    else:
        among = f"for the rows of all {labels} together"
    level = percent(1 - subject.level.alpha)
    return f"The {level} holds {among}. A single one of those labels may be covered less often."


def _over_what(subject: Subject, target: str) -> Iterator[str]:
    """Say what the probability is taken over."""
    level = subject.level
    if subject.online:
        yield (
            "Its thresholds move as the truth comes back. Nothing is promised of any one row or "
            "stretch of rows, or of rows that are never fed back, as those measured here were not."
        )
        return
    if level.confidence:
        yield (
            f"The confidence is over calibrations: at most {percent(level.risk)} of the samples "
            "that could have been drawn to calibrate on would fall short. Where labels, outputs, "
            "concepts or groups have thresholds of their own, each has that confidence by itself."
        )
        yield "It is an average over new rows, and no promise about any one of them."
        return
    yield (
        "It is an average over new rows and over the samples that could have been drawn to "
        "calibrate on, and no promise about any one row."
    )
    if target == "labels" and subject.calibration.schema.task != tasks.MULTILABEL:
        ranks = subject.calibration.targets[target].calibrator.ranks(level)
        if len(ranks) == 1 and (low := ranks[0].coverage(0.025)) < 1 - level.alpha:
            yield (
                "One calibration may fall a little short: 39 in 40 of this size give a "
                f"coverage of at least {math.floor(1000 * low) / 1000:.1%}."
            )


def _of_gate(subject: Subject) -> Promise:
    level, gate = subject.level, subject.gate
    assert gate is not None
    assert level.confidence is not None
    bounds = [f"at most {percent(level.alpha)} of the new rows that it accepts get a wrong label"]
    bounds += [
        f"at most {percent(share)} of the rows of {_quoted(subject, label)} are accepted as another"
        for label, share in gate._gate().max_miss
    ]
    details = [
        f"The confidence is over calibrations: at most {percent(level.risk)} of the samples that "
        "could have been drawn to calibrate on would break "
        + ("any of these bounds." if len(bounds) > 1 else "this bound."),
        "Nothing is promised of any one row, of how many rows are accepted, or of a label that is "
        "not named here: the errors may all fall on one rare label.",
    ]
    if subject.calibration.schema.has_groups:
        n_groups = len(subject.calibration.groups)
        details.insert(0, f"Each of the {n_groups:,} groups of rows has this guarantee by itself.")
    return Promise(f"With {percent(level.confidence)} confidence, {in_a_list(bounds)}.", details)
