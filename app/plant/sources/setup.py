"""Adds, changes, tests, pauses and removes units, for the command line and the Sources page."""

import re
import uuid
from collections import Counter
from pathlib import Path
from typing import Any

from plantmap.app.plant.sources import SOURCES
from plantmap.app.plant.sources.certificates import compute_fingerprint, parse_fingerprint, read_certificates
from plantmap.app.plant.sources.config import OPTION_KINDS, SourceConfig, SourceSetup
from plantmap.app.plant.sources.connection import Connection, parse_address
from plantmap.app.plant.sources.live import ConnectionTestResult, LiveSource
from plantmap.app.plant.sources.mqtt.session import create_tls_context
from plantmap.app.plant.sources.mqtt.source import MqttSource
from plantmap.app.plant.sources.mqtt.topics import list_filters
from plantmap.app.plant.sources.opcua.nodes import is_node_id
from plantmap.app.plant.sources.sql.table import get_sqlite_path
from plantmap.app.plant.storage.training_entries import TrainingEntry
from plantmap.app.plant.storage.units import Unit, validate_unit_name
from plantmap.app.plant.storage.workspace import Workspace
from plantmap.core import load
from plantmap.core.common.errors import InputError
from plantmap.core.io.options import Options
from plantmap.core.model.model import Model

RESTORED_COPY = "restored_copy"  # The plant setting that a backup has until an engineer resumes it.
_ENCRYPTION_PARAMETER = re.compile("ssl|tls|tcps|encrypt", re.IGNORECASE)
_FILE_OPTIONS = ("certificate", "client_certificate", "client_key")


def get_live_source(kind: str | None) -> LiveSource | None:
    source = SOURCES[kind]() if kind in SOURCES else None
    return source if isinstance(source, LiveSource) else None


def describe_source(unit: Unit) -> str:
    if unit.source not in SOURCES:
        return "none"
    source = SOURCES[unit.source]
    parts = source.title or source.badge, unit.config.get("address"), unit.config.get("table")
    return " ".join(filter(None, parts))


def get_revision(unit: Unit) -> int:
    """Return how many times a live source has been saved for `unit`."""
    return SourceConfig.model_validate(unit.config).revision if get_live_source(unit.source) else 0


def add_unit(workspace: Workspace, name: str, model_file: Path, setup: SourceSetup, actor: str) -> Unit:
    """Add the unit `name`, which scores the source `setup` with the model in `model_file`. It does not connect."""
    name, model = validate_unit_name(name), load(model_file)
    kind, connection = prepare_connection(workspace, setup, model)
    version_file = workspace.versions.write_file(model)
    try:
        with workspace.database.transaction():
            unit = workspace.units.add(name, kind)
            version = workspace.versions.add(unit, version_file, actor, [TrainingEntry(name=model_file.name)])
            workspace.units.set_version(unit, version.number)
            return _save_source(workspace, unit, kind, connection, actor, "Added the unit, with the source")
    except BaseException:
        version_file.unlink(missing_ok=True)
        raise


def change_source(
    workspace: Workspace, unit: Unit, setup: SourceSetup, actor: str, revision: int | None = None
) -> tuple[Unit, str]:
    """Replace `unit`'s source by `setup`. Return the changed unit and a warning, which is usually empty.

    If the source's `revision` is given and is no longer current, nothing is changed.
    """
    if unit.source == "demo":
        raise InputError(f"{unit.name} is simulated, and must not be mixed with plant data. Add a new unit instead.")
    kind, connection = prepare_connection(workspace, setup, workspace.versions.load_model(unit), unit)
    with workspace.database.transaction():
        if revision not in (None, get_revision(workspace.units.get(unit.name))):
            raise InputError("Another user changed this source. Nothing was saved. Reload the page to see it.")
        changed = _save_source(workspace, unit, kind, connection, actor, "Set the source to")
    warning = "" if changed.config["key"] == unit.config.get("key") else close_source_session(workspace, unit, actor)
    connection.vault.delete_password(unit.config.get("password_file"))
    return changed, warning


def prepare_connection(
    workspace: Workspace, setup: SourceSetup, model: Model | None, unit: Unit | None = None
) -> tuple[str, Connection]:
    """Validate `setup` for `model` without connecting, and return the source's kind and connection.

    If `setup` would replace the source of `unit`, it may reuse that source's password and OPC UA nodes.
    """
    address = parse_address(setup.address)
    options: dict[str, Any] = setup.to_dict() | {"address": address.text, "tags": _validate_tags(setup.tags, model)}
    if address.user:
        options["user"] = address.user
    for name, kinds in OPTION_KINDS.items():
        if name in options and address.kind not in kinds:
            raise InputError(f"The option {name} applies to {' and '.join(kinds)} sources, not to {address.kind}.")
    options |= {name: str(Path(options[name]).absolute()) for name in _FILE_OPTIONS if name in options}
    if setup.fingerprint:
        options["fingerprint"] = parse_fingerprint(setup.fingerprint)
    config, password = SourceConfig(**options), address.password or setup.password
    if password and not config.user:
        raise InputError("A password needs a user name.")
    if not password and config.user and unit and "password_file" in unit.config:
        saved = Connection.from_unit(workspace, unit)
        if _get_recipient(saved) != _get_recipient(Connection(config, workspace)):
            raise InputError("Enter the password again: the saved one is only for the same server, user and security.")
        password = saved.password
    connection = Connection(config, workspace, password, _get_kept_state(unit, config) if unit else {})
    Options(**config.get_read_options())
    _validate_security(connection)
    if address.kind == "mqtt":
        list_filters(config)
    elif address.kind == "sql":
        _validate_table(workspace, config)
    return address.kind, connection


def try_connection(kind: str | None, connection: Connection, model: Model) -> ConnectionTestResult:
    """Connect once to the source of `kind`, and look for `model`'s tags."""
    if (source := get_live_source(kind)) is None:
        raise InputError("This unit has no source to connect to.")
    return source.test_connection(connection, model)


def set_paused(workspace: Workspace, unit: Unit, paused: bool, actor: str) -> None:
    """Pause or resume `unit`. Resuming any unit of a restored copy also lets that copy send notifications."""
    with workspace.database.transaction():
        if workspace.units.get(unit.name).paused != paused:
            workspace.units.set_paused(unit, paused)
            workspace.audit.record(actor, "Paused the unit" if paused else "Resumed the unit", unit.name)
        if not paused and workspace.settings.get(RESTORED_COPY):
            workspace.settings.set(RESTORED_COPY, None)


def resume_restored_copy(workspace: Workspace, actor: str) -> list[str]:
    """Resume the units that were running when this backup was made, and return their names."""
    with workspace.database.transaction():
        if not (restored := workspace.settings.get(RESTORED_COPY)):
            raise InputError("This workspace is not a restored copy that is waiting to be resumed.")
        units = [unit for unit in workspace.units.list_all() if unit.id in restored["units"]]
        for unit in units:
            set_paused(workspace, unit, False, actor)
        workspace.settings.set(RESTORED_COPY, None)
        workspace.audit.record(actor, "Resumed the restored copy")
    return [unit.name for unit in units]


def get_refused_fingerprint(workspace: Workspace, unit: Unit) -> str | None:
    """Return the fingerprint of the certificate for which `unit`'s OPC UA server was last refused."""
    if unit.source != "opcua":
        return None
    connection = Connection(SourceConfig.model_validate(unit.config), workspace)
    try:
        return compute_fingerprint(connection.vault.get_certificate_path(connection.server, "refused").read_bytes())
    except FileNotFoundError:
        return None


def accept_new_certificate(workspace: Workspace, unit: Unit, actor: str, fingerprint: str | None = None) -> str:
    """Pin the certificate that was last refused for `unit`, provided that it has `fingerprint` if that is given."""
    refused_fingerprint = get_refused_fingerprint(workspace, unit)
    if refused_fingerprint is None or fingerprint not in (None, refused_fingerprint):
        raise InputError(f"No such certificate of an OPC UA server is waiting to be confirmed for {unit.name}.")
    connection = Connection(SourceConfig.model_validate(unit.config), workspace)
    get_path, server = connection.vault.get_certificate_path, connection.server
    action = f"Pinned a new certificate for {server}: SHA-256 {refused_fingerprint}"
    workspace.audit.record(actor, action, unit.name)
    get_path(server, "refused").replace(get_path(server, "confirmed"))
    return action


def _save_source(workspace: Workspace, unit: Unit, kind: str, connection: Connection, actor: str, action: str) -> Unit:
    old, new = SourceConfig.model_validate(unit.config if get_live_source(unit.source) else {}), connection.config
    is_same_session = old.session_key and (old.address, old.status_topic) == (new.address, new.status_topic)
    changes = {
        "session_key": old.session_key if is_same_session else uuid.uuid4().hex[:14],
        "revision": get_revision(unit) + 1,
        "password_file": connection.vault.store_password(connection.password) if connection.password else "",
    }
    workspace.units.set_source(unit, kind, {"address": "", "tags": {}} | new.model_copy(update=changes).to_dict())
    workspace.units.set_source_offset(unit, connection.saved_state)
    unit = workspace.units.get(unit.name)
    remark = ", without encryption" if new.unencrypted else f", trusting {new.fingerprint}" if new.fingerprint else ""
    workspace.audit.record(actor, f"{action} {describe_source(unit)}{remark}", unit.name)
    return unit


def _get_kept_state(unit: Unit, config: SourceConfig) -> dict[str, Any]:
    """Return the bindings of `unit`'s node ids that `config` keeps, so that `ns=2` keeps meaning the same namespace."""
    nodes = unit.source_offset.get("nodes", {}) if unit.config.get("address") == config.address else {}
    kept = {
        tag: node for tag, node in nodes.items() if is_node_id(node["name"]) and config.tags.get(tag) == node["name"]
    }
    return {"nodes": kept} if kept else {}


def close_source_session(workspace: Workspace, unit: Unit, actor: str) -> str:
    """Delete the session that a broker keeps for `unit`'s source, and return a warning if that fails."""
    if unit.source != "mqtt":
        return ""
    try:
        MqttSource().close_session(Connection.from_unit(workspace, unit))
    except InputError as error:
        warning = (
            f"The broker may keep queuing for the client id plantmap{unit.config['key']}; delete it there. {error}"
        )
        workspace.audit.record(actor, warning, unit.name)
        return warning
    return ""


def _get_recipient(connection: Connection) -> tuple[Any, ...]:
    """Return what decides who receives the password of `connection`."""
    config = connection.config
    query = config.address.partition("?")[2]  # A database URL's parameters can name another host.
    return connection.scheme, connection.server, query, config.user, config.certificate, config.unencrypted


def _validate_security(connection: Connection) -> None:
    config, is_plain_mqtt = connection.config, connection.scheme == "mqtt"
    if (config.certificate or config.client_certificate or config.fingerprint) and (
        is_plain_mqtt or config.unencrypted
    ):
        raise InputError("A certificate needs an encrypted connection: mqtts://, or opc.tcp:// with encryption.")
    if config.client_key and not config.client_certificate:
        raise InputError("client_key needs a client_certificate.")
    if config.certificate:
        read_certificates(config.certificate)
    if config.client_certificate:
        create_tls_context(config)
    if is_plain_mqtt and connection.password and not (connection.is_local or config.unencrypted):
        raise InputError(
            "Over mqtt:// the password would cross the network unencrypted. "
            "Use mqtts://, or choose to connect without encryption (--unencrypted)."
        )
    # Plantmap sets the encryption of only psycopg's connections.
    is_other_database = connection.scheme not in ("mqtt", "mqtts", "opc.tcp", "postgresql", "postgresql+psycopg")
    may_be_plain = is_other_database and not _ENCRYPTION_PARAMETER.search(config.address.partition("?")[2])
    if may_be_plain and connection.password and not (connection.is_local or config.unencrypted):
        raise InputError(
            "This driver may send the password across the network unencrypted. Put its TLS parameters in the address, "
            "or choose to connect without encryption (--unencrypted)."
        )


def _validate_table(workspace: Workspace, config: SourceConfig) -> None:
    if not config.table:
        raise InputError("A SQL source needs a table or view (--table).")
    if bool(config.tag_column) != bool(config.value_column):
        raise InputError("A long table needs both tag_column and value_column, and a wide table neither.")
    if (path := get_sqlite_path(config)) and path.resolve().is_relative_to(workspace.directory):
        raise InputError(f"{path} is inside the workspace, and cannot be a source.")


def _validate_tags(chosen: dict[str, str], model: Model | None) -> dict[str, str]:
    chosen = {tag: name for tag, name in chosen.items() if name}
    if model and (unknown_tags := [tag for tag in chosen if tag not in model.source_tags]):
        raise InputError(f"The model has no tag called {unknown_tags[0]}.")
    if duplicates := [name for name, count in Counter(chosen.values()).items() if count > 1]:
        raise InputError(f"{duplicates[0]} is chosen for more than one tag.")
    return chosen
