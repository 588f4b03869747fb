"""Bearer tokens for the HTTP API. Only their digests are stored."""

import secrets
import sqlite3
import time

from plantmap.app.plant.common.roles import TOKEN_ROLES
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.plant.storage.credentials import (
    Principal,
    filter_by_name,
    find_by_name,
    hash_secret,
    validate_name,
    validate_role,
)
from plantmap.app.plant.storage.database import Table
from plantmap.core.common.errors import InputError


class TokenTable(Table):
    def list_all(self) -> list[sqlite3.Row]:
        return self.database.fetch_all("SELECT name, role, author, created FROM tokens ORDER BY name")

    def add(self, name: str, role: str, by: str) -> str:
        """Create the token `name` with `role`, audited as `by`, and return it. It cannot be retrieved later."""
        name, token = validate_name(name), f"plantmap_{secrets.token_urlsafe(32)}"
        row = name, validate_role(role, TOKEN_ROLES), hash_secret(token), by, time.time()
        with self.database.transaction():
            if existing := filter_by_name(self.list_all(), name):
                raise InputError(f"There is already a token called {existing[0]['name']}.")
            self.database.write("INSERT INTO tokens (name, role, digest, author, created) VALUES (?, ?, ?, ?, ?)", *row)
            AuditTable(self.database).record(by, f"Made the token {name} with the {role} role")
        return token

    def revoke(self, name: str, by: str) -> None:
        with self.database.transaction():
            if (token := find_by_name(self.list_all(), name)) is None:
                raise InputError(f"There is no token called {name}.")
            self.database.write("DELETE FROM tokens WHERE name = ?", token["name"])
            AuditTable(self.database).record(by, f"Revoked the token {token['name']}")

    def find_principal(self, token: str) -> Principal | None:
        row = self.database.fetch_one("SELECT name, role FROM tokens WHERE digest = ?", hash_secret(token))
        return Principal(f"{row['name']} (token)", row["role"]) if row else None
