"""User accounts. Each change is audited with `by` as its actor."""

import sqlite3
import time
from functools import cache

from werkzeug.security import check_password_hash, generate_password_hash

from plantmap.app.plant.common.case_folding import fold_case
from plantmap.app.plant.common.roles import LOCAL_ACTOR, SYSTEM_ACTOR, USER_ROLES
from plantmap.app.plant.storage.audit import AuditTable
from plantmap.app.plant.storage.credentials import (
    filter_by_name,
    find_by_name,
    normalize_unicode,
    validate_name,
    validate_role,
)
from plantmap.app.plant.storage.database import Table
from plantmap.core.common.errors import InputError

MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 8, 256


class UserTable(Table):
    def list_all(self) -> list[sqlite3.Row]:
        return self.database.fetch_all("SELECT name, role, created FROM users ORDER BY name")

    def has_users(self) -> bool:
        return bool(self.database.fetch_one("SELECT 1 FROM users LIMIT 1"))

    def has_engineer(self) -> bool:
        return bool(self.database.fetch_one("SELECT 1 FROM users WHERE role = 'engineer'"))

    def get(self, name: str) -> sqlite3.Row:
        if (user := self._find_user(name)) is None:
            raise InputError(f"There is no user called {name}.")
        return user

    def verify_password(self, name: str, password: str) -> sqlite3.Row | None:
        """Return the user `name` if `password` is correct. An unknown name takes the same time."""
        user = self._find_user(name)
        is_correct = check_password_hash(
            user["password_hash"] if user else _get_dummy_hash(), normalize_unicode(password)
        )
        return user if is_correct else None

    def add(self, name: str, role: str, password: str, by: str) -> None:
        name = validate_name(name)
        if " ".join(fold_case(name).split()) in map(fold_case, (SYSTEM_ACTOR, LOCAL_ACTOR)):
            raise InputError(f"The name {name!r} is reserved for changes that no signed-in user made.")
        row = name, validate_role(role, USER_ROLES), _hash_password(password), time.time()
        with self.database.transaction():
            if existing := filter_by_name(self.list_all(), name):
                raise InputError(f"There is already a user called {existing[0]['name']}.")
            self.database.write("INSERT INTO users (name, role, password_hash, created) VALUES (?, ?, ?, ?)", *row)
            AuditTable(self.database).record(by, f"Added the user {name} as {role}")

    def set_password(self, name: str, password: str, by: str) -> None:
        update = "UPDATE users SET password_hash = ? WHERE name = ?"
        self._update_user(name, by, "Changed the password of {}", update, _hash_password(password))

    def set_role(self, name: str, role: str, by: str) -> None:
        if validate_role(role, USER_ROLES) != self.get(name)["role"]:
            self._update_user(name, by, f"Gave {{}} the {role} role", "UPDATE users SET role = ? WHERE name = ?", role)

    def remove(self, name: str, by: str) -> None:
        self._update_user(name, by, "Removed the user {}", "DELETE FROM users WHERE name = ?")

    def _update_user(self, name: str, by: str, action: str, statement: str, *values: str) -> None:
        """Execute `statement` for the user `name`, and delete all of that user's sessions."""
        with self.database.transaction():
            name = self.get(name)["name"]
            self.database.write("DELETE FROM sessions WHERE user = ?", name)
            self.database.write(statement, *values, name)
            AuditTable(self.database).record(by, action.format(name))

    def _find_user(self, name: str) -> sqlite3.Row | None:
        return find_by_name(self.database.fetch_all("SELECT * FROM users"), name)


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(f"A password needs {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters.")
    return generate_password_hash(normalize_unicode(password))


@cache
def _get_dummy_hash() -> str:
    return generate_password_hash("")
