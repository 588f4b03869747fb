"""The child process in which a large site does its pages' slow work, so that it does not hold the server's GIL."""

import signal
import threading
from collections.abc import Callable
from importlib import import_module

from plantmap.app.plant.common.processes import WorkerProcess

# Importing these takes three times the CPU time of fitting a model's partial models.
_PRELOADED_MODULES = ("plantmap.core.diagnosis.signatures", "scipy.linalg", "scipy.special")


class AnalysisProcess:
    """Starts a worker before a page needs it, and replaces one that has died.

    The worker has the server's priority, because a user waits for it: a lower one gets a tenth of a busy core.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.worker = WorkerProcess(_initialize_worker)

    def call[Result](self, function: Callable[[], Result]) -> Result:
        with self._lock:
            if not self.worker.is_alive:
                self.worker.close()
                self.worker = WorkerProcess(_initialize_worker)
            return self.worker.call(function)

    def stop(self) -> None:
        self.worker.process.kill()


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl+C
    for name in _PRELOADED_MODULES:
        import_module(name)
