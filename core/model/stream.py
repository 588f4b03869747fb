"""Scoring rows as they arrive."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from plantmap.core.common.arrays import Floats
from plantmap.core.common.concurrency import limit_blas_threads, run_pipeline
from plantmap.core.common.errors import InputError
from plantmap.core.common.serialization import SchemaError, copy_object, validate_object
from plantmap.core.history import History
from plantmap.core.io.parsing.vocabulary import split_unit
from plantmap.core.io.reader import read_history
from plantmap.core.io.text_states import encode_state
from plantmap.core.model.persistence import MANIFEST, read_archive, write_archive
from plantmap.core.model.score_columns import build_score_columns, compute_bands
from plantmap.core.model.scoring import STAGES, Columns, ScoringBlock, evaluate_block
from plantmap.core.model.stream_migrations import migrate_version_1_stream
from plantmap.core.model.stream_state import StreamState
from plantmap.core.monitoring.monitor import Monitor, MonitorState
from plantmap.core.monitoring.operations import accept_tags, get_drift_offsets, restore_baseline, start_relearning

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

_BLOCK_CELLS = 40_000  # keeps a block's working arrays in the processor's cache
_TEXT_DTYPE = pd.StringDtype("pyarrow", np.nan)  # "str"
_SAMPLE_TYPES = (dict, Mapping, pd.Series)


@dataclass(frozen=True)
class TagDrift:
    tag: str
    offset: float  # of the current baseline from the trained or last accepted one, in engineering units
    unit: str
    is_shifted: bool  # whether the tag leads an unexplained step


@dataclass(frozen=True, eq=False)
class ScoresWithBands:
    """`expected`, `lower` and `upper` have a column for each monitored tag, in engineering units."""

    scores: pd.DataFrame
    expected: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame


@lru_cache(maxsize=10_000)
def _parse_tag_name(heading: object) -> str:
    return split_unit(str(heading))[0]


def _restore_state(model: Model, saved: bytes) -> StreamState:
    """Decode the bytes `saved`, in any released format, and validate them against `model`."""
    state = model.create_state()
    expected_types = type(state.detector), type(state.classifier)
    try:
        with np.load(io.BytesIO(saved), allow_pickle=False) as entries:
            if MANIFEST in entries:
                state = read_archive(io.BytesIO(saved), "That stream")
            else:
                migrate_version_1_stream(entries, state)
        if (type(state.detector), type(state.classifier)) != expected_types:
            raise SchemaError("its detector or classifier differs")
        validate_object(state, model.get_dimensions(), "stream")
    except InputError:
        raise
    except SchemaError as error:
        raise InputError(f"That stream was saved with another model: {error}.") from error
    except Exception as error:
        raise InputError("That is not a saved stream of this model.") from error
    return state


def _convert_text(column: np.ndarray) -> np.ndarray | pa.Array:
    """Return a score `column` of text as an Arrow array, which is how pandas stores it."""
    return pa.array(column, pa.large_string()) if column.dtype.kind in "OU" else column


def _join_column(parts: list[Any]) -> Any:
    """Concatenate the `parts` of a score column, each from `_convert_text`."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return pd.arrays.ArrowStringArray(pa.chunked_array(parts), dtype=_TEXT_DTYPE)


class Stream:
    """Scores consecutive rows. A row's result does not depend on how the rows are split into calls."""

    def __init__(self, model: Model, saved: bytes | None, *, learn: bool, all_maps: bool) -> None:
        self.model = model
        self._all_maps = all_maps
        self.state = model.create_state() if saved is None else _restore_state(model, saved)
        self.set_learning(learn)

    def __repr__(self) -> str:
        return f"<Plantmap stream after {self.state.clock.row_count:,} rows>"

    def step(self, values: Mapping[str, Any], time: Any = None) -> dict[str, Any]:
        """Score the sample `values`, in which an absent tag, None or status text is missing. `time` may be Unix
        seconds.
        """
        row = self._build_row(values)
        try:
            timestamp = (
                pd.Timestamp(time, unit="s", tz="UTC") if isinstance(time, Real) else time and pd.Timestamp(time)
            )
            seconds = np.array([timestamp.value / 1e9]) if timestamp else None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{time!r} is not a time.") from error
        columns, _ = self.score_values(row, seconds)
        result = {name: column.item(0) for name, column in columns.items()}
        result["abnormal"] = None if result["abnormal"] != result["abnormal"] else int(result["abnormal"])
        return {"time": timestamp or self.state.clock.row_count, **result}

    def score(self, data: History | pd.DataFrame) -> pd.DataFrame:
        """Score `data` as the next block of rows. If that is interrupted, the state is unchanged."""
        return self._score_history(data, with_bands=False)[0]

    def score_with_bands(self, data: History | pd.DataFrame) -> ScoresWithBands:
        """Score `data` as `score` does, and add each tag's expected value and normal band."""
        scores, bands = self._score_history(data, with_bands=True)
        expected, half_width = np.concatenate(bands, axis=1)
        frames = (expected, expected - half_width, expected + half_width)
        return ScoresWithBands(scores, *(pd.DataFrame(frame, columns=list(self.model.monitored)) for frame in frames))

    def score_values(
        self, values: Floats, seconds: Floats | None, *, with_bands: bool = False
    ) -> tuple[Columns, Floats | None]:
        """Score `values` (rows, tags), from `Model.select_values`, at the times `seconds`, without building frames.

        Return the score columns and, with `with_bands`, the result of `compute_bands`. After an error the state is
        undefined.
        """
        starts, gaps = self.state.clock.advance(len(values), seconds, None, self.model.period)
        block = ScoringBlock(values, starts, gaps, seconds, self._all_maps, with_bands)
        return self._build_result(evaluate_block(self.model, block, self.state))

    def get_drift(self) -> list[TagDrift]:
        """Return the tags of `drift_tags` with their offsets, the most significant first."""
        model, signals = self.model, self.state.monitor.signals.reshape(2, -1)
        offsets = get_drift_offsets(model.monitor, self.state.monitor)
        return [
            TagDrift(
                model.monitored[tag],
                float(offsets[tag] * model.baseline.scale[tag]),
                model.units.get(model.monitored[tag], ""),
                bool(signals["leads_shift"][:, tag].any()),
            )
            for tag in np.argsort(-np.abs(offsets))
            if signals["is_drifted"][0, tag]
        ]

    def accept_shift(self, tags: Iterable[str] | None = None) -> bytes:
        """Accept the current baseline of `tags`, or of all tags, as normal. Return a snapshot for undoing that."""
        return self._change_baseline(accept_tags, self.model.monitored if tags is None else tags)

    def relearn_tags(self, tags: Iterable[str]) -> bytes:
        """Take the level of `tags` from the next rows, as after maintenance. Return a snapshot for undoing that."""
        return self._change_baseline(start_relearning, tags)

    def undo_baseline_change(self, snapshot: bytes) -> None:
        """Return the current baseline to what it was before the operation that returned `snapshot`."""
        restore_baseline(self.state.monitor, _restore_state(self.model, snapshot).monitor)

    def save(self) -> bytes:
        """Return the bytes from which `model.stream(saved)` continues exactly."""
        buffer = io.BytesIO()
        write_archive(self.state, buffer)
        return buffer.getvalue()

    def set_learning(self, is_enabled: bool) -> None:
        """Enable or disable the detector's online learning."""
        self.model.detector.set_learning(self.state.detector, is_enabled)

    def resume_learning(self) -> None:
        """Restart online learning after its guard suspended it."""
        self.model.detector.resume_learning(self.state.detector)

    def _build_row(self, values: Mapping[str, Any]) -> Floats:
        model = self.model
        if not isinstance(values, _SAMPLE_TYPES):
            raise InputError(f"values must map tags to values, got {type(values).__name__}. Use `score` for a frame.")
        try:
            readings = [values[tag] for tag in model.source_tags]
        except KeyError:  # headings may be written as in a file, with a unit
            named = {_parse_tag_name(heading): value for heading, value in values.items()}
            readings = [values.get(tag, named.get(tag)) for tag in model.source_tags]
        for column in model.state_columns:
            if isinstance(readings[column], str):
                readings[column] = encode_state(readings[column])
        readings += [np.nan] * len(model.settings.calculated_tags)
        try:
            row = np.array(readings, dtype=float).reshape(1, len(readings))
        except TypeError, ValueError:
            numbers = pd.to_numeric(pd.Series(readings, dtype=object), errors="coerce")
            row = numbers.to_numpy(float, na_value=np.nan, copy=True)[None]
        return model.calculator.fill_columns(row)

    def _change_baseline(
        self, operation: Callable[[Monitor, MonitorState, list[int]], None], tags: Iterable[str]
    ) -> bytes:
        model, names = self.model, list(dict.fromkeys([tags] if isinstance(tags, str) else tags))
        if not model.settings.adaptive:
            raise InputError("This model has a fixed baseline (adaptive=False). Retrain it to change the baseline.")
        if not names or not set(names) <= set(model.monitored):
            unknown = [name for name in names if name not in model.monitored]
            raise InputError(f"tags must name one or more monitored tags, got {unknown!r}.")
        snapshot = self.save()
        operation(model.monitor, self.state.monitor, [model.monitored.index(name) for name in names])
        return snapshot

    def _score_history(self, data: History | pd.DataFrame, with_bands: bool) -> tuple[pd.DataFrame, list[Any]]:
        """Return the scores of `data`, and with `with_bands` the result of `compute_bands` for each block."""
        history = data if isinstance(data, History) else read_history(data)
        if not len(history):
            raise InputError(f"There are no rows in {history.name}.")
        first_number = self.state.clock.row_count + 1
        state = copy_object(self.state)
        blocks, bands = zip(*self._score_blocks(history, state, with_bands), strict=True)

        columns = {name: _join_column([block[name] for block in blocks]) for name in blocks[0]}
        blank = np.isnan(columns["abnormal"])
        columns["abnormal"] = pd.arrays.IntegerArray((columns["abnormal"] == 1).astype(np.int64), blank)
        times = np.arange(len(history)) + first_number if history.times is None else history.times
        scores, self.state = pd.DataFrame({"time": times, **columns}, copy=False), state
        return scores, list(bands)

    def _score_blocks(self, history: History, state: StreamState, with_bands: bool) -> list[tuple[Any, Any]]:
        model, seconds, size = self.model, history.seconds, max(_BLOCK_CELLS // len(self.model.tags), 256)
        starts, gaps = state.clock.advance(len(history), seconds, history.runs, model.period)

        def read_block(rows: slice) -> ScoringBlock:
            block_gaps, block_seconds = None if gaps is None else gaps[rows], None if seconds is None else seconds[rows]
            values = model.select_values(history[rows])
            return ScoringBlock(values, starts[rows], block_gaps, block_seconds, self._all_maps, with_bands)

        def finish_block(block: ScoringBlock) -> tuple[dict[str, Any], Floats | None]:
            columns, bands = self._build_result(block)
            return {name: _convert_text(column) for name, column in columns.items()}, bands

        stages: list[Callable[[Any], Any]] = [read_block, *(partial(stage, model, state=state) for stage in STAGES)]
        blocks = [slice(start, start + size) for start in range(0, len(history), size)]
        with limit_blas_threads(uses_scipy=False):
            return run_pipeline(blocks, stages, finish_block)

    def _build_result(self, block: ScoringBlock) -> tuple[Columns, Floats | None]:
        return build_score_columns(self.model, block), compute_bands(self.model, block)
