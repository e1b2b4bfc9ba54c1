"""Writes the JSON Schemas of the protocol, the REST API and the ops to schemas/json, or to the folder given."""

import importlib
import json
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from tensorwire_schemas import messages
from tensorwire_schemas.dtypes import DTypeName
from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.graph import Graph
from tensorwire_schemas.limits import MAX_RANK
from tensorwire_schemas.ops import OPS
from tensorwire_schemas.program import Loop, NamedProgram
from tensorwire_server import api
from tensorwire_server.api import models

FOLDER = Path(__file__).parent.parent / "schemas" / "json"
WIDTH = 160
DTYPE = TypeAdapter(DTypeName).json_schema()

Descriptor = tuple[DTypeName, Annotated[tuple[NonNegativeInt, ...], Field(max_length=MAX_RANK)]]


class Problem(models.Problem):
    """An error in a reply, as RFC 9457 describes it."""

    node: int | str | None = Field(None, description="The position, or the path, of the node at fault.")
    request: int | None = Field(None, description="The number of the request that held that node.")


class Generator(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        return dft.name if isinstance(dft, np.dtype) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def tidy(schema: Any) -> Any:
    """Names the list of dtypes wherever it stands, and drops the titles that repeat a model's name."""
    if isinstance(schema, list):
        return [*map(tidy, schema)]
    if not isinstance(schema, dict):
        return schema
    if DTYPE.items() <= schema.items():
        schema = reference("DType") | {key: value for key, value in schema.items() if key not in DTYPE}
    return {key: tidy(value) for key, value in schema.items() if not (key == "title" and isinstance(value, str))}


def define(types: Mapping[str, Any]) -> dict[str, Any]:
    """A definition for each type, and for each that those use."""
    adapters = [(name, "validation", TypeAdapter(kind)) for name, kind in types.items()]
    roots, shared = TypeAdapter.json_schemas(adapters, schema_generator=Generator)
    named = {name: schema for (name, _), schema in roots.items() if schema != reference(name)}
    return tidy(shared["$defs"] | named) | {"DType": DTYPE}


def protocol() -> dict[str, Any]:
    fields = get_type_hints(messages.Reply) | {"error": Problem}
    absent = Field(default_factory=lambda: None)
    reply = create_model("Reply", __config__=ConfigDict(extra="forbid"), **{k: (v, absent) for k, v in fields.items()})
    documents = messages.Hello, messages.Welcome, messages.Resume, messages.Resumed
    types = {model.__name__: model for model in (*documents, reply, Graph, Loop, NamedProgram, Explanation)}
    definitions = define(types | {"Request": messages.AnyRequest, "Descriptor": Descriptor})
    # The codec takes `tensors` out of a header before any model sees it.
    for model in (reply, *get_args(messages.AnyRequest)):
        definitions[model.__name__]["properties"]["tensors"] = {"type": "array", "items": reference("Descriptor")}
    return definitions


def rest() -> dict[str, Any]:
    modules = [importlib.import_module(each.name) for each in pkgutil.iter_modules(api.__path__, f"{api.__name__}.")]
    return define(
        {
            name: value
            for module in modules
            for name, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, BaseModel) and value.__module__ == module.__name__
            if value.model_fields
        }
    )


def ops() -> dict[str, Any]:
    definitions = define({name: op.params for name, op in OPS.items()})
    return {name: {key: value for key, value in each.items() if value != {}} for name, each in definitions.items()}


def written(value: Any, indent: str = "", taken: int = 0) -> str:
    """JSON in which whatever fits on a line has one line, as does a list of plain values."""
    line, inner = json.dumps(value), indent + "  "
    if len(indent) + taken + len(line) < WIDTH:
        return line
    if isinstance(value, dict):
        entries = [f"{inner}{json.dumps(key)}: {written(each, inner, len(key) + 4)}" for key, each in value.items()]
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        return "[\n" + ",\n".join(inner + written(each, inner) for each in value) + f"\n{indent}]"
    return line


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for definitions, description in (
        (protocol, "The messages of tensorwire's protocol. A string with the format binary stands for a msgpack bin."),
        (rest, "The bodies, answers and problem documents of tensorwire's REST API."),
        (ops, "The params of each of tensorwire's ops, under its name."),
    ):
        document = {
            "$schema": Generator.schema_dialect,
            "$comment": "Written by scripts/export_schemas.py.",
            "description": description,
            "$defs": dict(sorted(definitions().items())),
        }
        (folder / f"{definitions.__name__}.json").write_text(written(document) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
