"""A session with an OPC UA server, and its security."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from plantmap.app.plant.sources.certificates import (
    compute_fingerprint,
    get_client_certificate,
    read_application_uri,
    read_certificates,
)
from plantmap.app.plant.sources.connection import Connection
from plantmap.core.common.errors import InputError

TIMEOUT_SECONDS = 5
_POLICIES = ("Aes256Sha256RsaPss", "Basic256Sha256", "Aes128Sha256RsaOaep")  # The older ones rely on SHA-1.


class UnconfirmedCertificateError(InputError):
    """The server's certificate has `fingerprint`, which an engineer must confirm."""

    def __init__(self, message: str, fingerprint: str) -> None:
        super().__init__(message)
        self.fingerprint = fingerprint


@asynccontextmanager
async def open_session(connection: Connection) -> AsyncIterator[tuple[Any, str]]:
    """Yield a connected client and a description of its security. Any link failure becomes an `InputError`."""
    from asyncua import Client, ua

    # asyncua logs each broken link with tracebacks. The cause is reported once instead.
    logging.getLogger("asyncua.client").setLevel(logging.CRITICAL)
    client = Client(connection.url, timeout=TIMEOUT_SECONDS, watchdog_intervall=TIMEOUT_SECONDS)
    client.name = client.description = "Plantmap"
    client.session_timeout = 30_000  # Milliseconds until the server frees a session that a crash left behind.
    try:
        with convert_link_errors(connection, is_connected=False):
            security = await configure_security(client, connection)
            if connection.config.user:
                client.set_user(connection.config.user)
                client.set_password(connection.password)
            try:
                await client.connect()
            except AssertionError:  # asyncua's reaction to a ServiceFault in answer to OpenSecureChannel.
                raise ua.uaerrors.BadSecurityChecksFailed from None
        try:
            with convert_link_errors(connection, is_connected=True):
                yield client, security
        finally:
            with suppress(Exception):
                await asyncio.wait_for(client.disconnect(), 2)
    finally:
        client.disconnect_socket()


@contextmanager
def convert_link_errors(connection: Connection, *, is_connected: bool) -> Iterator[None]:
    """Raise an `InputError` that names the cause in place of any failure of the link."""
    from asyncua import ua

    try:  # A lost link cancels its requests.
        yield
    except (ConnectionError, TimeoutError, asyncio.CancelledError, ua.UaError) as error:
        raise _convert_error(connection, error, is_connected) from None
    except OSError as error:
        raise error if is_connected else _convert_error(connection, error, is_connected) from None


async def configure_security(client: Any, connection: Connection) -> str:
    """Set the best security that the server offers on `client`, and return its description."""
    from asyncua import ua
    from asyncua.crypto import security_policies

    if connection.config.unencrypted:
        return "The connection is not encrypted, as chosen."
    endpoints = await client.connect_and_get_server_endpoints()
    policies = [getattr(security_policies, f"SecurityPolicy{name}") for name in _POLICIES]
    encrypted = [endpoint for endpoint in endpoints if endpoint.SecurityMode == ua.MessageSecurityMode.SignAndEncrypt]
    offered = [(policy, item) for policy in policies for item in encrypted if item.SecurityPolicyUri == policy.URI]
    if not offered:
        if connection.is_local and not (_read_pinned_certificate(connection) or connection.config.fingerprint):
            return "The connection is not encrypted: the server offers none, and is on this computer."
        raise InputError(
            f"{connection.server} offers no encryption that is still safe, so Plantmap will not connect. Turn on "
            "Basic256Sha256 with Sign & Encrypt there, or choose to connect without encryption (--unencrypted)."
        )
    policy, endpoint = offered[0]
    chain = endpoint.ServerCertificate or b""
    server_certificate = chain[: 4 + int.from_bytes(chain[2:4])]  # The first DER sequence. Its issuers' follow.
    _verify_certificate(connection, server_certificate)
    certificate_file, key_file = get_client_certificate(connection.vault)
    client.application_uri = read_application_uri(certificate_file)
    await client.set_security(policy, certificate_file, key_file, server_certificate=server_certificate)
    fingerprint = compute_fingerprint(server_certificate)
    return f"Encrypted with {policy.URI.rpartition('#')[2]}; its certificate is pinned (SHA-256 {fingerprint})."


async def require_running(client: Any) -> None:
    from asyncua import ua

    state = await client.get_node(ua.NodeIds.Server_ServerStatus_State).read_value()
    if state != ua.ServerState.Running:
        raise InputError(f"The OPC UA server is not running normally: its state is {ua.ServerState(state).name}.")


def _read_pinned_certificate(connection: Connection) -> bytes:
    if connection.config.certificate:
        return read_certificates(connection.config.certificate)[0]
    get_path = connection.vault.get_certificate_path
    paths = get_path(connection.server, "confirmed"), get_path(connection.server, "first_seen")
    return next((path.read_bytes() for path in paths if path.exists()), b"")


def _verify_certificate(connection: Connection, certificate: bytes) -> None:
    """Pin `certificate`, or refuse it. Only a certificate that an engineer has confirmed may receive a password."""
    config, vault, server = connection.config, connection.vault, connection.server
    pinned, fingerprint = _read_pinned_certificate(connection), compute_fingerprint(certificate)
    if config.certificate and certificate != pinned:
        raise InputError(f"{server} shows another certificate than {config.certificate}: SHA-256 {fingerprint}.")
    confirmed_path, refused_path = (vault.get_certificate_path(server, status) for status in ("confirmed", "refused"))
    was_confirmed = confirmed_path.exists() and certificate == pinned
    is_confirmed = was_confirmed or config.certificate or config.fingerprint == fingerprint
    is_changed = (pinned and certificate != pinned) or config.fingerprint
    if not is_confirmed and (is_changed or config.user):
        vault.write_file(refused_path, certificate)
        problem = "shows another certificate than the pinned one" if is_changed else "has an unconfirmed certificate"
        raise UnconfirmedCertificateError(
            f"{server} {problem}, so Plantmap has not signed in. Compare its fingerprint with the one on the server, "
            f"and confirm it on the Sources page or with --fingerprint: SHA-256 {fingerprint}.",
            fingerprint,
        )
    path = confirmed_path if is_confirmed else vault.get_certificate_path(server, "first_seen")
    if not path.exists() or path.read_bytes() != certificate:
        vault.write_file(path, certificate)
    if is_confirmed or (refused_path.exists() and refused_path.read_bytes() != certificate):
        refused_path.unlink(missing_ok=True)


def _convert_error(connection: Connection, error: BaseException, is_connected: bool) -> InputError:
    server, status = f"The OPC UA server at {connection.server}", type(error).__name__
    if status.startswith(("BadUserAccess", "BadIdentityToken", "BadUserSignature")) and not is_connected:
        problem = "refused the user name or password" if connection.config.user else "needs a user name and password"
        return InputError(f"{server} {problem}.")
    if status.startswith(("BadCertificate", "BadSecurityChecks")) and not is_connected:
        return InputError(
            f"{server} does not trust Plantmap's certificate ({status}). Have it trust secrets/opcua-client.der "
            "from the workspace, which it may already list as rejected."
        )
    if isinstance(error, ConnectionRefusedError):
        return InputError(f"{server} cannot be reached: nothing listens there.")
    return connection.build_error(f"{server} {'has stopped answering' if is_connected else 'cannot be reached'}", error)
