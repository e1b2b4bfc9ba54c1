"""The FastAPI application. Every error leaves it as a problem document."""

import traceback
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Mount

from tensorwire_schemas import __version__
from tensorwire_schemas.errors import ArgumentError, DeviceError, MessageError, TensorwireError, quoted

from .. import logs
from ..service import Service
from . import client_routes, peer_routes, program_routes, session_routes, status_routes, tensor_routes
from .openapi import PROBLEMS, add_schemas
from .problems import respond

_GUIDE = """To try a route here, press **Authorize** and paste a token; on the server, `tensorwire token show` prints
the owner's. Then open the route, and press **Try it out** and **Execute**. `POST /v1/run` is a good first one.

The curl examples take the server's address from `TENSORWIRE_URL`, and the token from `TENSORWIRE_TOKEN`."""
_TAGS = {
    "graphs": "Run ops on tensors.",
    "handles": "Tensors in device memory, under a lease.",
    "names": "Tensors that are saved on disk.",
    "programs": "Graphs that are saved on disk, and called by name.",
    "server": "What it is, can do and holds.",
    "sdk": "The protocol of the Python client, and of other servers.",
}


def _methods(request: Request) -> list[str]:
    """Starlette's own answer names only those of the first route that has the path."""
    routes = [route for route in request.app.routes if not isinstance(route, Mount)]
    return [
        method
        for method in ("GET", "PUT", "POST", "DELETE")
        if any(route.matches({**request.scope, "method": method})[0] is Match.FULL for route in routes)
    ] or ["GET"]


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
        return respond(request.scope, problem, headers)
    if isinstance(error, RequestValidationError):
        error = ArgumentError("; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
    elif isinstance(error, ClientDisconnect):
        error = MessageError("the connection closed before the body ended")
    elif isinstance(error, DeviceError):
        request.app.state.service.fail(error)
    elif not isinstance(error, TensorwireError):
        error = logs.bug(request.state.request_id)
    return respond(request.scope, error.to_problem(), {"WWW-Authenticate": "Bearer"} if error.status == 401 else None)


def _release(error: BaseException | None) -> None:
    """Frees a failed request's tensors now. Its frames hold them, and may wait long for the cycle collector."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="tensorwire",
        version=__version__,
        summary="Holds tensors on a device, and runs op graphs on them as fused kernels.",
        responses=PROBLEMS,
        description=_GUIDE,
        openapi_tags=[{"name": name, "description": text} for name, text in _TAGS.items()],
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},  # the validator is a web site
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
