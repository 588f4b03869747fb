"""The webhook: one signed JSON request for each change of an alarm."""

import hashlib
import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import requests

from plantmap.app.plant.notifications.destination import (
    MISSING_URL,
    TIMEOUT_SECONDS,
    Destination,
    format_entry,
    get_entry_tags,
    get_entry_time,
)
from plantmap.app.plant.storage.outbox import WEBHOOK_ROUTE_ID, QueuedEntry
from plantmap.app.plant.storage.units import Unit
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core.common.errors import InputError


@dataclass(frozen=True)
class Webhook(Destination):
    max_batch_size = 1
    min_interval_seconds = 0
    route_id = WEBHOOK_ROUTE_ID
    name = "Webhook"

    url: str
    secret: str = ""

    @property
    def has_url(self) -> bool:
        return bool(self.url)

    def accepts(self, unit: Unit, entry: QueuedEntry) -> bool:
        return True

    def send_entries(self, entries: Sequence[QueuedEntry]) -> str | None:
        (entry,) = entries
        return self._post_message(
            {
                "id": entry.id,
                "text": format_entry(entry),
                "event": entry.change,
                **entry.model_dump(include={"alarm", "unit", "kind", "state", "priority"}),
                "past": entry.is_past,
                "tags": get_entry_tags(entry),
                "time": get_entry_time(entry).isoformat(),
            }
        )

    def send_notice(self, event: str, text: str) -> str | None:
        return self._post_message({"event": event, "text": text})

    def _post_message(self, message: dict[str, Any]) -> str | None:
        if not self.has_url:
            return f"{MISSING_URL} Enter it again."
        body, headers = json.dumps(message).encode(), {"Content-Type": "application/json"}
        if self.secret:
            signature = hmac.new(self.secret.encode(), body, hashlib.sha256).hexdigest()
            headers["X-Plantmap-Signature"] = f"sha256={signature}"
        try:
            with requests.post(
                self.url, body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
            ) as response:
                return None if 200 <= response.status_code < 300 else f"It answered with status {response.status_code}."
        except requests.exceptions.SSLError:
            return "Its certificate is not trusted."
        except requests.RequestException, ValueError:
            return "It cannot be reached."


def get_webhook(workspace: Workspace) -> Webhook | None:
    stored = workspace.settings.get("webhook")
    return Webhook(*stored) if stored else None


def set_webhook(workspace: Workspace, url: str, secret: str = "") -> None:
    """Store `url` and the signing `secret`. An empty `url` disables the webhook and clears its queue."""
    if url := url.strip():
        try:
            requests.Session().get_adapter(str(requests.Request("POST", url).prepare().url))
        except requests.RequestException, ValueError:
            raise InputError("The webhook URL must be complete and start with http:// or https://.") from None
    with workspace.database.transaction():
        workspace.settings.set("webhook", [url, secret] if url else None)
        if url:
            workspace.outbox.reset_retry_times(WEBHOOK_ROUTE_ID)
        else:
            workspace.outbox.clear(WEBHOOK_ROUTE_ID)
