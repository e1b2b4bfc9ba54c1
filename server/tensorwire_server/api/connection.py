"""One client's HTTP connection: the limits on its heads and silences, and the requests that are turned away."""

import json
import re
import socket
import time
from typing import Any

from starlette.responses import Response

from tensorwire_schemas.errors import HeadLimitError, TensorwireError, TlsError
from tensorwire_schemas.messages import OFFER_PATH

from ..service import Service
from .openapi import PROBLEM
from .places import Places, cut
from .stream import Stream, UpgradingProtocol

MAX_HEAD_BYTES = 64 << 10

_ALWAYS_ADMITTED = re.compile(rb"/healthz|/v1/sessions/\w+/resume")
"""Both are brief, and resuming frees the place of the connection that was lost."""
_NEEDS_TLS = (
    "this server uses TLS, but the request was plain HTTP. Use the https:// URL that `tensorwire url` prints on "
    "the server, or start the server with --tls off."
)


def _answer(error: TensorwireError) -> Response:
    return Response(json.dumps(error.to_problem()), error.status, media_type=PROBLEM)


class Connection(UpgradingProtocol):
    def __init__(
        self, service: Service, places: Places, accepted: socket.socket, lacks_tls: bool, **uvicorn: Any
    ) -> None:
        super().__init__(service, **uvicorn)
        self.accepted = accepted
        self._places = places
        self._lacks_tls = lacks_tls
        self._refusal: TensorwireError | None = None
        self._head_bytes = 0
        """Received since a head or a piece of body last ended, so trailers count too."""
        self._moved = time.monotonic()

    def connection_lost(self, exc: Exception | None) -> None:
        self._places.leave(self.accepted)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._moved = time.monotonic()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            if self.cycle is None or self.cycle.response_complete:
                answer = _answer(self._head_too_large())
                headers = b"".join([b"%s: %s\r\n" % pair for pair in answer.raw_headers])
                self.transport.write(
                    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n%s\r\n%s"
                    % (headers, answer.body)
                )
            self.transport.close()

    @staticmethod
    def _head_too_large() -> HeadLimitError:
        return HeadLimitError(f"the request's URL and headers are over the limit of {MAX_HEAD_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self._refusal = self._admit()
        self._head_bytes = 0
        self.app = self.config.loaded_app if self._refusal is None else _answer(self._refusal)
        super().on_headers_complete()

    def _admit(self) -> TensorwireError | None:
        service = self._service
        if self._head_bytes > MAX_HEAD_BYTES:  # some of which may be body
            size = len(self.url) + sum([len(name) + len(value) + 4 for name, value in self.headers])
            if size > MAX_HEAD_BYTES:
                return self._head_too_large()
        if self._lacks_tls:
            return TlsError(_NEEDS_TLS)
        # An open session may still reconnect for its answers. It refuses new requests itself.
        if service.stopping is not None and not self.url.startswith(b"/v1/sessions/"):
            return service.stopping
        if _ALWAYS_ADMITTED.fullmatch(self.url):
            return None
        authorization = dict(self.headers).get(b"authorization", b"")
        offer = service.offered(authorization) if self.url == OFFER_PATH.encode() else None
        tenant = service.identify(authorization) if offer is None else offer.tenant
        return None if tenant is None else self._places.admit(self.accepted, tenant.name)

    def _should_upgrade(self) -> bool:
        return self._refusal is None and super()._should_upgrade()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.cycle.response_complete and self.accepted.fileno() >= 0:
            self._places.wait(self.accepted)
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._moved = time.monotonic()
        super().resume_writing()

    @property
    def busy(self) -> bool:
        """Whether a request is arriving or being answered."""
        if self.transport is None or self.transport.is_closing():
            return False
        if isinstance(stream := self.transport.get_protocol(), Stream):
            return stream.busy
        return self.accepted in self._places.members

    def cut_if_stalled(self, patience: float) -> None:
        if self.transport is None:
            return
        if self.transport.is_closing():
            waiting = True
        elif isinstance(self.transport.get_protocol(), Stream):
            waiting = self._session is None or self._session.closed  # until then, the lease decides
        else:
            reading = self.cycle is not None and self.cycle.more_body and not self.flow.read_paused
            waiting = reading or self.flow.write_paused
        if not waiting:
            self._moved = time.monotonic()
        elif time.monotonic() - self._moved > patience:
            cut(self.accepted)
            self.transport.abort()
