"""An SDK client's handles and its numbered requests, whichever carrier brings them."""

import contextlib
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorwire_schemas import codec
from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import (
    DeviceError,
    LimitError,
    MessageError,
    OutOfMemoryError,
    SessionError,
    TensorwireError,
    UnknownHandleError,
)
from tensorwire_schemas.graph import Graph
from tensorwire_schemas.limits import MAX_QUEUED_BYTES, MAX_SDK_HANDLES, MAX_UNACKNOWLEDGED
from tensorwire_schemas.messages import (
    MAX_OFFERED,
    AnyRequest,
    Delete,
    Explain,
    Handles,
    Infer,
    InferProgram,
    Load,
    LoadProgram,
    Offer,
    OperandType,
    Pull,
    Query,
    Repeat,
    Reply,
    Resume,
    Resumed,
    Run,
    Save,
    SaveProgram,
    Work,
)
from tensorwire_schemas.ops import infer

from .engine import Call, Outcome
from .executor import Job
from .intake import Incoming, Intake, failed
from .memory import Failure, Pool, Tensor
from .programs import SessionPrograms
from .survey import explain

if TYPE_CHECKING:
    from .tenants import Tenant

SESSION_LOST = "the server no longer has this client's tensors: it restarted, or the lease ran out. Connect again."


class Answer:
    """A reply, which gives its bytes as often as the client asks for them."""

    __slots__ = ("_number", "_pool", "_reply", "_small", "reported", "tensors")

    def __init__(self, number: int, reply: Reply, tensors: Sequence[Tensor], pool: Pool) -> None:
        self._number, self._reply, self.tensors, self._pool = number, reply, tensors, pool
        self.reported: Failure | None = None
        """The failure of which it is the first news."""
        self._small: Iterable[codec.Chunk] | None = None
        if type(message := self.chunks()) is tuple:
            self._small, self.tensors = message, ()

    def forsake(self) -> None:
        """Nobody will read it, so a failed write that it reports must raise at a later read."""
        if self.reported is not None:
            self.reported.reported = False
        self.tensors, self.reported = (), None

    def chunks(self) -> Iterable[codec.Chunk]:
        if self._small is not None:
            return self._small
        payload = []
        for tensor in self.tensors:
            payload.append((tensor.spec, self._pool.chunks(tensor)))
        return codec.encode(self._number, 0, self._reply, payload)


@dataclass(eq=False)
class Offered:
    """Tensors that another server may collect. Only the session that offered them keeps this alive."""

    tenant: "Tenant"
    tensors: list[Tensor]
    """Empty once they have been collected."""


def refusal(number: int, error: TensorwireError) -> Iterable[codec.Chunk]:
    return codec.encode(number, 0, {"error": error.to_problem()})


def _described(spec: Spec) -> tuple[str, tuple[int, ...]]:
    return NAMES[spec.dtype], spec.shape


def _types(operands: Sequence[OperandType]) -> list[Spec | str]:
    return [operand if isinstance(operand, str) else Spec(*operand) for operand in operands]


def _writes(request: Run) -> dict[int, int]:
    """For each new handle that stands for an array after its `update`s, the handle that the array had before."""
    with contextlib.suppress(TensorwireError):
        graph = Graph.decode(request.graph)
        olds = dict(zip([i for i, node in enumerate(graph.nodes) if node.op == "handle"], request.handles))
        for i, (op, inputs, _) in enumerate(graph.nodes):
            if op == "update" and inputs and inputs[0] in olds:
                olds[i] = olds[inputs[0]]
        return {new: olds[i] for new, i in zip(request.new, graph.keep) if i in olds}
    return {}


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
        self.programs = SessionPrograms()
        self._handles: dict[int, Tensor] = {}
        self._offers: dict[int, Offered] = {}
        self._waiting: deque[Incoming] = deque()
        self._queued = 0
        """The bytes of the requests that have not started."""
        self._answers: dict[int, Answer] = {}
        self._share = tenant.executor.client()
        self.cancelled = 0
        """Requests up to this number stop as soon as they safely can."""
        self._unwanted = self._freed_early = self._ran = 0

    def _abandoned(self) -> bool:
        return self.closed or self._waiting[0].number <= self.cancelled

    def in_use(self) -> bool:
        active, self.active = self.active, False
        return active or bool(self._waiting and self.connections)

    def bytes_held(self) -> int:
        """In its arrays, its uploads and the replies that are kept for it."""
        holders: list[Incoming | Answer | Offered] = [*self._waiting, *self._answers.values(), *self._offers.values()]
        holders += self.partial[:1] if self.partial else ()
        tensors = [*self._handles.values(), *[tensor for holder in holders for tensor in holder.tensors]]
        tensors += [tensor for intake in self.connections for tensor in intake.arriving]
        return sum([block.nbytes for block in {tensor.block for tensor in tensors} if block is not None])

    def close(self, reason: str = SESSION_LOST) -> None:
        if not self.closed:
            self.closed, self.reason = True, reason
        self._hang_up()
        self.partial = None
        while len(self._waiting) > self.running:
            self._waiting.pop()
        self._handles, self._offers, self.programs = {}, {}, SessionPrograms()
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
        for handle in set(request.free).difference(request.handles):
            self._handles.pop(handle, None)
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
            return self._finished(self._use_rest_handles(self._waiting[0].number, request))
        self.tenant.executor.submit(self._serve(self._waiting[0]), self._finished, self._share, self._abandoned)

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
        self.active = True
        if type(incoming.request) is not Query:
            self.worked = time.monotonic()
        if self._waiting and not self.running:
            self._queued -= self._waiting[0].nbytes
            if self.full and self._queued <= MAX_QUEUED_BYTES:
                self._make_room()
            self._start()  # recurses at most MAX_UNACKNOWLEDGED deep

    def _tensor(self, handle: int) -> Tensor:
        return self._handles.get(handle) or failed(UnknownHandleError(f"this session has no handle {handle}"))

    def _check_room(self, adding: int) -> None:
        """A session with few handles is spared the count of the others'."""
        if len(self._handles) + adding > 1024 and (
            sum([len(session._handles) for session in self.tenant.sessions]) + adding > MAX_SDK_HANDLES
        ):
            raise LimitError(f"a tenant's clients may hold {MAX_SDK_HANDLES} arrays on the device; drop some")

    def _serve(self, incoming: Incoming) -> Job[Answer]:
        request = incoming.request
        if isinstance(request, TensorwireError):
            raise request.at(None)
        reply: Reply = {}
        fetched: Sequence[Tensor] = ()
        started = False
        try:
            if adding := 1 if type(request) is Load else len(getattr(request, "new", ())):
                self._check_room(adding)
            if type(request) is Run:
                started = True
                fetched = yield from self._run(request, incoming, reply)
            else:
                reply["value"] = yield from self._manage(request)
        except DeviceError:
            raise
        except TensorwireError as error:
            reply["error"] = error.to_problem()
            # Programs run in steps, and may have overwritten a target by now.
            if type(request) is Run and not (started and request.programs) and incoming.number != self._ran:
                yield from self._keep_targets(request, error.at(None))
        finally:
            if request.free:
                self._free(request.free)
        return Answer(incoming.number, reply, fetched, self.tenant.pool)

    def _free(self, handles: Sequence[int]) -> None:
        for handle in handles:
            self._handles.pop(handle, None)
        for handle in handles if self._offers else ():
            self._offers.pop(handle, None)
        if self.programs:
            self.programs.drop(handles)

    def _shared(self, handles: Sequence[int]) -> list[Tensor]:
        """Holders of their own, so that no later write reaches these values."""
        for handle in handles:
            self._tensor(handle).report()
        return [self._tensor(handle).share() for handle in handles]

    def _use_rest_handles(self, number: int, request: Handles) -> Answer | TensorwireError:
        tenant = self.tenant
        try:
            self._check_room(len(request.hold))
            for handle, key in request.hold:
                try:
                    self._handles[handle] = tenant.held(key).share()
                except UnknownHandleError as error:
                    self._handles[handle] = failed(error.at(None))
            made = tenant.lease(self._shared(request.lease))
            missing = [key for key in request.renew if tenant.handles.renew(key) is None]
            return Answer(number, {"value": (made, missing)}, (), tenant.pool)
        except TensorwireError as error:
            return error.at(error.node)
        finally:
            for key in request.release:
                tenant.handles.remove(key)
            self._free(request.free)

    def _offer(self, request: Offer) -> str:
        self._free([handle for handle in request.free if handle in self._offers])
        if len(self._offers) >= MAX_OFFERED:
            raise LimitError(f"a client may have {MAX_OFFERED} offers open")
        key, offer = secrets.token_hex(16), Offered(self.tenant, self._shared(request.handles))
        self._offers[request.handle] = self.tenant.service.offers[key] = offer
        return key

    def _pull(self, request: Pull) -> Job[list[str] | None]:
        if len(request.new) != len(request.types):
            raise MessageError(f"got {len(request.new)} new handles for {len(request.types)} tensors")
        self._free(request.free)
        peers, specs = self.tenant.service.peers, [Spec(*each) for each in request.types]
        if isinstance(peer := (yield from peers.find(request.server, self._abandoned)), list):
            return peer
        tensors = [self.tenant.pool.allocate(spec, spec.nbytes) for spec in specs]
        yield from peers.fill(tensors, peer, request.key, self._abandoned)
        self._handles.update(zip(request.new, tensors))
        return None

    def _keep_targets(self, request: Run, error: TensorwireError) -> Job[None]:
        """An array that a refused request writes to raises once, and keeps its value."""
        yield None
        dying = set(request.free)
        for new, old in _writes(request).items():
            if old in dying and (tensor := self._tensor(old)).block is not None:
                dying.remove(old)
                self._handles[new] = Tensor(tensor.spec, tensor.block, tensor.active_failure() or Failure(error))

    def _call(self, request: Work, uploads: list[Tensor], free: Sequence[int], number: int | None) -> Call:
        handles = request.handles
        # A handle that is given twice is two inputs on one block, which must not be overwritten.
        freed = set(free) if len(set(handles)) == len(handles) else ()
        inputs, dying = [], []
        for handle in handles:
            inputs.append(self._tensor(handle))
            dying.append(handle in freed)
        if uploads:
            inputs += uploads
            dying += [True] * len(uploads)
        return Call(request.graph, inputs, len(handles), dying, len(request.new), request.ints, request.floats, number)

    def _run(self, request: Run, incoming: Incoming, reply: Reply) -> Job[Sequence[Tensor]]:
        call, incoming.tensors = self._call(request, incoming.tensors, request.free, incoming.number), []
        new = request.new
        try:
            outcome = (
                yield from self._with_programs(call, request) if request.programs else self.tenant.engine.run(call)
            )
        except TensorwireError as error:
            self._handles.update(dict.fromkeys(new, failed(error.at(None))))
            raise
        self._handles.update(zip(new, outcome.kept))
        self._ran = incoming.number
        if outcome.failed:
            reply["failed"] = list(outcome.failed)
        for tensor in (*outcome.checked, *outcome.fetched):
            if tensor.failure is not None:
                if not tensor.failure.reported:
                    incoming.reported = tensor.failure
                tensor.report()
        return outcome.fetched

    def _with_programs(self, call: Call, request: Run) -> Job[Outcome]:
        self.programs.store(request.programs)
        return self.tenant.runner.run(call, lambda: self.programs.by_digest(request.programs))

    def _explain(self, request: Explain) -> Job[Any]:
        call = self._call(request, [Tensor(Spec(*each), None) for each in request.uploads], request.dying, None)
        for tensor in call.inputs:
            if tensor.failure is not None and tensor.block is None:
                raise tensor.failure.error.at(tensor.failure.error.node)
        known = yield from self.tenant.runner.request(call, lambda: self.programs.by_digest(request.programs))
        numbers = len(call.ints) + len(call.floats)
        types = [*[tensor.spec for tensor in call.inputs], *[None] * numbers]
        donated = [dying and (x.block is None or x.block.holders == 1) for x, dying in zip(call.inputs, call.dying)]
        explanation = yield from explain(self.tenant.engine.compiler, known.script, types, donated + [False] * numbers)
        return explanation.model_dump()

    def _manage(self, request: AnyRequest) -> Job[Any]:
        names, programs = self.tenant.names, self.tenant.programs
        if isinstance(request, Save):
            (tensor := self._tensor(request.handle)).report()
            yield from names.save(request.name, tensor)
        elif isinstance(request, Load):
            self._handles[request.handle] = tensor = yield from names.load(request.name)
            return _described(tensor.spec)
        elif isinstance(request, Offer):
            return self._offer(request)
        elif isinstance(request, Pull):
            return (yield from self._pull(request))
        elif isinstance(request, Delete):
            yield from (names if request.type == "delete" else programs.files).delete(request.name)
        elif isinstance(request, Infer):
            yield None
            return infer.__wrapped__(request.op, tuple(request.params.items()), *_types(request.operands)).encode()
        elif isinstance(request, Explain):
            return (yield from self._explain(request))
        elif isinstance(request, InferProgram):
            return [*map(_described, (yield from programs.infer(request.program, _types(request.operands))))]
        elif isinstance(request, SaveProgram):
            for tensor in (tensors := [*map(self._tensor, request.handles)]):
                tensor.report()
            yield from programs.save(request.name, request.program, tensors)
        elif isinstance(request, LoadProgram):
            program, tensors = yield from programs.load(request.name)
            self._handles.update(zip(request.new, tensors) if len(request.new) == len(tensors) else ())
            return program.model_dump_json(), [_described(tensor.spec) for tensor in tensors]
        elif request.type in ("names", "programs"):
            return list((names if request.type == "names" else programs.files).listing())
        elif request.type == "stats":
            self._free(request.free)
            return self.tenant.counters()
        return None
