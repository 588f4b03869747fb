"""The one launcher for training and backtest jobs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from plantmap.app.plant.common.error_registry import describe_error, logger
from plantmap.app.plant.common.processes import start_process
from plantmap.app.plant.storage.jobs import JobStatus
from plantmap.app.plant.storage.workspace import Workspace

# Receives the workspace directory and the job id, in the child process.
type JobRunner = Callable[[Path, int], object]


def import_and_run_job(directory: Path, job_id: int) -> None:
    """Import the training code, which the server does not load, and run job `job_id` of the workspace `directory`."""
    from plantmap.app.plant.training.jobs import run_job_as_child

    run_job_as_child(directory, job_id)


def start_job(workspace: Workspace, job_id: int, runner: JobRunner = import_and_run_job) -> int | None:
    """Start a process that calls `runner` for job `job_id`, and return its pid, or None if it could not start.

    If the process cannot start, or exits while the job is open, the job fails at once with the cause.
    """

    def fail_job(pid: int | None, cause: str | None) -> None:
        if cause and workspace.jobs.get(job_id).pid in (None, pid):  # otherwise another process has claimed the job
            workspace.jobs.finish(job_id, JobStatus.FAILED, f"The job's process failed. No model was changed. {cause}")

    try:
        return start_process(partial(runner, workspace.directory, job_id), fail_job)
    except Exception as error:
        logger.exception("Job %s could not start", job_id)
        fail_job(None, describe_error(error))
        return None
