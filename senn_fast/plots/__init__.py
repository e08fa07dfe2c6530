"""Plots of results. Each draws on the matplotlib axes ``ax``, or on new ones, and returns them.

They need the ``plots`` extra. Users' names are drawn as they are, never as maths.
"""

from senn_fast.plots._breakdown import by_class, by_group
from senn_fast.plots._deployed import abstention, drift, running_coverage
from senn_fast.plots._evaluations import coverage, set_size
from senn_fast.plots._knockoffs import knockoffs
from senn_fast.plots._questions import questions
from senn_fast.plots._row import row
from senn_fast.plots._selection import heat_map, path

__all__ = [
    "abstention",
    "by_class",
    "by_group",
    "coverage",
    "drift",
    "heat_map",
    "knockoffs",
    "path",
    "questions",
    "row",
    "running_coverage",
    "set_size",
]
