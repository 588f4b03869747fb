"""A simulator as a source. Its config names the `simulator`; its controls are `fault`, `mode` and `speed`."""

import math
import time

import numpy as np

from plantmap.app.plant.sources.base import Feed
from plantmap.app.plant.sources.paced import PacedSource, get_run_start, iterate_ticks
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list
from plantmap.core.model.model import Model
from plantmap.core.simulators import SIMULATORS
from plantmap.core.simulators.base import Simulator

FIRST_SEED = 1000  # Above the seeds of the training histories.


def get_simulator_class(unit: Unit) -> type[Simulator]:
    return SIMULATORS[unit.config["simulator"]]


class DemoSource(PacedSource):
    badge = "Simulated"

    def run(self, feed: Feed) -> None:
        run_count = feed.get_current_unit().source_offset.get("runs", 0)
        simulator = get_simulator_class(feed.unit)(FIRST_SEED + run_count)
        # Each sample is one period after the last, whatever the speed, so the simulated clock never runs back.
        next_time = get_run_start(feed, int(time.time()) * 10**6, simulator.period)
        step = round(simulator.period * 1e6)
        fault = mode = None
        for unit, row_count in iterate_ticks(feed):
            if unit.controls.get("fault") != fault:
                simulator.clear()
                if fault := unit.controls.get("fault"):
                    simulator.inject(fault)
            if unit.controls.get("mode", mode) != mode:
                simulator.set_mode(mode := unit.controls["mode"])
            feed.deliver_rows(
                next_time + step * np.arange(row_count),
                simulator.tags,
                simulator.advance(row_count),
                {"runs": run_count + 1},
            )
            next_time += step * row_count

    def check_model(self, unit: Unit, model: Model) -> None:
        simulator = get_simulator_class(unit)
        if missing_tags := [tag for tag in model.monitored if tag not in simulator.tags]:
            raise InputError(f"This model needs tags that {unit.name} does not have: {format_list(missing_tags)}.")
        if model.period and not math.isclose(model.period, simulator.period, rel_tol=0.2):
            raise InputError(
                f"This model expects a sample every {model.period:g} s, "
                f"but {unit.name} gives one every {simulator.period:g} s."
            )
