"""Runs the `plantmap` command with continual sealing in small batches, so that a kill is likely to interrupt it."""

from plantmap.app.cli import main
from plantmap.app.plant.runtime import maintenance
from plantmap.app.plant.storage import rollups

if __name__ == "__main__":
    run_step = maintenance.HistoryMaintenance.run_step
    maintenance.HistoryMaintenance.run_step = lambda self: run_step(self) or True
    maintenance.KEPT_ROWS, maintenance.BATCH_ROWS, maintenance.PASS_INTERVAL_SECONDS = 5, 100, 0
    rollups.WINDOW_BINS = 2
    main()
