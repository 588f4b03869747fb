"""Plant-wide settings, stored as JSON by name."""

import json
from typing import Any

from plantmap.app.plant.storage.database import Table


class PlantSettingsTable(Table):
    def get(self, name: str) -> Any:
        """Return the setting `name`, or None if it is not set."""
        row = self.database.fetch_one("SELECT value FROM plant_settings WHERE name = ?", name)
        return json.loads(row["value"]) if row else None

    def set(self, name: str, value: Any) -> None:
        self.database.write("REPLACE INTO plant_settings VALUES (?, ?)", name, json.dumps(value))
