"""A pin names a server by the SHA-256 of its public key, as curl's --pinnedpubkey does."""

import base64
import hashlib

_VERSION_TAG = b"\xa0"
_FIELDS_BEFORE_KEY = 5  # serial number, signature algorithm, issuer, validity, subject


def _contents(der: bytes, start: int) -> tuple[int, int]:
    """Where the contents of the element at `start` begin and end."""
    head = der[start : start + 2]
    # OpenSSL also reads long tags and indefinite lengths. Misreading one could find a key other than the one it uses.
    if len(head) < 2 or head[0] & 0x1F == 0x1F or head[1] == 0x80:
        raise ValueError("the certificate is not in DER")
    length, begin = head[1], start + 2
    if length & 0x80:
        begin += length & 0x7F
        length = int.from_bytes(der[start + 2 : begin])
    return begin, begin + length


def pin_of(certificate: bytes) -> str:
    """In URL-safe base64. Raises ValueError unless the certificate is in DER."""
    signed_part = _contents(certificate, 0)[0]
    position = _contents(certificate, signed_part)[0]
    for _ in range(_FIELDS_BEFORE_KEY + certificate.startswith(_VERSION_TAG, position)):
        position = _contents(certificate, position)[1]
    key = certificate[position : _contents(certificate, position)[1]]
    return base64.urlsafe_b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
