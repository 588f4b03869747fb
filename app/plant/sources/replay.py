"""An uploaded file as a source. Its config names the `upload`; its one control is `speed`."""

import time
import uuid

import numpy as np

from plantmap.app.plant.common.clock import to_local_datetime, to_micros
from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.paced import RUN_BREAK_PERIODS, PacedSource, get_run_start, iterate_ticks
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.uploads import Upload
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.arrays import Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history import History, align_for_scoring
from plantmap.core.history.columns import require_tags
from plantmap.core.io.text_states import encode_state_columns


def can_replay(unit: Unit) -> bool:
    """Return whether `unit` has no other source, whose history a file must never be mixed into."""
    return unit.source in (None, "replay")


def start_replay(workspace: Workspace, unit: Unit, upload: Upload) -> None:
    """Make `upload` the source of `unit`."""
    if not can_replay(unit):
        raise InputError(f"{unit.name} has its own source. Train a new unit to replay a file through.")
    model = workspace.versions.load_model(unit)
    require_tags(align_for_scoring(upload.read_history(), model.period), model.monitored_source_tags)
    # The key makes a second replay of the same file a new config, which restarts the source.
    config = {"upload": upload.id, "name": upload.name, "period": model.period, "key": uuid.uuid4().hex}
    workspace.units.set_source(unit, "replay", config)


def _compute_offsets(history: History, period: float) -> Ints:
    """Return each row's microseconds after the first. Runs follow one another, with a break between them."""
    steps = np.full(len(history) - 1, period) if history.seconds is None else np.diff(history.seconds)
    is_new_run = steps <= 0
    if history.runs is not None:
        is_new_run |= np.diff(history.runs) != 0
    steps[is_new_run] = np.maximum(steps[is_new_run], RUN_BREAK_PERIODS * period)
    return np.concatenate([[0], np.cumsum(np.round(steps * 1e6))]).astype(np.int64)


class ReplaySource(PacedSource):
    badge = "Replay"

    def run(self, feed: Feed) -> None:
        config, source_offset = feed.unit.config, feed.get_current_unit().source_offset
        if source_offset.get("finished"):
            return
        history = align_for_scoring(feed.workspace.uploads.get(config["upload"]).read_history(), config["period"])
        history = encode_state_columns(history) if feed.get_model().state_tags else history
        period = config["period"] or history.period or 1.0
        file_start = None if history.times is None else to_micros(history.times[0])
        requested_start = int(time.time()) * 10**6 if file_start is None else file_start
        start = source_offset["start"] if source_offset else get_run_start(feed, requested_start, period)
        times, delivered_count = start + _compute_offsets(history, period), source_offset.get("rows", 0)
        for _, row_count in iterate_ticks(feed):
            rows = slice(delivered_count, delivered_count := min(delivered_count + row_count, len(history)))
            is_finished = delivered_count == len(history)
            source_offset = {"start": start, "file_start": file_start, "rows": delivered_count, "finished": is_finished}
            feed.deliver_rows(times[rows], history.tags, history.values[rows], source_offset)
            if is_finished:
                return

    def describe_silence(self, unit: Unit) -> str:
        if not unit.source_offset.get("finished"):
            return ""
        return " ".join([f"The replay of {unit.config['name']} has finished.", *self.list_notices(unit)])

    def list_notices(self, unit: Unit) -> list[str]:
        file_start, start = unit.source_offset.get("file_start"), unit.source_offset.get("start", 0)
        if file_start is None or file_start == start:
            return []
        return [
            f"Dates are shifted: the file's {to_local_datetime(file_start):%Y-%m-%d %H:%M:%S} is shown as "
            f"{to_local_datetime(start):%Y-%m-%d %H:%M:%S}, because the unit already has samples up to that time."
        ]
