"""The server's log: a line of text or of JSON for each event, with no secret in it and no line of a caller's making."""

import json
import logging
import re
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.tables import printable

log = logging.getLogger("tensorwire")

REQUEST_ID: ContextVar[str] = ContextVar("request_id", default="")
"""That of the REST request which the present asyncio task serves."""

_KEY = re.compile(r"(?<![0-9a-f])[0-9a-f]{24,63}(?![0-9a-f])")
"""A token, a session's key, a REST handle or an offer's key, whole or cut short. A file's SHA-256 is longer."""
_SHORTEST_SECRET = 8
"""Hiding a shorter one would garble ordinary words, and so give it away."""
_BARE = re.compile(r"[\w.:/{}-]+", re.ASCII)


def event(level: int, message: str, **fields: object) -> None:
    """A field that is None is left out."""
    log.log(level, message, extra={"fields": fields})


def bug(request_id: str) -> TensorwireError:
    """Logs the exception that is being handled, and gives what its caller is told."""
    log.exception("A request failed unexpectedly", extra={"fields": {"request_id": request_id}})
    return TensorwireError(f"the server hit a bug; its log has the details under the request id {request_id}")


def _word(value: object) -> str:
    return value if isinstance(value, str) and _BARE.fullmatch(value) else json.dumps(value)


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: Sequence[str] = (), **constants: object) -> None:
        """The constants are fields of every line."""
        super().__init__()
        self._as_json, self._constants = as_json, constants
        self._secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]

    def _hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return _KEY.sub("<secret>", text)

    def format(self, record: logging.LogRecord) -> str:
        time, message = datetime.fromtimestamp(record.created, UTC), self._hidden(record.getMessage().strip())
        fields: dict[str, Any] = {
            key: self._hidden(value) if isinstance(value, str) else value
            for key, value in (getattr(record, "fields", {}) | self._constants).items()
            if value is not None
        }
        trace = self._hidden(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            head = {"time": time.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
            return json.dumps(head | {"message": message} | fields | ({"traceback": trace} if trace else {}))
        words = [f"{time:%FT%TZ} {record.levelname:<7}", printable(message)]
        words += [f"{key}={_word(value)}" for key, value in fields.items()]
        # Only the start of an event is at the margin.
        return "\n    ".join([" ".join(words), *map(printable, trace.splitlines())])


def configure(level: str, formatter: Formatter | None) -> None:
    """Sends all of the process's logging to standard error. The libraries' is shown from warnings up."""
    (handler := logging.StreamHandler()).setFormatter(formatter)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    log.setLevel(level.upper())
