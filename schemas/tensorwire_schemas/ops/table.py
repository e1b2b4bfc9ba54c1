"""The op table. An op's function is its whole declaration: name, inputs, params, type rule and meaning."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from .. import __version__
from ..buffer import Spec
from ..bundle import OutputView, pack
from ..dtypes import NAMES, as_dtype
from ..errors import ArgumentError, TensorwireError, UnknownOpError, explain, quoted
from ..trace import OPERATORS, Bound, Trace, Value

Function = TypeVar("Function", bound=Callable[..., Value])

_MAX_PARAMS = 64
"""Past this, they are not worth a complaint each."""


class Op:
    """Positional parameters of `function` are the op's inputs, and keyword-only ones its params.

    An op with no inputs takes the trace as its first parameter, named `trace`.
    """

    def __init__(self, name: str, function: Callable[..., Value]) -> None:
        self.name = name
        self.function = function
        parameters = inspect.signature(function).parameters
        self._takes_trace = "trace" in parameters
        self._keywords = [p for p in parameters.values() if p.kind is p.KEYWORD_ONLY]
        self.inputs = [p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY and p.name != "trace"]
        self.min_inputs = sum(p.default is p.empty for p in self.inputs)
        self.max_inputs = sys.maxsize if any(p.kind is p.VAR_POSITIONAL for p in self.inputs) else len(self.inputs)

    @functools.cached_property
    def params(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in self._keywords
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)

    def apply(self, trace: Trace, inputs: Sequence[Value], params: Mapping[str, Any]) -> Value:
        """Checks a use of the op, and adds its primitives to `trace`."""
        try:
            if not self.min_inputs <= len(inputs) <= self.max_inputs:
                names = ", ".join(p.name for p in self.inputs) or "no inputs"
                raise ArgumentError(f"takes {names}, but was given {len(inputs)} inputs")
            if len(params) > _MAX_PARAMS:
                raise ArgumentError(f"takes {len(self._keywords)} params, but was given {len(params)}")
            arguments = (trace,) if self._takes_trace else inputs
            if params or self._keywords:
                result = self.function(*arguments, **self.params.model_validate(params).__dict__)
            else:
                result = self.function(*arguments)
        except ValidationError as error:
            raise ArgumentError(f"{self.name}: {explain(error)}") from None
        except TensorwireError as error:
            raise error.at(None, self.name) from None
        return trace.emit("cast", (result,), result.dtype, ()) if result.weak else result


OPS: dict[str, Op] = {}


def declare(name: str, function: Function) -> Function:
    OPS[name] = Op(name, function)
    OPERATORS[name] = function
    return function


def op(function: Function) -> Function:
    """Declares an op under its function's name."""
    return declare(function.__name__, function)


def lookup(name: str) -> Op:
    if name not in OPS:
        raise UnknownOpError(f"tensorwire {__version__} has no op {quoted(name)}; GET /v1/ops lists its ops")
    return OPS[name]


@dataclass(slots=True)
class Signature:
    result: Spec
    bounds: tuple[Bound, ...]
    """The ranges of the scalar operands. `slot` is the operand's position."""
    slots: tuple[OutputView, ...] | None
    """If the result is a bundle."""
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.result.shape)

    def encode(self) -> tuple[Any, ...]:
        slots = self.slots and [(NAMES[slot.dtype], slot.shape, slot.name) for slot in self.slots]
        return NAMES[self.result.dtype], self.result.shape, self.bounds, slots

    @classmethod
    def decode(
        cls, dtype: str, shape: tuple[int, ...], bounds: Sequence[Any], slots: Sequence[Any] | None
    ) -> "Signature":
        places = pack([Spec(as_dtype(s[0]), s[1]) for s in slots], [s[2] for s in slots]) if slots else None
        return cls(Spec(as_dtype(dtype), shape), tuple([Bound(*bound) for bound in bounds]), places)


@functools.lru_cache(maxsize=8192)
def infer(name: str, params: tuple[tuple[str, Any], ...], *operands: Spec | str) -> Signature:
    """The type rule of an op. An operand is a tensor's spec or a scalar's kind."""
    trace = Trace()
    inputs = [
        trace.scalar(operand, slot) if isinstance(operand, str) else trace.new("input", (), *operand)
        for slot, operand in enumerate(operands)
    ]
    result = lookup(name).apply(trace, inputs, dict(params))
    return Signature(Spec(result.dtype, result.shape), tuple(trace.bounds), trace.slots.get(result))
