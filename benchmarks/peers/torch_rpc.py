"""torch RPC over TCP alone: TensorPipe's uv transport and basic channel, on the loopback interface.

The server holds a tensor by remote reference, so no call pickles anything or runs Python there. The two ends meet
through a file, because torch's TCP store would listen on every interface.
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.distributed import rpc

from . import accept, dial, tune_open_sockets

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_NAMES = "server", "client"


def _join(name: str, address: str) -> None:
    os.environ.update(TP_SOCKET_IFNAME=_LOOPBACK, GLOO_SOCKET_IFNAME=_LOOPBACK)
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=address, num_worker_threads=1, _transports=["uv"], _channels=["basic"]
    )
    with warnings.catch_warnings(action="ignore"):  # torch warns of its own use of Gloo
        rpc.init_rpc(name, rank=_NAMES.index(name), world_size=len(_NAMES), rpc_backend_options=options)
    tune_open_sockets()


class TorchRpc:
    """Its server holds one tensor. A process can have one such client."""

    def __init__(self, port: int) -> None:
        self._folder = tempfile.TemporaryDirectory()
        address = Path(self._folder.name, "store").as_uri()
        with dial(port) as connection:
            connection.sendall(address.encode())
        _join("client", address)

    def close(self) -> None:
        self._held = None
        rpc.shutdown()
        self._folder.cleanup()

    def upload(self, array: np.ndarray) -> None:
        self._held = rpc.remote("server", torch.detach, (torch.from_numpy(array),))
        self._held._get_future().wait()

    def download(self) -> np.ndarray:
        return self._held.to_here().numpy()


if __name__ == "__main__":
    _join("server", accept().makefile().read())
    rpc.shutdown()  # serves until the client shuts down too
