"""The commands' flags. One that is left out keeps the default of the function behind it."""

import argparse
from typing import Any

from senn_fast import __version__

_INPUTS = """\
An input is a file, a folder or a glob of files such as .npy, safetensors, Parquet or CSV,
read in the order given. PATH:NAME chooses an array or a column. Inputs are joined on a key that
they share, or by position if one has none. A job that was stopped resumes when it is run again.

--id-column, --sep, --decimal, --header and --encoding hold for all inputs, or for one if
written as in --header labels=no. They may be repeated."""
_ASK = """\
--calibration is what InteractivePredictor.save wrote. --out is a folder, which gets answers.csv
and sets.csv. Each answer is saved as it is given."""
_READING = "id-column sep decimal header encoding"


def _copies(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _label_and_alpha(text: str) -> tuple[str, float]:
    label, _, alpha = text.rpartition("=")
    try:
        if label:
            return label, float(alpha)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be written as melanoma=0.02, got {text!r}")


def _header(text: str) -> bool | int:
    answers = {"yes": True, "no": False, "none": False}
    if text.lower() not in answers and not text.isdecimal():
        raise ValueError(f"must be yes, no or the number of lines above it, got {text!r}")
    return int(text) if text.isdecimal() else answers[text.lower()]


def _id_column(text: str) -> str | bool:
    return False if text == "none" else text


class _ByInput(argparse.Action):
    """Collects ``VALUE`` and ``INPUT=VALUE`` in a dict by input. ``const`` converts a value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from senn_fast._tables.formats.options import INPUTS

        name, _, text = values.partition("=")
        is_for_one = bool(text) and (name := name.replace("-", "_")) in INPUTS
        try:
            value = (self.const or str)(text if is_for_one else values)
        except ValueError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        given = getattr(namespace, self.dest, {})
        merged = given | {name: value} if is_for_one else dict.fromkeys(INPUTS, value) | given
        setattr(namespace, self.dest, merged)


class _AppendToTuple(argparse.Action):
    """Collects a repeated flag in a tuple. To a job, a list is the files of one input."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, (*getattr(namespace, self.dest, ()), values))


_FLAGS: dict[str, dict[str, Any]] = {
    "activations": {"nargs": "+", "metavar": "PATH", "help": "(rows, concepts)"},
    "concepts": {
        "nargs": "+",
        "metavar": "PATH",
        "help": "one per row, or (rows, concepts) of 0 and 1",
    },
    "labels": {"nargs": "+", "metavar": "PATH", "help": "one per row: indices or names"},
    "concept-mask": {
        "nargs": "+",
        "metavar": "PATH",
        "help": "(rows, concepts): 1 where a true concept is known, and 0 where not",
    },
    "context": {
        "nargs": "+",
        "action": _AppendToTuple,
        "metavar": "PATH",
        "help": "an array that the head takes after the activations; repeat the flag for each",
    },
    "groups": {
        "nargs": "+",
        "metavar": "PATH",
        "help": "a name or a whole number per row, or a column of 0 and 1 per group",
    },
    "weights": {"nargs": "+", "metavar": "PATH", "help": "one per row, for covariate shift"},
    "head": {
        "metavar": "HEAD",
        "help": "package.module:factory, a function that returns any head; or .npz or safetensors "
        "with W0, b0[, W1, b1] and sigmoid, or with a state_dict",
    },
    "sigmoid": {
        "action": argparse.BooleanOptionalAction,
        "help": "whether the head in a file starts with a sigmoid, if the file does not say",
    },
    "relu": {
        "action": "store_true",
        "help": "a ReLU stands between the layers of the head's state_dict, which it cannot say",
    },
    "explain": {"action": "store_true", "help": "add the changes that would give each label"},
    "id-column": {
        "action": _ByInput,
        "const": _id_column,
        "metavar": "NAME",
        "help": "the column that names the rows, or several as a,b; or none to go by position",
    },
    "sep": {"action": _ByInput, "metavar": "CHAR", "help": "or tab, space, or none for one column"},
    "decimal": {"action": _ByInput, "metavar": "CHAR", "help": "a point or a comma"},
    "header": {
        "action": _ByInput,
        "const": _header,
        "metavar": "{yes,no,N}",
        "help": "whether text files have one, or the number of lines above it",
    },
    "encoding": {"action": _ByInput, "metavar": "NAME", "help": "of text files (default: utf-8)"},
    "calibration": {"metavar": "FILE", "help": "what calibrate wrote"},
    "reference": {"nargs": "+", "metavar": "PATH", "help": "held-out activations to compare with"},
    "state": {"metavar": "FILE", "help": "keeps the monitor, so that a rerun reads only new rows"},
    "false-alarm": {"type": float, "help": "the chance of any false alarm (default: 0.01)"},
    "out": {"metavar": "PATH", "help": "what to write"},
    "report": {"metavar": "FILE", "help": "also write an HTML report, to attach to a paper"},
    "explain-rows": {
        "nargs": "*",
        "type": int,
        "metavar": "ROW",
        "help": "the rows that the report explains (default: 0 1 2); with no number, none",
    },
    "work": {"metavar": "FOLDER", "help": "where to keep finished shards, to be able to resume"},
    "alpha": {"type": float, "help": "the miscoverage rate (default: 0.1, or the calibration's)"},
    "confidence": {"type": float, "help": "the share of calibrations that must keep alpha"},
    "alpha-by-label": {
        "nargs": "+",
        "action": "extend",
        "type": _label_and_alpha,
        "metavar": "LABEL=ALPHA",
        "help": "labels that have a miscoverage rate of their own",
    },
    "task": {"help": "classification (default), ordinal, multilabel or regression"},
    "concept-rule": {"metavar": "RULE", "help": "recall (default), joint, per_concept, ..."},
    "label-rule": {"metavar": "RULE", "help": "auto (default), radius, lac, aps, raps, ..."},
    "class-conditional": {
        "nargs": "?",
        "const": True,
        "choices": ["clustered"],
        "help": "guarantee coverage within each class, or within each cluster of classes",
    },
    "concept-names": {
        "nargs": "+",
        "metavar": "NAME",
        "help": "in the activations' order, or a file with one to a line",
    },
    "label-names": {
        "nargs": "+",
        "metavar": "NAME",
        "help": "in the head's order, or a file with one to a line",
    },
    "fdr": {"type": float, "help": "the false discovery rate (default: 0.1)"},
    "method": {"help": "knockoffs (default), or randomization for a p-value for each concept"},
    "per-class": {"action": "store_true", "help": "select for each class against the rest"},
    "statistic": {"help": "auto (default), linear, additive or network"},
    "n-copies": {
        "type": _copies,
        "metavar": "N",
        "help": "knockoffs of each concept (default: auto)",
    },
    "y-type": {"metavar": "TYPE", "help": "auto (default), classes or numbers"},
    "sample-rows": {"type": int, "metavar": "N", "help": "the rows to hold in memory"},
    "seed": {"type": int, "dest": "random_state", "metavar": "N", "help": "(default: 0)"},
    "backend": {"help": "auto (default), cuda, native, numba or reference"},
    "workers": {"type": int, "metavar": "N", "help": "run on a local Dask cluster of N processes"},
    "scheduler": {"dest": "client", "metavar": "ADDRESS", "help": "run on your own Dask cluster"},
    "json": {"action": "store_true", "help": "print the result as JSON"},
}

# Each job's summary, its required flags, its other flags, and the arguments of an example.
_JOBS = {
    "calibrate": (
        "calibrate concept sets and label sets on held-out rows",
        "activations out",
        "concepts labels concept-mask context groups weights head sigmoid relu task alpha "
        "confidence alpha-by-label concept-rule label-rule class-conditional concept-names "
        "label-names seed backend",
        "--activations held/ --concepts c.npy --labels y.npy --head head.npz --out cal.safetensors",
    ),
    "predict": (
        "write each row's sets to a folder of Parquet files, or to a .csv file",
        "calibration activations out",
        "context groups weights head sigmoid relu alpha explain backend",
        "--calibration cal.safetensors --activations 'new/part-*.npy' --out sets",
    ),
    "evaluate": (
        "measure the coverage and size of the sets",
        "calibration activations",
        "concepts labels concept-mask context groups weights head sigmoid relu alpha report "
        "explain-rows work backend",
        "--calibration cal.safetensors --activations test/ --concepts c.npy --labels y.npy",
    ),
    "monitor": (
        "watch rows for drift: name the concepts that moved, and exit with 3 on an alarm",
        "activations",
        "reference state false-alarm calibration labels concepts context groups head sigmoid relu "
        "concept-names seed",
        "--reference held/ --activations 'new/part-*.npy' --state monitor.safetensors",
    ),
    "select": (
        "select the concepts that matter, at a false discovery rate",
        "activations labels out",
        "fdr method per-class statistic n-copies y-type sample-rows seed",
        "--activations held/ --labels y.npy --fdr 0.1 --out selection.json",
    ),
}


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(
        prog="senn-fast",
        description="Conformal sets and concept selection for self-explaining neural networks.",
    )
    whole.add_argument("--version", action="version", version=f"senn-fast {__version__}")
    commands = whole.add_subparsers(dest="command", required=True)

    def add(
        name: str, summary: str, required: str = "", optional: str = "", epilog: str = ""
    ) -> None:
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a later flag could break a command that works today
        )
        for flag in f"{required} {optional}".split():
            command.add_argument(f"--{flag}", required=flag in required.split(), **_FLAGS[flag])

    add("demo", "train a small concept model on digits, calibrate it and select its concepts")
    add("bench", "time each operation on each backend here, in about a minute", optional="json")
    for name, (summary, required, optional, example) in _JOBS.items():
        epilog = f"{_INPUTS}\n\nexample:\n  senn-fast {name} {example}"
        cluster = "workers scheduler" * (name != "monitor")  # which reads its rows in order
        add(name, summary, required, f"{optional} {_READING} {cluster} json", epilog)
    add(
        "ask",
        "ask you about concepts, to narrow each row's label set",
        "calibration activations out",
        f"context groups head sigmoid relu alpha backend {_READING} json",
        f"{_ASK}\n\n{_INPUTS}\n\nexample:\n"
        "  senn-fast ask --calibration asker.safetensors --activations new.csv --out answers",
    )
    return whole
