"""The settings and the properties of the trained baseline that the monitor is fitted with."""

from dataclasses import dataclass

import numpy as np

from plantmap.core.common.arrays import Floats
from plantmap.core.preprocessing.baseline import Baseline
from plantmap.core.preprocessing.feature_block import ReferenceData
from plantmap.core.settings import Settings


@dataclass(frozen=True, eq=False)
class MonitorOptions:
    """The arrays have an entry for each monitored tag, in standardised units."""

    period: float | None  # seconds
    is_adaptive: bool
    uses_default_detector: bool  # a paper's detector alone decides the first deviation
    alarm_budget: float  # false alarms a month
    min_deviations: Floats  # infinite for an input
    widening: Floats  # above 1 where the history is too short to show the tag's range
    detector_noise: Floats  # the smallest standard deviation that the detector assumes


def build_monitor_options(
    settings: Settings, period: float | None, baseline: Baseline, normal: ReferenceData
) -> MonitorOptions:
    """Collect the options for a model with `settings`, whose `baseline` was fitted on the rows `normal`."""
    min_deviations = [np.inf if tag in settings.inputs else settings.min_deviation.get(tag, 0.0) for tag in normal.tags]
    residual_model = baseline.residual_model
    return MonitorOptions(
        period,
        settings.adaptive,
        settings.detector == "dynamic",
        settings.alarm_budget,
        np.array(min_deviations) / baseline.scale,
        np.broadcast_to(normal.widening, len(normal.tags)),
        np.minimum(residual_model.static_model.spread, residual_model.innovation_spread),
    )
