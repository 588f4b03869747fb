"""Migration of streams saved in format version 1: an npz archive of arrays under flat keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plantmap.core.classifiers.features import RunningFeatureState
from plantmap.core.detectors.dynamic import DynamicState
from plantmap.core.detectors.kpls.detector import KplsState, OnlineLearningState
from plantmap.core.detectors.kpls.kernel_pls import KernelPls
from plantmap.core.detectors.multimode.detector import MultimodeState
from plantmap.core.model.stream_state import StreamState


def migrate_version_1_stream(arrays: Mapping[str, np.ndarray], state: StreamState) -> None:
    """Copy `arrays` into the new `state`. Version 1 omitted the keys of components that had not run yet."""
    clock, baseline = state.clock, state.baseline
    clock.row_count = int(arrays["rows"][0])
    if not clock.row_count:
        return
    clock.recent_seconds = arrays.get("seconds")
    clock.run = int(arrays["run"][0]) if "run" in arrays else None
    state.was_unscored, state.recovery.is_in_fault = bool(arrays["unjudged"][0]), arrays["in fault"]
    state.contribution_averages = arrays["blame"]
    baseline.sensor_health.last_values, baseline.sensor_health.flat_row_counts = arrays["flat"]
    baseline.residuals.lags = arrays["past"]
    if "missing" in arrays:
        baseline.residuals.recent_missing = np.array([arrays["missing before"], arrays["missing"]])
    if "jumps" in arrays:
        shifts = baseline.level_shifts
        shifts.previous_levels, shifts.shifts, shifts.origins = arrays["jumps"]
        shifts.recent_levels = np.where(shifts.shifts != 0, shifts.origins, shifts.previous_levels)
    if isinstance(state.classifier, RunningFeatureState):
        state.classifier.averages = arrays["features"]
    match state.detector:
        case DynamicState() as detector:
            detector.averages = arrays["dynamic"]
        case MultimodeState() as detector:
            detector.mode, detector.last_candidate = arrays["multimode_modes"].tolist()
            detector.evidence = arrays["multimode_evidence"]
        case KplsState() as detector:
            _migrate_online_learning(arrays, detector.learning)


def _migrate_online_learning(arrays: Mapping[str, np.ndarray], learning: OnlineLearningState) -> None:
    learning.is_suspended = "kpls_suspended" in arrays
    learning.anchor_alarms = arrays.get("kpls_anchor", learning.anchor_alarms)
    if "kpls_counts" in arrays:
        learning.rows_since_refit, learning.unfitted_row_count = arrays["kpls_counts"].tolist()
        learning.learned_rows = arrays["kpls_rows"]
    if "kpls_dictionary" in arrays:
        keys = ("dictionary", "width", "novelty_limit", "basis", "centre", "rotations", "loadings")
        values: list[Any] = [arrays[f"kpls_{key}"][()] for key in keys]
        learning.model = KernelPls(*values)
        learning.limits = arrays["kpls_limits"]
