"""What the OpenAPI document must be told, because the routes read and write their bodies themselves."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from tensorwire_schemas.messages import Hello

from .bodies import JSON, MSGPACK
from .examples import illustrate
from .models import CallBody, LoopParams, Problem, ProgramBody, RunAnswer, RunBody, TensorBody, TensorData

PROBLEM = "application/problem+json"

_REFERENCE = "#/components/schemas/{model}"


def _content(model: type[BaseModel] | None, kinds: Iterable[str]) -> dict[str, Any]:
    return {
        kind: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}
        if model is not None and kind in (JSON, MSGPACK, PROBLEM)
        else {"schema": {"type": "string", "format": "binary"}}
        for kind in kinds
    }


def takes(model: type[BaseModel] | None, *kinds: str) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    return {"requestBody": {"required": True, "content": _content(model, kinds)}}


def gives(model: type[BaseModel] | None, *kinds: str) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`."""
    return {200: {"content": _content(model, kinds)}}


PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": _content(Problem, [PROBLEM])}
    for status, description in (
        ("4XX", "The request is at fault, or asks for more than there is"),
        ("5XX", "The server, its device or its disk has failed"),
    )
}


def add_schemas(app: FastAPI) -> None:
    generate = app.openapi

    @functools.cache
    def openapi() -> dict[str, Any]:
        document = generate()
        models = (CallBody, Hello, LoopParams, Problem, ProgramBody, RunAnswer, RunBody, TensorBody, TensorData)
        _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
        document["components"]["schemas"] |= schemas["$defs"]
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                operations[method] = operation = copy.deepcopy(operation)  # routes share some parts
                illustrate(method, path, operation)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
