"""Keeps a scheduler of dask.distributed from holding on to chunks. It is imported only in a scheduler's process."""

from typing import Any

from distributed import Scheduler, SchedulerPlugin

from tensorwire_schemas.errors import CancelledError

from ._chunks import Chunk, Input, Lost


class _Forgetting(SchedulerPlugin):
    name = "tensorwire"

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], stimulus_id: str, **_: Any) -> None:
        scheduler.loop.add_callback(self._forget_strays, tasks, stimulus_id)

    def _forget_strays(self, keys: list[Any], stimulus_id: str) -> None:
        """Where a known key comes with other dependencies, Dask takes them in, and neither uses nor forgets them."""
        states = filter(None, map(self.scheduler.tasks.get, keys))
        strays = [s.key for s in states if not (s.dependents or s.who_wants) and s.state in ("released", "erred")]
        self.scheduler.transitions(dict.fromkeys(strays, "forgotten"), stimulus_id)

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        """The log of what a scheduler has sent outlasts the tasks."""
        node = getattr(self.scheduler.tasks.get(key), "run_spec", None) if finish == "forgotten" else None
        if type(node) is Input and type(chunk := node.value) is Chunk:
            node.value = Lost(chunk.address, chunk.view, CancelledError("the task was cancelled"))


def watch() -> None:
    for scheduler in [*Scheduler._instances]:
        if _Forgetting.name not in scheduler.plugins:
            scheduler.add_plugin(_Forgetting(scheduler), idempotent=True)
