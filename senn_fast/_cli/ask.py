"""``senn-fast ask``: puts the questions in the terminal. They go to stderr, as prompts do."""

import sys
from typing import Any

import numpy as np

from senn_fast._core.text import printable, printable_name
from senn_fast.jobs._ask import Interview, Question, interview
from senn_fast.jobs._given_head import GivenHead

_YES, _NO = ("y", "yes", "1", "true", "present"), ("n", "no", "0", "false", "absent", "none")
_CANNOT_TELL, _UNDO, _QUIT = ("?", "cannot tell", "nan"), ("u", "undo"), ("q", "quit", "exit")
_KEYS = "? if you cannot tell, u to undo the last answer, or q to quit"


def run(
    head: Any = None, sigmoid: bool | None = None, relu: bool = False, **options: Any
) -> dict[str, Any]:
    with interview(given=GivenHead.of(head, sigmoid, relu), **options) as own:
        try:
            _converse(own)
        except KeyboardInterrupt:
            _say(f"\nYour answers are in {own.folder}. Run this again to go on.")
            raise
    return own.report()


def _converse(own: Interview) -> None:
    """A set is shown only once its row is done, since it could sway the answers."""
    if n_open := int((~own.dialogue.done).sum()):
        _say(f"{n_open} of {len(own.dialogue)} rows have questions. Answer y or n, {_KEYS}.")
    shown = None
    while question := _next_question(own):
        row = question.row
        if row != shown:
            shown = row
            _say(f"\nRow {printable_name(str(question.id))} ({(~own.dialogue.done).sum()} left)")
        names = list(map(printable_name, question.names))
        _say(_prompt(names), end="")
        if not (line := sys.stdin.readline()):
            return
        typed = line.strip().casefold()
        readings = _readings(typed, names)
        if len(readings) + (typed in _UNDO + _QUIT) > 1:
            _say(f"  {typed!r:.40} has two meanings here. Type a choice's number, undo or quit.")
        elif typed in _QUIT:
            return
        elif typed in _UNDO:
            own.undo()
        elif not readings:
            choices = "y or n" if len(names) == 1 else "the numbers or names of those present"
            _say(f"  {line.strip()!r:.40} is no answer. Type {choices}, {_KEYS}.")
        else:
            own.answer(question, readings.pop())
            if own.dialogue.done[row]:
                _say(f"  {printable_name(_result(own, row))}")


def _result(own: Interview, row: int) -> str:
    if own.has_intervals:
        intervals = zip(own.label_names, own.dialogue.label_intervals[row].tolist(), strict=True)
        return ", ".join(f"{name}: {low:g} to {high:g}" for name, (low, high) in intervals)
    labels = np.flatnonzero(own.dialogue.labels[row])
    return "Label set: " + (", ".join(own.label_names[label] for label in labels) or "none")


def _next_question(own: Interview) -> Question | None:
    """Once all rows are done, the last answer may still be undone."""
    while (question := own.question()) is None and len(own.log.lines):
        _say("\nAll rows are done. Type u to undo the last answer, or Enter to quit. ", end="")
        if sys.stdin.readline().strip().casefold() not in _UNDO:
            break
        own.undo()
    return question


def _numbers(names: list[str]) -> list[str]:
    """Return what to type for none of the concepts, and then for each."""
    mark = "#" if any(name.strip().isdecimal() for name in names) else ""
    return [f"{mark}{number}" for number in range(len(names) + 1)]


def _prompt(names: list[str]) -> str:
    if len(names) == 1:
        return f"  {names[0]}? "
    choices = zip(_numbers(names), ["none", *names], strict=True)
    lines = [f"    {number}  {name}" for number, name in choices]
    return "\n".join(["  Which of these?", *lines, "  > "])


def _readings(typed: str, names: list[str]) -> set[tuple[float, ...]]:
    """Return each meaning that the text can have, as an answer about each concept."""
    readings: set[tuple[float, ...]] = set()
    if typed in _CANNOT_TELL:
        readings.add((np.nan,) * len(names))
    if len(names) == 1:
        if typed in _YES + _NO:
            readings.add((float(typed in _YES),))
        return readings
    none, *numbers = _numbers(names)
    folded = [name.strip().casefold() for name in names]
    if typed == none or (typed in _NO and typed != "0"):
        readings.add((0.0,) * len(names))
    for choices, words in (
        (numbers, typed.replace(",", " ").split()),
        (folded, [word.strip() for word in typed.split(",")]),
        (folded, [typed]),
    ):
        if typed and words and all(choices.count(word) == 1 for word in words):
            readings.add(tuple(float(choice in words) for choice in choices))
    return readings


def _say(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)
