"""Thread pools, and the BLAS thread limit. numpy and the compiled kernels release the GIL, so threads suffice."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

_lock, _limit, _user_count = threading.Lock(), ExitStack(), 0
_limited_libraries: list[ThreadpoolController] = []
_MAX_THREADS = 4  # each holds its own working arrays


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` applied to each of `items`, in order. It sees the caller's context variables."""
    if len(items) < 2 or not threading.main_thread().is_alive():  # Python then starts no more threads
        return list(map(function, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
        context = copy_context()
        return list(threads.map(lambda item: context.copy().run(function, item), items))


def run_pipeline(
    blocks: Sequence[Any], stages: Sequence[Callable[[Any], Any]], finish: Callable[[Any], Any]
) -> list[Any]:
    """Pass each of `blocks` through `stages` and then `finish`, and return the results in order.

    Each stage processes one block at a time, in order. Only `finish` runs on several blocks concurrently.
    """
    pending, results = iter(enumerate(blocks)), [None] * len(blocks)
    entry_lock, locks = threading.Lock(), [threading.Lock() for _ in stages]

    def process_next_block(_: object) -> None:
        with ExitStack() as held:
            held.enter_context(entry_lock)
            index, block = next(pending)
            for stage, lock in zip(stages, locks, strict=True):
                with held.pop_all():  # acquire the next lock before releasing this one, to keep the order
                    held.enter_context(lock)
                block = stage(block)
        results[index] = finish(block)

    map_in_threads(process_next_block, blocks)
    return results


@cache
def _find_blas_libraries(has_scipy: bool) -> ThreadpoolController:
    """The search takes milliseconds. It is repeated once `has_scipy`, because scipy has a BLAS of its own."""
    return ThreadpoolController()


@contextmanager
def limit_blas_threads(*, uses_scipy: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread: more gain little on matrices of this size, and are ten times slower under load.

    The limit is process-wide, so the last caller to exit restores it. Only a loaded library can be limited, so this
    imports scipy's. A caller that needs only numpy's saves that time with `uses_scipy=False`.
    """
    global _user_count
    if uses_scipy:
        import_module("scipy.linalg")
    with _lock:
        if (libraries := _find_blas_libraries("scipy.linalg" in sys.modules)) not in _limited_libraries:
            _limit.enter_context(libraries.limit(limits=1, user_api="blas"))
            _limited_libraries.append(libraries)
        _user_count += 1
    try:
        yield
    finally:
        with _lock:
            _user_count -= 1
            if not _user_count:
                _limit.close()
                _limited_libraries.clear()
