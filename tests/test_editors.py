"""Every public name has a docstring and a signature. checks/test_install.py asks mypy and jedi about the wheel."""

import inspect

import numpy as np
import pytest

import tensorwire as tw
from public import public_names
from tensorwire import _numpy_methods

NAMES = dict(public_names("tw", tw))
FUNCTIONS = {path: inspect.signature(thing) for path, thing in NAMES.items() if inspect.isroutine(thing)}


def test_the_walk_reaches_submodules_methods_and_properties():
    assert {"tw.exp", "tw.linalg.svd", "tw.random.Generator.normal", "tw.Storage.device", "tw.LazyBuffer.T"} < {*NAMES}


def test_every_public_name_has_a_docstring_of_its_own():
    def lacks_one(thing):  # a dataclass or a NamedTuple makes one of its fields
        return not thing.__doc__ or (inspect.isclass(thing) and thing.__doc__.startswith(f"{thing.__name__}("))

    assert [path for path, thing in NAMES.items() if lacks_one(thing)] == []


def test_every_public_function_names_and_types_its_parameters():
    def is_vague(signature):
        parameters = [p for p in signature.parameters.values() if p.name != "self"]
        untyped = signature.empty in [signature.return_annotation, *[p.annotation for p in parameters]]
        return untyped or [p.name for p in parameters] == ["args", "kwargs"]

    assert [path for path, signature in FUNCTIONS.items() if is_vague(signature)] == []


@pytest.mark.parametrize("name", [name for name, f in vars(_numpy_methods).items() if hasattr(f, "__wrapped__")])
def test_a_declared_method_has_numpys_order_of_arguments(name):
    def positional(function):
        return [p.name for p in inspect.signature(function).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    assert positional(getattr(tw.LazyBuffer, name))[1:] == positional(getattr(np, name))[1:]
