"""Notification routes: which alarms go to which service."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from plantmap.app.plant.storage.database import Table, decode_row
from plantmap.core.common.errors import InputError


@dataclass(frozen=True)
class NotificationRoute:
    id: int
    name: str
    service: str  # Apprise's name for it, such as "Slack"
    secret_name: str  # of the URL in the vault
    unit_ids: list[int]  # empty for all units
    min_priority: str
    includes_cleared: bool


class NotificationRouteTable(Table):
    def add(
        self,
        name: str,
        service: str,
        secret_name: str,
        unit_ids: Sequence[int],
        min_priority: str,
        includes_cleared: bool,
    ) -> None:
        """Store a route with these fields of `NotificationRoute`. Raise InputError if `name` is in use."""
        insert = """INSERT INTO notification_routes
                        (name, service, secret_name, unit_ids, min_priority, includes_cleared)
                    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id"""
        values = name, service, secret_name, json.dumps(list(unit_ids)), min_priority, includes_cleared
        if not self.database.write(insert, *values):
            raise InputError(f"A notification route named {name!r} already exists.")

    def list_all(self) -> list[NotificationRoute]:
        rows = self.database.fetch_all("SELECT * FROM notification_routes ORDER BY id")
        return [
            NotificationRoute(**decode_row(row, "unit_ids", includes_cleared=bool(row["includes_cleared"])))
            for row in rows
        ]

    def get(self, route_id: int) -> NotificationRoute:
        for route in self.list_all():
            if route.id == route_id:
                return route
        raise InputError(f"The notification route {route_id} has been removed.")

    def remove(self, route_id: int) -> None:
        self.database.write("DELETE FROM notification_routes WHERE id = ?", route_id)
