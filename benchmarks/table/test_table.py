"""Times each case beside its floor. The run ends with the table, worst first."""

import pytest

from benchmarks.table import concept_sets, deployed, files, label_sets, selection
from benchmarks.table.workloads import workload
from benchmarks.timing import in_turns

LINES = [
    pytest.param(case, shape, size, id=f"{case.work} | {shape} | {size}")
    for part in (label_sets, concept_sets, deployed, files, selection)
    for case in part.CASES
    for shape in case.shapes
    for size in case.sizes
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("case", "shape", "size"), LINES)
def test_case(report_line, one_source, tmp_path, case, shape, size):
    given = workload(shape, one_source).with_rows(1 if size == "one" else None, tmp_path)
    seconds, least = in_turns(case.call(given), case.floor.call(given))
    target = case.at_most if size == case.sizes[-1] else None
    report_line(case.work, shape, size, seconds, case.floor.name, seconds / least, target)
