"""A stream of random numbers, drawn on the device."""

from __future__ import annotations

import secrets
import threading
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorwire_schemas.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, NAMES, UINT64, DType
from tensorwire_schemas.errors import ArgumentError, DTypeError, ShapeError, quoted
from tensorwire_schemas.layout import Layout, Shape, broadcast_shapes, normalize_axis
from tensorwire_schemas.ops.random import FEW, RULES, Rule, misfit

from . import _record
from ._arguments import Axes, host_array, integer, integers, numpy_dtype
from ._array import LazyBuffer, Operand
from ._creation import asarray
from ._device import Device
from ._elementwise import exp, log, logical_not
from ._manipulation import moveaxis, take
from ._reductions import top_k
from ._scans import cumsum
from ._sorting import argsort, searchsorted, sort
from ._tracers import TRACING, is_traced, tracing_tape

Seed: TypeAlias = Any
"""None, an integer, a sequence of them, a `numpy.random.SeedSequence`, or a remote 0-d integer."""

_FIRST_CHILD = 1 << 62
"""The keys of spawned generators come from here on in the stream, which draws never reach."""


def lasting(device: Device, seed: int) -> Generator:
    """A generator that is no part of any trace that is under way, so that its state goes on from call to call."""
    tape = TRACING.pop(threading.get_ident(), None)
    try:
        return Generator(seed, device=device)
    finally:
        if tape is not None:
            TRACING[threading.get_ident()] = tape


def key_of(seed: Seed, device: Device | None = None) -> Any:
    if seed is None:
        if (tape := tracing_tape()) is None:
            return secrets.randbits(64)
        device = device or tape.root.device
        if "entropy" not in device._generators:
            device._generators.setdefault("entropy", lasting(device, secrets.randbits(64)))
        return device._generators["entropy"]._draw("random_bits", ())
    if type(seed) is LazyBuffer:
        if seed.shape or seed.dtype not in INTEGERS:
            raise DTypeError(f"a remote seed is one integer, not {seed.dtype} of shape {seed.shape}")
        return seed
    if isinstance(seed, int | np.integer) and (is_traced(seed) or 0 <= seed < 1 << 64):
        return seed if is_traced(seed) else int(seed)
    try:
        sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    except (TypeError, ValueError):
        raise ArgumentError(f"a seed is an integer from 0 up, or a sequence of them, not {quoted(seed)}") from None
    return int(sequence.generate_state(1, np.uint64)[0])


def _real(value: Any, dtype: DType = FLOAT64) -> Any:
    """A parameter, as a number or an array of that dtype."""
    if type(value) in (int, float) or is_traced(value):
        return value * 1.0
    array = value if type(value) is LazyBuffer else host_array(value)
    if array.dtype.kind == "c":
        raise DTypeError(f"the parameters of a distribution are real, not {array.dtype}")
    return array.astype(dtype, copy=False)


def _floats(dtype: DTypeLike) -> tuple[DType, DType]:
    """The dtype of a result, and that in which it is computed."""
    if (result := numpy_dtype(dtype)) not in FLOATS:
        raise DTypeError(f"this distribution gives real floats, not {result}")
    return result, FLOAT64 if result == FLOAT64 else FLOAT32


def _shape(size: Axes | None, *parameters: Any) -> Shape:
    shape = broadcast_shapes(*[getattr(parameter, "shape", ()) for parameter in parameters]) if parameters else ()
    return shape if size is None else Layout.contiguous(shape).broadcast(integers(size)).shape


class Generator:
    """NumPy's `Generator`, with results on the device. Get one from `default_rng`. Threads may share it.

    `size` is the result's shape, and by default that of the parameters, which may be remote arrays.
    """

    def __init__(self, seed: Seed = None, *, device: Device | None = None) -> None:
        device = _record.common_device([seed], device)
        key = key_of(seed, device)
        self._state = asarray(np.array([key if type(key) is int else 0, 0, _FIRST_CHILD], UINT64), device=device)
        if type(key) is not int:
            self._state[0] = key
        self._streams = [(self._state[:2], self._state[1:2]), (self._state[::2], self._state[2:])]
        """The (key, position) and the position of its draws, and of its children."""
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"Generator(Threefry on {self._state.device})"

    def __deepcopy__(self, memo: object) -> Self:
        twin = type(self)(0, device=self._state.device)
        twin.state = self._state
        return twin

    @property
    def state(self) -> LazyBuffer:
        """A copy of the three uint64 that decide all its later draws. Assign them to go back to that point."""
        return self._state.copy()

    @state.setter
    def state(self, state: Operand) -> None:
        if (getattr(state, "dtype", None), getattr(state, "shape", None)) != (UINT64, (3,)):
            raise DTypeError("a state is an array of three uint64")
        with self._lock:
            self._state[...] = state

    def _draw(self, op: str, shape: Shape, *operands: Any, stream: int = 0, **params: Any) -> LazyBuffer:
        state, position = self._streams[stream]
        with self._lock:
            result = _record.apply(op, (state, *operands), params if "size" in params else {"shape": shape, **params})
            position += result.size
        return result

    def _checked(self, x: Any, broken: Any, rule: Rule) -> Any:
        """A parameter, which is checked now if that needs no round trip, and else when it is used."""
        if type(broken) is LazyBuffer or is_traced(broken):
            return _record.apply("random_check", (x, broken), {"rule": rule}, self._state.device)
        if broken is not False and np.any(broken):
            raise ArgumentError(RULES[rule])
        return x

    def _placed(self, draw: Any, loc: Any, scale: Any, size: Axes | None, dtype: DTypeLike) -> LazyBuffer:
        """loc + scale * draw(shape, dtype)."""
        result, wide = _floats(dtype)
        loc, scale = _real(loc, wide), _real(scale, wide)
        shape, scale = _shape(size, loc, scale), self._checked(scale, scale < 0, "scale")
        x: LazyBuffer = draw(shape, wide)
        if type(scale) is not float or scale != 1:
            x = x * scale
        if type(loc) is not float or loc != 0:
            x = x + loc
        return x.astype(result, copy=False)

    def spawn(self, n_children: int) -> list[Self]:
        """Independent generators. Its own draws stay as they would have been."""
        return [type(self)(key) for key in self._draw("random_bits", (integer(n_children),), stream=1)]

    def random(self, size: Axes | None = None, dtype: DTypeLike = FLOAT64) -> LazyBuffer:
        """Uniform in [0, 1)."""
        return self._draw("random_uniform", _shape(size), dtype=NAMES[numpy_dtype(dtype)])

    def uniform(
        self, low: Operand = 0.0, high: Operand = 1.0, size: Axes | None = None, *, dtype: DTypeLike = FLOAT64
    ) -> LazyBuffer:
        """Uniform from low to high. As in NumPy, rounding may give `high` itself."""
        _, wide = _floats(dtype)
        start, stop = _real(low, wide), _real(high, wide)
        _shape(size, start, stop)
        width = stop - start
        broken = (width < 0) | (width > float(np.finfo(wide).max)) | (width != width)
        return self._placed(self.random, start, self._checked(width, broken, "range"), size, dtype)

    def standard_normal(self, size: Axes | None = None, dtype: DTypeLike = FLOAT64) -> LazyBuffer:
        """Normal, with mean 0 and variance 1."""
        return self._draw("random_normal", _shape(size), dtype=NAMES[numpy_dtype(dtype)])

    def normal(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: Axes | None = None, *, dtype: DTypeLike = FLOAT64
    ) -> LazyBuffer:
        """Normal, with that mean and standard deviation."""
        return self._placed(self.standard_normal, loc, scale, size, dtype)

    def lognormal(
        self, mean: Operand = 0.0, sigma: Operand = 1.0, size: Axes | None = None, *, dtype: DTypeLike = FLOAT64
    ) -> LazyBuffer:
        """The exponential of a normal."""
        result, wide = _floats(dtype)
        return exp(self.normal(mean, sigma, size, dtype=wide)).astype(result, copy=False)

    def standard_exponential(self, size: Axes | None = None, dtype: DTypeLike = FLOAT64) -> LazyBuffer:
        """Exponential, with mean 1."""
        result, _ = _floats(dtype)
        return self._draw("random_exponential", _shape(size)).astype(result, copy=False)

    def exponential(self, scale: Operand = 1.0, size: Axes | None = None, *, dtype: DTypeLike = FLOAT64) -> LazyBuffer:
        """Exponential, with that mean."""
        return self._placed(self.standard_exponential, 0.0, scale, size, dtype)

    def gumbel(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: Axes | None = None, *, dtype: DTypeLike = FLOAT64
    ) -> LazyBuffer:
        """Gumbel's distribution of maxima."""
        return self._placed(lambda shape, wide: -log(self.standard_exponential(shape, wide)), loc, scale, size, dtype)

    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: Axes | None = None,
        dtype: DTypeLike = INT64,
        endpoint: bool = False,
    ) -> LazyBuffer:
        """Uniform from low up to high, or from 0 up to low. With `endpoint`, the upper limit is included."""
        limits: list[Any] = [0, low] if high is None else [low, high]
        first, last = [x if type(x) is LazyBuffer or isinstance(x, int) else host_array(x) for x in limits]
        shape, endpoint = _shape(size, first, last), bool(endpoint)
        if type(last) is int and last == 1 << 64 and not endpoint:
            last, endpoint = last - 1, True
        if 0 in shape:
            first, last, endpoint = 0, 0, True
        few = type(first) is type(last) is int and last - first < FEW
        if not any([type(x) is LazyBuffer or is_traced(x) for x in (first, last)]):
            self._checked(None, misfit(first, last, numpy_dtype(dtype), endpoint), "range")
        name = NAMES[numpy_dtype(dtype)]
        return self._draw("random_integers", shape, first, last, dtype=name, endpoint=endpoint, few=few)

    def bernoulli(self, p: Operand = 0.5, size: Axes | None = None) -> LazyBuffer:
        """A bool mask, each element of which is true with probability p."""
        chance = _real(p)
        chance = self._checked(chance, (chance < 0) | (chance > 1) | (chance != chance), "probability")
        mask: LazyBuffer = self.random(_shape(size, chance)) < chance
        return mask

    def categorical(self, logits: Operand, size: Axes | None = None, *, axis: int = -1) -> LazyBuffer:
        """Indices along an axis, with the probabilities softmax(logits). The other axes broadcast to `size`."""
        scores = moveaxis(asarray(logits, device=_record.common_device([logits, self._state])), axis, -1)
        scores, best = _real(scores), scores.max(axis=-1).astype(FLOAT64)
        noisy = scores + self.gumbel(size=(*_shape(size, best), scores.shape[-1]))
        chosen: LazyBuffer = self._checked(noisy.argmax(axis=-1), logical_not(best > -np.inf), "logits")
        return chosen

    def _items(self, a: Operand, axis: int) -> tuple[LazyBuffer | None, int]:
        """The array to pick from, or None for a range; and how many there are to pick."""
        if isinstance(a, int | np.integer) or getattr(a, "shape", None) == ():
            return None, integer(a)
        items = asarray(a, device=_record.common_device([a, self._state]))
        return items, items.shape[normalize_axis(integer(axis), items.ndim)]

    def permutation(self, x: Operand, axis: int = 0) -> LazyBuffer:
        """A copy of x in a random order along an axis, or for an integer, `arange(x)` in one."""
        items, count = self._items(x, axis)
        order = self._draw("random_permutation", (), size=count)
        return order if items is None else take(items, order, axis=axis)

    def shuffle(self, x: LazyBuffer, axis: int = 0) -> None:
        """Puts a remote array in a random order along an axis, in place."""
        if type(x) is not LazyBuffer or not x.ndim:
            raise DTypeError("only a remote array with at least one axis can be shuffled in place; use permutation")
        x[...] = self.permutation(x, axis)

    def choice(
        self,
        a: Operand,
        size: Axes | None = None,
        replace: bool = True,
        p: Operand | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> LazyBuffer:
        """Slices of `a` along an axis, or numbers below it, with the probabilities p. They always come shuffled."""
        (items, count), shape = self._items(a, axis), _shape(size)
        wanted = Layout.contiguous(shape).size
        if wanted and count < (1 if replace else wanted):
            raise ArgumentError(f"cannot choose {wanted} of {count} items{'' if replace else ' without replacement'}")
        if p is not None and wanted:
            picks = self._weighted(p if type(p) is LazyBuffer else host_array(p), count, wanted, replace).reshape(shape)
        elif replace or not wanted:
            picks = self.integers(count, size=shape)
        else:
            picks = self._distinct(count, wanted).reshape(shape)
        return picks if items is None else take(items, picks, axis=axis)

    def _distinct(self, count: int, wanted: int) -> LazyBuffer:
        if count < 16 * wanted:
            return self.permutation(count)[:wanted].copy()
        # The first different ones among a few more draws. The chance that there are too few is below 1e-20.
        draws = self.integers(count, size=wanted + wanted // 4 + 32)
        places = argsort(draws)
        ordered = take(draws, places)
        places[1:] += (ordered[1:] == ordered[:-1]) * draws.size
        return take(draws, sort(places)[:wanted])

    def _weighted(self, p: Any, count: int, wanted: int, replace: bool) -> LazyBuffer:
        if p.shape != (count,):
            raise ShapeError(f"p must have the shape ({count},), not {p.shape}")
        tolerance, p = 2.0 ** (-26 if p.dtype.itemsize == 8 else -11 if p.dtype.itemsize == 4 else -4), _real(p)
        p = self._checked(p, (p < 0).any() | ~(abs(p.sum() - 1) <= tolerance), "weights")
        p = p if replace else self._checked(p, (p > 0).sum() < wanted, "enough")
        p = asarray(p, device=_record.common_device([p, self._state]))
        if replace:
            limits = cumsum(p)
            return searchsorted(limits, self.random(wanted) * limits[-1], side="right")
        return top_k(log(p) + self.gumbel(size=count), wanted)[1]
