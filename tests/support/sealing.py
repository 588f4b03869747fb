"""Runs the history maintenance to completion."""

from plantmap.app.plant.runtime.maintenance import HistoryMaintenance
from plantmap.app.plant.trends.rollup_builder import update_trend_storage


def run_maintenance(workspace):
    """Build the rollups, and then apply the retention and seal what is due."""
    while update_trend_storage(workspace):
        pass
    maintenance = HistoryMaintenance(workspace)
    while maintenance.run_step():
        pass


def assert_files_match_segments(workspace):
    directory = workspace.segments.directory
    files = {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}
    assert files == {row["path"] for row in workspace.database.fetch_all("SELECT path FROM segments")}
