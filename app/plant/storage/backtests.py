"""The stored backtests of model versions."""

import time
from dataclasses import dataclass

from plantmap.app.plant.common.backtest_result import BacktestResult
from plantmap.app.plant.storage.database import Table, decode_row
from plantmap.app.plant.storage.units import Unit


@dataclass(frozen=True)
class Backtest:
    id: int
    unit: int
    version: int
    upload: int | None  # None for the unit's stored samples
    result: BacktestResult
    created: float


class BacktestTable(Table):
    def add(self, unit: Unit, version: int, upload: int | None, result: BacktestResult) -> None:
        """Store `result`, replacing any earlier backtest of `version` on `upload` (None for the stored samples)."""
        with self.database.transaction():
            key = (unit.id, version, upload)
            self.database.write("DELETE FROM backtests WHERE unit = ? AND version = ? AND upload IS ?", *key)
            insert = "INSERT INTO backtests (unit, version, upload, result, created) VALUES (?, ?, ?, ?, ?)"
            self.database.write(insert, *key, result.model_dump_json(), time.time())

    def list_for_version(self, unit: Unit, version: int) -> list[Backtest]:
        """Return the backtests of `version` of `unit`, newest first."""
        query = "SELECT * FROM backtests WHERE unit = ? AND version = ? ORDER BY id DESC"
        return [
            Backtest(**decode_row(row, result=BacktestResult.model_validate_json(row["result"])))
            for row in self.database.fetch_all(query, unit.id, version)
        ]

    def get_latest_id(self, unit: Unit) -> int | None:
        return self.database.fetch_all("SELECT max(id) FROM backtests WHERE unit = ?", unit.id)[0][0]
