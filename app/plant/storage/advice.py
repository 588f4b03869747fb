"""The operator advice for each state. It belongs to the unit, not to a model, so editing it needs no training."""

from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.units import Unit
from plantmap.core.common.errors import InputError
from plantmap.core.states import normalize_label

MAX_ADVICE_LENGTH = 2000


def validate_advice(text: str | None) -> str:
    """Return `text` stripped, or raise InputError if it is too long."""
    if len(text := (text or "").strip()) > MAX_ADVICE_LENGTH:
        raise InputError(f"The advice must have at most {MAX_ADVICE_LENGTH:,} characters, got {len(text):,}.")
    return text


class AdviceTable(Table):
    def get(self, unit: Unit, state: str) -> str:
        row = self.database.fetch_one(
            "SELECT text FROM advice WHERE unit = ? AND state = ?", unit.id, normalize_label(state)
        )
        return row["text"] if row else ""

    def set(self, unit: Unit, state: str, text: str | None) -> None:
        self.database.write(
            "REPLACE INTO advice VALUES (?, ?, ?)", unit.id, normalize_label(state), validate_advice(text)
        )
