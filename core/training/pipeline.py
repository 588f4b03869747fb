"""From history to a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plantmap.core.classifiers import fit_classifier
from plantmap.core.classifiers.base import LabelledSamples
from plantmap.core.common.arrays import Bools, Floats
from plantmap.core.common.concurrency import limit_blas_threads, map_in_threads
from plantmap.core.common.errors import InputError
from plantmap.core.detectors import DETECTORS
from plantmap.core.detectors.base import Detector
from plantmap.core.history.segments import select_run_starts, subsample_evenly
from plantmap.core.io.reader import read_histories
from plantmap.core.maps import MAPS
from plantmap.core.model.contributions import ContributionModel, rank_suspects
from plantmap.core.model.model import Model, TrainingExamples
from plantmap.core.preprocessing.feature_block import FeatureBlock, ReferenceData
from plantmap.core.preprocessing.recovery import RecoveryState, reset_filters_after_fault
from plantmap.core.settings import Settings
from plantmap.core.states import NORMAL, UNKNOWN
from plantmap.core.training.baseline_fit import BaselineFit, fit_baseline
from plantmap.core.training.dataset import MIN_ROWS_PER_LABEL, TrainingSet, build_training_set
from plantmap.core.training.map_examples import build_map_examples
from plantmap.core.training.monitor_fit import require_known_tags, train_monitor
from plantmap.core.training.report import build_report
from plantmap.core.training.settings_validation import validate_settings

_REFERENCE_ROWS = 1500


def train(
    data: object,
    settings: Settings | None = None,
    *,
    previous: Model | None = None,
    progress: Callable[[str, float], None] | None = None,
    **choices: Any,
) -> Model:
    """Train on a History, DataFrame or path, or a list of separate runs.

    `choices` override fields of `settings`, as in `train(frame, detector="pca")`. The maps keep the envelope
    positions of the model `previous`. `progress` is called with each stage's name and the fraction completed.
    """
    settings = validate_settings(settings or Settings(), choices)
    report_progress = progress or (lambda stage, share: None)
    report_progress("Gathering the rows", 0.0)
    training = build_training_set(read_histories(data), settings)
    require_known_tags(settings, training.tags)
    with limit_blas_threads():
        model = _train_model(training, settings, previous, report_progress)
    model.validate()
    report_progress("Done", 1.0)
    return model


def _train_model(
    training: TrainingSet, settings: Settings, previous: Model | None, report_progress: Callable[[str, float], None]
) -> Model:
    report_progress("Learning normal running", 0.05)
    fit = fit_baseline(training)
    report_progress("Setting the control limits", 0.25)
    detector = DETECTORS[settings.detector].fit(fit.normal, settings)

    samples = _build_labelled_samples(training, fit, detector)
    monitor, forecast = train_monitor(training, fit, samples, settings)

    report_progress("Learning the states", 0.4)
    classifier, cross_validation = fit_classifier(samples, settings)
    normal = settings.normal or NORMAL
    states = (normal,) * samples.mode_count + training.faults
    names = (fit.normal.mode_names if samples.mode_count > 1 else (normal,)) + training.faults
    class_indices, state_names = (
        samples.class_indices[cross_validation.rows],
        np.array((*states, UNKNOWN), dtype=object),
    )
    report = build_report(
        training,
        fit,
        normal,
        state_names[class_indices],
        state_names[cross_validation.classification.class_indices],
        settings,
        forecast,
    )

    rows, examples = build_map_examples(samples, cross_validation, names, fit.baseline, previous)
    report_progress("Drawing the maps", 0.6)
    fitted_maps = map_in_threads(
        lambda name: MAPS[name].fit(examples, settings, previous.maps.get(name) if previous else None), list(MAPS)
    )
    maps = dict(zip(MAPS, fitted_maps, strict=True))

    contribution_model = ContributionModel.from_static_model(fit.baseline.residual_model.static_model)
    suspects = rank_suspects(
        contribution_model.compute_contributions(
            contribution_model.filter_deviations(samples.rows, contribution_model.create_state()), rows
        )
    )
    shutdown_tag = settings.shutdown.tag if settings.shutdown else None
    return Model(
        tags=training.tags,
        units={tag: unit for history in training.histories for tag, unit in history.units.items()},
        descriptions={tag: text for history in training.histories for tag, text in history.descriptions.items()},
        period=training.period,
        settings=settings,
        class_names=names,
        class_states=states,
        baseline=fit.baseline,
        detector=detector,
        classifier=classifier,
        contribution_model=contribution_model,
        maps=maps,
        examples=TrainingExamples(examples.class_indices, training.values[rows], suspects),
        reference=_sample_reference(fit.normal),
        report=report,
        paths=None if settings.preset == "paper" else examples.paths,
        trained_monitor=monitor,
        state_tags=training.state_tags,
        constants={tag: value for tag, value in fit.constants.items() if tag != shutdown_tag},
    )


def _build_labelled_samples(training: TrainingSet, fit: BaselineFit, detector: Detector) -> LabelledSamples:
    if not training.faults and len(fit.kept_rows) == len(training.values):
        return LabelledSamples(
            fit.normal.rows,
            fit.normal.modes,
            detector.detect(fit.normal.rows, detector.create_state()).index,
            fit.normal,
        )
    usable, bad, _, _ = fit.baseline.sensor_health.validate_readings(
        training.values, training.starts, fit.baseline.sensor_health.create_state()
    )
    starts = training.starts.copy()
    starts[fit.kept_rows[1:][np.diff(fit.kept_rows) > 1]] = True
    rows = _compute_training_features(fit, usable, starts)

    class_indices = np.where(training.healthy, -1, training.labels - len(training.modes) + len(fit.normal.mode_names))
    class_indices[fit.baseline.has_insufficient_data(bad)] = -1
    class_indices[fit.kept_rows] = fit.normal.modes
    for number, fault in enumerate(training.faults, start=len(fit.normal.mode_names)):
        if (class_indices == number).sum() < MIN_ROWS_PER_LABEL:
            raise InputError(f"On nearly all rows labelled '{fault}', most tags are missing or frozen.")
    index = detector.detect(rows, detector.create_state()).index
    return LabelledSamples(reset_filters_after_fault(rows, index, RecoveryState()), class_indices, index, fit.normal)


def _compute_training_features(fit: BaselineFit, usable: Floats, starts: Bools) -> FeatureBlock:
    """Use held-out residuals for fitted rows: in-sample ones are smaller, so any new row would look like a fault."""
    unfitted = np.setdiff1d(np.arange(len(usable)), fit.kept_rows)
    with_lags = np.unique(np.maximum(unfitted[:, None] - np.arange(3), 0))
    rows = FeatureBlock.zeros(len(usable), len(fit.normal.tags))
    rows[with_lags] = fit.baseline.compute_features(
        usable[with_lags], select_run_starts(starts, with_lags), fit.baseline.create_state()
    )
    rows[fit.kept_rows] = fit.normal.rows
    return rows


def _sample_reference(normal: ReferenceData) -> ReferenceData:
    chosen = subsample_evenly(np.arange(len(normal.rows)), _REFERENCE_ROWS, 50)
    rows = replace(normal.rows[chosen], starts=select_run_starts(normal.rows.starts, chosen))
    return replace(normal, rows=rows.drop_derived_features(), modes=normal.modes[chosen])
