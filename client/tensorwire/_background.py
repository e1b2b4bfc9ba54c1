"""A thread that waits for a link's replies, so that an event loop need not."""

from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

from tensorwire_schemas.dtypes import Array

if TYPE_CHECKING:
    from ._link import Link, Wanted

_TOGETHER = 32
_IDLE_SECONDS = 1.0


class Background:
    """Reads that queue up behind one that is under way are sent together. The thread ends when there are none."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._reads: deque[tuple[Future[list[Array]], Wanted, bool]] = deque()
        self._arrived = threading.Condition()
        self._running = False

    def submit(self, wanted: Wanted, fetch: bool) -> Future[list[Array]]:
        """`Link.run`, without the wait. If the future is cancelled before its turn, nothing is sent for it."""
        self._link.check_open()
        future: Future[list[Array]] = Future()
        with self._arrived:
            self._reads.append((future, wanted, fetch))
            if not self._running:
                threading.Thread(target=self._work, name="tensorwire reads", daemon=True).start()
                self._running = True
            self._arrived.notify()
        return future

    def _work(self) -> None:
        while True:
            with self._arrived:
                if not self._arrived.wait_for(lambda: self._reads, _IDLE_SECONDS):
                    self._running = False
                    return
            self._serve()

    def _serve(self) -> None:
        reads = [self._reads.popleft() for _ in range(min(len(self._reads), _TOGETHER))]
        reads = [read for read in reads if read[0].set_running_or_notify_cancel()]
        outcomes = self._link.run_each([(wanted, fetch) for _, wanted, fetch in reads])
        futures = [future for future, _, _ in reads]
        del reads  # and with them the values that were read, before anyone is told
        for future, outcome in zip(futures, outcomes):
            future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
