"""How long a client goes on trying to reach its server."""

import math
import os
import ssl
import time

from tensorwire_schemas.errors import ArgumentError, quoted
from tensorwire_schemas.messages import HEARTBEAT_SECONDS

VARIABLE = "TENSORWIRE_RETRY_SECONDS"
_DEFAULT_SECONDS = 60
_LONGEST_SILENCE = 10
_LONGEST_PAUSE = 1.0
_REFUSED_SHARE = 1 / 20
"""A host that refuses is there, and its server is not. Only a proxy or tunnel that restarts is worth waiting for."""


def _refused(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ConnectionRefusedError | ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


class Patience:
    """An outage has one allowance, however many calls meet it. Once that is spent, each call tries once."""

    def __init__(self) -> None:
        text = os.environ.get(VARIABLE, "").strip()
        try:
            self._seconds = float(text or _DEFAULT_SECONDS)
        except ValueError:
            self._seconds = math.nan
        if not self._seconds > 0:
            raise ArgumentError(f"{VARIABLE} must be a positive number of seconds, not {quoted(text)}")
        self.silence = min(max(self._seconds / 6, 2 * HEARTBEAT_SECONDS), _LONGEST_SILENCE)
        """How long a connection may be silent while the client waits."""
        self._unreachable_since: float | None = None
        self._progress: object = None
        self._progress_at = self._pause = 0.0
        self._stuck = False

    def reached(self, progress: object) -> None:
        """The server answers. A path that lets only that through gets the same allowance as one that is down."""
        self._unreachable_since, now = None, time.monotonic()
        if progress != self._progress:
            self._progress, self._progress_at, self._pause = progress, now, 0.0
        self._stuck = now - self._progress_at > self._seconds

    def failed(self, error: BaseException) -> float | None:
        """Gives the pause before the next attempt, or None to give up."""
        now, pause = time.monotonic(), self._pause
        self._pause = min(2 * pause + 0.01, _LONGEST_PAUSE)
        if self._unreachable_since is None:
            self._unreachable_since = now
        left = self._unreachable_since + self._seconds * (_REFUSED_SHARE if _refused(error) else 1) - now
        if left > 0 and not self._stuck:
            return min(pause, left)
        self._progress, self._stuck = None, False
        return None
