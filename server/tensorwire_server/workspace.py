"""What an SDK client holds on the server, and what each of its requests does with that."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES
from tensorwire_schemas.errors import (
    DeviceError,
    LimitError,
    MessageError,
    TensorwireError,
    UnknownHandleError,
)
from tensorwire_schemas.limits import MAX_SDK_HANDLES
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
    Reply,
    Run,
    Save,
    SaveProgram,
    Work,
)
from tensorwire_schemas.ops import infer

from .answers import Answer
from .engine import Call, Outcome
from .executor import Job, until
from .intake import Incoming, failed
from .programs import SessionPrograms
from .survey import explain
from .tensors import Failure, Tensor
from .writes import written_handles

if TYPE_CHECKING:
    from .tenants import Tenant


@dataclass(eq=False)
class Offered:
    """Tensors that another server may collect. Only the session that offered them keeps this alive."""

    tenant: "Tenant"
    tensors: list[Tensor]
    """Empty once they have been collected."""


def _described(spec: Spec) -> tuple[str, tuple[int, ...]]:
    return NAMES[spec.dtype], spec.shape


def _types(operands: Sequence[OperandType]) -> list[Spec | str]:
    return [operand if isinstance(operand, str) else Spec(*operand) for operand in operands]


class Workspace:
    """Its session gives it one request at a time."""

    def __init__(self, tenant: "Tenant", abandoned: Callable[[], bool]) -> None:
        self.tenant, self._abandoned = tenant, abandoned
        self.programs = SessionPrograms()
        self._handles: dict[int, Tensor] = {}
        self._offers: dict[int, Offered] = {}
        self._ran = 0

    def tensors(self) -> list[Tensor]:
        return [*self._handles.values(), *[tensor for offer in [*self._offers.values()] for tensor in offer.tensors]]

    def clear(self) -> None:
        self._handles, self._offers, self.programs = {}, {}, SessionPrograms()

    def free_unread(self, request: Run) -> None:
        """Before it runs, drops the arrays that it frees and does not read."""
        for handle in set(request.free).difference(request.handles):
            self._handles.pop(handle, None)

    def _tensor(self, handle: int) -> Tensor:
        return self._handles.get(handle) or failed(UnknownHandleError(f"this session has no handle {handle}"))

    def _check_room(self, adding: int) -> None:
        """A session with few handles is spared the count of the others'."""
        if len(self._handles) + adding > 1024 and (
            sum([len(session.workspace._handles) for session in self.tenant.sessions]) + adding > MAX_SDK_HANDLES
        ):
            raise LimitError(f"a tenant's clients may hold {MAX_SDK_HANDLES} arrays on the device; drop some")

    def serve(self, incoming: Incoming) -> Job[Answer]:
        request = incoming.request
        if isinstance(request, TensorwireError):
            raise request.at(None)
        reply: Reply = {}
        fetched: Sequence[Tensor] = ()
        try:
            if adding := 1 if type(request) is Load else len(getattr(request, "new", ())):
                self._check_room(adding)
            if type(request) is Run:
                fetched = yield from self._run(request, incoming, reply)
            else:
                reply["value"] = yield from self._manage(request)
        except DeviceError:
            raise
        except TensorwireError as error:
            reply["error"] = error.to_problem()
            if type(request) is Run and incoming.number != self._ran:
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

    def use_rest_handles(self, number: int, request: Handles) -> Answer | TensorwireError:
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
        """An array that a refused request writes to raises once, and keeps its value.

        Programs run in steps. One that has overwritten an array has also taken that array's block.
        """
        with contextlib.suppress(LimitError):
            self.programs.store(request.programs)  # the client sends each only once
        yield None
        dying = set(request.free)
        for new, old in (yield from written_handles(request, self.programs.by_digest(request.programs))).items():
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
        donated = [
            dying and (x.block is None or self.tenant.pool.may_overwrite(x))
            for x, dying in zip(call.inputs, call.dying)
        ]
        job = explain(self.tenant.engine.compiler, known.script, types, donated + [False] * numbers)
        return (yield from until(job, self.tenant.engine.stopped)).model_dump()

    def _manage(self, request: AnyRequest) -> Job[Any]:
        names, programs = self.tenant.names, self.tenant.programs
        if isinstance(request, Load | LoadProgram):
            self._free(request.free)  # which may make the room for it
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
