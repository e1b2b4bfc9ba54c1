"""The FastAPI application. Every error leaves it as a problem document."""

import json
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import ArgumentError, DeviceError, MessageError, TensorwireError, quoted

from ..service import Service
from . import client_routes, peer_routes, program_routes, session_routes, status_routes, tensor_routes
from .openapi import PROBLEM, PROBLEMS, add_schemas


def _respond(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(problem), problem["status"], headers, PROBLEM)


def _methods(request: Request) -> list[str]:
    """Starlette's own answer names only those of the first route that has the path."""
    return [
        method
        for method in ("GET", "PUT", "POST", "DELETE")
        if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in request.app.routes)
    ]


async def _answer_error(request: Request, error: Exception) -> Response:
    _release(error)
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        detail, headers = error.detail, error.headers
        if status == HTTPStatus.NOT_FOUND:
            detail = f"there is no route {quoted(request.scope['path'])}; /docs lists them"
        elif status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers = {"Allow": ", ".join(_methods(request))}
            detail = f"this route takes {headers['Allow']}, not {request.method}; curl's -X sets the method"
        problem = {
            "title": status.phrase,
            "status": status.value,
            "code": status.name.lower(),
            "detail": detail,
        }
        return _respond(problem, headers)
    if isinstance(error, RequestValidationError):
        error = ArgumentError("; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    elif isinstance(error, ClientDisconnect):
        error = MessageError("the connection closed before the body ended")
    elif isinstance(error, DeviceError):
        request.app.state.service.fail(error)
    elif not isinstance(error, TensorwireError):
        error = TensorwireError("the server hit a bug; its log has the details")
    return _respond(error.to_problem(), {"WWW-Authenticate": "Bearer"} if error.status == 401 else None)


def _release(error: BaseException | None) -> None:
    """Frees a failed request's tensors now. Its frames hold them, and may wait long for the cycle collector."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="tensorwire",
        version=__version__,
        summary="Holds tensors on a device, and runs op graphs on them as fused kernels.",
        responses=PROBLEMS,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for routes in (tensor_routes, program_routes, status_routes, session_routes, client_routes, peer_routes):
        app.include_router(routes.router)
    for kind in (TensorwireError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer_error)
    add_schemas(app)
    return app
