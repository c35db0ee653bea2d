"""Mapping over blocks of rows. Results come back in order, so sums never depend on who did the work."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, Protocol, TypeVar

from cohortsynth.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")
_Value = TypeVar("_Value", covariant=True)

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many parts are finished, and how many there are."""


def no_progress(_task: str, _done: int, _total: int) -> None:
    """Progress that nobody watches."""


class Executor(Protocol):
    """Work is done as its results are taken, a little ahead, so they never pile up. Functions and items must be
    picklable. A map within a mapped function runs on that function's own thread."""

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]: ...


class Serial:
    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        return map(function, items)


class Pending(Protocol[_Value]):
    def result(self) -> _Value: ...
    def cancel(self) -> object: ...


def map_in_order(submit: Callable[[Item], Pending[Result]], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    waiting: deque[Pending[Result]] = deque()
    items = iter(items)
    try:
        while True:
            waiting.extend(map(submit, islice(items, ahead - len(waiting))))
            if not waiting:
                return
            yield waiting[0].result()
            waiting.popleft()
    finally:
        for pending in waiting:
            pending.cancel()


class _Current(threading.local):
    in_a_task = False
    workers: tuple[int | None, Any, Executor] | None = None


_current = _Current()


def in_a_task() -> bool:
    return _current.in_a_task


def run_as_task(function: Callable[[Item], Result], item: Item) -> Result:
    before, _current.in_a_task = _current.in_a_task, True
    try:
        return function(item)
    finally:
        _current.in_a_task = before


class Threads:
    def __init__(self, pool: ThreadPoolExecutor, size: int) -> None:
        self._pool, self._size = pool, size

    def __reduce__(self) -> tuple[type[Serial], tuple[()]]:
        return Serial, ()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        if len(items) < 2 or self._size < 2 or in_a_task():
            return map(function, items)
        return map_in_order(lambda item: self._pool.submit(run_as_task, function, item), items, self._size + 2)


def local_executor(executor: Executor) -> Executor:
    """This machine's threads: for sums over rows in memory, which would take longer to send than to do."""
    return getattr(executor, "threads", executor)


def count_cores() -> int:
    """Those that this process may use, which under SLURM or in a container is not all of the machine's."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, ceil(int(quota) / int(period)))
    return count


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and (not hasattr(jobs, "__index__") or jobs < 1):
        raise InputError("--jobs must be a whole number, at least 1. Leave it out to use every core.")


@contextmanager
def workers(jobs: int | None = None, cluster: Any = None) -> Iterator[Executor]:
    """Threads, or Dask for "local", an address or a client. Inside another such block that asks for nothing else,
    they are that block's workers. BLAS is held to one thread, since its own threading changes the rounding."""
    check_jobs(jobs)
    outer = _current.workers
    if in_a_task():
        yield Serial()
    elif outer and jobs in (None, outer[0]) and cluster in (None, outer[1]):
        yield outer[2]
    else:
        with _start_executor(jobs, cluster) as executor:
            _current.workers = jobs, cluster, executor
            try:
                yield executor
            finally:
                _current.workers = outer


@contextmanager
def _start_executor(jobs: int | None, cluster: Any) -> Iterator[Executor]:
    import numpy  # noqa: F401  (only a BLAS that is loaded can be limited)
    from threadpoolctl import threadpool_limits

    size = int(jobs or count_cores())
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        stack.callback((pool := ThreadPoolExecutor(size)).shutdown, cancel_futures=True)
        if cluster is None:
            yield Threads(pool, size)
        else:
            from cohortsynth.core.cluster import join_cluster

            yield stack.enter_context(join_cluster(cluster, size, Threads(pool, size)))


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
