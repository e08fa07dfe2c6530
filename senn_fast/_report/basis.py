"""What a guarantee rests on: its assumptions, its calibration rows, and the settings."""

from collections.abc import Iterator
from typing import Any, cast

from senn_fast._inputs.tasks import CLASSIFICATION
from senn_fast._report.subject import Subject
from senn_fast.conformal.calibrators.online import OnlineCalibrator
from senn_fast.conformal.calibrators.split import SplitCalibrator
from senn_fast.conformal.calibrators.thresholds import GroupThresholds
from senn_fast.conformal.rules.concepts import ConceptRule
from senn_fast.plots._words import counted, percent, policy_in_words, rule_in_words, sets_in_words

_MOST_REASONS = 3


def assumptions(subject: Subject) -> Iterator[str]:
    schema = subject.calibration.schema
    if subject.online:
        yield "The truth of the rows comes back, sooner or later. They need not be drawn alike."
    else:
        yield _how_rows_are_drawn(subject)
        yield (
            "No calibration row was used to train the model, or to choose its settings or those of "
            "this predictor."
        )
    if asker := subject.asker:
        yield (
            "The expert answers as the one at calibration did. The answers need not be right, but "
            "must be wrong, and be “cannot tell”, in the same ways."
        )
        yield (
            "The predictor picks the questions, the expert does not see its result while "
            "answering, and nobody changes the concepts in any other way."
        )
        if asker._dialogues().stop == "single":
            yield "Each dialogue is taken to its end. One that is cut short has no guarantee."
    elif not subject.online:
        yield "The model stays as it was, and nobody corrects a new row's concepts by hand."
    if schema.has_groups:
        yield "The groups were fixed before the calibration, and each new row's are known."
    if schema.has_label_table or "concepts" in subject.targets:
        yield (
            "Where the truth of some concepts or outputs was unknown, only those that would have "
            "been known are covered."
        )


def _how_rows_are_drawn(subject: Subject) -> str:
    if subject.calibration.schema.has_weights:
        return (
            "The weights are right. For a shift of inputs, each is proportional to how much "
            "likelier the row's input is among new rows than among calibration rows, and the truth "
            "follows from the input alike in both. Estimated weights give only an estimated "
            "guarantee."
        )
    if subject.level.confidence:
        return (
            "The calibration rows and the new rows are drawn independently from one population. "
            "Another site, a later time, or several rows of one person may break that."
        )
    return (
        "The calibration rows and the new rows are exchangeable, as they are when drawn at random "
        "from one population. Another site, a later time, or several rows of one person may break "
        "that."
    )


def title_of(subject: Subject, target: str) -> str:
    if subject.gate:
        return "Abstention"
    return sets_in_words(target, subject.rule(target)._gives_intervals).capitalize()


def calibration_rows(subject: Subject) -> Iterator[tuple[str, str]]:
    """Yield the lines of a table."""
    for target in subject.targets:
        title = "Calibrated on"
        if len(subject.targets) > 1:
            title = f"{title_of(subject, target)}, calibrated on"
        yield title, _of_labels(subject) if target == "labels" else _of_concepts(subject)
    if online := subject.online:
        for target in subject.targets:
            fed_back = "no row yet"
            if target in online.coverage:
                n_rows = online._state.counts[target].n_rows
                fed_back = (
                    f"{counted(n_rows, 'row')}, with a coverage of {online.coverage[target]:.1%}"
                )
            yield f"{title_of(subject, target)}, fed back since", fed_back


def _of_labels(subject: Subject) -> str:
    calibration = subject.calibration
    mean_row = calibration.summary.mean_row
    n_scores = calibration.targets["labels"].calibrator.n_scores
    has_one_score_a_row = not (calibration.schema.has_label_table or subject.gate or subject.online)
    if has_one_score_a_row:
        if subject.asker and mean_row and (n_others := mean_row.n_rows - n_scores):
            return f"{counted(n_scores, 'row')}; {n_others:,} others tuned the questions"
        return counted(n_scores, "row")
    if mean_row is None:  # as in the first two formats
        return counted(n_scores, "score")
    if subject.asker:
        return f"{counted(mean_row.n_rows, 'row')}, less any that tuned the questions"
    return counted(mean_row.n_rows, "row")


def _of_concepts(subject: Subject) -> str:
    """Scores are kept by concept, so only some rules tell exactly how many rows they came from."""
    rule = cast(ConceptRule, subject.rule("concepts"))
    calibrator = subject.calibration.targets["concepts"].calibrator
    n_signed = sum(length for _, length in subject.calibration.summary.batches("concepts"))
    is_plain = isinstance(calibrator, SplitCalibrator) and not calibrator.is_weighted
    if is_plain and rule._has_one_threshold:
        n_rows = sum(map(rule._n_rows, cast(SplitCalibrator, calibrator).scores.values()))
        return counted(n_rows, "row") + (" with a true concept" if n_rows < n_signed else "")
    return f"at least {n_signed:,} rows" if n_signed else counted(calibrator.n_scores, "score")


def infinite_thresholds(subject: Subject, target: str, tested_groups: list[Any]) -> Iterator[str]:
    """Say where a guarantee is kept only by ruling nothing out, or by accepting nothing."""
    calibration = subject.calibration
    thresholds = calibration.at(subject.level, subject.predictor.backend).thresholds[target]
    if not isinstance(thresholds, GroupThresholds):
        return  # they differ from row to row, as the promise says
    groups = [*calibration.groups, *tested_groups] if calibration.schema.has_groups else [None]
    reasons = thresholds.why_infinite(groups)
    for group, reason in list(reasons.items())[:_MOST_REASONS]:
        yield (
            f"{reason[0].upper()}{reason[1:]}."
            if group is None
            else f"In group “{group}”, {reason}."
        )
    if len(reasons) > _MOST_REASONS:
        yield f"The same goes for {counted(len(reasons) - _MOST_REASONS, 'more group')}."
    if reasons and subject.asker and not calibration.schema.has_label_table:
        yield "In a dialogue all labels share the highest threshold, so those sets hold them all."


def settings(subject: Subject) -> Iterator[tuple[str, str]]:
    """Yield the lines of a table."""
    schema, level = subject.calibration.schema, subject.level
    yield "Predictor", type(subject.predictor).__name__
    yield "Concepts", f"{schema.n_concepts:,}"
    if schema.n_labels:
        noun = "Outputs" if subject.rule("labels")._gives_intervals else "Labels"
        task = "" if schema.task == CLASSIFICATION else f" ({schema.task})"
        yield noun, f"{schema.n_labels:,}{task}"
    yield "Errors allowed" if subject.gate else "Misses allowed (alpha)", percent(level.alpha)
    for target in subject.targets:
        rule = subject.rule(target)
        score = (
            f"the custom score {rule._custom.name}" if rule._custom else rule_in_words(rule._name)
        )
        if subject.gate and subject.gate._gate().by_probability:
            score = "the probability of the model's choice"
        yield "Rows ranked by" if subject.gate else f"{title_of(subject, target)} built by", score
    if asker := subject.asker:
        dialogues = asker._dialogues()
        order = policy_in_words(dialogues.policy_name)
        yield "Questions", f"at most {dialogues.questions.n_steps} a row, {order}"
    if subject.online:
        calibrator = cast(OnlineCalibrator, subject.calibration.targets[subject.targets[0]][1])
        _, window, step_size, decay = calibrator.schedule
        yield "Adaptation", f"the last {window:,} rows, step {step_size:g}, decay {decay:g}"
