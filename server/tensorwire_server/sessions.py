"""An SDK client's numbered requests, whichever carrier brings them."""

import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import (
    LimitError,
    MessageError,
    OutOfMemoryError,
    SessionError,
    TensorwireError,
)
from tensorwire_schemas.limits import MAX_QUEUED_BYTES, MAX_UNACKNOWLEDGED
from tensorwire_schemas.messages import (
    Handles,
    Query,
    Repeat,
    Resume,
    Resumed,
    Run,
)

from . import logs
from .answers import Answer, refusal
from .intake import Incoming, Intake
from .meters import OK
from .tensors import Tensor
from .workspace import Workspace

if TYPE_CHECKING:
    from .tenants import Tenant

SESSION_LOST = "the server no longer has this client's tensors: it restarted, or the lease ran out. Connect again."


class Session:
    """Requests are numbered from 1 and run once each, in order. A reply is kept until it is acknowledged."""

    def __init__(self, tenant: "Tenant", address: str = "") -> None:
        self.tenant, self.address = tenant, address
        self.id = secrets.token_hex(6)
        """What others know it by. Its key is a secret."""
        self.opened = self.worked = time.monotonic()
        self.expected = 1
        self.attempt = 0
        """Connections of an earlier one are refused."""
        self.active = False
        """Set by a carrier when bytes move, which renews the lease."""
        self.connections: set[Intake] = set()
        """Those that are open. Unfinished work renews the lease only while someone could get its reply."""
        self.partial: tuple[Incoming, codec.Rest] | None = None
        """The expected request, if its connection ended inside its payload."""
        self.running = self.closed = False
        self.reason = SESSION_LOST
        """What its client is told once it is closed."""
        self.full = False
        """Whether so much waits that carriers should read no more requests."""
        self.on_room: list[Callable[[], None]] = []
        """Each is called once, when it is no longer full."""
        self.workspace = Workspace(tenant, self._abandoned)
        self._waiting: deque[Incoming] = deque()
        self._queued = 0
        """The bytes of the requests that have not started."""
        self._answers: dict[int, Answer] = {}
        self._share = tenant.executor.client()
        self.cancelled = 0
        """Requests up to this number stop as soon as they safely can."""
        self._unwanted = self._freed_early = 0
        self._logs_all = logs.log.isEnabledFor(logging.DEBUG)

    def _abandoned(self) -> bool:
        return self.closed or self._waiting[0].number <= self.cancelled

    @property
    def pending(self) -> int:
        """Its requests that are waiting or running."""
        return len(self._waiting)

    def in_use(self) -> bool:
        active, self.active = self.active, False
        return active or bool(self._waiting and self.connections)

    def bytes_held(self) -> int:
        """In its arrays, its uploads and the replies that are kept for it."""
        holders: list[Incoming | Answer] = [*self._waiting, *self._answers.values()]
        holders += self.partial[:1] if self.partial else ()
        tensors = [*self.workspace.tensors(), *[tensor for holder in holders for tensor in holder.tensors]]
        tensors += [tensor for intake in self.connections for tensor in intake.arriving]
        return sum([block.nbytes for block in {tensor.block for tensor in tensors} if block is not None])

    def close(self, reason: str = SESSION_LOST) -> None:
        if not self.closed:
            self.closed, self.reason = True, reason
        self._hang_up()
        self.partial = None
        while len(self._waiting) > self.running:
            self._waiting.pop()
        self.workspace.clear()
        self._answers.clear()
        self._make_room()

    def _hang_up(self) -> None:
        for intake in [*self.connections]:
            intake.hang_up()

    def resume(self, resume: Resume) -> Resumed:
        if resume.attempt <= self.attempt:
            raise MessageError(f"got attempt {resume.attempt} to resume, after attempt {self.attempt}")
        self.attempt, self.cancelled, self._unwanted = resume.attempt, resume.cancelled, resume.unwanted
        self._hang_up()
        self.acknowledge(resume.ack)
        for number, answer in self._answers.items():
            if number <= resume.unwanted:
                answer.forsake()
        if self.expected <= resume.cancelled:
            self.partial = None
        return Resumed(expected=self.expected, left=codec.size_of(self.partial[1]) if self.partial else 0)

    def acknowledge(self, ack: int) -> None:
        answers = self._answers
        while answers and (oldest := next(iter(answers))) <= ack:
            del answers[oldest]

    def allocate(self, spec: Spec, number: int, request: Run) -> Tensor:
        """For an upload. If memory is short and nothing is ahead of it, what it frees and does not read goes first."""
        try:
            return self.tenant.pool.allocate(spec, spec.nbytes)
        except OutOfMemoryError:
            if self._waiting or number != self.expected or number == self._freed_early:
                raise
        self._freed_early = number
        self.workspace.free_unread(request)
        return self.tenant.pool.allocate(spec, spec.nbytes)

    def accept(self, incoming: Incoming) -> None:
        number = incoming.number
        if self.closed:
            error: TensorwireError = SessionError(self.reason)
        elif number in self._answers:
            message, request = self._answers[number].chunks(), incoming.request
            if type(request) is Repeat and request.left:
                message = codec.continued(message, request.left)
            return incoming.deliver(message)
        elif self._waiting and self._waiting[0].number <= number < self.expected:
            self._waiting[number - self._waiting[0].number].deliver = incoming.deliver
            return
        elif number != self.expected or type(incoming.request) is Repeat:
            error = MessageError(f"got request number {number}, but the next is {self.expected}")
        elif len(self._waiting) + len(self._answers) >= MAX_UNACKNOWLEDGED:
            error = LimitError(f"{MAX_UNACKNOWLEDGED} requests are unacknowledged; acknowledge them, then resend this")
        else:
            self.expected += 1
            self.partial = None
            self._waiting.append(incoming)
            if self.running:
                self._queued += incoming.nbytes
                self.full = self._queued > MAX_QUEUED_BYTES
            else:
                self._start()
            return
        incoming.deliver(refusal(number, error))

    def _make_room(self) -> None:
        self.full, callbacks, self.on_room = False, self.on_room, []
        for callback in callbacks:
            callback()

    def _start(self) -> None:
        self.running = True
        if type(request := self._waiting[0].request) is Handles:  # it needs no turn on the device
            return self._finished(self.workspace.use_rest_handles(self._waiting[0].number, request))
        job = self.workspace.serve(self._waiting[0])
        self.tenant.executor.submit(job, self._finished, self._share, self._abandoned, self._request_id)

    def _finished(self, answer: Answer | TensorwireError) -> None:
        incoming = self._waiting.popleft()
        self.running = False
        if self.closed:
            return self.close()
        if isinstance(answer, TensorwireError):
            answer = Answer(incoming.number, {"error": answer.to_problem()}, (), self.tenant.pool)
        answer.reported = incoming.reported
        if incoming.number <= self._unwanted:
            answer.forsake()
        self._answers[incoming.number] = answer
        incoming.deliver(answer.chunks())
        # A small reply has left by now, so its client does not wait for the counting.
        self.active, now, request = True, time.monotonic(), incoming.request
        if type(request) is not Query:
            self.worked = now
        kind, problem = "refused" if isinstance(request, TensorwireError) else request.type, answer.reply.get("error")
        (operation := self.tenant.meters.sdk[kind]).add(now - incoming.arrived)
        if problem is not None:
            operation.errors[problem["code"]] += 1
        if problem is not None or self._logs_all:
            self._log(incoming, kind, problem, now - incoming.arrived)
        if self._waiting and not self.running:
            self._queued -= self._waiting[0].nbytes
            if self.full and self._queued <= MAX_QUEUED_BYTES:
                self._make_room()
            self._start()  # recurses at most MAX_UNACKNOWLEDGED deep

    def _request_id(self) -> str:
        """Of the running request."""
        return f"{self.id}-{self._waiting[0].number}"

    def _log(self, incoming: Incoming, kind: str, problem: dict[str, Any] | None, seconds: float) -> None:
        status = problem["status"] if problem else 200
        logs.event(
            logging.ERROR if status == 500 else logging.INFO if problem else logging.DEBUG,
            f"SDK {kind}",
            request_id=f"{self.id}-{incoming.number}",
            tenant=self.tenant.name,
            client=self.id,
            code=problem["code"] if problem else OK,
            seconds=round(seconds, 6),
            detail=problem["detail"] if problem and status >= 500 else None,
        )
