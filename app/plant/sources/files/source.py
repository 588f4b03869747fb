"""A growing CSV file, or a directory that files are dropped into, as a source. No file is changed or moved."""

from pathlib import Path

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.files.follower import FileFollower, list_data_files
from plantmap.app.plant.sources.files.growing_file import read_chunk
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.tag_mapping import match_columns
from plantmap.app.plant.storage.source_files import FilePosition
from plantmap.core.common.errors import InputError
from plantmap.core.model.model import Model

POLL_SECONDS = 0.5


class FileSource(LiveSource):
    title = "Files"

    def run(self, feed: Feed) -> None:
        follower = FileFollower(feed)
        while not feed.stopping.is_set():
            follower.poll()
            feed.close_due_rows()
            feed.stopping.wait(POLL_SECONDS)

    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        config = connection.config
        if not (files := list_data_files(Path(config.address))):
            return ConnectionTestResult(f"The directory {config.address} has no data files yet.")
        newest = max(files, key=lambda path: files[path].st_mtime)
        try:
            options = connection.workspace.uploads.find_saved_options(newest) | config.get_read_options()
            history = read_chunk(newest, FilePosition(), options, is_complete=True).history
        except OSError as error:
            raise InputError(f"Cannot read {newest}: {error.strerror}.") from None
        if history is None:
            return ConnectionTestResult(f"{newest.name} has no whole lines yet.")
        columns = match_columns(model.source_tags, (*history.tags, *history.states), config.tags)
        matched = {model.source_tags[column]: name for name, column in columns.items()}
        summary = f"{newest.name} can be read, and has {len(history.tags):,} tags."
        return ConnectionTestResult(summary, list(history.tags), matched)
