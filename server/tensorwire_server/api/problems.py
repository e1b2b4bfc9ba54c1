"""An error as an HTTP response."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Scope

from .openapi import PROBLEM


def respond(scope: Scope, problem: dict[str, Any], headers: Mapping[str, str] | None = None) -> Response:
    """It also notes the problem, for the log and the metrics."""
    scope["state"]["problem"] = problem
    document = problem | {"request_id": scope["state"]["request_id"]}
    return Response(json.dumps(document), problem["status"], headers, PROBLEM)
