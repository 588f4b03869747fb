"""Starts child processes with the standard library's `spawn`. A forked child hangs once its parent has used OpenMP."""

import pickle
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

from plantmap.app.plant.common.cpu_affinity import restore_affinity
from plantmap.app.plant.common.error_registry import describe_error, logger
from plantmap.app.plant.common.process_limits import lower_process_priority


class _UnpinnedProcess(SpawnProcess):
    def start(self) -> None:
        super().start()
        assert self.pid
        restore_affinity(self.pid)  # it would inherit the server's one processor


class _UnpinnedSpawnContext(SpawnContext):
    Process = _UnpinnedProcess


SPAWN_CONTEXT = _UnpinnedSpawnContext()

# Receives the pid, and the cause if the process failed.
type ExitCallback = Callable[[int, str | None], None]


class WorkerProcess:
    """A daemon process that calls `initializer`, and then the functions that it is sent. All must be picklable.

    It exits once it is idle and this handle is closed, also if the parent is killed. One thread at a time may use it.
    """

    def __init__(self, initializer: Callable[[], object] | None = None) -> None:
        self._connection, child_connection = SPAWN_CONTEXT.Pipe()
        with child_connection:
            self.process = SPAWN_CONTEXT.Process(target=_serve_calls, args=(child_connection, initializer), daemon=True)
            self.process.start()
        self._reaper = threading.Thread(target=self.process.join, name="process reaper", daemon=True)
        self._reaper.start()

    @property
    def is_alive(self) -> bool:
        return self._reaper.is_alive()

    def call[Result](
        self, function: Callable[..., Result], on_progress: Callable[[float], None] | None = None
    ) -> Result:
        """Return the result of `function`. Raise `ChildProcessError` with the cause if it or the process fails.

        With `on_progress`, `function` receives one argument: a function that passes its argument to `on_progress`.
        """
        try:
            self._connection.send((function, bool(on_progress)))
            while isinstance(message := self._connection.recv(), float) and on_progress:
                on_progress(message)
        except (EOFError, OSError) as error:
            self.close()
            self._reaper.join()
            exit_code = self.process.exitcode or 0
            hint = ", perhaps for lack of memory" if exit_code < 0 else ""
            raise ChildProcessError(f"It died with exit code {exit_code}{hint}, without a result.") from error
        result, cause = message
        if cause:
            raise ChildProcessError(cause)
        return result

    def close(self) -> None:
        self._connection.close()


def start_process(target: Callable[[], object], on_exit: ExitCallback = lambda pid, cause: None) -> int:
    """Run `target`, which must be picklable, in a daemon process and return its pid. A thread then calls `on_exit`."""
    pickled_target, worker = pickle.dumps(target), WorkerProcess()  # a pickling error reaches the caller
    pid = worker.process.pid
    assert pid

    def run_target() -> None:
        try:
            with closing(worker):
                worker.call(partial(_run_pickled, pickled_target))
        except Exception as error:
            on_exit(pid, str(error))
        else:
            on_exit(pid, None)

    threading.Thread(target=run_target, name="process watcher", daemon=True).start()
    return pid


def call_in_process[Result](
    function: Callable[..., Result], on_progress: Callable[[float], None] | None = None
) -> Result:
    """Return `WorkerProcess.call` of `function` and `on_progress` in a new process of low priority."""
    with closing(WorkerProcess(lower_process_priority)) as worker:
        return worker.call(function, on_progress)


def _run_pickled(pickled_target: bytes) -> None:
    pickle.loads(pickled_target)()


def _serve_calls(connection: Connection, initializer: Callable[[], object] | None) -> None:
    if initializer:
        initializer()
    with suppress(EOFError, OSError):  # the parent has closed the connection
        while True:
            connection.send(_answer_call(connection.recv_bytes(), connection))


def _answer_call(request: bytes, connection: Connection) -> tuple[Any, str | None]:
    """Return the result of the pickled `request`, and the cause if it failed, as an import error may."""
    try:
        function, reports_progress = pickle.loads(request)
        return function(connection.send) if reports_progress else function(), None
    except Exception as error:
        logger.exception("A child process failed")
        return None, describe_error(error)
