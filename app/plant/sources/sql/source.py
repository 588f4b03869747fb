"""A SQL table or view as a source. It is polled, and only ever read."""

import math
import time
from collections.abc import Iterable
from typing import Any

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.rows.cadence import DEFAULT_MAX_LAG, SECOND
from plantmap.app.plant.sources.rows.ingestion import ReadingBatch, get_row_period
from plantmap.app.plant.sources.rows.readings import build_readings
from plantmap.app.plant.sources.sql.table import SqlTable, open_table
from plantmap.app.plant.sources.tag_mapping import match_columns
from plantmap.core.common.errors import InputError
from plantmap.core.history.segments import MAX_GAP_PERIODS
from plantmap.core.model.model import Model

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1.0, 10.0
INITIAL_PERIODS = 1000  # How far before the table's newest row a new unit starts.
MAX_FUTURE_SECONDS = 60  # A row that is dated later is read once its time has come.
GAP_POLL_SECONDS, MAX_GAP_COUNT = 30.0, 20
_BATCH_SIZE = 50_000
_FUTURE_ROWS = "The table has rows dated in the future, which are not read yet. Check the source's time zone."


class SqlSource(LiveSource):
    title = "SQL"

    def run(self, feed: Feed) -> None:
        while not feed.stopping.is_set():
            connection, model = Connection.from_unit(feed.workspace, feed.unit), feed.get_model()
            interval = min(max(get_row_period(feed.unit, model) / 2, MIN_POLL_SECONDS), MAX_POLL_SECONDS)
            with open_table(connection) as table:
                poller = TablePoller(feed, table, connection.config, model)
                while not feed.stopping.is_set() and feed.get_model().source_tags == model.source_tags:
                    poller.poll()
                    feed.close_due_rows()
                    feed.stopping.wait(interval)

    def test_connection(self, connection: Connection, model: Model) -> ConnectionTestResult:
        config, problems = connection.config, []
        with open_table(connection) as table:
            names = [] if table.is_long else table.list_value_columns()
            if (newest := table.find_newest_time()) is None:
                problems.append("The table has no rows.")
            else:
                end = table.time_column.get_second(newest) + 1
                if end > _get_horizon():
                    problems.append(_FUTURE_ROWS)
                if table.is_long:
                    names = table.list_long_names(end - math.ceil(INITIAL_PERIODS * (model.period or 1)), end)
                for _, rows in table.iterate_seconds(end - 1, end, None):
                    for row in rows:
                        table.is_row_good(row)
                problems += filter(None, [table.quality.question])
        matched = {
            model.source_tags[column]: name
            for name, column in match_columns(model.source_tags, names, config.tags).items()
        }
        summary = f"Connected. {config.table} has {len(names):,} tags, and its newest row is from {newest}."
        return ConnectionTestResult(summary, names, matched, problems)


class TablePoller:
    """Reads new rows, rows that are committed late, and rows that later fill a gap. Times are UTC seconds."""

    def __init__(self, feed: Feed, table: SqlTable, config: SourceConfig, model: Model) -> None:
        self._feed, self._table, self._tags = feed, table, model.source_tags
        self._period = get_row_period(feed.unit, model)
        self._overlap = math.ceil(DEFAULT_MAX_LAG / SECOND if config.max_lag is None else config.max_lag)
        names = (
            [config.tags.get(tag, tag) for tag in model.source_tags] if table.is_long else table.list_value_columns()
        )
        self._columns = match_columns(model.source_tags, names, config.tags)
        if not self._columns:
            raise InputError(f"{config.table} has none of the model's tags. Map them on the Sources page.")
        state = feed.get_current_unit().source_offset
        self._newest: int | None = state.get("read_until")
        self._gaps: list[list[int]] = state.get("gaps", [])  # Each is [first second, second after the last].
        self._row_counts: dict[int, int] = {}  # For each second of the overlap, as it was last read.
        self._gaps_read_at = -math.inf
        self._notices: dict[str, str] = {}

    def poll(self) -> None:
        table = self._table
        if (newest_value := table.find_newest_time()) is not None:
            horizon = _get_horizon()
            is_ahead = table.time_column.get_second(newest_value) >= horizon
            self._notices["future"] = _FUTURE_ROWS if is_ahead else ""
            self._read_new_rows(horizon)
            if time.monotonic() - self._gaps_read_at >= GAP_POLL_SECONDS:
                self._gaps = [rest for gap in self._gaps for rest in self._read_range(*gap, is_gap=True)]
                self._gaps_read_at = time.monotonic()
        self._notices["repeated hour"] = table.describe_skipped_rows()
        self._gaps = self._gaps[-MAX_GAP_COUNT:]
        notices = [notice for notice in (*self._notices.values(), table.quality.question) if notice]
        self._feed.update_state(read_until=self._newest, gaps=self._gaps, notices=notices)
        self._feed.on_delivery()

    def _read_new_rows(self, horizon: int) -> None:
        table = self._table
        if self._newest is None:
            if stored := self._feed.workspace.samples.get_latest_arrival(self._feed.unit):
                self._newest = min(stored.time // SECOND, horizon)
            elif (value := table.find_newest_time(horizon)) is not None:
                self._newest = table.time_column.get_second(value) - math.ceil(INITIAL_PERIODS * self._period)
            else:
                return
        start = self._newest - self._overlap
        self._row_counts = {second: count for second, count in self._row_counts.items() if second >= start}
        known_count = sum(count for second, count in self._row_counts.items() if second < self._newest)
        if table.count_rows(start, self._newest, self._columns) == known_count:
            start = self._newest
        self._gaps = self._gaps + self._read_range(start, horizon, is_gap=False)

    def _read_range(self, start: int, end: int, *, is_gap: bool) -> list[list[int]]:
        """Store the rows from `start` until before `end` that are new, and return the new gaps between them."""
        assert self._newest is not None
        previous, gaps = start - 1 if is_gap else self._newest, []
        min_gap = MAX_GAP_PERIODS * self._period + 1
        readings: list[tuple[int, int, float]] = []
        for second, rows in self._table.iterate_seconds(start, end, list(self._columns)):
            if second - previous > min_gap:
                gaps.append([previous + 1, second])
            previous = max(previous, second)
            if self._row_counts.get(second) != len(rows):
                readings += self._convert_rows(second, rows)
            if not is_gap:
                self._row_counts[second], self._newest = len(rows), previous
            if len(readings) >= _BATCH_SIZE:
                self._store_readings(readings)
                readings = []
                self._row_counts = {key: n for key, n in self._row_counts.items() if key >= previous - self._overlap}
        self._store_readings(readings)
        return [*gaps, [previous + 1, end]] if is_gap and end - previous > min_gap else gaps

    def _convert_rows(self, second: int, rows: Iterable[Any]) -> list[tuple[int, int, float]]:
        values: dict[tuple[int, int], float] = {}
        for row in rows:
            timestamp = self._table.time_column.get_timestamp(row[0], second)
            # A case-insensitive collation also returns other spellings of a name.
            cells = [(self._columns.get(str(row[1])), 2)] if self._table.is_long else self._list_wide_cells()
            for column, index in cells:
                if column is not None:
                    number = self._table.read_number(row, index)
                    if values.setdefault((timestamp, column), number) != number and not math.isnan(number):
                        values[timestamp, column] = math.nan
                        self._notices["conflict"] = (
                            f"{self._tags[column]} has several values at {row[0]}, so it is missing "
                            "there. If the table holds several units, read a view of one."
                        )
        return [(timestamp, column, value) for (timestamp, column), value in values.items()]

    def _list_wide_cells(self) -> list[tuple[int | None, int]]:
        return [(column, index) for index, column in enumerate(self._columns.values(), start=1)]

    def _store_readings(self, readings: list[tuple[int, int, float]]) -> None:
        if readings:
            batch = ReadingBatch(self._tags, build_readings(readings), on_change=False, retained_by_source=True)
            self._feed.ingest_batch(batch)


def _get_horizon() -> int:
    return int(time.time()) + MAX_FUTURE_SECONDS
