"""Fitting of the baseline on uncleaned plant history."""

from dataclasses import dataclass

import numpy as np

from plantmap.core.common.arrays import Bools, Floats, Ints
from plantmap.core.common.errors import InputError
from plantmap.core.history.segments import assign_folds, select_run_starts
from plantmap.core.preprocessing.baseline import Baseline
from plantmap.core.preprocessing.cleaning import find_outlier_rows, find_transient_rows, remove_spikes
from plantmap.core.preprocessing.feature_block import ReferenceData
from plantmap.core.preprocessing.level_shifts import LevelShiftDetector
from plantmap.core.preprocessing.modes import (
    compute_mode_centres,
    find_failed_sensor_rows,
    find_mode_transitions,
    find_modes,
    name_modes,
)
from plantmap.core.preprocessing.residual_fit import FOLDS, compute_widening, fit_residual_model
from plantmap.core.preprocessing.sensor_health import SensorHealth
from plantmap.core.training.dataset import MIN_NORMAL_ROWS, TrainingSet

_MAX_UNMODELLED_MODE_CHANGES = 5
_DRIFT_WIDENING = 4.0  # a tag widened this much only drifts
_MIN_STEADY_SHARE = 0.8
_CONSTANT, _COUNTER = "it never changes", "it only counts up"


@dataclass(frozen=True, eq=False)
class BaselineFit:
    baseline: Baseline
    normal: ReferenceData
    kept_rows: Ints  # the rows of the training set that `normal` holds
    outlier_rows: Ints  # rows labelled healthy that are not
    spikes: int
    excluded_tags: dict[str, str]  # tag: reason
    constants: dict[str, float]  # the value of each tag that never changes


def fit_baseline(training: TrainingSet) -> BaselineFit:
    """Clean the healthy rows of `training`, find their modes, and fit the baseline."""
    rows = np.flatnonzero(training.healthy)
    health = SensorHealth.fit(training.values[rows])
    usable, bad, _, _ = health.validate_readings(
        training.values[rows], select_run_starts(training.starts, rows), health.create_state()
    )
    usable[bad] = np.nan
    usable, spikes = remove_spikes(usable)

    candidates, _ = _select_tags(usable, training.tags)
    has_enough_tags = 2 * np.isnan(usable[:, candidates]).sum(axis=1) <= len(candidates)
    _require_rows(has_enough_tags)
    rows, usable = rows[has_enough_tags], usable[has_enough_tags]
    modes, is_outlier, is_abrupt = _assign_modes(
        usable[:, candidates], training.labels[rows], select_run_starts(training.starts, rows)
    )
    _require_rows(~is_outlier)
    kept, usable, modes = rows[~is_outlier], usable[~is_outlier], np.unique(modes[~is_outlier], return_inverse=True)[1]

    monitored, excluded_tags = _select_tags(usable, training.tags)
    values, tags = usable[:, monitored], tuple(training.tags[tag] for tag in monitored)
    mean, scale, origins = _fit_scaling(values, modes, is_abrupt)
    row_origins = origins[modes] if len(origins) > 1 else origins
    starts = select_run_starts(training.starts, kept)
    # A few changes of mode are too few to learn, and as outliers they would only widen the limits.
    if len(changes := np.flatnonzero(np.diff(modes)) + 1) <= _MAX_UNMODELLED_MODE_CHANGES:
        starts[changes] = True
    z = (values - mean) / scale - row_origins
    residual_model, held_out, widening = fit_residual_model(z, starts, assign_folds(modes, FOLDS))
    level_shift_detector = LevelShiftDetector.fit(held_out, widening, residual_model.static_model.spread)
    held_out.z[:] += row_origins

    labels = [training.modes[training.labels[kept[modes == mode][0]]] for mode in range(modes.max() + 1)]
    labelled = len(set(labels)) > 1
    names = tuple(name_modes(held_out.z, modes, tags))
    if labelled:  # a label whose rows fall into several modes stays in the name of each
        pairs = zip(labels, names, strict=True)
        names = tuple(label if labels.count(label) == 1 else f"{label} ({name})" for label, name in pairs)
    alive = np.array([excluded_tags.get(tag) in (None, _CONSTANT, _COUNTER) for tag in training.tags])
    baseline = Baseline(health, monitored, alive, mean, scale, origins, residual_model, level_shift_detector)
    return BaselineFit(
        baseline,
        ReferenceData(held_out, tags, modes, names, labelled, widening),
        kept,
        rows[is_outlier],
        spikes,
        excluded_tags,
        _find_constants(training, health, excluded_tags),
    )


def _find_constants(training: TrainingSet, health: SensorHealth, excluded_tags: dict[str, str]) -> dict[str, float]:
    """Return the value of each tag that is constant on all healthy rows, including those left out as outliers."""
    constants = {}
    for column, tag in enumerate(training.tags):
        if excluded_tags.get(tag) == _CONSTANT:
            readings = health.mask_invalid(training.values[training.healthy, column], column)
            if np.nanmin(readings) == np.nanmax(readings):
                constants[tag] = float(np.nanmin(readings))
    return constants


def _assign_modes(values: Floats, labels: Ints, starts: Bools) -> tuple[Ints, Bools, bool]:
    """Return each row's operating mode, the mask of outlier rows, and whether mode changes are abrupt."""
    modes, is_outlier = np.full(len(values), -1), np.zeros(len(values), dtype=bool)
    for label in np.unique(labels):
        rows = labels == label
        found = find_modes(values[rows])
        modes[rows], is_outlier[rows] = modes.max() + 1 + found, find_failed_sensor_rows(values[rows], found)
    for mode in range(modes.max() + 1):
        is_outlier[modes == mode] |= find_outlier_rows(values[modes == mode])
    is_abrupt, in_transition = find_mode_transitions(values, modes, starts, is_outlier)
    if not in_transition.any():  # what is left of a ramp or an upset would widen the limits at all other times
        is_outlier |= find_transient_rows(values, modes, is_outlier, starts)
    return modes, is_outlier & ~in_transition, is_abrupt


def _fit_scaling(values: Floats, modes: Ints, is_abrupt: bool) -> tuple[Floats, Floats, Floats]:
    """Return the mean, scale and origins. Scaling within modes keeps their separation from masking faults."""
    mean, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    centres = mean[None]
    if modes.any():
        mode_centres = compute_mode_centres(values, modes)
        within = np.maximum(np.nanstd(values - mode_centres[modes], axis=0), 0.005 * scale)
        # A tag that only drifts within its modes has no measurable spread there, so it keeps the overall scale.
        steady = compute_widening((values - (mode_centres[modes] if is_abrupt else mean)) / within) < _DRIFT_WIDENING
        if steady.mean() > _MIN_STEADY_SHARE:
            scale, centres = np.where(steady, within, scale), mode_centres if is_abrupt else centres
    return mean, scale, (centres - mean) / scale


def _require_rows(usable: Bools) -> None:
    if usable.sum() < MIN_NORMAL_ROWS:
        raise InputError(
            f"Too few rows: only {usable.sum()} normal rows have enough good readings, "
            f"and training needs at least {MIN_NORMAL_ROWS}."
        )


def _select_tags(usable: Floats, tags: tuple[str, ...]) -> tuple[Ints, dict[str, str]]:
    present = ~np.isnan(usable)
    share = present.sum(axis=0) / max(present.any(axis=1).sum(), 1)
    low, high = np.fmin.reduce(usable), np.fmax.reduce(usable)
    steps = np.diff(usable, axis=0)
    counts_up = ((steps > 0).sum(axis=0) >= 10) & ~(steps < 0).any(axis=0)
    reasons = np.select(
        [share == 0, share < 0.25, high - low <= 1e-12 * np.abs(high) + 1e-150, counts_up],
        ["it has no good readings", "it is missing or frozen on most rows", _CONSTANT, _COUNTER],
        "",
    )
    if (reasons != "").all():
        raise InputError(
            "No numeric tag is usable: in the normal rows, each one is constant, a counter or mostly missing."
        )
    return np.flatnonzero(reasons == ""), {
        tag: str(reason) for tag, reason in zip(tags, reasons, strict=True) if reason
    }
