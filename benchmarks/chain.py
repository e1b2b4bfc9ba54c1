"""200 ops on 16 float32 elements, issued one by one, then one fetch: a seeded mix of arithmetic with
scalars, arithmetic with a second array, and unary functions. Flight pipelines them on one open stream.
A recurring chain lets tensorwire use a cached plan, so the second row shuffles the ops at each call;
both contenders' times include that shuffle.
"""

import random
from collections.abc import Iterator

import numpy as np

import tensorwire as tw

from .measure import check, race
from .peers.flight import Flight
from .report import Row, compare, faster
from .servers import peer, tensorwire_server
from .steps import Step, follow, operations

_LENGTH = 200


def _step(rng: random.Random) -> Step:
    """Its operands keep the values moderate, so that every step shows in the result."""
    kind = rng.random()
    if kind < 0.1:
        return rng.choice(["negative", "abs", "tanh"]), None
    op = rng.choice(["add", "subtract", "multiply", "divide"])
    additive = op in ("add", "subtract")
    if kind < 0.4:
        return op, "bias" if additive else "scale"
    return op, rng.uniform(-0.1, 0.1) if additive else rng.uniform(0.8, 1.25)


def run(device: str) -> Iterator[Row]:
    rng = random.Random(0)
    steps = [_step(rng) for _ in range(_LENGTH)]
    x, bias, scale = np.random.default_rng(0).uniform(-1, 1, (3, 16)).astype(np.float32)
    arrays = {"x": x, "bias": bias / 10, "scale": 1 + scale / 10}

    def shuffled() -> list[Step]:
        return rng.sample(steps, _LENGTH)

    with tensorwire_server(device) as server, server.connect() as dev, peer(Flight) as flight:
        held, ops = {name: tw.asarray(array, device=dev).realize() for name, array in arrays.items()}, operations(tw)
        for name, array in arrays.items():
            flight.upload(name, array)

        def ours(steps: list[Step]) -> np.ndarray:
            return follow(steps, ops, held).numpy()

        for chain in (steps, steps, shuffled()):  # the server compiles a small graph when it recurs
            expected = follow(chain, operations(np), arrays)
            check("tensorwire", ours(chain), expected, rtol=1e-4, atol=1e-5)
            check("Flight", flight.chain(chain), expected)
        times = race({"tensorwire": lambda: ours(steps), "Flight": lambda: flight.chain(steps)})
        yield compare(f"{_LENGTH} small ops, the same at each call", times, "Flight", faster(3))
        times = race({"tensorwire": lambda: ours(shuffled()), "Flight": lambda: flight.chain(shuffled())})
        yield compare(f"{_LENGTH} small ops, in a new order at each call", times, "Flight")
