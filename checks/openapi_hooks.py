"""Teaches schemathesis the media types that are not JSON."""

import msgpack
import schemathesis

from tensorwire_schemas.messages import MESSAGE_MEDIA_TYPE


def _packable(value):
    """msgpack has no integers past 64 bits."""
    return float(min(max(value, -(10**300)), 10**300)) if isinstance(value, int) else repr(value)


@schemathesis.serializer("application/msgpack")
def pack(context, value):
    return msgpack.packb(value, default=_packable, unicode_errors="surrogatepass")


@schemathesis.serializer("application/x-npy", MESSAGE_MEDIA_TYPE)
def raw(context, value):
    return value if isinstance(value, bytes) else getattr(value, "data", ascii(value).encode())
