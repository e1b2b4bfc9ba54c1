"""The way into the compiler."""

from collections.abc import Generator, Sequence

from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.graph import Expansion

from ..backends.base import Backend
from ..cache import Cache
from .explain import explain
from .plan import Plan
from .schedule import schedule


class Compiler:
    """Makes plans, and keeps the kernels that they share."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.kernels: Cache[object] = Cache(1024)

    def plan(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, Plan]:
        target = self.backend.target
        scheduled = yield from schedule(expansion, donated, target)
        kernels, compiled = [], 0
        for _, call, lower, _ in scheduled.steps:
            kernel = None if call is None else self.kernels.get(call.recipe)
            if call is not None and kernel is None:
                yield
                kernel = self.backend.compile(lower(call.recipe, target))
                self.kernels.put(call.recipe, kernel)
                compiled += 1
            kernels.append(kernel)
        plan = Plan(self.backend, expansion, len(donated), scheduled, kernels)
        plan.compiled = compiled
        return plan

    def explain(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, Explanation]:
        """What `plan` would give. Like it, this uses the expansion up."""
        scheduled = yield from schedule(expansion, donated, self.backend.target)
        return (yield from explain(scheduled, self.backend))
