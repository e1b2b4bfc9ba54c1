"""Seeded random programs give NumPy's results on every path. SEEDS=n in the environment runs more."""

import os

import pytest

from programs import Program

SEEDS = int(os.environ.get("SEEDS", 24))
LONG_AXES = (1, 2, 3, 7, 40, 130, 300, 1100, 5000, 70_000)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_small_arrays(each, seed):
    Program(seed, each).run()


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_arrays_large_enough_to_tile_and_split(each, seed):
    Program(seed, each, LONG_AXES, most=200_000).run()


@pytest.mark.parametrize("seed", range(1000, 1000 + SEEDS))
def test_a_program_that_recurs_under_default_settings(dev, seed):
    """The first run goes to the reference, the second is compiled, and the third finds its plan."""
    for _ in range(3):
        Program(seed, dev).run(rounds=1)
