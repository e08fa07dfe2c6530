"""Times two sides in turns, so that a busy moment of the machine does not fall on one alone."""

import statistics
import timeit


def side_by_side(benchmark, ours, theirs, rounds=9):
    """Benchmark ``ours``, with ``theirs`` run before each round. Return each one's median time."""
    times = []

    def run_theirs():
        times.append(timeit.timeit(theirs, number=1))

    benchmark.pedantic(ours, setup=run_theirs, rounds=rounds)
    return benchmark.stats["median"], statistics.median(times)
