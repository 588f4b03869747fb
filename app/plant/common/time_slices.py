"""Runs the short tasks of many threads one after another.

sqlite3 and sockets release the GIL in every call, so concurrent tasks would switch threads dozens of times each, and a
group commit would hold the write lock meanwhile. This only orders work: it protects no data, and a slow task is
overtaken.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

MAX_SLICE_SECONDS = 0.04


class _Scheduler:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiters: deque[tuple[int, threading.Lock]] = deque()  # a thread's id, and the lock that wakes it
        self._owner_id, self._deadline = 0, 0.0  # of the current slice, by the monotonic clock

    def begin_slice(self, is_urgent: bool) -> None:
        (wake_up := threading.Lock()).acquire()
        with self._mutex:
            self._waiters.insert(0 if is_urgent else len(self._waiters), (threading.get_ident(), wake_up))
            timeout = MAX_SLICE_SECONDS * (1 if is_urgent else len(self._waiters))
            self._start_next_slice()
        while not wake_up.acquire(timeout=timeout):
            with self._mutex:
                self._start_next_slice()
            timeout = MAX_SLICE_SECONDS

    def end_slice(self) -> None:
        with self._mutex:
            if self._owner_id == threading.get_ident():
                self._owner_id, self._deadline = 0, 0.0
                self._start_next_slice()

    def _start_next_slice(self) -> None:
        if self._waiters and (now := time.monotonic()) >= self._deadline:
            (self._owner_id, wake_up), self._deadline = self._waiters.popleft(), now + MAX_SLICE_SECONDS
            wake_up.release()


_scheduler = _Scheduler()


@contextmanager
def run_in_time_slice(*, is_urgent: bool = False) -> Iterator[None]:
    """Run the block once each earlier slice has ended or lasted MAX_SLICE_SECONDS. `is_urgent` puts it first."""
    _scheduler.begin_slice(is_urgent)
    try:
        yield
    finally:
        _scheduler.end_slice()


def end_time_slice() -> None:
    """End the calling thread's slice, if it has one. Call it before a wait."""
    _scheduler.end_slice()
