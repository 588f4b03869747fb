"""The taught fault that a unit is heading towards, and an interval for the time until it gets there.

The forecast extrapolates the fault's severity, which is linear in the fault's size. The index is unsuitable: it is a
maximum over many statistics, and shows no trend until just before the limit.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from plantmap.core.classifiers.base import Classification
from plantmap.core.classifiers.linear import LinearClassifier
from plantmap.core.common.arrays import Floats
from plantmap.core.common.concurrency import limit_blas_threads
from plantmap.core.history import History
from plantmap.core.model.model import Model
from plantmap.core.model.scoring import (
    MIN_PERSISTENT_SEVERITY,
    ScoringBlock,
    classify_block,
    detect_block,
    preprocess_block,
)

WINDOW_ROW_COUNTS = (960, 720, 480, 360, 240)  # the longest steady one is used; shorter ones would follow the noise
_WARM_UP_ROW_COUNT = 40  # the running features start at normal, which would look like a trend
MAX_ROW_COUNT = WINDOW_ROW_COUNTS[0] + _WARM_UP_ROW_COUNT
_BLOCK_COUNT = 12  # the regression uses block means, which are much less autocorrelated than rows
_MIN_T_STATISTIC = 5.5
_MIN_FAULT_WEIGHT = 0.4
_INTERVAL_STANDARD_ERRORS = 2.0
_UPPER_FACTOR = 1.6  # the estimated severity rises more slowly as it nears 1, so a linear forecast is early
_TARGET_TOLERANCE = 0.1  # relative error of the target severity
_FIRST_CROSSING_RATIO = 0.85  # noise carries single rows over a severity threshold before the trend reaches it
_MAX_HORIZON = 5  # in windows
_CALIBRATION_SIZES = 0.75 ** np.arange(20)[::-1]  # multiples of the taught size
_CALIBRATION_ROW_COUNT = 400

_limit_cache: WeakKeyDictionary[Model, dict[int, float]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Heading:
    """A steady trend towards the taught `fault`, and the rows until it reaches the limit or else its taught size."""

    fault: str
    is_over_limit: bool  # if so, the interval is for the taught size
    min_rows: float
    max_rows: float


@limit_blas_threads()
def estimate_heading(model: Model, recent: History, *, is_abnormal: bool = False) -> Heading | None:
    """Return the heading at the last row of `recent`, or None unless one fault's severity has risen steadily.

    `is_abnormal` is that row's stored score. The last `MAX_ROW_COUNT` rows are read.
    Only the linear classifier estimates severity well enough.
    """
    if not isinstance(model.classifier, LinearClassifier) or not len(recent := recent[-MAX_ROW_COUNT:]):
        return None
    classification, run_start = _classify_rows(model, model.select_values(recent), recent)
    for row_count in WINDOW_ROW_COUNTS:
        weights = classification.fault_weights[-row_count // 4 :].mean(axis=0)
        fault, is_covered = int(weights.argmax()), row_count <= len(recent) - run_start - _WARM_UP_ROW_COUNT
        if (
            is_covered
            and weights[fault] > _MIN_FAULT_WEIGHT
            and (trend := _fit_steady_trend(classification.severities[-row_count:, fault]))
        ):
            break
    else:
        return None
    # An adaptive baseline follows a slow fault until its severity is high enough to count whatever the baseline.
    min_severity = _FIRST_CROSSING_RATIO * MIN_PERSISTENT_SEVERITY if model.settings.adaptive else 0.0
    is_detected = (classification.index[-_WARM_UP_ROW_COUNT:] > 1).mean() > 0.5
    is_over_limit = is_detected and (is_abnormal or trend.level >= min_severity)
    target = 1.0 if is_over_limit else max(_get_limit_severity(model, fault), min_severity)
    if not 0 < (target - trend.level) / trend.slope < _MAX_HORIZON * row_count:
        return None
    margin = np.hypot(_INTERVAL_STANDARD_ERRORS * trend.level_error, _TARGET_TOLERANCE * target)
    slope_margin = _INTERVAL_STANDARD_ERRORS * trend.slope / trend.t_statistic
    return Heading(
        model.class_names[len(model.reference.mode_names) + fault],
        bool(is_over_limit),
        float(max(target - trend.level - margin, 0) / (trend.slope + slope_margin)),
        float(_UPPER_FACTOR * (target - trend.level + margin) / (trend.slope - slope_margin)),
    )


@dataclass(frozen=True)
class _Trend:
    level: float  # at the last row
    level_error: float  # standard error
    slope: float  # per row
    t_statistic: float  # of the slope


def _fit_steady_trend(severities: Floats) -> _Trend | None:
    """Return the linear trend of `severities` (rows,) if it is significant and rises from each third to the next."""
    means = severities.reshape(_BLOCK_COUNT, -1).mean(axis=1)
    times = (np.arange(_BLOCK_COUNT) - (_BLOCK_COUNT - 1) / 2) * len(severities) / _BLOCK_COUNT
    slope = float(times @ means / (times @ times))
    deviation = np.sqrt(((means - means.mean() - slope * times) ** 2).sum() / (_BLOCK_COUNT - 2)) + 1e-12
    t_statistic = slope * np.linalg.norm(times) / deviation
    if t_statistic < _MIN_T_STATISTIC or (np.diff(means.reshape(3, -1).mean(axis=1)) <= 0).any():
        return None
    return _Trend(means.mean() + slope * len(severities) / 2, 2 * deviation / np.sqrt(_BLOCK_COUNT), slope, t_statistic)


def _classify_rows(model: Model, values: Floats, history: History | None = None) -> tuple[Classification, int]:
    """Classify `values` (rows, tags) in a new stream, with the times of `history`. Also return the last run's start."""
    state = model.create_state()
    seconds, runs = (history.seconds, history.runs) if history else (None, None)
    starts, gaps = state.clock.advance(len(values), seconds, runs, model.period)
    block = detect_block(model, preprocess_block(model, ScoringBlock(values, starts, gaps), state), state)
    is_interrupted = block.run_starts | block.no_data | block.shut_down
    return classify_block(model, block, state).classification, int(np.flatnonzero(is_interrupted)[-1])


def _get_limit_severity(model: Model, fault: int) -> float:
    limits = _limit_cache.setdefault(model, {})
    if fault not in limits:
        limits[fault] = _calibrate_limit_severity(model, fault)
    return limits[fault]


def _calibrate_limit_severity(model: Model, fault: int) -> float:
    """Return the severity at which half of the rows are abnormal, by adding the fault's mean shift to normal rows."""
    baseline, reference, examples = model.baseline, model.reference, model.examples
    fault_z = baseline.standardise(examples.values[examples.class_indices == len(reference.mode_names) + fault])
    fault_mean = np.ma.masked_invalid(fault_z).mean(axis=0).filled(0)
    modes = [reference.rows.z[reference.modes == mode] for mode in np.unique(reference.modes)]
    normal_z = min(modes, key=lambda z: np.abs(z.mean(axis=0) - fault_mean).sum())[:_CALIBRATION_ROW_COUNT]
    shift, values = fault_mean - normal_z.mean(axis=0), np.full((len(normal_z), len(model.tags)), np.nan)
    indices, severities = [], []
    for size in _CALIBRATION_SIZES:
        values[:, baseline.monitored] = (normal_z + size * shift) * baseline.scale + baseline.mean
        classification, _ = _classify_rows(model, values)
        indices.append(np.median(classification.index[len(values) // 10 :]))
        severities.append(classification.severities[len(values) // 10 :, fault].mean())
        if indices[-1] > 1:
            return float(np.interp(1, indices[-2:], severities[-2:]))
    return np.inf
