"""The report of an evaluation job. Of the rows, it holds only the few that it explains."""

from collections.abc import Sequence
from typing import Any

from senn_fast._inputs.activations import row_position
from senn_fast._report import examples, output
from senn_fast._report.own_rows import RowSource
from senn_fast._report.subject import Subject
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.source import PathLike, local_path
from senn_fast.conformal.predictors import Predictor
from senn_fast.jobs._saved import Served


class JobReport:
    """Whatever can fail without the counts fails before they are made."""

    def __init__(self, out: PathLike, predictor: Predictor) -> None:
        from senn_fast._report import page  # which fails now if matplotlib is missing

        self._html_of, self._path = page.html_of, local_path(out)
        self._subject, self._examples = Subject.of(predictor), list[examples.Example]()
        output.check_can_write(self._path)

    def explain(self, inputs: Inputs, served: Served, explain_rows: Sequence[int] | None) -> None:
        n_rows, frozen = inputs.activations.n_rows, served.predictor.get()
        for row in examples.chosen_rows(explain_rows, n_rows, lambda x: row_position(x, n_rows)):
            shard = inputs.shard(0, row, row + 1)
            ((_, rows),) = served.reader(shard)
            with shard.locating_errors(row):
                self._examples.append(examples.explained(self._subject, frozen, rows, 0, row))

    def write(self, inputs: Inputs, evaluation: Any) -> None:
        n_rows, names = inputs.activations.n_rows, ["activations", *inputs.context]
        chunks = inputs.shard(0, 0, n_rows, names).chunks({}, may_be_sparse=True)
        source = RowSource(
            n_rows,
            lambda start, stop: inputs.shard(0, start, stop, names).whole(),
            (chunk.activations for chunk in chunks),
        )
        output.write(self._path, self._html_of(self._subject, evaluation, source, self._examples))
