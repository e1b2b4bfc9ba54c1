"""Float32 arrays go up until the server confirms that it has them, and come down as NumPy arrays.
Each target is set beside the fastest peer of its run. Raw TCP (1 MiB sends) runs twice: receiving into *reused* memory,
and into *fresh* memory, whose page faults it then pays for. It always sends contiguous bytes, and every peer's server
keeps them in host memory.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import tensorwire as tw

from .measure import WrongResult, check, race
from .peers.flight import Flight
from .peers.rpc import Rpyc
from .peers.tcp import Tcp
from .peers.torch_rpc import TorchRpc
from .report import Row, Target, bandwidth, compare, faster
from .rest_client import Rest
from .servers import peer, tensorwire_server

_NEAR_RAW = Target("90% or more", 0.9)
_FRESH, _REUSED = "raw TCP, fresh memory", "raw TCP, reused memory"


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def _held(array: np.ndarray, dev: tw.Device) -> tw.LazyBuffer:
    """Uploads an array, and checks that `asarray` alone sends it all: if it put that off, timing it would be void."""
    before = dev.stats()
    x = tw.asarray(array, device=dev)
    after = dev.stats()
    if after.bytes_sent - before.bytes_sent < array.nbytes or after.round_trips == before.round_trips:
        raise WrongResult(f"asarray returned before the server had its {array.nbytes} bytes")
    check("tensorwire", x.numpy(), array)
    return x


def _large(dev: tw.Device, rest: Rest, tcp: Tcp) -> Iterator[Row]:
    array = _random(8192, 8192)
    x, handle, buffer = _held(array, dev), rest.upload(array), np.empty_like(array)
    _held(array.T, dev)
    check("tensorwire, downloading a transpose", x.T.numpy(), array.T)
    check("REST", rest.download(handle), array)
    for reuse in (False, True):
        tcp.upload(array, reuse=reuse)
        check("raw TCP", tcp.download(buffer), array)

    up = {
        "tensorwire": lambda: tw.asarray(array, device=dev),
        _REUSED: lambda: tcp.upload(array, reuse=True),
        _FRESH: lambda: tcp.upload(array, reuse=False),
        "transposed": lambda: tw.asarray(array.T, device=dev),
        "REST": lambda: rest.delete(rest.upload(array)),
    }
    down = {
        "tensorwire": x.numpy,
        _FRESH: lambda: tcp.download(np.empty_like(array)),
        _REUSED: lambda: tcp.download(buffer),
        "transposed": lambda: x.T.numpy(),
        "REST": lambda: rest.download(handle),
    }
    row = partial(compare, show=bandwidth(array.nbytes))
    for work, contenders in (("256 MiB up", up), ("256 MiB down", down)):
        times = race(contenders)
        best, other = sorted((_FRESH, _REUSED), key=times.get)
        yield row(work, times, best, _NEAR_RAW)
        yield row(work, times, other)
        yield row(f"{work}, transposed source", times, best, ours="transposed")
        yield row(f"{work}, .npy through REST", times, best, ours="REST")
    rest.delete(handle)


def _odd(dev: tw.Device, tcp: Tcp) -> Iterator[Row]:
    array = _random(5003, 2111)
    x, buffer = _held(array, dev), np.empty_like(array)
    tcp.upload(array, reuse=True)
    check("raw TCP", tcp.download(buffer), array)

    size = f"5003x2111 ({array.nbytes / 2**20:.1f} MiB)"
    times = race({"tensorwire": lambda: tw.asarray(array, device=dev), _REUSED: lambda: tcp.upload(array, reuse=True)})
    yield compare(f"{size} up", times, _REUSED, show=bandwidth(array.nbytes))
    times = race({"tensorwire": x.numpy, _REUSED: lambda: tcp.download(buffer)})
    yield compare(f"{size} down", times, _REUSED, show=bandwidth(array.nbytes))


def _small(dev: tw.Device, flight: Flight, rpyc: Rpyc, torch_rpc: TorchRpc) -> Iterator[Row]:
    array = _random(1 << 18)
    x = _held(array, dev)
    up = {
        "tensorwire": lambda: tw.asarray(array, device=dev),
        "Flight": lambda: flight.upload("x", array),
        "torch RPC": lambda: torch_rpc.upload(array),
        "RPyC": lambda: rpyc.upload(array),
    }
    down = {
        "tensorwire": x.numpy,
        "Flight": lambda: flight.download("x"),
        "torch RPC": torch_rpc.download,
        "RPyC": lambda: rpyc.download(array.size),
    }
    for name in up:
        up[name]()
        check(name, down[name](), array)

    for work, contenders in (("1 MiB up", up), ("1 MiB down", down)):
        times = race(contenders)
        for place, name in enumerate(sorted(times.keys() - {"tensorwire"}, key=times.get)):
            yield compare(work, times, name, None if place else faster(1.5), show=bandwidth(array.nbytes))


def run(device: str) -> Iterator[Row]:
    with tensorwire_server(device) as server, server.connect() as dev:
        with server.rest() as rest, peer(Tcp) as tcp:
            yield from _large(dev, rest, tcp)
            yield from _odd(dev, tcp)
        with peer(Flight) as flight, peer(Rpyc) as rpyc, peer(TorchRpc) as torch_rpc:
            yield from _small(dev, flight, rpyc, torch_rpc)
