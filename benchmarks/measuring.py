"""How the benchmarks take times and peak memory."""

import subprocess
import sys
import time
from collections.abc import Callable

# A child's peak starts from its parent's size, so a small go-between starts the command and reads it.
_GO_BETWEEN = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def command(*arguments: object, repeats: int = 3) -> tuple[float, float]:
    """The seconds and the peak memory, in GB, of an `epcdiff` command on Linux."""
    line, peaks_kb = [sys.executable, "-c", _GO_BETWEEN, sys.executable, "-m", "epcdiff", *map(str, arguments)], []
    seconds = best_seconds(lambda: peaks_kb.append(int(subprocess.check_output(line))), repeats)
    return seconds, max(peaks_kb) * 1024 / 1e9
