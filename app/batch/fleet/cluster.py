"""Distributes unit tasks over Dask workers."""

import logging
import signal
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, Scheduler, Worker, WorkerPlugin
from distributed.client import ClosedClientError
from distributed.utils import silence_logging_cmgr

from plantmap.app.batch.fleet.plan import Task
from plantmap.app.batch.fleet.worker import Outcome, build_failed_outcome, run_unit
from plantmap.core.common.errors import InputError

POLL_SECONDS = 0.1
CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 60

_LOCAL_CONFIG: dict[str, object] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # compiled code can delay heartbeats; the nanny detects a real exit
}


def run_tasks(
    tasks: dict[str, tuple[Task, str]], scheduler: str | None, workers: int | None
) -> Generator[tuple[str, Outcome]]:
    """Yield the name and outcome of each unit in order of completion.

    `tasks` maps a unit name to its task and fingerprint. `scheduler` is the address of a running Dask scheduler; if
    it is None, a local cluster of `workers` processes is started (by default one per core).
    """
    pending, running = list(reversed(tasks)), dict[Future, str]()
    with (
        _connect_to_scheduler(scheduler)
        if scheduler
        else _start_local_cluster(min(workers or CPU_COUNT, len(tasks))) as client
    ):
        while pending or running:
            # Dask counts a worker's death against every task queued on it, so submit at most one task per worker.
            try:
                idle_worker_count = _count_workers(client) - len(running)
                for name in [pending.pop() for _ in range(min(idle_worker_count, len(pending)))]:
                    running[client.submit(run_unit, name, *tasks[name], pure=False)] = name
            except (OSError, AttributeError, ClosedClientError) as error:  # a closed client has no scheduler
                raise InputError("The connection to the scheduler was lost.") from error
            time.sleep(POLL_SECONDS)
            for future in [future for future in running if future.done()]:
                yield running.pop(future), _get_outcome(future)


def _count_workers(client: Client) -> int:
    deadline = time.monotonic() + NO_WORKER_TIMEOUT_SECONDS
    while not (count := len(client.nthreads())):
        if time.monotonic() > deadline:
            raise InputError(f"The scheduler has had no worker for {NO_WORKER_TIMEOUT_SECONDS} s.")
        time.sleep(POLL_SECONDS)
    return count


def _get_outcome(future: Future) -> Outcome:
    try:
        return future.result()
    except KilledWorker:
        return Outcome(error="Every worker that ran this unit died, possibly out of memory. Reduce --workers.")
    except CancelledError:
        return Outcome(error="The scheduler cancelled it, or the connection to the scheduler was lost.")
    except Exception as error:
        return build_failed_outcome(error)


@contextmanager
def _connect_to_scheduler(address: str) -> Iterator[Client]:
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # errors are reported as outcomes instead
        yield client


@contextmanager
def _start_local_cluster(workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,  # a scheduler executes any submitted code, so only this process has the TLS key
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # an equal share would kill a large unit while memory is free
            silence_logs=logging.CRITICAL,
        )
        client = stack.enter_context(Client(stack.enter_context(cluster)))
        client.run_on_scheduler(_close_http_port)
        client.register_plugin(_LocalWorkerPlugin())
        yield client


def _close_http_port(dask_scheduler: Scheduler) -> None:
    """Stop the HTTP server that Dask starts on every node, even without a dashboard."""
    dask_scheduler.http_server.stop()


class _LocalWorkerPlugin(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        worker.http_server.stop()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl+C the command closes its workers itself
