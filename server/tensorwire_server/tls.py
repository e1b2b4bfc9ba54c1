"""The server's certificate, and what a client needs in order to trust it."""

import re
import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NoReturn

from tensorwire_schemas.errors import ArgumentError
from tensorwire_schemas.pins import pin_of

from .files import write_atomically
from .settings import Settings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def _certificate(settings: Settings) -> Path:
    return settings.tls_cert or settings.data_dir / "tls.pem"


def _generate() -> list[bytes]:
    """A key and its own certificate, which never expires: clients trust the key, not the dates or the name."""
    from cryptography import x509  # slow to import, and needed once for a data folder
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tensorwire")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .sign(key, hashes.SHA256())
    )
    return [
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        certificate.public_bytes(Encoding.PEM),
    ]


def _refuse_passphrase() -> NoReturn:
    raise ValueError("the key has a passphrase")


def read_pin(settings: Settings) -> str:
    if not (certificate := _certificate(settings)).exists():
        raise ArgumentError(
            f"there is no {certificate}. Start the server with TLS first, and give this its --data-dir or --tls-cert."
        )
    if (first := _CERTIFICATE.search(certificate.read_text("latin-1"))) is None:
        raise ArgumentError(f"{certificate} holds no PEM certificate")
    try:
        return pin_of(ssl.PEM_cert_to_DER_cert(first[0]))
    except ValueError:
        raise ArgumentError(f"the certificate in {certificate} is damaged") from None


def load(settings: Settings) -> tuple[ssl.SSLContext, str]:
    """The operator's certificate, or else the one in the data folder, which is made on first use; and its pin."""
    certificate = _certificate(settings)
    if settings.tls_cert is None and not certificate.exists():
        write_atomically(certificate, _generate())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.num_tickets = 0  # no client resumes a TLS session
    try:
        context.load_cert_chain(certificate, settings.tls_key, _refuse_passphrase)
    except (OSError, ValueError) as error:
        fix = (
            "Give --tls-cert a PEM certificate chain, and --tls-key its PEM key without a passphrase."
            if settings.tls_cert
            else "Delete it to have another made, and give the clients the new URL."
        )
        files = f"{certificate} with {settings.tls_key}" if settings.tls_key else certificate
        raise ArgumentError(f"cannot use {files} for TLS: {error}. {fix}") from None
    return context, read_pin(settings)


def client_url(host: str, port: int, pin: str | None) -> str:
    """What `tw.connect` takes. For a server on every address, it has this machine's name."""
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return f"https://{address}#pin={pin}" if pin else f"http://{address}"


def curl_flags(pin: str) -> str:
    """--insecure skips the authority and the name. curl still checks the key before it sends anything."""
    return f"--insecure --pinnedpubkey sha256//{pin.replace('-', '+').replace('_', '/')}="
