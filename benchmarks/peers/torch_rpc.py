"""torch RPC over TCP alone: TensorPipe's uv transport and basic channel, on the loopback interface.

The two ends meet through a file, because torch's TCP store would listen on every interface.
"""

import os
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch
from torch.distributed import rpc

from . import accept, dial

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_NAMES = "server", "client"
_held = torch.empty(0)


def _join(name: str, address: str) -> None:
    os.environ.update(TP_SOCKET_IFNAME=_LOOPBACK, GLOO_SOCKET_IFNAME=_LOOPBACK)
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=address, num_worker_threads=1, _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(name, rank=_NAMES.index(name), world_size=len(_NAMES), rpc_backend_options=options)


def _write(tensor: torch.Tensor) -> None:
    global _held
    _held = tensor


def _read() -> torch.Tensor:
    return _held


class TorchRpc:
    """Its server holds one tensor. A process can have one such client."""

    def __init__(self, port: int) -> None:
        self._folder = tempfile.TemporaryDirectory()
        address = Path(self._folder.name, "store").as_uri()
        with dial(port) as connection:
            connection.sendall(address.encode())
        _join("client", address)

    def close(self) -> None:
        rpc.shutdown(graceful=False)
        self._folder.cleanup()

    def upload(self, array: np.ndarray) -> None:
        rpc.rpc_sync("server", _write, (torch.from_numpy(array),))

    def download(self) -> np.ndarray:
        return rpc.rpc_sync("server", _read).numpy()


if __name__ == "__main__":
    _join("server", accept().makefile().read())
    threading.Event().wait()
