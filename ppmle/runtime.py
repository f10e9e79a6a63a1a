"""All that ppmle asks of the process: 64-bit floats, threads, a cache folder, and no fork.

Importing this changes nothing. Each setting is read or applied when work needs it.
"""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from ppmle.errors import ModelError, PpmleError

CACHE_BYTES = 500 * 2**20  # a report on a small model adds about 2 MB
_FEW_CORES = 4
_YOUNG_OBJECTS = 50_000  # between collections
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


@contextmanager
def jax_settings() -> Iterator[None]:
    """Run JAX in 64 bits on this thread, whatever other code has set for the process."""
    import jax  # late, since shrinkage and the command line's help do without it

    if _first_process() != os.getpid():
        raise PpmleError(
            "This process was forked from one that had already used ppmle, and JAX would hang in "
            "it. Start workers with the spawn method, as in "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    stop_if_abandoned()
    with jax.enable_x64(True):
        yield


def float64_on_every_thread() -> None:
    """JAX runs Python callbacks on threads of its own, which only the process's setting reaches."""
    import jax

    jax.config.update("jax_enable_x64", True)


def thread_count() -> int:
    """`PPMLE_THREADS`, or else the number of cores that this process may use."""
    if asked := os.environ.get("PPMLE_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise ModelError(f"PPMLE_THREADS is {asked!r}. It must be a whole number, at least 1.")
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def chunk_threads() -> ThreadPoolExecutor:
    """The pool that evaluates chunks of large data. Its tasks never wait for one another."""
    return ThreadPoolExecutor(thread_count(), "ppmle")


@contextmanager
def aside[T](work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Runs `work` on another thread during the block, and gives a function that awaits it.

    If the block ends first, as on Ctrl-C, the work stops at its next `stop_if_abandoned`. With one
    thread allowed, it runs when it is awaited.
    """
    if thread_count() == 1:
        yield cache(work)
        return
    abandoned, context, pool = threading.Event(), copy_context(), ThreadPoolExecutor(1, "ppmle")
    context.run(_abandoned.set, (*_abandoned.get(), abandoned))
    try:
        yield pool.submit(context.run, work).result
    finally:
        abandoned.set()
        pool.shutdown(wait=False)


def stop_if_abandoned() -> None:
    """End work that runs `aside`, if nothing awaits it any more."""
    if any(event.is_set() for event in _abandoned.get()):
        raise CancelledError


def has_few_cores() -> bool:
    """Whether a sampler's usual chains fill this machine."""
    return (os.cpu_count() or 1) <= _FEW_CORES


def side_by_side() -> AbstractContextManager[object]:
    """For work whose threads fill a small machine, where BLAS's would spin against them."""
    return one_blas_thread() if has_few_cores() else nullcontext()


def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS threads spin after each small product, on the cores that chunks of data need."""
    return threadpool_limits(1, "blas")


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Importing and tracing make millions of lasting objects, which Python keeps looking over.

    The collector's threshold returns when the block ends.
    """
    before = gc.get_threshold()
    if raised := 0 < before[0] < _YOUNG_OBJECTS:
        gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        if raised:
            gc.set_threshold(*before)


def cache_folder() -> Path | None:
    """Where compiled programs are kept between processes, unless that is switched off."""
    if os.environ.get("PPMLE_NO_CACHE"):
        return None
    return Path(os.environ.get("PPMLE_CACHE_DIR") or user_cache_path("ppmle"), "programs")


@cache
def _first_process() -> int:
    """The process that first ran JAX. A forked child inherits the answer, and not the threads."""
    return os.getpid()
