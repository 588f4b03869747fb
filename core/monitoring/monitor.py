"""The monitor: it measures rows against a baseline that follows the plant, and confirms process deviations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints, Records
from plantmap.core.common.serialization import Index, Layout, Serializable, Shape, copy_object
from plantmap.core.monitoring.loop import (
    HAS_CONTRIBUTIONS,
    INDEX,
    IS_ABNORMAL,
    IS_OVERRULED,
    IS_SHIFTED,
    REFERENCE_INDEX,
    monitor_rows,
)
from plantmap.core.monitoring.records import (
    SIGNAL_PARAMETERS,
    SIGNAL_STATE,
    SLOT_COUNT,
    SLOT_STATE,
    UNIT_PARAMETERS,
    UNIT_STATE,
)
from plantmap.core.preprocessing.feature_block import FeatureBlock


@dataclass(eq=False)
class MonitorState(Serializable, kind="MonitorState"):
    """The current baseline and the open deviations of one stream."""

    unit: Annotated[Records, Shape(1), Layout(UNIT_STATE)]
    signals: Annotated[Records, Shape("2*monitored"), Layout(SIGNAL_STATE)]
    slots: Annotated[Records, Shape(SLOT_COUNT), Layout(SLOT_STATE)]
    weights: Annotated[Floats, Shape("monitored", "neighbours")]  # added to the trained regression coefficients


@dataclass(eq=False, slots=True)
class MonitoredBlock:
    """The monitor's results for n rows of m monitored tags."""

    index: Floats  # (n,); above 1 is abnormal
    reference_index: Floats  # (n,); the same, but measured from the baseline before any shift
    open_slots: Ints  # (n,); a bit for each confirmed deviation that has not ended
    is_abnormal: Bools  # (n,)
    is_overruled: Bools  # (n,); whether `index` and the detector's lie on different sides of 1
    is_shifted: Bools  # (n,)
    has_contributions: Bools  # (n,); False leaves the ranking of the suspects to the detector
    is_drifted: Bools  # (n, m)
    deviation: Floats  # (n, m); filtered and signed, measured as `reference_index` is; 4 is the tag's limit
    contributions: Floats  # (n, m); set only where `has_contributions`
    # (2, n, m); each tag's distance from its expected value and its limit, as signals; not set on unscored rows
    bands: Floats | None


@dataclass(frozen=True, eq=False)
class Monitor(Serializable, kind="Monitor"):
    """The trained parameters. The current baseline is part of a stream's state."""

    # Column j gives tag j's residual from the values, and has 1 at position j.
    regression: Annotated[Floats, Shape("monitored", "monitored")]
    # The tags on which each tag's regression coefficients adapt.
    neighbours: Annotated[Ints, Shape("monitored", "neighbours"), Index("monitored")]
    unit_parameters: Annotated[Records, Shape(1), Layout(UNIT_PARAMETERS)]
    signal_parameters: Annotated[Records, Shape("2*monitored"), Layout(SIGNAL_PARAMETERS)]
    initial_state: MonitorState

    @cached_property
    def gains(self) -> Floats:
        """Per tag, the factor from a standardised value to a signal."""
        return self.signal_parameters["gain"][: len(self.regression)].copy()

    @cached_property
    def is_input(self) -> Bools:
        """Per tag, whether it only explains others."""
        return np.isinf(self.signal_parameters["min_deviation"][len(self.regression) :])

    @cached_property
    def _standardised_regression(self) -> Floats:
        return self.gains[:, None] * self.regression

    @cached_property
    def _unsigned_neighbours(self) -> np.ndarray:
        """Unsigned indices spare the kernels' innermost loops the check for a negative one."""
        return self.neighbours.astype(np.uint32)

    def create_state(self) -> MonitorState:
        """Return the state at the start of a stream, in which the current baseline is the trained one."""
        return copy_object(self.initial_state)

    def monitor_block(
        self,
        rows: FeatureBlock,
        detector_index: Floats,
        state: MonitorState,
        *,
        starts: Bools | None = None,
        is_taught: Bools | None = None,
        is_unscored: Bools | None = None,
        resolutions: Floats | None = None,
        with_bands: bool = False,
    ) -> MonitoredBlock:
        """Monitor the next rows of a stream, and update `state` in place. `starts` replaces `rows.starts`.

        `is_taught` marks rows on which the classifier names a taught fault, which is never learned. Rows marked in
        `is_unscored` are skipped. `resolutions` (n, m) are standardised rounding steps, coarser than in training.
        """
        row_count, tag_count = rows.z.shape
        indices, open_slots = np.empty((2, row_count)), np.empty(row_count, np.int64)
        flags, is_drifted = np.empty((4, row_count), dtype=bool), np.empty((row_count, tag_count), dtype=bool)
        tag_results = np.empty((4 if with_bands else 2, row_count, tag_count))
        monitor_rows(
            rows.z,
            rows.z @ self._standardised_regression,
            rows.missing,
            np.zeros((1, tag_count)) if resolutions is None else resolutions,
            resolutions is not None,
            rows.starts if starts is None else starts,
            np.zeros(row_count, dtype=bool) if is_unscored is None else is_unscored,
            np.ascontiguousarray(detector_index),
            np.zeros(row_count, dtype=bool) if is_taught is None else is_taught,
            self.regression,
            self._unsigned_neighbours,
            self.unit_parameters,
            self.signal_parameters,
            state.unit,
            state.signals,
            state.slots,
            state.weights,
            indices,
            open_slots,
            flags,
            tag_results,
            is_drifted,
        )
        return MonitoredBlock(
            indices[INDEX],
            indices[REFERENCE_INDEX],
            open_slots,
            flags[IS_ABNORMAL],
            flags[IS_OVERRULED],
            flags[IS_SHIFTED],
            flags[HAS_CONTRIBUTIONS],
            is_drifted,
            tag_results[0],
            tag_results[1],
            tag_results[2:] if with_bands else None,
        )
