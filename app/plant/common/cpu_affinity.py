"""Keeps the threads of a busy server on one processor, on Linux.

They share the GIL, so a second processor gains little, and each switch between processors starts with a cold cache.
"""

import os
import sys
import time
from contextlib import suppress

import psutil

# The threads are released regularly, so that the kernel can move them away from another busy program.
PINNED_SECONDS = 60.0

_ALLOWED_CPUS: set[int] = set()
if sys.platform == "linux":
    _ALLOWED_CPUS = os.sched_getaffinity(0)


class CpuPinning:
    def __init__(self) -> None:
        self._release_time: float | None = None  # by the monotonic clock; None while the threads are not pinned

    def update(self) -> None:
        """Pin the threads to the main thread's processor, or release them until the next call if that is due."""
        if self._release_time is None and sys.platform == "linux":
            _set_affinity(os.getpid(), {psutil.Process().cpu_num()})
            self._release_time = time.monotonic() + PINNED_SECONDS
        elif self._release_time and time.monotonic() >= self._release_time:
            self.release()

    def release(self) -> None:
        self._release_time = None
        restore_affinity(os.getpid())


def restore_affinity(pid: int) -> None:
    """Let the process `pid` use all the processors that this process was started with."""
    _set_affinity(pid, _ALLOWED_CPUS)


def _set_affinity(pid: int, cpus: set[int]) -> None:
    if sys.platform == "linux":
        with suppress(psutil.Error):
            for thread in psutil.Process(pid).threads():
                with suppress(OSError):  # the thread has ended, or a service manager forbids the call
                    os.sched_setaffinity(thread.id, cpus)
