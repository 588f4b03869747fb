"""python -m benchmarks.long_run [--data DIRECTORY] [--seed N] [--no-peer] [--no-simulated]"""

import warnings
from pathlib import Path

import click
import pandas as pd

from benchmarks.long_run.histories import load_histories, measure_history, summarise_histories
from benchmarks.long_run.monitors import Monitor, fit_peer, fit_plantmap
from benchmarks.long_run.simulated import measure_fast_sampling, measure_rounding


@click.command()
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Directory with datasets.json and a Parquet file for each history.",
)
@click.option("--seed", default=0, help="Seed of the injected biases and of the simulated data.")
@click.option("--peer/--no-peer", default=True, help="Compare with bibmon's PCA.")
@click.option("--simulated/--no-simulated", default=True, help="Run the 1 Hz and rounding checks.")
def main(data: Path | None, seed: int, peer: bool, simulated: bool) -> None:
    """Measure false alarms and detection over months of unattended monitoring."""
    warnings.filterwarnings("ignore", module="bibmon|sklearn")
    monitors: dict[str, Monitor] = {"Plantmap": fit_plantmap} | ({"bibmon PCA": fit_peer} if peer else {})
    if data:
        for name, monitor in monitors.items():
            table = pd.DataFrame({each.name: measure_history(monitor, each, seed) for each in load_histories(data)}).T
            print(f"\n{name}\n{table.round(1).to_string()}\n{summarise_histories(table)}", flush=True)
    if simulated:
        for title, measure in (
            ("Alarms in a healthy week at 1 Hz, trained on six hours", measure_fast_sampling),
            ("Alarms / flagged rows, %, in a healthy day of rounded values", measure_rounding),
        ):
            table = pd.DataFrame({name: measure(monitor, seed) for name, monitor in monitors.items()})
            print(f"\n{title}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
