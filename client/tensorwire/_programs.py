"""Named programs: a traced function that the server keeps, with the arrays that it closes over."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tensorwire_schemas.buffer import Spec
from tensorwire_schemas.dtypes import NAMES, Array, as_dtype
from tensorwire_schemas.errors import ArgumentError, DTypeError, TensorwireError, TracingError, quoted
from tensorwire_schemas.program import NamedProgram, Parameter, TensorType

from . import _creation, _record, _trees
from ._arguments import host_array
from ._array import LazyBuffer
from ._jit import MAX_TRACES, Jitted, run_traced
from ._reach import Reach
from ._tracers import example, is_number, refuse_while_tracing, tracing_tape
from ._tracing import TracingTape, is_host_array, uploaded
from ._watching import unwatched

if TYPE_CHECKING:
    from ._device import Device


def _type(spec: Spec) -> TensorType:
    return TensorType.model_validate({"dtype": NAMES[spec.dtype], "shape": spec.shape})


def _spec(x: Any) -> Spec:
    array = x if type(x) is LazyBuffer else host_array(x)
    return Spec(as_dtype(array.dtype), array.shape)


def _checked_names(names: Iterable[str], what: str) -> list[str]:
    counts = Counter(names)
    for name, count in counts.items():
        if count > 1:
            raise ArgumentError(f"{count} of the program's {what} have the name {quoted(name)}; change a key")
        if name.encode(errors="replace").decode() != name:
            raise ArgumentError(f"the name {quoted(name)} among the program's {what} is not valid Unicode")
    return [*counts]


def _is_input(leaf: object) -> bool:
    return type(leaf) is LazyBuffer or is_host_array(leaf) or (type(leaf) is not bool and is_number(leaf))


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[str], list[str]]:
    """A name for each leaf of the arguments, and the parameters that come before the first that is fixed."""
    try:
        parameters = [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):
        parameters = []
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    keys = [named[i] if i < len(named) else str(i) for i in range(len(args))]
    names, open_keys = [], set()
    for key, value in [*zip(keys, args), *kwargs.items()]:
        leaves: list[Any] = []
        names += _trees.names(_trees.flatten(value, leaves), key)
        if any(map(_is_input, leaves)):
            open_keys.add(key)
    return names, [*itertools.takewhile(open_keys.__contains__, keys + named[len(keys) :])]


def save(
    device: Device, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    refuse_while_tracing("save a program")
    if not callable(function):
        raise DTypeError(f"expected a function, not {quoted(function)}")
    examples: list[Any] = []
    structure = _trees.flatten((args, kwargs), examples)
    names, positional = _named(function, args, kwargs)
    _checked_names([key for key, leaf in zip(names, examples) if _is_input(leaf)], "inputs")
    parameters = []

    def record(tape: TracingTape) -> tuple[bytes, _trees.Structure, list[_record.Cell], dict[_record.Cell, Array]]:
        leaves, arguments = examples.copy(), []
        tape.settle(device)
        for i, (leaf, key) in enumerate(zip(leaves, names)):
            if type(leaf) is LazyBuffer or is_host_array(leaf):
                leaves[i] = tape.argument(_spec(leaf), "value")
                parameters.append(Parameter(name=key, type=_type(leaves[i]._spec)))
            elif _is_input(leaf):
                leaves[i] = tape.scalar(leaf)
                leaves[i].inputs = (key,)
                parameters.append(Parameter(name=key, type=leaves[i].kind))
            else:
                continue
            arguments.append(tape.position(leaves[i]))
        given = len(tape.cells)
        returned, results = run_traced(function, structure, leaves)
        if not tape.written.keys().isdisjoint([*tape.cells][:given]):
            raise TracingError("a named program cannot write to its arguments; return their new values")
        if not results or not all([type(x) is LazyBuffer or is_number(x) or is_host_array(x) for x in results]):
            raise DTypeError("a named program must return an array, or a container that holds only arrays and numbers")
        outputs = [tape.position(_creation.asarray(x, device=device)) for x in results]
        hidden = [*tape.cells][given:]
        program = tape.program(arguments + [tape.cells[cell] for cell in hidden], outputs)
        return program, returned, hidden, tape.constants

    program, returned, hidden, constants = TracingTape().run(record, Reach([function, *examples]))
    outputs = _checked_names(_trees.names(returned, "" if returned else "result"), "results")
    values = [LazyBuffer(cell, cell.spec).copy() for cell in uploaded(hidden, constants, device)]
    parameters += [Parameter(name=None, type=_type(x._spec), tensor=i) for i, x in enumerate(values)]
    stored = NamedProgram(program=program, parameters=parameters, outputs=outputs, positional=positional)
    if returned is None or (returned.kind in (tuple, list) and not any(returned.children)):
        stored.returns = "tuple" if returned else "array"
    device._link.flush()
    handles = tuple([x._cell.handle for x in values])
    device._link.ask({"type": "save_program", "name": name, "program": stored.model_dump_json(), "handles": handles})


def load(device: Device, name: str) -> Program:
    link = device._link
    cells: list[_record.Cell] = []
    while True:  # the server gives its tensors handles once it is offered the right number of them
        stored, types = link.ask({"type": "load_program", "name": name, "new": tuple([cell.handle for cell in cells])})
        if len(types) == len(cells):
            break
        cells = [_record.Cell(device, link.new_handle(), _record.UNKNOWN) for _ in types]
    for cell, (dtype, shape) in zip(cells, types):
        cell.spec = Spec(as_dtype(dtype), shape)
    return Program(device, name, NamedProgram.model_validate_json(stored), [LazyBuffer(c, c.spec) for c in cells])


class Program:
    """A named program that has been loaded. A call is lazy, and may be part of a jitted function or of a loop."""

    def __init__(self, device: Device, name: str, stored: NamedProgram, tensors: list[LazyBuffer]) -> None:
        self.device = device
        self.name = name
        self.inputs = [*stored.inputs]
        """The names of the arrays and numbers that it takes."""
        self.outputs = stored.outputs
        self._stored = stored
        keys = [key.partition(".")[0] for key in self.inputs] if stored.positional is None else stored.positional
        self._positional = [*dict.fromkeys(keys)]
        remaining = iter(tensors)
        defaults = [p.number if p.required or p.number is not None else next(remaining) for p in stored.parameters]

        @functools.lru_cache(maxsize=MAX_TRACES)
        def infer(types: tuple[Any, ...]) -> Any:
            try:
                return device._link.ask({"type": "infer_program", "program": stored.program, "operands": types})
            except TensorwireError as error:
                raise error.at(stored.ids.get(str(error.node))) from None

        def record(given: dict[str, Any]) -> list[LazyBuffer]:
            operands = [given.get(p.name or "", default) for p, default in zip(stored.parameters, defaults)]
            return _record_call(device, stored, operands, infer)

        self._record = Jitted(record)

    def __repr__(self) -> str:
        return f"Program({self.name!r}: {', '.join(self.inputs)} -> {', '.join(self.outputs)})"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives an array or a tuple of them if the saved function did, and otherwise a dict."""
        positional, inputs = dict(zip(self._positional, args)), self._stored.inputs
        if len(args) > len(positional) or not positional.keys().isdisjoint(kwargs):
            raise ArgumentError(f"{self!r} takes each input once, and only {self._positional} by position")
        pairs: list[tuple[str, Any]] = []
        for key, value in (positional | kwargs).items():
            leaves: list[Any] = []
            structure = None if key in inputs else _trees.flatten(value, leaves)
            pairs += zip(_trees.names(structure, key), [value] if key in inputs else leaves)
        if len(given := dict(pairs)) < len(pairs):
            _checked_names([key for key, _ in pairs], "inputs")
        self._stored.check_names(given)
        for key, value in given.items():
            if isinstance(wanted := inputs[key].type, TensorType) and not hasattr(value, "dtype"):
                with _blaming(key):
                    given[key] = _creation.asarray(value, wanted.dtype, device=self.device)
            elif isinstance(wanted, str) and is_host_array(value) and not value.shape:
                given[key] = value.item()
        with unwatched(given.values()):
            results = self._record(given)
        if self._stored.returns == "dict":
            return dict(zip(self.outputs, results))
        return results[0] if self._stored.returns == "array" else tuple(results)


@contextlib.contextmanager
def _blaming(name: str | None) -> Iterator[None]:
    try:
        yield
    except TensorwireError as error:
        raise error.at(name, f"the input {quoted(name)}") from None


def _record_call(
    device: Device, stored: NamedProgram, operands: list[Any], infer: Callable[[tuple[Any, ...]], Any]
) -> list[LazyBuffer]:
    tape = tracing_tape()
    assert tape is not None
    tape.settle(device)
    types: list[Any] = []
    for i, (parameter, x) in enumerate(zip(stored.parameters, operands)):
        if type(x) is not LazyBuffer and not is_number(x):
            raise DTypeError(f"the input {quoted(parameter.name)} is {quoted(x)}, not an array or a number")
        with _blaming(parameter.name):
            parameter.check(x._spec if type(x) is LazyBuffer else example(x))
        types.append((NAMES[x.dtype], x.shape) if type(x) is LazyBuffer else parameter.type)
        if parameter.type == "float":
            operands[i] = x * 1.0
    results = infer(tuple(types))
    tape.size += len(stored.program) // 32
    nodes = tape.results(("call", [*map(tape.position, operands)], {"body": stored.program}), len(results))
    return [tape.new(Spec(as_dtype(dtype), shape), "value", node) for (dtype, shape), node in zip(results, nodes)]
