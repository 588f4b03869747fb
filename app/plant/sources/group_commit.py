"""Group commit: the writes of concurrent threads share one durable transaction, and so one fsync."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any
from weakref import WeakKeyDictionary

from plantmap.app.plant.common.time_slices import end_time_slice, run_in_time_slice
from plantmap.app.plant.storage.database import Database

# After a group, the write lock stays free for this long per additional member. Meanwhile the next group forms, and
# other processes, which poll for the lock, can take it. A single writer is never delayed.
DELAY_SECONDS_PER_MEMBER, MAX_DELAY_SECONDS = 0.002, 0.05
MAX_GROUP_SIZE = 40


class _Write:
    def __init__(self, function: Callable[[], Any]) -> None:
        context = copy_context()
        self.function: Callable[[], Any] = lambda: context.run(function)
        self.wake_up = threading.Lock()  # released once the write is finished, or its thread is to lead a group
        self.wake_up.acquire()
        self.is_finished = False
        self.result: Any = None
        self.error: BaseException | None = None


class _WriteQueue:
    """The thread of the first queued write is the leader: it executes the group, and then wakes the next leader."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._writes: list[_Write] = []
        self._next_start_time = 0.0  # by the monotonic clock

    def execute_write(self, database: Database, write: _Write) -> None:
        with self._mutex:
            self._writes.append(write)
            is_leader = len(self._writes) == 1
        if not is_leader:
            write.wake_up.acquire()
        if not write.is_finished:
            self._lead_group(database)

    def _lead_group(self, database: Database) -> None:
        group = self._writes[:1]
        try:
            if (delay := self._next_start_time - time.monotonic()) > 0:
                time.sleep(min(delay, MAX_DELAY_SECONDS))
            group = self._writes[:MAX_GROUP_SIZE]
            _commit_writes(database, group)
        finally:
            self._next_start_time = time.monotonic() + DELAY_SECONDS_PER_MEMBER * (len(group) - 1)
            with self._mutex:
                del self._writes[: len(group)]
                next_leader = self._writes[:1]
            for write in (*group, *next_leader):
                write.wake_up.release()


_queues: WeakKeyDictionary[Database, _WriteQueue] = WeakKeyDictionary()


def commit_in_group[Result](database: Database, function: Callable[[], Result]) -> Result:
    """Call `function` in a durable transaction of `database`, and return its result after the commit.

    It may run in another thread, with the caller's context variables, and again after a rollback. So it must have no
    effect outside the database.
    """
    if database.connection.in_transaction:
        return function()
    end_time_slice()
    write = _Write(function)
    (_queues.get(database) or _queues.setdefault(database, _WriteQueue())).execute_write(database, write)
    if write.error:
        raise write.error
    return write.result


def _commit_writes(database: Database, writes: list[_Write]) -> None:
    """Commit `writes` together. A write that raises is left out, and fails alone."""
    while writes:
        failed_writes = writes  # all of them, if the transaction cannot begin or commit
        try:
            with database.transaction(), run_in_time_slice(is_urgent=True):
                for write in writes:
                    failed_writes = [write]
                    write.result = write.function()
                failed_writes = writes
        except BaseException as error:
            for write in failed_writes:
                write.error, write.is_finished = error, True
        else:
            for write in writes:
                write.is_finished = True
        writes = [write for write in writes if not write.is_finished]
