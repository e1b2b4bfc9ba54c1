"""`x + 1` on 16 float32 elements that the server holds, fetched as a NumPy array.
Every contender makes one round trip on an open connection.
"""

from collections.abc import Iterator

import numpy as np

import tensorwire as tw

from .measure import check, race
from .peers.rpc import Rpyc
from .report import Row, compare, faster
from .servers import peer, tensorwire_server


def run(device: str) -> Iterator[Row]:
    array = np.random.default_rng(0).standard_normal(16, np.float32)
    with tensorwire_server(device) as server, server.connect() as dev, server.rest() as rest, peer(Rpyc) as rpyc:
        x = tw.asarray(array, device=dev).realize()
        rpyc.upload(array)
        graph = {
            "inputs": {"x": {"handle": rest.upload(array)}},
            "nodes": [{"id": "y", "op": "add", "inputs": ["x", 1]}],
            "fetch": ["y"],
        }

        contenders = {
            "tensorwire": lambda: (x + 1).numpy(),
            "RPyC": lambda: rpyc.add(1),
            "REST": lambda: rest.run(graph)[0],
        }
        for name, call in 2 * list(contenders.items()):  # the server compiles a small graph when it recurs
            check(name, call(), array + 1)
        times = race(contenders)
    yield compare("`x + 1`, fetched", times, "RPyC", faster(2))
    yield compare("the same through REST, as JSON", times, "RPyC", ours="REST")
