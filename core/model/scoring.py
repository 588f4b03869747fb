"""The scoring stages. A single row and a large batch take the same path."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from plantmap.core.classifiers.base import Classification
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.detectors.base import Detection
from plantmap.core.maps.placement import compute_class_positions, compute_path_positions
from plantmap.core.model.name_cells import format_names
from plantmap.core.model.stream_state import StreamState
from plantmap.core.monitoring.monitor import MonitoredBlock
from plantmap.core.preprocessing.feature_block import FeatureBlock
from plantmap.core.preprocessing.recovery import reset_filters_after_fault
from plantmap.core.states import UNKNOWN_CLASS

if TYPE_CHECKING:
    from plantmap.core.model.model import Model

Columns = dict[str, np.ndarray]

# Ageing can move a unit slightly in a taught fault's direction. Below this severity the current baseline decides.
MIN_PERSISTENT_SEVERITY = 0.25


@dataclass(eq=False, slots=True)
class ScoringBlock:
    """Consecutive rows to score. Each stage sets the fields of its own results."""

    values: Floats  # (rows, tags), from `Model.select_values`
    starts: Bools  # this and `gaps` come from `StreamClock.advance`
    gaps: Bools | None = None
    seconds: Floats | None = None  # the rows' times
    all_maps: bool = False  # False positions the rows only on the map of the model's settings
    with_bands: bool = False

    # `preprocess_block`
    rows: FeatureBlock = field(init=False)
    bad: Bools = field(init=False)  # (rows, tags)
    no_data: Bools = field(init=False)
    shut_down: Bools = field(init=False)
    is_unscored: Bools = field(init=False)  # either of the two
    run_starts: Bools = field(init=False)  # `rows.starts` without the restarts after a fault
    resolutions: Floats | None = field(init=False)  # (rows, monitored); standardised steps, coarser than in training
    limit_columns: Columns = field(init=False)
    # `detect_block`
    detection: Detection = field(init=False)
    deviations: Floats = field(init=False)  # from `ContributionModel.filter_deviations`
    # `classify_block`; `monitor_block` makes it agree with the monitor on which rows are abnormal
    classification: Classification = field(init=False)
    # `monitor_block`
    monitoring: MonitoredBlock = field(init=False)
    severities: Floats = field(init=False)  # (rows,); of the predicted fault, or NaN if that is not a taught one
    # `position_block`
    positions: dict[str, Floats] = field(init=False)  # (rows, 2), by the name of the map


def evaluate_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Run all `STAGES` on `block`, update `state`, and return `block`."""
    for stage in STAGES:
        stage(model, block, state)
    return block


def preprocess_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Validate the readings of `block`, check them against the limit rules, and compute their features."""
    values, baseline = block.values, model.baseline
    readings = baseline.sensor_health.validate_readings(values, block.starts, state.baseline.sensor_health)
    usable, bad, starts, resolutions = readings
    no_data = shut_down = is_unscored = np.zeros(len(values), dtype=bool)
    if (rule := model.settings.shutdown) is not None:
        column = baseline.sensor_health.select_tag(values, readings, model.tags.index(rule.tag))
        shut_down = is_unscored = rule.is_shut_down(column)
    if np.count_nonzero(bad):
        bad &= baseline.is_alive
        no_data = baseline.has_insufficient_data(bad) & ~shut_down
        is_unscored = no_data | shut_down

    # A run starts after each unscored row, and where a sensor fails, so that no state depends on either.
    if state.was_unscored or np.count_nonzero(is_unscored):
        starts |= np.concatenate(([state.was_unscored], is_unscored[:-1]))
        state.was_unscored = bool(is_unscored[-1])
    block.no_data, block.shut_down, block.is_unscored = no_data, shut_down, is_unscored
    block.bad, block.run_starts = bad, starts
    block.resolutions = None if resolutions is None else resolutions.take(baseline.monitored, axis=1) / baseline.scale
    block.rows = baseline.compute_features(usable, starts, state.baseline, block.gaps)
    block.limit_columns = _build_limit_columns(model, block, state)
    return block


def detect_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Run the detector of `model` on `block`, and update the running averages for the contributions."""
    block.detection = model.detector.detect(block.rows, state.detector)
    block.rows = reset_filters_after_fault(block.rows, block.detection.index, state.recovery)
    block.deviations = model.contribution_model.filter_deviations(block.rows, state.contribution_averages)
    return block


def classify_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Run the classifier of `model` on `block`."""
    block.classification = model.classifier.predict(block.rows, block.detection.index, state.classifier)
    return block


def monitor_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Measure `block` against the current baseline, which decides every row that is not a taught fault."""
    classification = block.classification
    block.severities, is_taught = classification.select_severities(MIN_PERSISTENT_SEVERITY)
    block.monitoring = monitoring = model.monitor.monitor_block(
        block.rows,
        classification.index,
        state.monitor,
        starts=block.run_starts,
        is_taught=is_taught,
        is_unscored=block.is_unscored,
        resolutions=block.resolutions,
        with_bands=block.with_bands,
    )
    if np.count_nonzero(monitoring.is_overruled):
        block.classification = _override_classification(classification, monitoring.index, monitoring.is_overruled)
        block.severities[monitoring.is_overruled] = np.nan
    return block


def _override_classification(classification: Classification, index: Floats, rows: Bools) -> Classification:
    """Make the `rows` unknown where `index` is over 1, and otherwise normal."""
    modes, is_abnormal = classification.mode_indices, index > 1
    class_indices = np.where(rows, np.where(is_abnormal, UNKNOWN_CLASS, modes), classification.class_indices)
    normal_confidence = 1 / (1 + index**4)
    confidence = np.where(is_abnormal, 1 - normal_confidence, normal_confidence)
    is_member = class_indices[:, None] == np.arange(classification.memberships.shape[1])
    return replace(
        classification,
        class_indices=class_indices,
        confidence=np.where(rows, confidence, classification.confidence),
        memberships=np.where(rows[:, None], is_member, classification.memberships),
    )


def position_block(model: Model, block: ScoringBlock, state: StreamState) -> ScoringBlock:
    """Position `block` on the map of the model's settings, or on all maps."""
    names, classification = model.maps if block.all_maps else (model.settings.map,), block.classification
    if model.paths is None or state.paths is None:
        averages = model.contribution_model.get_slow_averages(block.deviations)
        block.positions = {
            name: compute_class_positions(model.maps[name], classification, block.rows.z, *averages) for name in names
        }
    else:
        index, deviations, starts = block.monitoring.reference_index, block.monitoring.deviation, block.run_starts
        points = model.paths.compute_points(classification, index, deviations, starts, state.paths)
        block.positions = compute_path_positions(model.maps, names, points, classification, starts, state.paths)
    return block


# Each stage updates its own part of the state.
STAGES = preprocess_block, detect_block, classify_block, monitor_block, position_block


def _build_limit_columns(model: Model, block: ScoringBlock, state: StreamState) -> Columns:
    """Return the columns `limits` and `changed_tags` for `block`, where `model` has a use for them."""
    values, checker, columns = block.values, model.limit_checker, {}
    if checker and state.limits:
        if checker.rules:
            columns["limits"] = format_names(
                checker.rules, checker.find_violations(values, block.seconds, block.starts, state.limits)
            )
        if checker.constants:
            columns["changed_tags"] = format_names(checker.constants, checker.find_changes(values, state.limits))
    return columns
