"""The model's output for each sample, and checkpoints of its stream state."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from plantmap.app.plant.common.scores import Score
from plantmap.app.plant.storage.database import EARLIEST, LATEST
from plantmap.app.plant.storage.segments import TIME_TYPE, build_table, get_times
from plantmap.app.plant.storage.tiers import Row, RowTable, pack_floats, unpack_floats
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.arrays import Floats, Ints

type Columns = dict[str, np.ndarray]  # a block of scores without `time`; NaN for a missing number

_INTEGER_KINDS, _NUMERIC_KINDS = "iub", "iubf"  # numpy's dtype kinds
_DROPPED_BITS = 28  # of the 52 in a sealed number's mantissa, which halves its size; the relative error is below 6e-8


class Checkpoint(NamedTuple):
    """A stream's state after the sample at `time`."""

    saved: bytes
    time: int
    learning: bool


def build_last_scored_query(unit_id: str, end: str = str(LATEST)) -> str:
    """Return SQL for the time of the newest score of `unit_id` in either tier. Recent ones after `end` do not count."""
    return f"""max(coalesce((SELECT max(time) FROM scores WHERE unit = {unit_id} AND time <= {end}), {EARLIEST}),
                   coalesce((SELECT max(last) FROM segments WHERE unit = {unit_id} AND kind = 'scores'), {EARLIEST}))"""


class ScoreTable(RowTable):
    kind = "scores"

    def append(self, unit: Unit, times: Ints, scores: Columns, checkpoint: Checkpoint | None) -> None:
        """Store the `scores` that the active version of `unit` gave the samples at `times`, and any `checkpoint`."""
        layout = _build_layout(tuple(scores), "".join([column.dtype.kind for column in scores.values()]))
        numbers = np.concatenate([scores[name] for name in layout["numbers"]], dtype="<f8").reshape(-1, len(times)).T
        texts = zip(*[scores[name].tolist() for name in layout["texts"]], strict=True)
        with self.database.transaction():
            rows = zip(
                repeat(unit.id),
                times.tolist(),
                repeat(unit.version),
                repeat(self.database.get_layout_id(layout)),
                (row.tobytes() for row in numbers),
                map(_format_texts, texts),
            )
            self._insert_recent(unit, list(rows))
            if checkpoint:
                self.set_checkpoint(unit, checkpoint)

    def set_checkpoint(self, unit: Unit, checkpoint: Checkpoint) -> None:
        self.database.write("REPLACE INTO streams VALUES (?, ?, ?, ?, ?)", unit.id, unit.version, *checkpoint)

    def get_checkpoint(self, unit: Unit) -> Checkpoint | None:
        """Return the latest checkpoint that the active version of `unit` wrote."""
        query = "SELECT saved, time, learning FROM streams WHERE unit = ? AND version = ?"
        row = self.database.fetch_one(query, unit.id, unit.version)
        return Checkpoint(row["saved"], row["time"], bool(row["learning"])) if row else None

    def find_unscored_units(self) -> dict[int, int]:
        """Return the last scored timestamp by unit id, for units that have unscored samples."""
        query = f"""SELECT id, {build_last_scored_query("units.id")} AS until FROM units
                    WHERE (SELECT max(time) FROM samples WHERE unit = units.id) > until"""  # unscored is never sealed
        return {row["id"]: row["until"] for row in self.database.fetch_all(query)}

    def get_last_scored_time(self, unit: Unit) -> int:
        return self.database.fetch_all(f"SELECT {build_last_scored_query('?1')}", unit.id)[0][0]

    def find_version_start(self, unit: Unit, start: int, end: int) -> int:
        """Return the timestamp, from `start` on, after which only the active version scored `unit` up to `end`."""
        query = """SELECT time + 1 FROM scores WHERE unit = ? AND time BETWEEN ? AND ? AND version != ?
                   ORDER BY time DESC LIMIT 1"""
        if row := self.database.fetch_one(query, unit.id, start, end, unit.version):
            start = row[0]
        for table in self.segments.iterate_tables(unit, self.kind, start, end, ("time", "version"), descending=True):
            if len(times := get_times(table)[table["version"].to_numpy() != unit.version]):
                return int(times[-1]) + 1
        return start

    def get_last_arrival(self, unit: Unit) -> float:
        """Return the server time, in seconds, at which the newest scored sample of `unit` arrived."""
        query = f"""SELECT coalesce(max(arrived), 0) FROM samples  -- it is never sealed
                    WHERE unit = ?1 AND time = {build_last_scored_query("?1")}"""
        return self.database.fetch_all(query, unit.id)[0][0]

    def read_first(self, unit: Unit, limit: int, start: int = EARLIEST, end: int = LATEST) -> list[Score]:
        """Return the first `limit` scores of `unit` from `start` to `end`, both inclusive."""
        return self._decode_rows(self.select_rows(unit, start, end, limit))

    def read_last(self, unit: Unit, limit: int, start: int = EARLIEST, end: int = LATEST) -> list[Score]:
        """Return the last `limit` scores of `unit` from `start` to `end`, oldest first."""
        return self._decode_rows(self.select_rows(unit, start, end, limit, newest=True))

    def read_last_numbers(self, unit: Unit, limit: int, end: int, names: Sequence[str]) -> Floats:
        """Return the columns `names` of the scores of `read_last`, as far back as they have the version of the last."""
        rows = self.select_rows(unit, EARLIEST, end, limit, newest=True)
        if not rows:
            return np.empty((0, len(names)))
        (_, layout_id), newest_rows = next(groupby(reversed(rows), key=itemgetter("version", "layout")))
        columns = list(map(self.database.get_layout(layout_id)["numbers"].index, names))
        return unpack_floats(list(newest_rows), "numbers")[::-1, columns]

    def find_at(self, unit: Unit, timestamp: int | None = None) -> Score | None:
        """Return the latest score of `unit` at or before `timestamp`, or the newest."""
        return next(iter(self.read_last(unit, 1, end=LATEST if timestamp is None else timestamp)), None)

    def _record_deletion(self, unit: Unit, times: Ints) -> None:
        super()._record_deletion(unit, times)
        insert = """INSERT OR IGNORE INTO stale_rollups SELECT DISTINCT unit, value & -base_width
                    FROM rollup_progress, json_each(?) WHERE unit = ? AND value < until"""
        self.database.write(insert, json.dumps(times.tolist()), unit.id)

    def _to_arrow(self, layout_id: int, rows: Sequence[Row]) -> pa.Table:
        layout = self.database.get_layout(layout_id)
        numbers = dict(zip(layout["numbers"], unpack_floats(rows, "numbers").T, strict=True))
        exact_names = {"index", *layout["whole"], *(name for name in numbers if name.endswith("_limit"))}
        texts = zip(*(_parse_texts(row["texts"]) for row in rows), strict=True)
        columns = {
            "time": pa.array([row["time"] for row in rows], TIME_TYPE),
            "version": pa.array([row["version"] for row in rows], pa.int32()),
            "layout": np.full(len(rows), layout_id, np.int32),
            **{name: pa.array(column, pa.string()) for name, column in zip(layout["texts"], texts, strict=True)},
            **{name: column if name in exact_names else _truncate(column) for name, column in numbers.items()},
        }
        return build_table(columns, {"time": "DELTA_BINARY_PACKED"} | dict.fromkeys(numbers, "BYTE_STREAM_SPLIT"))

    def _to_rows(self, layout_id: int, table: pa.Table) -> list[Row]:
        layout = self.database.get_layout(layout_id)
        columns = zip(
            get_times(table).tolist(),
            table["version"].to_numpy().tolist(),
            pack_floats(table, layout["numbers"]),
            zip(*(table[name].to_numpy().tolist() for name in layout["texts"]), strict=True),
            strict=True,
        )
        return [
            {"time": time, "version": version, "layout": layout_id, "numbers": numbers, "texts": _format_texts(texts)}
            for time, version, numbers, texts in columns
        ]

    def _decode_rows(self, rows: Sequence[Row]) -> list[Score]:
        scores = []
        for layout_id, group in groupby(rows, key=itemgetter("layout")):
            layout, layout_rows = self.database.get_layout(layout_id), list(group)
            floats = unpack_floats(layout_rows, "numbers")
            is_finite = np.isfinite(floats)
            all_numbers = (floats if is_finite.all() else np.where(is_finite, floats, np.array(None))).tolist()
            names = "time", "version", *layout["texts"], *layout["numbers"]
            for row, numbers in zip(layout_rows, all_numbers, strict=True):
                values = row["time"], row["version"], *_parse_texts(row["texts"]), *numbers
                score = dict(zip(names, values, strict=True))
                for name in layout["whole"]:
                    score[name] = None if score[name] is None else int(score[name])
                scores.append(score)
        return scores


@lru_cache(maxsize=4096)
def _build_layout(names: tuple[str, ...], kinds: str) -> dict[str, list[str]]:
    """Group the score columns `names` by how they are stored, given their numpy dtype `kinds`."""
    columns = list(zip(names, kinds, strict=True))
    return {
        "numbers": [name for name, kind in columns if kind in _NUMERIC_KINDS],
        "whole": [name for name, kind in columns if kind in _INTEGER_KINDS or name == "abnormal"],
        "texts": [name for name, kind in columns if kind not in _NUMERIC_KINDS],
    }


@lru_cache(maxsize=1024)  # most rows have the same texts
def _format_texts(texts: tuple[str, ...]) -> str:
    return json.dumps(texts, separators=(",", ":"))


@lru_cache(maxsize=1024)
def _parse_texts(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))


def _truncate(numbers: Floats) -> Floats:
    """Return `numbers` with the lowest `_DROPPED_BITS` cleared. Unlike float32, this keeps their range."""
    return (numbers.view(np.int64) & -(1 << _DROPPED_BITS)).view(np.float64)
