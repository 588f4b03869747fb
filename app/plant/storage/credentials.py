"""Validation and hashing shared by users, sessions and tokens."""

import hashlib
import sqlite3
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from plantmap.app.plant.common.case_folding import fold_case
from plantmap.core.common.errors import InputError

MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class Principal:
    """The identity behind a session or a token."""

    name: str
    role: str


def hash_secret(secret: str) -> str:
    """Return the SHA-256 digest of `secret`. It must be random and long; passwords need a slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, because keyboards differ in whether é is one code point or two."""
    return unicodedata.normalize("NFC", text)


def validate_name(name: str) -> str:
    """Return `name` normalized. Parentheses are reserved for actors such as `historian (token)`."""
    name = normalize_unicode(name.strip())
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or set(name) & set("()"):
        raise InputError(
            f"name must have 1 to {MAX_NAME_LENGTH} printable characters and no parentheses, got {name[:80]!r}."
        )
    return name


def filter_by_name(rows: Iterable[sqlite3.Row], name: str) -> list[sqlite3.Row]:
    """Return the `rows` whose name equals `name`, ignoring case."""
    folded_name = fold_case(name.strip())
    return [row for row in rows if fold_case(row["name"]) == folded_name]


def find_by_name(rows: Iterable[sqlite3.Row], name: str) -> sqlite3.Row | None:
    """Return the one of `rows` whose name equals `name`, ignoring case, or None.

    A version 1 workspace may hold both Émile and émile. Between those, only the case of ASCII letters is ignored.
    """
    matches = filter_by_name(rows, name)
    if len(matches) > 1:
        ascii_folded_name = normalize_unicode(name.strip()).encode().lower()
        matches = [row for row in matches if row["name"].encode().lower() == ascii_folded_name]
    return next(iter(matches), None)


def validate_role(role: str, allowed_roles: Collection[str]) -> str:
    if role not in allowed_roles:
        raise InputError(f"role must be one of {', '.join(allowed_roles)}, got {role!r}.")
    return role
