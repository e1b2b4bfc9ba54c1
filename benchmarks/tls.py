"""The SDK's stream over TLS, beside the same stream in the clear."""

from collections.abc import Iterator

import numpy as np

import tensorwire as tw
from tensorwire_server.settings import Settings
from tensorwire_server.tls import client_url, read_pin

from .measure import Pace, check, race
from .peers import HOST
from .report import Row, compare
from .servers import Server, tensorwire_server


def _connect(server: Server) -> tw.Device:
    pin = read_pin(Settings(data_dir=server.data_dir, tls_cert=None))
    return tw.connect(client_url(HOST, server.port, pin), token=server.token)


def run(device: str) -> Iterator[Row]:
    with (
        tensorwire_server(device) as plain_server,
        tensorwire_server(device, "--tls=on") as tls_server,
        plain_server.connect() as plain,
        _connect(tls_server) as tls,
    ):
        small, large = np.arange(16, dtype=np.float32), np.arange(64 << 20, dtype=np.int32)
        devices = {"TLS": tls, "plain": plain}
        xs = {name: tw.asarray(small, device=dev).realize() for name, dev in devices.items()}
        held = {name: tw.asarray(large, device=dev).realize() for name, dev in devices.items()}
        for name in devices:
            check(name, (xs[name] + 1).numpy(), small + 1)
            check(name, held[name].numpy(), large)
        cases = {
            "`x + 1`, fetched": {name: lambda x=x: (x + 1).numpy() for name, x in xs.items()},
            "256 MiB up": {name: lambda d=d: tw.asarray(large, device=d).realize() for name, d in devices.items()},
            "256 MiB down": {name: x.numpy for name, x in held.items()},
        }
        for case, contenders in cases.items():
            yield compare(case, race(contenders, Pace(rounds=3)), "plain", ours="TLS")
