"""Each unit's alarm rules, and the saved state of its alarm state machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from pydantic_core import to_json

from plantmap.app.plant.storage.database import Table
from plantmap.app.plant.storage.units import Unit
from plantmap.core.alarms import AlarmRules, AlarmStateMachine


@lru_cache(maxsize=1024)
def _decode_rules(text: str | None) -> AlarmRules:
    return AlarmRules(**json.loads(text or "{}"))


class AlarmSettingsTable(Table):
    def get_rules(self, unit: Unit) -> AlarmRules:
        row = self.database.fetch_one("SELECT rules FROM alarm_rules WHERE unit = ?", unit.id)
        return _decode_rules(row and row["rules"])

    def set_rules(self, unit: Unit, rules: AlarmRules) -> None:
        self.database.write("REPLACE INTO alarm_rules VALUES (?, ?)", unit.id, to_json(rules).decode())

    @contextmanager
    def edit_state_machine(self, unit: Unit) -> Iterator[AlarmStateMachine]:
        """Yield the state machine of `unit` in a transaction, and then save it if it has changed."""
        query = """SELECT (SELECT rules FROM alarm_rules WHERE unit = ?1),
                          (SELECT saved FROM alarm_states WHERE unit = ?1)"""
        with self.database.transaction():
            rules, old_state = self.database.fetch_all(query, unit.id)[0]
            yield (state_machine := AlarmStateMachine(_decode_rules(rules), old_state))
            if (new_state := state_machine.save()) != old_state:
                self.database.write("REPLACE INTO alarm_states VALUES (?, ?)", unit.id, new_state)

    def delete_state_machine(self, unit: Unit) -> None:
        self.database.write("DELETE FROM alarm_states WHERE unit = ?", unit.id)
