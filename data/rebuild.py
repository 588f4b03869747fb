"""Rebuilds this directory's files from the reactor simulator: `python -m plantmap.data.rebuild`."""

from pathlib import Path

import numpy as np
import pandas as pd

from plantmap.core import train
from plantmap.core.history import History
from plantmap.core.io.export import write_csv
from plantmap.core.simulators.reactor import Reactor

DIRECTORY = Path(__file__).parent
SAMPLE_FAULTS = ("coolant too warm", "feed flow high", "fouling")


def simulate_history() -> list[History]:
    """Healthy running and three faults, each on a day of its own."""
    faults = [
        Reactor.record(600, (7, day), fault, fault_from=60, day=day) for day, fault in enumerate(SAMPLE_FAULTS, start=1)
    ]
    return [Reactor.record(1200, (7, 0)), *faults]


def simulate_shift() -> History:
    """An unlabelled run to replay: a fault that the sample history holds, and later one that it does not."""
    reactor, blocks = Reactor(8), []
    for fault, rows in ((None, 60), ("coolant too warm", 200), (None, 250), ("leak", 200), (None, 190)):
        reactor.inject(fault) if fault else reactor.clear()
        blocks.append(reactor.advance(rows))
    return Reactor.to_history(np.concatenate(blocks), day=10)


def write_sample(name: str, runs: list[History]) -> None:
    frame = pd.concat([run.to_frame() for run in runs])
    frame["time"] = frame["time"].dt.strftime("%Y-%m-%d %H:%M:%S.%f").str[:-5]
    frame[list(Reactor.tags)] = frame[list(Reactor.tags)].map(lambda value: float(f"{value:.6g}"))
    write_csv(frame.rename(columns={tag: f"{tag} [{unit}]" for tag, unit in Reactor.units.items()}), DIRECTORY / name)


if __name__ == "__main__":
    write_sample("reactor-history.csv", simulate_history())
    write_sample("reactor-shift.csv", [simulate_shift()])
    train(Reactor.training_history()).save(DIRECTORY / "reactor.plantmap")
