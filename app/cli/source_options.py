"""The options that describe a live source."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from plantmap.app.cli.workspace import read_password
from plantmap.core.common.errors import InputError

if TYPE_CHECKING:
    from plantmap.app.plant.sources.config import SourceSetup

PASSWORD_VARIABLE = "PLANTMAP_SOURCE_PASSWORD"

_OPTIONS = (
    click.option(
        "--source",
        "address",
        required=True,
        metavar="http|URL|PATH",
        help="http, opc.tcp://HOST:PORT, mqtt[s]://HOST:PORT/TOPIC, a database URL, a CSV file or a drop directory.",
    ),
    click.option("--tag", "tags", metavar="TAG=NAME", multiple=True, help="The source's name for a tag."),
    click.option("--user", help="The user name at the server, broker or database."),
    click.option(
        "--password",
        envvar=PASSWORD_VARIABLE,
        show_envvar=True,
        help="Its password; - asks for it, which keeps it out of the shell's history.",
    ),
    click.option("--unencrypted", is_flag=True, help="Connect without encryption."),
    click.option("--period", type=float, metavar="SECONDS", help="For a model trained without timestamps."),
    click.option("--max-lag", type=float, metavar="SECONDS", help="How long rows wait for a lagging sender [600]."),
    click.option("--max-hold", type=float, metavar="SECONDS", help="How long a value that is not sent again is held."),
    click.option(
        "--quality-codes", type=click.Choice(["opc-da", "opc-ua", "boolean"]), help="What a numeric quality means."
    ),
    click.option(
        "--certificate",
        metavar="FILE",
        help="The OPC UA server's certificate, or that of the authority that signed the broker's.",
    ),
    click.option("--fingerprint", metavar="SHA256", help="OPC UA: confirm the server's certificate."),
    click.option("--client-certificate", metavar="FILE", help="MQTT: Plantmap's certificate, in PEM form."),
    click.option("--client-key", metavar="FILE", help="MQTT: its unencrypted key, unless it is in the same file."),
    click.option("--status-topic", metavar="TOPIC", help="MQTT: the topic of the publisher's last will."),
    click.option("--trust-retained", is_flag=True, help="MQTT: retained values of any age are current."),
    click.option("--request-rebirth", is_flag=True, help="Sparkplug B: Plantmap may ask edge nodes for a birth."),
    click.option("--table", metavar="[SCHEMA.]NAME", help="SQL: the table or view."),
    click.option("--time-column", metavar="NAME", help="SQL: needed unless there is one timestamp column."),
    click.option("--tag-column", metavar="NAME", help="SQL: the column of a long table that names the tag."),
    click.option("--value-column", metavar="NAME", help="SQL: the column of a long table that has the value."),
    click.option("--quality-column", metavar="NAME", help="SQL: the column that has a row's quality."),
    click.option("--time-zone", metavar="ZONE", help="Files and SQL: the zone of local times, such as Europe/Berlin."),
    click.option("--date-order", type=click.Choice(["day", "month"]), help="Files: which comes first in 03/04/2024."),
    click.option("--header-row", type=int, metavar="LINE", help="Files: the line with the headings; 0 for none."),
    click.option("--layout", type=click.Choice(["wide", "long", "paired"]), help="Files: the table's layout."),
    click.option("--encoding", metavar="NAME", help="Files: the text encoding, such as cp1252."),
    click.option("--role", "roles", metavar="COLUMN=ROLE", multiple=True, help="Files: a column's role."),
)


def add_source_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the keyword arguments of `build_setup` to `command`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def build_setup(tags: tuple[str, ...], roles: tuple[str, ...], **options: Any) -> SourceSetup:
    from plantmap.app.plant.sources.config import SourceSetup

    if options["password"] == "-":
        options["password"] = read_password(twice=False)
    if not all("=" in pair for pair in tags + roles):
        raise InputError("Write --tag as TAG=NAME, the model's tag and the source's name, and --role as COLUMN=ROLE.")
    return SourceSetup(
        tags=dict(pair.split("=", 1) for pair in tags),
        roles=dict(pair.rsplit("=", 1) for pair in roles),
        **{name: value for name, value in options.items() if value is not None},
    )
