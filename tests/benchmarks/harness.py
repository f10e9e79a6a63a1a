"""Times ppmle and a peer on the same work, each in a process of its own.

A benchmark file defines `rows()`, which yields a `Row` for each comparison once it has checked
that the two answers agree, and ends with `if __name__ == "__main__": show(rows())`.
"""

import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

HEADER = "| Work | ppmle | Peer | Peer's time | Ratio |\n|---|--:|---|--:|--:|"


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None

    def __str__(self):
        theirs = ratio = ""
        if self.peer_seconds is not None:
            theirs, ratio = duration(self.peer_seconds), self.peer_seconds / self.seconds
            ratio = f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"
        cells = self.work, duration(self.seconds), self.peer, theirs, ratio
        return f"| {' | '.join(cells)} |"


def duration(seconds):
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def timed(function, *arguments, **keywords):
    """Seconds taken, and the result."""
    started = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - started, result


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def caches():
    """A folder for compilation caches that starts empty, to share between `fresh` calls."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


def fresh(function, *arguments, cache=None):
    """Call a module-level function in a new process, with cold caches unless given a folder."""
    context = multiprocessing.get_context("spawn")
    with caches() as empty, ProcessPoolExecutor(1, context, _enter, (cache or empty,)) as pool:
        return pool.submit(function, *arguments).result()


def _enter(cache):
    """Benchmark files import PyMC and ppmle inside their functions, so that this comes first."""
    os.environ["PPMLE_CACHE_DIR"] = cache
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache}"
    warnings.simplefilter("ignore")


def show(rows):
    print(HEADER)
    for row in rows:
        print(row, flush=True)
