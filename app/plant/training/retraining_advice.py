"""Decides from a model's health whether it should be retrained."""

from plantmap.app.plant.monitoring.health import UnitHealth
from plantmap.core.common.formatting import format_list
from plantmap.core.model.model import Model

MIN_WATCHED_ROWS = 1000  # with fewer, one alarm decides the time in alarm
_MAX_ALARM_TIME_RATIO = 3  # to the prediction
_MIN_EXCESSIVE_ALARM_TIME = 0.03  # so that a prediction near zero does not make every alarm excessive
_MIN_NUISANCE_COUNT = 3
_MIN_DRIFTED_TAGS, _MIN_DRIFTED_FRACTION = 3, 0.2


def has_enough_samples(health: UnitHealth, model: Model) -> bool:
    """Return whether `health` covers enough rows of `model` to compare its time in alarm with the prediction."""
    return health.watched_seconds >= MIN_WATCHED_ROWS * (model.period or 1)


def list_retraining_reasons(health: UnitHealth, model: Model) -> list[str]:
    """Return one sentence for each reason to retrain `model`; none if `health` gives no reason."""
    reasons, predicted = [], model.report.time_in_alarm
    limit = max(_MAX_ALARM_TIME_RATIO * (predicted or 0), _MIN_EXCESSIVE_ALARM_TIME)
    if has_enough_samples(health, model) and (fraction := health.unexplained_seconds / health.watched_seconds) > limit:
        prediction = "" if predicted is None else f", where training predicted {predicted:.1%}"
        reasons.append(f"Alarms that nobody judged real or planned stood for {fraction:.1%} of the time{prediction}.")
    if (nuisance_count := health.alarm_counts_by_verdict.get("nuisance", 0)) >= _MIN_NUISANCE_COUNT:
        reasons.append(f"{nuisance_count:,} alarms were judged a nuisance.")
    if health.accepted_tags:
        reasons.append(f"{format_list(health.accepted_tags)} took a new level, which training has not seen.")
    if len(health.drift) >= max(_MIN_DRIFTED_TAGS, _MIN_DRIFTED_FRACTION * len(model.monitored)):
        reasons.append(f"{len(health.drift)} of {len(model.monitored)} tags have drifted from the trained baseline.")
    return reasons
