"""16 clients each fetch `x + 1` on their own 16 float32 elements, one request after another, from one server.
Each client is a process with its own connection, so they share the cores with the server but not an interpreter lock.
They start and stop together, and the rate is the total of the replies that came in between. RPyC's server has a
thread for each connection.
"""

import contextlib
import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

import tensorwire as tw

from .measure import PLAIN, check, take_turns
from .peers.rpc import Rpyc
from .report import Row, compare, faster
from .servers import Server, peer_server, tensorwire_server

_CLIENTS = 16
_LEAD_SECONDS = 0.1  # for all to get going
_TURN_SECONDS = 0.5


def _client(number: int, server: Server, rpyc_port: int, orders: Connection) -> None:
    array = np.random.default_rng(number).standard_normal(16, np.float32)
    with server.connect() as dev, contextlib.closing(Rpyc(rpyc_port)) as rpyc:
        x = tw.asarray(array, device=dev).realize()
        rpyc.upload(array)
        calls = {"tensorwire": lambda: (x + 1).numpy(), "RPyC": lambda: rpyc.add(1)}
        for name, call in 2 * list(calls.items()):  # the server compiles a small graph when it recurs
            check(name, call(), array + 1)
        orders.send(0)
        for name, start, stop in iter(orders.recv, None):
            call, count = calls[name], 0
            while (result := call()) is not None and (now := time.monotonic()) < stop:
                count += now >= start
            check(name, result, array + 1)
            orders.send(count)


def _turn(name: str, pipes: list[Connection]) -> float:
    """The seconds for each request, over all the clients."""
    start = time.monotonic() + _LEAD_SECONDS
    for pipe in pipes:
        pipe.send((name, start, start + _TURN_SECONDS))
    return _TURN_SECONDS / sum(pipe.recv() for pipe in pipes)


def run(device: str) -> Iterator[Row]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with tensorwire_server(device) as server, peer_server(Rpyc) as port, contextlib.ExitStack() as stack:
        pipes = []
        for number in range(_CLIENTS):
            pipe, far_end = context.Pipe()
            process = context.Process(target=_client, args=(number, server, port, far_end))
            with far_end:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(pipe)
        for pipe in pipes:
            pipe.recv()
        times = take_turns({name: partial(_turn, name, pipes) for name in ("tensorwire", "RPyC")}, PLAIN.rounds)
    work = f"{_CLIENTS} clients, small requests"
    yield compare(work, times, "RPyC", faster(2), show=lambda seconds: f"{1 / seconds:,.0f} a second")
