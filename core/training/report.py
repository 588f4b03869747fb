"""The training report, computed from held-out predictions."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from plantmap.core.common.arrays import Texts
from plantmap.core.common.formatting import format_list
from plantmap.core.history import format_period
from plantmap.core.history.segments import find_segments
from plantmap.core.model.report import Report
from plantmap.core.settings import Settings, ShutdownRule
from plantmap.core.states import UNKNOWN
from plantmap.core.training.baseline_fit import BaselineFit
from plantmap.core.training.dataset import TrainingSet
from plantmap.core.training.monitor_fit import AlarmForecast
from plantmap.core.training.stops import propose_shutdown_rule

_TOO_SHORT = "The history is too short to trust"
_TEXT_REASON = "it holds words in place of numbers"
_MIN_CONFUSION_SHARE = 0.2
_MIN_ROWS = 400
_MIN_ROWS_PER_TAG = 5
_MIN_ROWS_PER_FAULT = 20
_MIN_ROWS_PER_RUN = 8


def build_report(
    training: TrainingSet,
    fit: BaselineFit,
    normal: str,
    truth: Texts,
    predicted: Texts,
    settings: Settings,
    forecast: AlarmForecast,
) -> Report:
    """Summarise `training` and `fit`. `truth` and `predicted` are each row's labelled and held-out state."""
    rate = max(float((predicted[truth == normal] != normal).mean()), settings.false_alarm_rate)
    predictions = {fault: Counter(predicted[truth == fault]) for fault in training.faults}
    recall = {fault: counts[fault] / counts.total() for fault, counts in predictions.items()}
    shortage = _describe_data_shortage(fit)
    excluded_tags = fit.excluded_tags | {tag: _TEXT_REASON for history in training.histories for tag in history.states}
    stops = None if settings.shutdown else propose_shutdown_rule(training.values[training.healthy], training.tags)
    sentences = [
        _describe_training_data(training, fit),
        f"Expect false alarms on up to about {rate:.1%} of healthy rows, before alarm delays, "
        "while the unit runs as it did in this history.",
        _describe_forecast(forecast, training.period),
        *(_describe_recall(fault, counts, normal) for fault, counts in predictions.items()),
        *_describe_cleaning(training, fit),
        *_describe_tags(fit, excluded_tags),
        *([_describe_stops(*stops)] if stops else []),
        *shortage,
    ]
    return Report(
        tuple(sentences),
        rate,
        recall,
        excluded_tags,
        len(fit.outlier_rows),
        bool(shortage),
        forecast.false_alarms_per_month,
        forecast.time_in_alarm,
        stops[0] if stops else None,
        tuple(_iterate_healthy_spans(training)),
    )


def _iterate_healthy_spans(training: TrainingSet) -> Iterator[tuple[int, int]]:
    sources, rows = training.source_positions[training.healthy].T
    for index, history in enumerate(training.histories):
        if history.microseconds is not None and len(times := history.microseconds[rows[sources == index]]):
            yield int(times.min()), int(times.max())


def _describe_forecast(forecast: AlarmForecast, period: float | None) -> str:
    alarms = f"{forecast.alarm_count:,} alarm{'s' * (forecast.alarm_count != 1)}"
    validation = (
        f"a monitor fitted on the first half of the history raised {alarms} "
        f"on the other {forecast.row_count:,} rows, and was in alarm for {forecast.time_in_alarm:.1%} of them."
    )
    if period is None or forecast.false_alarms_per_month is None:
        return f"Validated forward in time: {validation}"
    rate = float(f"{forecast.false_alarms_per_month:.2g}")
    return f"Expect about {rate:,g} false alarm{'s' * (rate != 1)} a month: {validation}"


def _describe_stops(rule: ShutdownRule, share: float) -> str:
    return (
        f"The unit seems stopped or idle on {share:.1%} of the normal rows, while {rule.tag} is below {rule.below:g}. "
        "Make that the shutdown rule, so that stops are neither learned nor alarmed."
    )


def _describe_training_data(training: TrainingSet, fit: BaselineFit) -> str:
    tags = len(fit.normal.tags)
    sentence = f"Learned from {len(fit.kept_rows):,} normal rows of {tags} tag{'s' * (tags > 1)}"
    if training.period:
        sentence += f", one every {format_period(training.period)}"
    if training.healthy.sum() < training.normal_rows_offered:
        sentence += f", taken in blocks from all {training.normal_rows_offered:,}"
    if len(names := fit.normal.mode_names) > 1:
        sentence += f", in {len(names)} operating modes ({'; '.join(names)})"
    return sentence + "."


def _describe_recall(fault: str, counts: Counter[str], normal: str) -> str:
    if counts.total() < _MIN_ROWS_PER_FAULT:
        return f"'{fault}' has only {counts.total()} rows, too few to trust: it may well be called unknown next time."
    share = {state: count / counts.total() for state, count in counts.most_common()}
    sentence = f"'{fault}' is named on {share.get(fault, 0):.0%} of its held-out rows."
    for state in [state for state in share if state != fault and share[state] >= _MIN_CONFUSION_SHARE]:
        if state == UNKNOWN:
            sentence += f" It varies so much that {share[state]:.0%} are called unknown."
        elif state == normal:
            sentence += f" It cannot be told reliably from normal: {share[state]:.0%} of its rows raise no alarm."
        else:
            sentence += f" It cannot be told reliably from '{state}', which {share[state]:.0%} are called."
    return sentence


def _describe_cleaning(training: TrainingSet, fit: BaselineFit) -> list[str]:
    sentences = []
    if len(fit.outlier_rows):
        spans = sorted(
            find_segments(fit.outlier_rows - np.arange(len(fit.outlier_rows))), key=lambda span: span.start - span.stop
        )
        locations = [
            f"{span.stop - span.start} from {training.describe_position(fit.outlier_rows[span.start])}"
            for span in spans[:3]
        ]
        sentences.append(
            f"{len(fit.outlier_rows):,} rows given as normal are unlike the rest and were set aside "
            f"({'; '.join(locations)}{'; and more' if len(spans) > 3 else ''}). Running like that will raise alarms; "
            "if it is healthy, label it as an operating mode."
        )
    if fit.spikes:
        sentences.append(f"{fit.spikes:,} single readings were far out of line and were treated as missing.")
    return sentences


def _describe_tags(fit: BaselineFit, excluded_tags: dict[str, str]) -> list[str]:
    sentences = []
    for reason in dict.fromkeys(excluded_tags.values()):
        tags = [tag for tag in excluded_tags if excluded_tags[tag] == reason]
        sentences.append(f"Left out, and so not watched, because {reason}: {format_list(tags, 12)}.")
    if slow := [fit.normal.tags[tag] for tag in np.flatnonzero(np.asarray(fit.normal.widening) > 2)]:
        sentences.append(
            f"Limits are wide for tags that drift too slowly to show their range: {format_list(slow, 12)}."
        )
    return sentences


def _describe_data_shortage(fit: BaselineFit) -> list[str]:
    required_rows = max(_MIN_ROWS, _MIN_ROWS_PER_TAG * len(fit.normal.tags))
    if len(fit.kept_rows) < required_rows:
        return [f"{_TOO_SHORT}: false alarms may be well above this. Give it {required_rows:,} normal rows or more."]
    if len(fit.kept_rows) < _MIN_ROWS_PER_RUN * fit.normal.rows.starts.sum():
        return [f"{_TOO_SHORT}: it comes in runs of a few rows, so unbroken running may raise many false alarms."]
    if np.mean(np.asarray(fit.normal.widening) > 2) > 0.5:
        return [f"{_TOO_SHORT}: most tags only drift through it. Give it a longer period."]
    return []
