"""Clocks, memory and results."""

import gc
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One figure and its target, which is a least or a most value."""

    work: str
    figure: float
    detail: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        """Tell whether the figure is on the right side of its target."""
        return (self.least or 0) <= self.figure <= (self.most or float("inf"))

    def __str__(self) -> str:
        target = f"at least {self.least:g}" if self.least else f"at most {self.most or 0:g}"
        verdict = f"{target}: {'met' if self.met else 'MISSED'}" if self.least or self.most else ""
        return f"| {self.work} | {self.figure:.3g} | {verdict} | {self.detail} |"


def best_times(
    *jobs: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each job's least time in seconds. Jobs take turns, so that drift affects all."""
    times = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for index, job in enumerate(jobs):
            gc.collect()
            start = clock()
            result = job()
            times[index] = min(times[index], clock() - start)
            del result
    return times


def against(ours: float, theirs: float) -> str:
    """Spell two times."""
    return f"{ours:.3g} s against {theirs:.3g} s"


@dataclass(frozen=True)
class Usage:
    """What a process took. `seconds` and `added_mb` leave out its set-up."""

    seconds: float
    peak_mb: float
    added_mb: float


# Linux's VmHWM starts afresh in a new program, whereas `ru_maxrss` is inherited from the parent.
_CHILD = """
import json, sys, time
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
exec(sys.argv[1])
before, start = peak(), time.perf_counter()
exec(sys.argv[2])
print(json.dumps([time.perf_counter() - start, peak(), peak() - before]))
"""


def in_new_process(setup: str, job: str) -> Usage:
    """Run two pieces of Python in a new interpreter, and measure the second."""
    done = subprocess.run(
        [sys.executable, "-c", _CHILD, setup, job], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Usage(*json.loads(done.stdout.splitlines()[-1]))
