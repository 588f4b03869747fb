"""The list of recent trainings and backtests. It is read from the jobs table, so it survives a page reload."""

from typing import Any

from dash import ALL, Input, Output, State, dcc, html, no_update, set_props

from plantmap.app.plant.storage.jobs import Job
from plantmap.app.web.components.elements import build_card, build_hint, build_url, get_clicked_id, update_if_changed
from plantmap.app.web.components.forms import build_button, build_progress_bar, disable_without_role, record_audit
from plantmap.app.web.framework.callback_registry import action, build_poller, get_workspace, polled

MIN_LISTED_JOBS = 3


def layout() -> html.Section:
    return build_card(
        "Trainings and backtests",
        html.Div(id="jobs"),
        dcc.Store("jobs-sent", data={}),
        dcc.Store("new-unit-job"),  # a training started here; when it is done, the page opens its unit
        build_poller("jobs-poller", 0.8),
    )


@polled(
    "viewer",
    "jobs-poller",
    [Output("jobs", "children"), Output("jobs-sent", "data")],
    State("unit", "data"),
    State("new-unit-job", "data"),
    State("jobs-sent", "data"),
)
def refresh_jobs(_: int, unit: str, awaited_job_id: int | None, sent: dict[str, str]) -> Any:
    """Update running jobs' progress in place, so that a Cancel button is never replaced during a click."""
    if awaited_job_id and (job := get_workspace().jobs.get(awaited_job_id)).status == "done":
        set_props("new-unit-job", {"data": None})
        set_props("address", {"href": build_url("/models", job.request.unit)})
    jobs = get_workspace().jobs.list_recent(max(MIN_LISTED_JOBS, len(get_workspace().jobs.list_open())))
    outline = [unit, *((job.id, job.is_open) for job in jobs)]
    if update_if_changed(sent, "outline", outline) is outline:
        return [
            [_build_job_row(job, unit) for job in jobs]
            or build_hint("None yet. They carry on when you leave this page."),
            sent,
        ]
    for job in jobs:
        if job.is_open:
            set_props({"job-progress": job.id}, {"children": build_progress_bar(job.progress, job.stage)})
    return no_update


def _build_job_row(job: Job, current_unit: str) -> html.Div:
    unit = job.request.unit
    if job.is_open:
        progress = html.Div(build_progress_bar(job.progress, job.stage), id={"job-progress": job.id}, className="row")
        parts: list[Any] = [
            progress,
            build_button("Cancel", {"cancel-job": job.id}, **disable_without_role("engineer")),
        ]
    elif job.status == "failed":
        parts = [html.Span(f"Failed: {job.stage}", className="problem")]
    else:
        parts = [html.Span(job.stage)]
    if job.status == "done" and unit != current_unit:
        parts.append(dcc.Link(f"Open {unit}", build_url("/models", unit), className="btn btn-secondary"))
    return html.Div([html.Strong(job.title if job.is_open else unit), *parts], className=f"job {job.status}")


@action("engineer", Input({"cancel-job": ALL}, "n_clicks"))
def cancel_job(_: list[int | None]) -> None:
    if button := get_clicked_id():
        get_workspace().jobs.stop(button["cancel-job"])
        job = get_workspace().jobs.get(button["cancel-job"])
        record_audit(f"Cancelled a {job.kind}", job.request.unit)
