"""Mapping over blocks of rows. Results come back in order, so sums never depend on the thread count."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from cohortsynth.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many parts are finished, and how many there are."""


def silent(_task: str, _done: int, _total: int) -> None:
    """Progress that nobody watches."""


class Executor(Protocol):
    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]: ...


class Serial:
    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        return map(function, items)


class _Threads:
    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
        return self._pool.map(function, items) if len(items) > 1 else map(function, items)


@contextmanager
def workers(jobs: int | None, cluster: Any = None) -> Iterator[Executor]:
    """Threads over blocks. BLAS is held to one thread, since its own threading changes the rounding."""
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be at least 1. Leave it out to use every core.")
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(jobs or os.cpu_count() or 1) as pool:
        yield _Threads(pool)


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
