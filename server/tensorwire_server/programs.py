"""The programs that the server holds: a session's own, and the named ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.errors import ArgumentError, GraphError, LimitError, TensorwireError, quoted
from tensorwire_schemas.limits import MAX_PROGRAM_BYTES, MAX_SESSION_PROGRAM_BYTES
from tensorwire_schemas.program import NamedProgram, Parameter, TensorType, digest
from tensorwire_schemas.trace import Number

from .executor import Job, until
from .names import Names, ProgramFiles
from .runner import Runner
from .script import TENSOR
from .survey import survey
from .tensors import Tensor

Listed = Sequence[tuple[int, bytes | None]]
"""The programs that a request lists."""


def _blamed(error: TensorwireError, program: NamedProgram) -> TensorwireError:
    return error.at(program.ids.get(str(error.node)))


def _admitted(parameter: Parameter, given: Tensor | Number) -> Tensor | Number:
    try:
        parameter.check(given.spec if isinstance(given, Tensor) else given)
    except TensorwireError as error:
        raise error.at(parameter.name, f"the input {quoted(parameter.name)}") from None
    return float(given) if parameter.type == "float" and not isinstance(given, Tensor) else given


class SessionPrograms(dict[int, bytes]):
    """One session's programs, by handle."""

    _bytes = 0

    def store(self, listed: Listed) -> None:
        for handle, program in listed:
            if program is not None:
                self.drop([handle])
                if len(program) > MAX_PROGRAM_BYTES or self._bytes + _weight(program) > MAX_SESSION_PROGRAM_BYTES:
                    raise LimitError(
                        f"a program may have {MAX_PROGRAM_BYTES} bytes, "
                        f"and those of one client {MAX_SESSION_PROGRAM_BYTES} in all"
                    )
                self[handle], self._bytes = program, self._bytes + _weight(program)

    def drop(self, handles: Sequence[int]) -> None:
        for handle in handles:
            if handle in self:
                self._bytes -= _weight(self.pop(handle))

    def by_digest(self, listed: Listed) -> dict[bytes, bytes]:
        programs = [program or self.get(handle) for handle, program in dict(listed).items()]
        return {digest(program): program for program in programs if program is not None}


def _weight(program: bytes) -> int:
    return len(program) + 256  # what holding one costs, however short


class Programs:
    """Named programs: checked before they are stored, and bound to their arguments when they are called."""

    def __init__(self, runner: Runner, names: Names, files: ProgramFiles) -> None:
        self.files = files
        self._runner = runner
        self._names = names

    def infer(self, program: bytes, operands: Sequence[Spec | str]) -> Job[list[Spec]]:
        """Checks a program on tensors of those types and numbers of those kinds, and gives its results' types."""
        script = yield from self._runner.program(
            program, tuple([x if isinstance(x, str) else TENSOR for x in operands])
        )
        job = survey(script, [None if isinstance(x, str) else x for x in operands])
        return (yield from until(job, self._runner.engine.stopped))

    def _defaults(
        self, program: NamedProgram, tensors: Sequence[Tensor], given: Mapping[str, Tensor | Number] = {}
    ) -> Job[list[Any]]:
        """For each parameter: what is given, or else its default, or else None."""
        arguments: list[Any] = []
        for each in program.parameters:
            argument: Tensor | Number | None = (
                given.get(each.name, each.number) if each.name is not None else each.number
            )
            if argument is None and each.tensor is not None:
                if each.tensor >= len(tensors):
                    raise GraphError(f"the program takes its tensor {each.tensor}, but has only {len(tensors)}")
                argument = tensors[each.tensor]
            elif argument is None and each.named is not None:
                argument = yield from self._names.load(each.named)
            arguments.append(None if argument is None else _admitted(each, argument))
        return arguments

    def save(self, name: str, program: NamedProgram, tensors: Sequence[Tensor]) -> Job[None]:
        """Checks it on its defaults, and with 1 for each size that is left open. Returns once it is on disk."""
        if len(program.program) > MAX_PROGRAM_BYTES:
            raise LimitError(f"a program may have {MAX_PROGRAM_BYTES} bytes, not {len(program.program)}")
        operands: list[Spec | str] = []
        for each, default in zip(program.parameters, (yield from self._defaults(program, tensors))):
            if not isinstance(each.type, TensorType):
                operands.append(each.type)
            else:
                shape = tuple([1 if size is None else size for size in each.type.shape])
                operands.append(Spec(each.type.dtype, shape) if default is None else default.spec)
        try:
            results = yield from self.infer(program.program, operands)
        except TensorwireError as error:
            raise _blamed(error, program) from None
        if len(results) != len(program.outputs):
            raise GraphError(f"the program has {len(results)} results, but {len(program.outputs)} names for them")
        yield from self.files.save(name, program, tensors)

    def load(self, name: str) -> Job[tuple[NamedProgram, list[Tensor]]]:
        """The program, and the default of each parameter that has a tensor for one."""
        program, tensors = yield from self.files.load(name)
        return program, [each for each in (yield from self._defaults(program, tensors)) if isinstance(each, Tensor)]

    def call(self, name: str, given: Mapping[str, Tensor | Number], wanted: Sequence[str]) -> Job[dict[str, Tensor]]:
        """The wanted results, by name. It raises if any of them has failed."""
        program, tensors = yield from self.files.load(name)
        program.check_names(given, wanted)
        arguments = yield from self._defaults(program, tensors, given)
        if None in arguments:
            raise ArgumentError("the program has an input with neither a name nor a default")
        kinds = tuple([each.type if isinstance(each.type, str) else TENSOR for each in program.parameters])
        try:
            results = dict(zip(program.outputs, (yield from self._runner.call(program.program, arguments, kinds))))
            for key in wanted:
                results[key].report()
        except TensorwireError as error:
            raise _blamed(error, program) from None
        return {key: results[key] for key in wanted}
