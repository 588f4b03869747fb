"""The options of a live source, as an engineer enters them and as a unit stores them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from plantmap.app.plant.common.records import Record
from plantmap.app.plant.sources.quality import QualityCodes
from plantmap.core.common.validation import report_validation_errors

_NETWORK = ("opcua", "mqtt", "sql")
_TIMESTAMPED = ("http", "mqtt", "sql", "file")

# The kinds of source that each option applies to.
OPTION_KINDS: dict[str, tuple[str, ...]] = {
    "user": _NETWORK,
    "unencrypted": _NETWORK,
    "period": ("opcua", "mqtt"),
    "certificate": ("opcua", "mqtt"),
    "fingerprint": ("opcua",),
    "client_certificate": ("mqtt",),
    "client_key": ("mqtt",),
    "status_topic": ("mqtt",),
    "trust_retained": ("mqtt",),
    "request_rebirth": ("mqtt",),
    "quality_codes": ("http", "mqtt", "sql"),
    "table": ("sql",),
    "time_column": ("sql",),
    "tag_column": ("sql",),
    "value_column": ("sql",),
    "quality_column": ("sql",),
    "time_zone": ("file", "sql"),
    "date_order": ("file",),
    "header_row": ("file",),
    "layout": ("file",),
    "encoding": ("file",),
    "roles": ("file",),
    "max_lag": _TIMESTAMPED,
    "max_hold": _TIMESTAMPED,
}
_READ_OPTIONS = {"date_order", "time_zone", "header_row", "layout", "encoding", "roles"}

type Seconds = Annotated[float, Field(allow_inf_nan=False)]


class SourceOptions(Record):
    """The options that an engineer enters and a unit stores."""

    address: str = Field(default="", repr=False)
    tags: dict[str, str] = Field(default_factory=dict)  # The source's name for a tag of the model.
    user: str = ""
    unencrypted: bool = False
    period: Seconds | None = Field(default=None, ge=0.05, le=86_400)
    certificate: str = ""  # A file: the OPC UA server's own, or that of the authority that signed the broker's.
    fingerprint: str = ""  # The SHA-256 of the OPC UA server's certificate.
    client_certificate: str = ""
    client_key: str = ""
    status_topic: str = ""
    trust_retained: bool = False
    request_rebirth: bool = False
    quality_codes: QualityCodes | None = None
    table: str = ""
    time_column: str = ""
    tag_column: str = ""
    value_column: str = ""
    quality_column: str = ""
    time_zone: str | None = None
    date_order: Literal["day", "month"] | None = None
    header_row: int | None = None
    layout: str | None = None
    encoding: str | None = None
    roles: dict[str, str] = Field(default_factory=dict)
    max_lag: Seconds | None = Field(default=None, ge=0, le=3600)
    max_hold: Seconds | None = Field(default=None, gt=0, le=10**9)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def get_read_options(self) -> dict[str, Any]:
        """Return the options that are keyword arguments of the file reader."""
        return self.model_dump(include=_READ_OPTIONS, exclude_defaults=True)


class SourceSetup(SourceOptions):
    """A source as an engineer describes it. `address` may contain credentials."""

    password: str = Field(default="", repr=False, exclude=True)  # Empty keeps the saved one for the same server.

    def __init__(self, address: str, user: str = "", password: str = "", **options: Any) -> None:
        options.update(address=address, user=user.strip(), password=password)
        with report_validation_errors():
            super().__init__(**options)


class SourceConfig(SourceOptions):
    """A unit's stored config. It contains no secret."""

    password_file: str = ""  # In the vault.
    session_key: str = Field(default="", alias="key")  # Part of the MQTT client id.
    revision: int = Field(default=0, alias="edition")  # Incremented by every save, which restarts the source.
