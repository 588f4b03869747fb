"""A source's address and credentials. Passwords are kept in the vault, never in a unit's config."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from plantmap.app.plant.common.loopback import is_loopback
from plantmap.app.plant.sources.config import SourceConfig
from plantmap.app.plant.sources.vault import Vault
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError

DEFAULT_PORTS = {"opc.tcp": 4840, "mqtt": 1883, "mqtts": 8883}
MAX_ADDRESS_LENGTH = 2000
_KINDS = {"opc.tcp": "opcua", "mqtt": "mqtt", "mqtts": "mqtt"}
_SQL_SCHEME = re.compile(r"postgresql|mysql|mariadb|mssql|oracle|sqlite|\w+\+\w+")
_SECRET_PARAMETER = re.compile(r"pass|pwd|secret|token|odbc_connect|conninfo", re.IGNORECASE)
_EXPECTED = (
    "Give http, opc.tcp://HOST:PORT, mqtt[s]://HOST:PORT/TOPIC, a database URL such as postgresql://HOST/DATABASE, "
    "or a file or directory."
)


class Address(NamedTuple):
    kind: str  # A key of SOURCES.
    text: str  # Without user name and password.
    user: str = ""
    password: str = ""


def parse_address(text: str) -> Address:
    """Parse `text`. No error message quotes it, because a mistyped address may contain a password anywhere."""
    text = text.strip()
    if text.lower() == "http":
        return Address("http", "")
    if not text or len(text) > MAX_ADDRESS_LENGTH or not text.isprintable():
        raise InputError(_EXPECTED)
    scheme, is_url, rest = text.partition("://")
    if not is_url:
        return _parse_path(text)
    scheme = scheme.lower()
    if (kind := "sql" if _SQL_SCHEME.fullmatch(scheme) else _KINDS.get(scheme)) is None:
        raise InputError(f"The address has an unsupported scheme. {_EXPECTED}")
    if scheme.startswith("sqlite"):
        return Address(kind, f"sqlite:///{Path(rest.removeprefix('/')).absolute()}")
    credentials, _, rest = rest.rpartition("@")  # A password may contain any of / : # @
    user, _, password = credentials.partition(":")
    location, has_query, query = rest.partition("?")
    is_query_allowed = kind == "sql" and not _SECRET_PARAMETER.search(unquote(query))
    if (has_query and not is_query_allowed) or ("/" in user and (not password or "?" in user)):
        raise InputError("In an address, write ? as %3F and @ as %40. Give a password in its own field or option.")
    try:
        parts = urlsplit(f"//{location.partition('/')[0]}")
        (parts.hostname or "").encode("idna")
        is_valid = parts.hostname and parts.port != 0 and not parts.fragment and " " not in parts.netloc
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(f"The address needs a host name and, after a colon, a port from 1 to 65535. {_EXPECTED}")
    return Address(kind, f"{scheme}://{rest}", unquote(user), unquote(password))


def _parse_path(text: str) -> Address:
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    # The file need not exist yet, unless its name could be an address with a password.
    is_plausible = path.suffix and ":" not in path.name and "@" not in text and path.parent.is_dir()
    if not (path.exists() or is_plausible):
        raise InputError(f"There is no such file or directory, or this user cannot see it. {_EXPECTED}")
    return Address("file", str(path))


@dataclass(frozen=True)
class Connection:
    config: SourceConfig
    workspace: Workspace
    password: str = field(default="", repr=False)
    saved_state: dict[str, Any] = field(default_factory=dict)  # The unit's `source_offset`, where it applies.

    @classmethod
    def from_unit(cls, workspace: Workspace, unit: Unit) -> Self:
        config = SourceConfig.model_validate(unit.config)
        password = Vault(workspace).read_password(config.password_file) if config.password_file else ""
        return cls(config, workspace, password, unit.source_offset)

    @property
    def vault(self) -> Vault:
        return Vault(self.workspace)

    @property
    def scheme(self) -> str:
        return self.config.address.partition(":")[0]

    @property
    def host(self) -> str:
        return urlsplit(self.config.address).hostname or ""

    @property
    def port(self) -> int | None:
        return urlsplit(self.config.address).port or DEFAULT_PORTS.get(self.scheme)

    @property
    def server(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def url(self) -> str:
        """The address with an explicit port."""
        return urlsplit(self.config.address)._replace(netloc=self.server).geturl()

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    def build_error(self, message: str, cause: object) -> InputError:
        """Join `message` and `cause`, a library's or server's error, with the password removed."""
        text = getattr(cause, "strerror", None) or str(cause) or "no answer in time"
        if self.password:
            text = text.replace(self.password, "…")
        return InputError(f"{message}: {' '.join(text.split())[:400].rstrip('.')}.")
