"""Other ways to hold float32 arrays in another process. Each module has a client, and runs as its server.

They compute with NumPy on the host, whatever the device, and have no authentication or validation to pay for.
Their sockets get the options that tensorwire's have.
"""

import socket

import psutil

from tensorwire_schemas.sockets import unpace_loopback

HOST = "127.0.0.1"


def announce(port: int) -> None:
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
