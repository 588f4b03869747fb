"""Source passwords, keys and pinned certificates: owner-only files outside the database."""

import hashlib
import uuid
from pathlib import Path
from typing import Literal

from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.atomic_write import write_atomically
from plantmap.core.common.errors import InputError

# A server's certificate is confirmed by an engineer, pinned at an anonymous first use, or waiting for confirmation.
_CERTIFICATE_SUFFIXES = {"confirmed": "der", "first_seen": "seen", "refused": "refused"}


class Vault:
    def __init__(self, workspace: Workspace) -> None:
        self.directory = workspace.get_subdirectory("secrets")

    def store_password(self, password: str) -> str:
        """Store `password`, and return its file name."""
        file_name = f"{uuid.uuid4().hex}.password"
        self.write_file(self.directory / file_name, password.encode())
        return file_name

    def read_password(self, file_name: str) -> str:
        try:
            return (self.directory / file_name).read_bytes().decode()
        except FileNotFoundError:
            raise InputError("The source's password is not in this workspace. Enter it on the Sources page.") from None

    def delete_password(self, file_name: str | None) -> None:
        if file_name:
            (self.directory / file_name).unlink(missing_ok=True)

    def get_certificate_path(self, server: str, status: Literal["confirmed", "first_seen", "refused"]) -> Path:
        """Return the file for the certificate of `server` (HOST:PORT) that has `status`."""
        digest = hashlib.sha256(server.encode()).hexdigest()[:32]
        return self.directory / f"server-{digest}.{_CERTIFICATE_SUFFIXES[status]}"

    def write_file(self, path: Path, content: bytes) -> None:
        with write_atomically(path) as file:
            Path(file.name).chmod(0o600)
            file.write(content)
