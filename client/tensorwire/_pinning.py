"""TLS that trusts one public key. The check is part of the handshake, so nothing is sent to a server with another."""

import contextlib
import ssl

from tensorwire_schemas.pins import pin_of


class WrongPinError(ssl.SSLError):
    def __str__(self) -> str:
        return (
            "the server's key does not match the pin in the URL, so nothing was sent to it. If its key was replaced, "
            "get the new URL from `tensorwire url` there; if not, something else is answering in its place"
        )


def pinned_context(pin: str) -> ssl.SSLContext:
    def check(certificate: bytes | None) -> None:
        with contextlib.suppress(ValueError):
            if certificate is not None and pin_of(certificate) == pin:
                return
        raise WrongPinError

    class Socket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            check(self.getpeercert(binary_form=True))

    class Tunnelled(ssl.SSLObject):
        """Inside the TLS of an https:// proxy."""

        def do_handshake(self) -> None:
            super().do_handshake()
            check(self.getpeercert(binary_form=True))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the pin stands in for both
    context.sslsocket_class, context.sslobject_class = Socket, Tunnelled
    return context
