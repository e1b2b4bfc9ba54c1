"""Random numbers, drawn on the device. The functions of this module share one generator on each device."""

from __future__ import annotations

import functools
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import INT64

from . import _record
from ._arguments import Axes
from ._array import LazyBuffer, Operand
from ._device import Device
from ._generator import Generator, Seed, key_of, lasting
from ._tracers import tracing_tape

__all__ = [
    "Generator", "bernoulli", "categorical", "choice", "default_rng", "exponential", "gumbel", "lognormal", "normal",
    "permutation", "rand", "randint", "randn", "random", "seed", "shuffle", "standard_exponential", "standard_normal",
    "uniform",
]  # fmt: skip

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_key: int | None = None
"""From the last `seed`, for devices that have not drawn yet."""
_devices: weakref.WeakSet[Device] = weakref.WeakSet()
_lock = threading.RLock()


def default_rng(seed: Seed = None, *, device: Device | None = None) -> Generator:
    """A generator whose draws depend on the seed alone. Without one, it differs each time, also under `tw.jit`."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)


def _shared(*operands: object) -> Generator:
    """That of the operands' device, or of the default one."""
    device = _record.common_device(operands)
    with _lock:
        if device not in _devices:
            device._generators["shared"] = lasting(device, secrets.randbits(64) if _key is None else _key)
            _devices.add(device)
    generator: Generator = device._generators["shared"]
    return generator


def seed(seed: Seed = None) -> None:
    """Restarts this module's functions, on every device, to draw what `default_rng(seed)` would."""
    global _key
    if tracing_tape() or type(seed) is LazyBuffer:
        _shared(seed).state = Generator(seed).state
        return
    key = key_of(seed)
    with _lock:
        _key = None if seed is None else key
        for device in [device for device in _devices if not device._link.ended]:
            device._generators["shared"].state = Generator(_key, device=device).state


def _function(method: Callable[Concatenate[Generator, Arguments], Result]) -> Callable[Arguments, Result]:
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return method(_shared(*args, *kwargs.values()), *args, **kwargs)

    functools.update_wrapper(function, method.__get__(Generator), ("__name__", "__doc__"))
    return function


random = _function(Generator.random)
"""Uniform in [0, 1)."""
uniform = _function(Generator.uniform)
"""Uniform from low to high. As in NumPy, rounding may give `high` itself."""
standard_normal = _function(Generator.standard_normal)
"""Normal, with mean 0 and variance 1."""
normal = _function(Generator.normal)
"""Normal, with that mean and standard deviation."""
standard_exponential = _function(Generator.standard_exponential)
"""Exponential, with mean 1."""
exponential = _function(Generator.exponential)
"""Exponential, with that mean."""
lognormal = _function(Generator.lognormal)
"""The exponential of a normal."""
gumbel = _function(Generator.gumbel)
"""Gumbel's distribution of maxima."""
bernoulli = _function(Generator.bernoulli)
"""A bool mask, each element of which is true with probability p."""
categorical = _function(Generator.categorical)
"""Indices along an axis, with the probabilities softmax(logits). The other axes broadcast to `size`."""
permutation = _function(Generator.permutation)
"""A copy of x in a random order along an axis, or for an integer, `arange(x)` in one."""
shuffle = _function(Generator.shuffle)
"""Puts a remote array in a random order along an axis, in place."""
choice = _function(Generator.choice)
"""Slices of `a` along an axis, or numbers below it, with the probabilities p. They always come shuffled."""


def rand(*shape: int) -> LazyBuffer:
    """Uniform in [0, 1)."""
    return random(shape)


def randn(*shape: int) -> LazyBuffer:
    """Normal, with mean 0 and variance 1."""
    return standard_normal(shape)


def randint(
    low: Operand, high: Operand | None = None, size: Axes | None = None, dtype: DTypeLike = INT64
) -> LazyBuffer:
    """Uniform from low up to but not including high, or from 0 up to low."""
    return _shared(low, high).integers(low, high, size, dtype)
