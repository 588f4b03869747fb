"""Scheduling and resource limits of the server and its child processes."""

import gc
import os
import signal
import sys
from contextlib import ExitStack, suppress

import psutil

from plantmap.core.common.concurrency import limit_blas_threads

IDLE_PRIORITY_UNIT_COUNT = 50  # from this many units, the server needs most of a core
_OPEN_FILE_LIMIT = 10_240  # the most that macOS allows
_server_limits = ExitStack()  # held until the process exits


def configure_server_scheduling() -> None:
    """Reduce context switches in the server, whose threads share the GIL. Call it before starting a thread."""
    # BLAS threads busy-wait for each other, which stalls a pinned server.
    _server_limits.enter_context(limit_blas_threads())
    # Most requests then complete without a forced GIL switch.
    sys.setswitchinterval(0.02)
    if sys.platform == "linux":
        with suppress(OSError):  # a service manager may forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def raise_open_file_limit() -> None:
    """Raise the soft limit from the usual 1,024: each unit and each client keeps several files open."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = _OPEN_FILE_LIMIT if hard == resource.RLIM_INFINITY else min(_OPEN_FILE_LIMIT, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


def tune_garbage_collector() -> None:
    """Freeze the objects created at start-up. A full collection pauses every thread to scan them."""
    gc.freeze()
    gc.set_threshold(20_000)


def lower_process_priority(unit_count: int = 0) -> None:
    """Run this child process below the server's priority, and leave Ctrl+C to the server.

    On Linux, a `unit_count` of IDLE_PRIORITY_UNIT_COUNT or more selects the idle scheduling class.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if psutil.WINDOWS else max(process.nice(), 10))
    if sys.platform == "linux" and unit_count >= IDLE_PRIORITY_UNIT_COUNT:
        # A core that runs a niced job still counts as busy, so other programs would share the server's core.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
