"""Programs: graphs that take arguments, so that one can be stored and used many times.

A program is an encoded graph whose `fetch` lists its results. Beside the ops it may have these nodes, and so may
the graph of a request that lists programs:

    argument (index)       one of the program's arguments: a tensor or a plain number
    const (value)          a plain number
    number x... (op)       one of `arithmetic.OPERATIONS` on plain numbers; its errors begin with `about`, if given
    call x... (program)    in a request: the stored program with that digest, as if its nodes stood here
    call x... (body)       the given program, run apart from the nodes around it
    loop x... (body, ...)  the given program, run again and again
    result node (index)    one of the results of a `call` or a `loop`
"""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PlainSerializer

from .buffer import Spec
from .dtypes import NAMES, DTypeName
from .errors import ArgumentError, DTypeError, ShapeError, quoted
from .limits import MAX_ITERATIONS, MAX_RANK
from .trace import scalar_kind

NumberKind = Literal["bool", "int", "float"]


def digest(program: bytes) -> bytes:
    """The name by which a request's graph calls a program."""
    return hashlib.sha256(program).digest()


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Loop(_Strict):
    """The params of a `loop`. Its inputs are the state, then the targets, then whatever else the body reads.

    The body takes the index and those inputs. It gives the next state, the next targets, its outputs and, with
    `stops`, a 0-d bool that ends the loop. The loop gives the last state and targets, each output stacked `count`
    high, and the number of iterations that ran.
    """

    body: bytes
    count: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]
    state: NonNegativeInt = 0
    targets: NonNegativeInt = Field(default=0, description="Like state, but after an error they keep what was written.")
    stops: bool = False


class TensorType(_Strict):
    dtype: Annotated[DTypeName, PlainSerializer(NAMES.__getitem__, str)]
    shape: Annotated[tuple[NonNegativeInt | None, ...], Field(max_length=MAX_RANK)]
    """A size of None stands for any."""

    def check(self, spec: Spec) -> None:
        if spec.dtype != self.dtype:
            raise DTypeError(f"expected {self.dtype}, not {spec.dtype}")
        if len(spec.shape) != len(self.shape) or any(a not in (None, b) for a, b in zip(self.shape, spec.shape)):
            raise ShapeError(f"expected shape {self.shape}, not {spec.shape}")


class Parameter(_Strict):
    """One of a named program's arguments."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    name: str | None = Field(description="Without one, it always has its default.")
    type: TensorType | NumberKind
    number: bool | int | float | None = Field(default=None, description="A default.")
    tensor: NonNegativeInt | None = Field(
        default=None, description="A default: one of the tensors stored with the program."
    )
    named: str | None = Field(default=None, description="A default: a named tensor.")

    @property
    def required(self) -> bool:
        return self.number is None and self.tensor is None and self.named is None

    def check(self, given: Spec | bool | int | float) -> None:
        """Raises unless an argument of that type, or that number, may stand here."""
        if isinstance(self.type, TensorType):
            if not isinstance(given, Spec):
                raise DTypeError(f"expected a tensor of {self.type.dtype} {self.type.shape}, not a plain number")
            self.type.check(given)
        elif isinstance(given, Spec):
            raise DTypeError(f"expected a plain {self.type}, not a tensor")
        elif (kind := scalar_kind(given)) != self.type and (kind, self.type) != ("int", "float"):
            raise DTypeError(f"expected a plain {self.type}, not {given}")


class NamedProgram(_Strict):
    """All that is stored under a program's name, but for its tensors."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")

    program: bytes
    parameters: list[Parameter]
    outputs: list[str] = Field(description="A name for each result.")
    returns: Literal["array", "tuple", "dict"] = Field(default="dict", description="How Python hands the results back.")
    positional: list[str] | None = Field(default=None, description="What Python may pass by position; by default, all.")
    ids: dict[str, str] = Field(default={}, description="By a node's path, the id that a REST caller gave it.")

    @property
    def inputs(self) -> dict[str, Parameter]:
        """The parameters that a caller may give."""
        return {each.name: each for each in self.parameters if each.name is not None}

    def check_names(self, given: Collection[str], wanted: Collection[str] = ()) -> None:
        """Checks the names of a call's inputs, and of the results that it wants."""
        for name in set(wanted).difference(self.outputs):
            raise ArgumentError(f"the program has no result {quoted(name)}; it has {quoted(self.outputs)}")
        inputs = self.inputs
        for name in given:
            if name not in inputs:
                raise ArgumentError(f"the program has no input {quoted(name)}; it has {quoted([*inputs])}", node=name)
        for name, parameter in inputs.items():
            if parameter.required and name not in given:
                raise ArgumentError(f"the program needs the input {quoted(name)}", node=name)
