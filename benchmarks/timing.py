"""Times two sides in turns, so that a busy moment of the machine does not fall on one alone."""

import timeit


def side_by_side(benchmark, ours, theirs, rounds=7):
    """Benchmark ``ours``, with ``theirs`` run before each round. Return the best time of each."""
    times = []

    def run_theirs():
        times.append(timeit.timeit(theirs, number=1))

    benchmark.pedantic(ours, setup=run_theirs, rounds=rounds)
    return benchmark.stats["min"], min(times)
