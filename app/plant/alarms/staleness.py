"""Decides when a unit's data is stale. The unit's status and its connection alarm share this rule."""

import time

from plantmap.app.plant.common.scores import JUDGED
from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.live import LiveSource
from plantmap.app.plant.sources.rows.assembly import RowAssembler
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.history.segments import MAX_GAP_PERIODS

MIN_INDEPENDENT_SECONDS = 3600
MIN_STOP_TIMEOUT_SECONDS = 3600
STOP_TIMEOUT_FACTOR = 1.5  # times the second-longest earlier silence, so that one outage cannot set the timeout
STOP_HISTORY_SECONDS = 60 * 86400


def is_data_stale(workspace: Workspace, unit: Unit, silent_seconds: float) -> bool:
    """Return whether `silent_seconds` without a sample exceeds the stale timeout of `unit`, which has a source.

    The timeout follows the model's period, or the observed interval of a live source that is slower.
    """
    source = SOURCES[str(unit.source)]()
    if silent_seconds <= source.get_stale_timeout(unit, workspace.versions.load_model(unit)):
        return False
    if not isinstance(source, LiveSource):
        return True
    return silent_seconds > MAX_GAP_PERIODS * workspace.samples.estimate_send_interval(unit)


def is_silence_part_of_stop(workspace: Workspace, unit: Unit) -> bool:
    """Return whether `unit` is shut down, and its sender may be silent for that reason.

    A sender may be powered off with its unit, or report only changes. Its silence is a lost link once it outlasts those
    of earlier stops, or at once if it went on sending unchanged tags for MIN_INDEPENDENT_SECONDS of this stop.
    """
    newest = workspace.samples.get_latest_arrival(unit)
    if not (newest and workspace.state_intervals.is_stopped(unit)):
        return False
    silences = workspace.state_intervals.list_gaps_in_stops(unit, newest.time - STOP_HISTORY_SECONDS * 10**6)
    usual_seconds = sorted([0, 0, *silences])[-2] / 1e6
    if time.time() - newest.arrived > max(STOP_TIMEOUT_FACTOR * usual_seconds, MIN_STOP_TIMEOUT_SECONDS):
        return False
    last_running = workspace.state_intervals.find_latest_of_kinds(unit, JUDGED)
    first_arrival = workspace.samples.get_first_unscored_arrival(unit, last_running.last if last_running else EARLIEST)
    if not first_arrival or newest.arrived - first_arrival < MIN_INDEPENDENT_SECONDS:
        return True
    stored = workspace.assemblies.get(unit)
    return not (stored and RowAssembler.load(stored, workspace.versions.load_model(unit).source_tags).is_periodic())
