"""The Prometheus endpoint `/metrics`. Values are read at scrape time."""

import math
import time
from collections import Counter
from collections.abc import Iterator

import flask
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from plantmap.app.plant.common.formatting import STATE_SYMBOLS
from plantmap.app.plant.runtime.plant import Plant
from plantmap.app.plant.runtime.status import UnitStatus, get_status
from plantmap.app.plant.storage.alarms import AlarmCounts
from plantmap.app.plant.storage.database import EARLIEST
from plantmap.app.web.framework.callback_registry import get_plant, route

_UNIT_GAUGES = {
    "watched": "1 while the unit's samples arrive and are scored",
    "paused": "1 while an engineer has paused the unit",
    "source_up": "1 while the unit has a running source that reports no failure",
    "data_age_seconds": "Time since the newest sample arrived",
    "scoring_lag_seconds": "How long the oldest unscored sample has waited",
    "index": "The deciding statistic over its limit; NaN while there is no data",
    "drifted_tags": "Tags whose current baseline has left the trained or accepted one",
    "alarms_open": "Alarms that are active or unacknowledged",
    "alarms_waiting": "Alarms that are neither acknowledged nor shelved",
    "jobs_open": "Trainings and backtests that are queued or running",
}


@route("viewer", "/metrics")
def get_metrics() -> flask.Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_PlantCollector(get_plant()))
    return flask.Response(generate_latest(registry), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class _PlantCollector(Collector):
    def __init__(self, plant: Plant) -> None:
        self.plant, self.workspace = plant, plant.workspace

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("plantmap_scoring_up", "1 while the scoring loop runs", value=self.plant.is_scoring)
        gauges = {
            name: GaugeMetricFamily(f"plantmap_{name}", text, labels=["unit"]) for name, text in _UNIT_GAUGES.items()
        }
        kinds = GaugeMetricFamily("plantmap_state", "1 for the unit's kind of state", labels=["unit", "kind"])
        samples = CounterMetricFamily("plantmap_samples", "Samples scored since the server started", labels=["unit"])
        jobs = Counter(job.request.unit for job in self.workspace.jobs.list_open())
        alarm_counts = self.workspace.alarms.count_by_unit(with_shared=True)
        for unit in self.workspace.units.list_all():
            status = get_status(self.plant, unit)
            alarms = alarm_counts.get(unit.id, AlarmCounts())
            counts = {"alarms_open": alarms.open, "alarms_waiting": alarms.unacknowledged, "jobs_open": jobs[unit.name]}
            for name, value in (self._read_gauges(status) | counts).items():
                gauges[name].add_metric([unit.name], math.nan if value is None else value)
            for kind in STATE_SYMBOLS:
                kinds.add_metric([unit.name, kind], kind == status.kind)
            samples.add_metric([unit.name], self.plant.scorer.rows_scored[unit.name])
        yield from (*gauges.values(), kinds, samples)

    def _read_gauges(self, status: UnitStatus) -> dict[str, float | None]:
        unit, score = status.unit, status.score
        unscored_arrival = self.workspace.samples.get_first_unscored_arrival(unit, score["time"] if score else EARLIEST)
        return {
            "watched": status.outage is None,
            "paused": unit.paused,
            "source_up": bool(unit.source)
            and not unit.paused
            and not self.plant.source_supervisor.problems.get(unit.name),
            "drifted_tags": len(status.drift),
            "data_age_seconds": status.age,
            "scoring_lag_seconds": max(0.0, time.time() - unscored_arrival) if unscored_arrival else 0,
            "index": score["index"] if score and not status.outage else None,
        }
