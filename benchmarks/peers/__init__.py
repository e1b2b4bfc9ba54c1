"""Other ways to hold float32 arrays in another process. Each module has a client, and runs as its server.

They compute with NumPy on the host, whatever the device, and have no authentication or validation to pay for.
Their sockets get the options that tensorwire's have.
"""

import ctypes
import platform
import socket

import psutil

from tensorwire_schemas.sockets import unpace_loopback

HOST = "127.0.0.1"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, so that a peer would pay for page faults at each call.

    This makes it keep those of up to 32 MiB, the most that it allows.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def announce(port: int) -> None:
    """Says that this process is ready to serve."""
    keep_freed_memory()
    print(f"Serving {HOST}:{port}", flush=True)


def tuned(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    unpace_loopback(connection)
    return connection


def tune_open_sockets() -> None:
    """For a library that does not show its sockets: tunes all of this process's loopback connections."""
    for each in psutil.Process().net_connections("tcp"):
        if each.status == psutil.CONN_ESTABLISHED and each.raddr.ip.endswith(HOST):
            with socket.fromfd(each.fd, each.family, each.type) as duplicate:
                tuned(duplicate)


def accept() -> socket.socket:
    """Listens on a free port for one client."""
    with socket.create_server((HOST, 0)) as listener:
        announce(listener.getsockname()[1])
        return tuned(listener.accept()[0])


def dial(port: int) -> socket.socket:
    return tuned(socket.create_connection((HOST, port)))
