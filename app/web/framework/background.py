"""Runs training and backtest jobs as Dash background callbacks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diskcache
from dash import DiskcacheManager, Input, Output

from plantmap.app.plant.storage.workspace import Workspace
from plantmap.app.plant.training.launcher import JobRunner, import_and_run_job, start_job
from plantmap.app.web.framework.callback_registry import action

RESULT_TTL_SECONDS = 86_400  # a closed page never collects its result


class JobManager(DiskcacheManager):
    """Starts a background callback through `start_job`, as `callback(workspace_directory, job_id)`.

    Dash's own launcher pickles a closure with dill, which fails on Python 3.15.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        cache_directory = workspace.get_subdirectory("cache")
        cache_directory.chmod(0o700)  # diskcache unpickles what it reads, and a copied workspace may have other modes
        super().__init__(diskcache.Cache(cache_directory))

    def make_job_fn(self, fn: Callable[..., Any], progress: Any, key: str | None = None) -> Callable[..., Any]:
        """Return the callback itself: a module-level function, which the standard pickle stores by name."""
        return fn

    def call_job_fn(self, key: str, job_fn: JobRunner, args: Any, context: Any) -> int:
        """Return the pid, or 0, which Dash treats as a process that has exited."""
        (job_id,) = args
        return start_job(self.workspace, job_id, partial(_store_result, job_fn, self.handle, key)) or 0

    def terminate_job(self, job: Any) -> None:
        """Do nothing. Dash would kill a running job when the page starts the next; only the jobs table may end one."""


def _store_result(callback: JobRunner, cache: diskcache.Cache, key: str, directory: Path, job_id: int) -> None:
    cache.set(key, callback(directory, job_id), expire=RESULT_TTL_SECONDS)


@action("engineer", Output("job-ended", "data"), Input("job-to-run", "data"), background=True, interval=2000)
def run_in_background(directory: Path, job_id: int) -> int:
    """Run job `job_id`. A page starts it by adding the job and writing its id to the `job-to-run` store."""
    import_and_run_job(directory, job_id)
    return job_id
