"""One client's HTTP connection: the limits on its heads and silences, and the requests that are turned away."""

import re
import socket
import time
from typing import Any, cast

from starlette.types import Scope

from tensorwire_schemas.errors import HeadLimitError, MessageError, TensorwireError, TlsError
from tensorwire_schemas.messages import OFFER_PATH
from tensorwire_schemas.sockets import unpace_loopback

from ..meters import Traffic
from ..service import Service
from .observing import REQUEST_ID_HEADER, new_state, observed, record
from .places import Places, cut
from .problems import respond
from .stream import Stream, UpgradingProtocol

MAX_HEAD_BYTES = 64 << 10

_ALWAYS_ADMITTED = re.compile(rb"/healthz|/v1/sessions/\w+/resume")
"""Both are brief, and resuming frees the place of the connection that was lost."""
_NEEDS_TLS = (
    "this server uses TLS, but the request was plain HTTP. Use the https:// URL that `tensorwire url` prints on "
    "the server, or start the server with --tls off."
)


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
                self._refuse_unread(self._head_too_large())
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
            self._refuse_unread(MessageError("the request is not valid HTTP/1.1"))
        self.transport.close()

    def _refuse_unread(self, error: TensorwireError) -> None:
        """Answers a request that could not be read, and so has not reached the app."""
        scope: Scope = {"state": new_state(), "client": self.client}
        answer = respond(scope, problem := error.to_problem(), {REQUEST_ID_HEADER: scope["state"]["request_id"]})
        headers = b"".join([b"%s: %s\r\n" % pair for pair in answer.raw_headers])
        status = f"HTTP/1.1 {error.status} {problem['title']}".encode()
        self.transport.write(b"%s\r\nconnection: close\r\n%s\r\n%s" % (status, headers, answer.body))
        record(self._service, scope, error.status, Traffic(sent=len(answer.body)))

    @staticmethod
    def _head_too_large() -> HeadLimitError:
        return HeadLimitError(f"the request's URL and headers are over the limit of {MAX_HEAD_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self.scope["state"] = new_state()
        self._refusal = self._admit()
        self._head_bytes = 0
        self.app = self.config.loaded_app
        if self._refusal is not None:
            self.app = observed(self._service, respond(cast(Scope, self.scope), self._refusal.to_problem()))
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
        if offer is not None:
            unpace_loopback(self.accepted)
        tenant = service.identify(authorization) if offer is None else offer.tenant
        self.scope["state"]["tenant"] = tenant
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
