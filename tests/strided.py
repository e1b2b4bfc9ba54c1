"""Storages with random layouts, and the NumPy arrays that they stand for."""

from typing import NamedTuple

import numpy as np

import tensorwire as tw


class Strided(NamedTuple):
    storage: tw.Storage
    layout: tw.Layout
    buffer: np.ndarray
    positions: np.ndarray

    @property
    def array(self):
        return self.buffer[self.positions]

    @property
    def pair(self):
        return self.storage, self.layout


def scattered(random, device, array):
    """The array in a larger buffer, with its axes in any order, gaps, reversals and an offset."""
    array = np.asarray(array)
    strides, step = [0] * array.ndim, 1
    plain = random.random() < 0.3
    for axis in reversed(range(array.ndim)) if plain else random.permutation(array.ndim):
        step *= 1 if plain else int(random.choice([1, 1, 2]))
        strides[axis] = step if plain or random.random() < 0.75 else -step
        step *= array.shape[axis] or 1
    offset = int(random.choice([0, 3])) + sum(-s * max(n - 1, 0) for n, s in zip(array.shape, strides) if s < 0)
    positions = offset + np.tensordot(np.array(strides, int), np.indices(array.shape), 1)
    buffer = random.integers(0, 2, positions.max(initial=0) + 1 + random.integers(2)).astype(array.dtype)
    buffer[positions] = array
    storage = tw.Storage.new(tw.TensorBuffer.from_numpy(buffer), device)
    return Strided(storage, tw.Layout(array.shape, tuple(strides), offset), buffer, positions)


def dims(random, rank, sizes=(1, 2, 3, 5, 37)):
    """A shape, now and then an empty one."""
    return tuple(0 if random.random() < 0.04 else int(random.choice(sizes)) for _ in range(rank))


def assert_holds(storage, want, rtol=0, atol=0):
    got, want = storage.to_cpu_storage().numpy(), np.asarray(want).ravel()
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
    else:
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(got.astype(complex), want.astype(complex), rtol=rtol, atol=atol)
