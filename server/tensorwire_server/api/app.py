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

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import ArgumentError, DeviceError, MessageError, TensorwireError

from ..service import Service
from . import program_routes, session_routes, status_routes, tensor_routes
from .openapi import PROBLEM, PROBLEMS, add_schemas


def _respond(problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(problem), problem["status"], headers, PROBLEM)


async def _answer_error(request: Request, error: Exception) -> Response:
    _release(error)
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        problem = {
            "title": status.phrase,
            "status": status.value,
            "code": status.name.lower(),
            "detail": error.detail,
        }
        return _respond(problem, error.headers)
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
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for routes in (tensor_routes, program_routes, status_routes, session_routes):
        app.include_router(routes.router)
    for kind in (TensorwireError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer_error)
    add_schemas(app)
    return app
