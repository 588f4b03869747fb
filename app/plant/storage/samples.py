"""The rows of raw values that are scored. Timestamps are microseconds since 1970 (UTC)."""

import re
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from plantmap.app.plant.common.rollups import select_tag_columns
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.storage.segments import TIME_TYPE, build_table, get_times, to_valid_text
from plantmap.app.plant.storage.tiers import Row, RowTable, pack_floats, unpack_floats
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Floats, Ints
from plantmap.core.history import History

_INTERVAL_SAMPLE_COUNT = 6
_ITERATION_ROWS = 2000
_RESERVED_COLUMN = re.compile(r"_*(time|arrived|layout)\Z|__")  # pyarrow reserves some names that start with "__"


class SampleArrival(NamedTuple):
    time: int
    arrived: float

    def extrapolate_time(self) -> int:
        """Return the present time by the sender's clock, in microseconds."""
        return self.time + round(abs(time.time() - self.arrived) * 1e6)


class SampleTable(RowTable):
    kind = "samples"

    def append(self, unit: Unit, times: Ints, tags: Sequence[str], values: Floats) -> int:
        """Store `values` (rows × `tags`) of `unit` at `times`, and return the number of new rows.

        A sample at or before the newest stored one is late or repeated, and is dropped.
        """
        with self.database.transaction():
            newest = self.get_latest_arrival(unit)
            times, indices = np.unique(times, return_index=True)
            is_new = times > (newest.time if newest else EARLIEST)
            self.insert(unit, times[is_new], tags, np.asarray(values)[indices[is_new]])
        return int(is_new.sum())

    def insert(self, unit: Unit, times: Ints, tags: Sequence[str], values: Floats) -> None:
        """Like `append`, for distinct `times` that are known to have no stored sample."""
        with self.database.transaction():
            layout_id, now = self.database.get_layout_id(tags), time.time()
            rows = zip(times.tolist(), np.asarray(values, dtype="<f8"), strict=True)
            self._insert_recent(unit, [(unit.id, timestamp, now, layout_id, row.tobytes()) for timestamp, row in rows])

    def get_latest_arrival(self, unit: Unit) -> SampleArrival | None:
        rows = self.select_rows(unit, EARLIEST, LATEST, 1, newest=True)
        return SampleArrival(rows[0]["time"], rows[0]["arrived"]) if rows else None

    def estimate_send_interval(self, unit: Unit) -> float:
        """Return the median number of seconds between the latest samples of `unit`, or 0 with fewer than three.

        Each step is the shorter of the timestamp step and the arrival step, so backfilled history does not count.
        """
        rows = self.select_rows(unit, EARLIEST, LATEST, _INTERVAL_SAMPLE_COUNT, newest=True)
        steps = [
            min((later["time"] - earlier["time"]) / 1e6, later["arrived"] - earlier["arrived"])
            for earlier, later in pairwise(rows)
        ]
        return median_low(steps) if len(steps) > 1 else 0.0

    def get_first_unscored_arrival(self, unit: Unit, scored_until: int) -> float | None:
        """Return the arrival time, in seconds, of the first sample of `unit` after `scored_until`."""
        return next((row["arrived"] for row in self.select_rows(unit, scored_until + 1, LATEST, 1)), None)

    def count_tags(self, unit: Unit, timestamp: int) -> int:
        """Return the number of tags in the first sample of `unit` from `timestamp` on, or 0 if there is none."""
        return sum(len(self.database.get_layout(row["layout"])) for row in self.select_rows(unit, timestamp, LATEST, 1))

    def read_after(self, unit: Unit, timestamp: int, limit: int, tags: Sequence[str]) -> History:
        """Return the first `limit` samples of `unit` after `timestamp`. Absent `tags` are NaN."""
        return self._decode_rows(unit, self.select_rows(unit, timestamp + 1, LATEST, limit), tags)

    def read_values(
        self, unit: Unit, start: int, end: int, limit: int, tags: Sequence[str], *, newest: bool = False
    ) -> tuple[Ints, Floats]:
        """Return the timestamps and the values (rows, `tags`) of `select_rows`, without the cost of a `History`."""
        return self._decode_values(self.select_rows(unit, start, end, limit, newest=newest), tags)

    def read_until(self, unit: Unit, timestamp: int, limit: int, tags: Sequence[str]) -> History:
        """Return the last `limit` samples of `unit` at or before `timestamp`, with the columns `tags`."""
        return self._decode_rows(unit, self.select_rows(unit, EARLIEST, timestamp, limit, newest=True), tags)

    def read_at(self, unit: Unit, timestamps: Ints, tags: Sequence[str]) -> History:
        """Return the samples of `unit` at exactly `timestamps`, with the columns `tags`."""
        return self._decode_rows(unit, self.select_rows_at(unit, timestamps), tags)

    def iterate_from(self, unit: Unit, first: int) -> Iterator[tuple[int, dict[str, float]]]:
        """Yield the timestamp and the values by tag of each sample of `unit` from `first` on."""
        for row in self._iterate_rows(unit, first):
            values = np.frombuffer(row["readings"], "<f8").tolist()
            yield row["time"], dict(zip(self.database.get_layout(row["layout"]), values, strict=True))

    def iterate_arrivals(self, unit: Unit, first: int) -> Iterator[SampleArrival]:
        """Yield the arrival of each sample of `unit` from the timestamp `first` on."""
        return (SampleArrival(row["time"], row["arrived"]) for row in self._iterate_rows(unit, first))

    def _iterate_rows(self, unit: Unit, first: int) -> Iterator[Row]:
        while rows := self.select_rows(unit, first, LATEST, _ITERATION_ROWS):
            yield from rows
            first = rows[-1]["time"] + 1

    def _to_arrow(self, layout_id: int, rows: Sequence[Row]) -> pa.Table:
        arrivals = np.rint(np.array([row["arrived"] for row in rows]) * 1000).astype(np.int64)
        columns = {
            "time": pa.array([row["time"] for row in rows], TIME_TYPE),
            "arrived": pa.array(arrivals, pa.timestamp("ms", "UTC")),
            "layout": np.full(len(rows), layout_id, np.int32),
            **dict(zip(self._get_column_names(layout_id), unpack_floats(rows, "readings").T, strict=True)),
        }
        return build_table(columns, dict.fromkeys(("time", "arrived"), "DELTA_BINARY_PACKED"))

    def _to_rows(self, layout_id: int, table: pa.Table) -> list[Row]:
        arrivals = table["arrived"].to_numpy().view(np.int64) / 1000
        blobs = pack_floats(table, self._get_column_names(layout_id))
        return [
            {"time": timestamp, "arrived": arrived, "layout": layout_id, "readings": readings}
            for timestamp, arrived, readings in zip(get_times(table).tolist(), arrivals.tolist(), blobs, strict=True)
        ]

    def _get_column_names(self, layout_id: int) -> list[str]:
        tags = self.database.get_layout(layout_id)
        return [to_valid_text(f"_{tag}" if _RESERVED_COLUMN.match(tag) else tag) for tag in tags]

    def _decode_values(self, rows: Sequence[Row], tags: Sequence[str]) -> tuple[Ints, Floats]:
        values, start = np.empty((len(rows), len(tags))), 0
        for layout_id, layout_rows in groupby(rows, key=itemgetter("layout")):
            stored_tags, block = self.database.get_layout(layout_id), unpack_floats(list(layout_rows), "readings")
            block = block if stored_tags == list(tags) else select_tag_columns(block, stored_tags, tags)
            values[start : (start := start + len(block))] = block
        return np.array([row["time"] for row in rows], np.int64), values

    def _decode_rows(self, unit: Unit, rows: Sequence[Row], tags: Sequence[str]) -> History:
        timestamps, values = self._decode_values(rows, tags)
        times = pd.DatetimeIndex(timestamps.view("datetime64[us]"), tz="UTC")
        return History(values, tuple(tags), times=times, name=f"the samples of {unit.name}")
