"""Times two sides in turns, so that a busy moment of the machine does not fall on one alone."""

import statistics
import time
import timeit


def side_by_side(benchmark, ours, theirs, rounds=9):
    """Benchmark ``ours``, with ``theirs`` run before each round. Return each one's median time."""
    times = []

    def run_theirs():
        times.append(timeit.timeit(theirs, number=1))

    benchmark.pedantic(ours, setup=run_theirs, rounds=rounds)
    return benchmark.stats["median"], statistics.median(times)


def in_turns(*calls, rounds=5, seconds=0.02, patience=1.5):
    """Return each call's median time. A round repeats a quick call for so many ``seconds``.

    There are no more rounds once they have taken ``patience`` seconds. The first call of each
    warms it up, unless it alone takes that long.
    """
    first = [timeit.timeit(call, number=1) for call in calls]
    if max(first) > patience:
        return [
            x if x > patience else in_turns(call)[0] for x, call in zip(first, calls, strict=True)
        ]
    numbers = [max(1, int(seconds / timeit.timeit(call, number=1))) for call in calls]
    times, start = [], time.perf_counter()
    while len(times) < rounds and time.perf_counter() - start < patience:
        times.append([timeit.timeit(x, number=n) / n for x, n in zip(calls, numbers, strict=True)])
    return [statistics.median(own) for own in zip(*times, strict=True)]
