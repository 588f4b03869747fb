"""Runs a throwaway training to fill numba's disk cache before an engineer's first training."""

import os
import threading
import time

from plantmap.app.plant.common.processes import start_process
from plantmap.app.plant.runtime.plant import Plant

SKIP_VARIABLE = "PLANTMAP_SKIP_WARM_UP"
DELAY_SECONDS = 10  # lets the first page load before the compilation competes for the CPU


def schedule_warm_up(plant: Plant) -> None:
    """Start the warm-up DELAY_SECONDS after the first score of `plant`, unless SKIP_VARIABLE is set."""

    def wait_and_start() -> None:
        plant.has_scored.wait()
        time.sleep(DELAY_SECONDS)
        if not plant.workspace.jobs.list_open():  # a real training compiles the same code
            start_process(_train_and_discard)

    if not os.environ.get(SKIP_VARIABLE):
        threading.Thread(target=wait_and_start, name="warm-up", daemon=True).start()


def _train_and_discard() -> None:
    from plantmap.app.plant.common.process_limits import lower_process_priority
    from plantmap.core import train
    from plantmap.core.simulators import SIMULATORS

    lower_process_priority()
    train(SIMULATORS["reactor"].training_history()[:3])
