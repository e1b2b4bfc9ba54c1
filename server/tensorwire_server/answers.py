"""The replies to an SDK client."""

from collections.abc import Iterable, Sequence

from tensorwire_schemas import codec
from tensorwire_schemas.errors import TensorwireError
from tensorwire_schemas.messages import Reply

from .memory import Pool
from .tensors import Failure, Tensor


class Answer:
    """A reply, which gives its bytes as often as the client asks for them."""

    __slots__ = ("_number", "_pool", "_small", "reply", "reported", "tensors")

    def __init__(self, number: int, reply: Reply, tensors: Sequence[Tensor], pool: Pool) -> None:
        self._number, self.reply, self.tensors, self._pool = number, reply, tensors, pool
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
        return codec.encode(self._number, 0, self.reply, payload)


def refusal(number: int, error: TensorwireError) -> Iterable[codec.Chunk]:
    return codec.encode(number, 0, {"error": error.to_problem()})
