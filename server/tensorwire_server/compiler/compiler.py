"""The way into the compiler."""

import math
from collections.abc import Generator, Sequence

from tensorwire_schemas.errors import TimeLimitError
from tensorwire_schemas.explanation import Explanation
from tensorwire_schemas.graph import Expansion

from ..backends.base import Backend
from ..cache import Cache
from ..failures import Faults
from .explain import explain
from .plan import Plan
from .schedule import schedule

_SLICES_A_SECOND = 200


class Compiler:
    """Makes plans, and keeps the kernels that they share."""

    def __init__(self, backend: Backend, seconds: float = math.inf) -> None:
        self.backend = backend
        self._seconds = seconds
        """The time limit of a request."""
        self.kernels: Cache[object] = Cache(1024)

    def plan(self, expansion: Expansion, donated: Sequence[bool]) -> Generator[None, None, Plan]:
        target = self.backend.target
        scheduled = yield from schedule(expansion, donated, target)
        most = 2 * self._seconds * _SLICES_A_SECOND * target.slice_work
        if endless := [step.root for step in scheduled.steps if step.root.op == "library" and step.effects.work > most]:
            message = f"it cannot be interrupted, and would far exceed the server's limit of {self._seconds:g} s"
            raise Faults({root: TimeLimitError(message) for root in endless})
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
