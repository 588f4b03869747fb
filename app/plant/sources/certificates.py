"""Reads X.509 certificates, and creates Plantmap's own for OPC UA."""

import hashlib
import re
import socket
from pathlib import Path

from filelock import FileLock

from plantmap.app.plant.sources.vault import Vault
from plantmap.core.common.errors import InputError

APPLICATION_URI = "urn:plantmap:client"
_MAX_FILE_BYTES = 2**21
_VALIDITY_DAYS = 3650  # Every server must trust a renewed certificate again.


def read_certificates(path: str) -> list[bytes]:
    """Return each certificate of the PEM or DER file at `path`, as DER."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    if not Path(path).is_file():
        raise InputError(f"There is no certificate file at {path}.")
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
        is_pem = b"-----BEGIN" in content
        certificates = x509.load_pem_x509_certificates(content) if is_pem else [x509.load_der_x509_certificate(content)]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is not a certificate in PEM or DER form.") from None
    return [certificate.public_bytes(Encoding.DER) for certificate in certificates]


def compute_fingerprint(certificate: bytes) -> str:
    """Return the SHA-256 of the DER `certificate`, as upper-case hexadecimal digits."""
    return hashlib.sha256(certificate).hexdigest().upper()


def parse_fingerprint(text: str) -> str:
    """Normalize `text`, which may have colons or spaces, to the form of `compute_fingerprint`."""
    fingerprint = re.sub(r"^\s*SHA-?256|[\s:]", "", text.upper())
    if not re.fullmatch(r"[0-9A-F]{64}", fingerprint):
        raise InputError(f"fingerprint must be a SHA-256 of 64 hexadecimal digits, got {text[:100]!r}.")
    return fingerprint


def get_client_certificate(vault: Vault) -> tuple[Path, Path]:
    """Return the files of Plantmap's OPC UA certificate and key, creating them if `vault` has none."""
    from asyncua.crypto import cert_gen
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    certificate_file, key_file = vault.directory / "opcua-client.der", vault.directory / "opcua-client.pem"
    with FileLock(vault.directory / "opcua-client.lock"):
        if not (certificate_file.exists() and key_file.exists()):
            key = cert_gen.generate_private_key()
            names = [x509.UniformResourceIdentifier(APPLICATION_URI), x509.DNSName(socket.gethostname())]
            uses = [x509.ExtendedKeyUsageOID.CLIENT_AUTH]
            certificate = cert_gen.generate_self_signed_app_certificate(
                key, "Plantmap", {}, names, uses, _VALIDITY_DAYS
            )
            vault.write_file(key_file, cert_gen.dump_private_key_as_pem(key))
            vault.write_file(certificate_file, certificate.public_bytes(Encoding.DER))
    return certificate_file, key_file


def read_application_uri(certificate_file: Path) -> str:
    """Return the URI in `certificate_file`. Servers require the client's application URI to equal it."""
    from cryptography import x509

    extensions = x509.load_der_x509_certificate(certificate_file.read_bytes()).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return next(iter(names.get_values_for_type(x509.UniformResourceIdentifier)), APPLICATION_URI)
