"""Gives each HTTP request its id, its line in the log and its place in the metrics."""

import logging
import re
import secrets
import time
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tensorwire_schemas.errors import CancelledError

from .. import logs
from ..meters import OK, Traffic
from ..service import Service

REQUEST_ID_HEADER = "X-Request-Id"

_HEADER = REQUEST_ID_HEADER.lower().encode()
_ROUTINE = frozenset({"health", "metrics", "exchange"})
"""Routes that machines call all the time. Their successes are logged only for debugging."""
_ADDRESS = re.compile(r"[0-9a-fA-F:.]{2,45}(%\w{1,15})?", re.ASCII)


def new_state() -> dict[str, Any]:
    """A request's `scope["state"]`. The id is random, as a count would tell one tenant of the others' requests."""
    return {"request_id": secrets.token_hex(8), "started": time.monotonic()}


def record(service: Service, scope: Scope, status: int, traffic: Traffic) -> None:
    """A path holds keys and names, so only its route's pattern is used. Status 0 is an unfinished answer."""
    state, route = scope["state"], scope.get("route")
    tenant, problem, seconds = state.get("tenant"), state.get("problem"), time.monotonic() - state["started"]
    meters, name = tenant.meters if tenant else service.strangers, route.name if route else "other"
    meters.rest[name].add(seconds)
    if (code := problem["code"] if problem else OK if status else CancelledError.code) != OK:
        meters.rest[name].errors[code] += 1
    meters.http.received += traffic.received
    meters.http.sent += traffic.sent
    level = logging.ERROR if status == 500 else logging.DEBUG if name in _ROUTINE and code == OK else logging.INFO
    if logs.log.isEnabledFor(level):
        logs.event(
            level,
            f"{scope.get('method', '-')} {getattr(route, 'path_format', '-')}",
            request_id=state["request_id"],
            tenant=tenant and tenant.name,
            client=state.get("client"),
            address=scope["client"][0] if scope.get("client") else None,
            status=status,
            code=code,
            seconds=round(seconds, 6),
            detail=problem["detail"] if problem and status >= 500 else None,
        )


def observed(service: Service, app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        logs.REQUEST_ID.set(request_id := scope["state"]["request_id"])
        if scope.get("client") and not _ADDRESS.fullmatch(scope["client"][0]):  # X-Forwarded-For may hold any text
            scope["client"] = "unknown", 0
        traffic, status, complete = Traffic(), 0, False

        async def counted_receive() -> Message:
            message = await receive()
            traffic.received += len(message.get("body", b""))
            return message

        async def counted_send(message: Message) -> None:
            nonlocal status, complete
            if message["type"] == "http.response.start":
                status = message["status"]
                message = {**message, "headers": [*message["headers"], (_HEADER, request_id.encode())]}
            else:
                traffic.sent += len(message.get("body", b""))
                complete = not message.get("more_body")
            await send(message)

        try:
            await app(scope, counted_receive, counted_send)
        except Exception:
            if not complete:  # otherwise the app has answered it and logged it
                raise
        finally:
            record(service, scope, status if complete else 0, traffic)

    return wrapped
