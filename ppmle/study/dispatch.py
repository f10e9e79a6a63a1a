"""Runs chunks of work on threads, on the user's executor or on a Dask cluster."""

import multiprocessing
import secrets
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle

from ppmle.errors import ModelError, PpmleError
from ppmle.runtime import thread_count

if TYPE_CHECKING:
    from distributed import Client

type Workers = Executor | Client | str | None  # a string is a Dask scheduler's address
type Submit = Callable[[Any], Future]

# Each thread holds a chunk in memory, and Python's own share of the work does not run in parallel.
_MOST_THREADS = 4
_unpacked: dict[str, Callable[[Any], Any]] = {}  # in a worker: the latest work, compiled once
_unpacking = threading.Lock()


def dispatch[T](
    work: Callable[[T], Any], tasks: Sequence[T], executor: Workers, keep: Callable[[T, Any], None]
) -> None:
    """Call `keep(task, work(task))` for each task as it ends. Any error cancels the rest."""
    with _submitter(work, executor) as submit:
        futures: dict[Future, T] = {}
        try:
            for task in tasks:
                futures[submit(task)] = task
            for future in as_completed(list(futures)):
                keep(futures.pop(future), future.result())
        except BrokenProcessPool as error:
            raise PpmleError(
                "A worker process died. It may have run out of memory; or, since each worker "
                "imports your script, the call may need to go under `if __name__ == '__main__':`."
            ) from error
        finally:
            for future in futures:
                future.cancel()


def check_executor(executor: object) -> None:
    """Refuse, before any long work, what cannot run a study."""
    if not (executor is None or isinstance(executor, str | Executor) or _is_client(executor)):
        raise ModelError(
            f"executor is a {type(executor).__name__}. Give a concurrent.futures executor, a Dask "
            "client or the address of a Dask scheduler."
        )


@contextmanager
def _submitter(work: Callable[[Any], Any], executor: Any) -> Iterator[Submit]:
    with ExitStack() as stack:
        if isinstance(executor, str):
            executor = stack.enter_context(_connect(executor))
        elif own := _own_pool(executor):
            executor = own
            stack.callback(own.shutdown, wait=False, cancel_futures=True)
        if isinstance(executor, ThreadPoolExecutor):
            yield lambda task: executor.submit(work, task)
            return
        packed = _packed(work)
        if _is_client(executor):
            # A task, not scattered data: the scheduler can then remake it if its worker dies.
            packed = executor.submit(bytes, packed, pure=False)
            executor = executor.get_executor(pure=False)
        yield partial(executor.submit, _run_packed, secrets.token_hex(8), packed)


def _own_pool(executor: Workers) -> Executor | None:
    """Threads by default, and a pool that spawns in place of one that forks, as Linux's do.

    JAX hangs in a forked process. A pool has no public way to tell its size or its start method;
    without these private attributes, a forked worker would raise an error that names the remedy.
    """
    if executor is None:
        return ThreadPoolExecutor(min(thread_count(), _MOST_THREADS), "ppmle")
    context, size = (getattr(executor, name, None) for name in ("_mp_context", "_max_workers"))
    forks = context is not None and context.get_start_method() == "fork"
    return ProcessPoolExecutor(size, multiprocessing.get_context("spawn")) if forks else None


def _is_client(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("A scheduler needs Dask: pip install 'ppmle[dask]'.") from None
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"No Dask scheduler answered at {address!r} ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None


def _packed(work: Callable[[Any], Any]) -> Any:
    try:
        return cloudpickle.dumps(work)
    except (TypeError, cloudpickle.pickle.PicklingError) as error:
        raise ModelError(
            f"The model or a rival cannot be sent to other processes ({error}). Leave executor "
            "out to run on this machine's threads."
        ) from None


def _run_packed(token: str, packed: bytes, task: Any) -> Any:
    with _unpacking:
        if token not in _unpacked:
            _unpacked.clear()
            _unpacked[token] = cloudpickle.loads(packed)
        work = _unpacked[token]
    return work(task)
