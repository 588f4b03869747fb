"""The form that replays an uploaded file through a unit as a live source."""

from dash import Input, State, html, set_props

from plantmap.app.plant.sources.replay import can_replay, start_replay
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.training.training_data import find_test_upload
from plantmap.app.plant.training.upload_reader import require_history
from plantmap.app.web.components.elements import (
    build_card,
    build_dropdown,
    build_hidden_label,
    build_hint,
    build_upload_options,
    build_url,
)
from plantmap.app.web.components.forms import (
    build_button,
    build_error_line,
    disable_without_role,
    record_audit,
    show_errors_in,
)
from plantmap.app.web.framework.callback_registry import action, get_workspace


def layout(unit: Unit) -> html.Section | None:
    if not can_replay(unit):
        return None
    options = build_upload_options(get_workspace().uploads.list_all())
    files = build_dropdown("replay-file", options, find_test_upload(get_workspace(), unit), placeholder="Choose a file")
    return build_card(
        "Replay a file",
        build_hint("The active version scores it row by row, and Live shows it as it would a running plant."),
        html.Div(
            [
                build_hidden_label("File to replay", "replay-file"),
                files,
                build_button("Replay", "replay", **disable_without_role("engineer")),
            ],
            className="row",
        ),
        build_error_line("replay-problem"),
    )


@action("engineer", Input("replay", "n_clicks"), State("replay-file", "value"), State("unit", "data"))
def replay_file(_: int, upload_id: int | None, unit_name: str) -> None:
    with show_errors_in("replay-problem"):
        require_history(upload := get_workspace().uploads.get(upload_id))
        start_replay(get_workspace(), get_workspace().units.get(unit_name), upload)
        record_audit(f"Started a replay of {upload.name}", unit_name)
        set_props("address", {"href": build_url("/live", unit_name)})
